"""The entry point to a language model. Nothing heavy is imported until a call is made."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from urllib.parse import urlsplit

from clew.errors import ModelUnavailable
from clew.models.calls import Clock, DailyCap, blank_calls
from clew.store.settings import OFF, amount, api_key
from clew.store.store import Store

if TYPE_CHECKING:
    from pydantic_ai.models import Model


KEY = "CLEW_LLM_KEY"
# Spelt out, as the SDKs would read $OPENAI_BASE_URL, which `clew wrap` points at Clew's own proxy.
ADDRESSES = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
_FORMS = "write $CLEW_LLM as URL#MODEL, openai:MODEL, anthropic:MODEL or anthropic:URL#MODEL"
_SCHEMES = ("http://", "https://")
ANSWER_SECONDS = 120.0  # a small model on a CPU reads a few pages and answers in this time
WORK_SECONDS = 300.0
TURNS = 12  # replies in a tool loop: enough to search, read, write and fix a mistake or two
MAX_TOKENS = 4096  # of each reply; reasoning models spend much of it before they answer
T = TypeVar("T")


@dataclass(frozen=True)
class Endpoint:
    name: str  # fit to show and to record
    provider: str  # whose protocol it speaks
    model: str
    url: str
    official: bool = False  # at the provider's own address
    query: str = field(default="", repr=False)
    key: str = field(default="", repr=False)


def read_prompt(package: str | None, name: str) -> str:
    """Return a prompt, which is a text file beside the code that uses it."""
    return files(f"{package}").joinpath(f"{name}.txt").read_text(encoding="utf-8").strip()


def parse_spec(spec: str) -> Endpoint:
    """Return where a spec points, and the key that may go there. No error quotes the spec, which may hold a secret."""
    provider, _, rest = ("openai", "", spec) if spec.startswith(_SCHEMES) else spec.partition(":")
    if provider not in ADDRESSES or not rest or not spec.isprintable():
        raise ModelUnavailable(f"cannot tell which language model is meant; {_FORMS}")
    if rest.startswith(_SCHEMES):
        return _at_address(provider, rest)
    if "#" in rest or "://" in rest:
        raise ModelUnavailable(f"the language model's address must start with http:// or https://; {_FORMS}")
    usual = f"{provider.upper()}_API_KEY"
    if not (key := api_key(KEY) or api_key(usual)):
        raise ModelUnavailable(f"{provider} needs a key; set ${KEY} or ${usual}")
    return Endpoint(spec, provider, rest, ADDRESSES[provider], official=True, key=key)


def _at_address(provider: str, address: str) -> Endpoint:
    try:
        parts = urlsplit(address)
        host, _ = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or not parts.fragment:
        raise ModelUnavailable(f"the language model's address needs a host, a sound port and a model; {_FORMS}")
    if "@" in parts.netloc:
        raise ModelUnavailable(f"the language model's address holds a password; give the key in ${KEY} instead")
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    if provider == "anthropic":  # its SDK adds both
        path = path.removesuffix("/messages").removesuffix("/v1")
    url = f"{parts.scheme}://{parts.netloc}{path}"
    name = f"{provider}:{url}#{parts.fragment}".removeprefix("openai:")
    return Endpoint(name, provider, parts.fragment, url, query=parts.query, key=api_key(KEY))


def missing_extra() -> ModelUnavailable:
    return ModelUnavailable("language models need the `llm` extra; run: pip install 'clew-memory[llm]'")


@dataclass(frozen=True)
class ModelJob(Generic[T]):
    purpose: str
    instructions: str
    prompt: str
    output: type[T]
    check: Callable[[T], object] | None
    seconds: float
    max_tokens: int
    turns: int
    tools: Sequence[dict[str, Any]] = ()
    dispatch: Callable[[str, dict[str, Any]], str] | None = None
    until: Future[None] | None = None  # once it is done, the request is given up
    user: str = ""  # for whom it is done; empty for the owner


@dataclass
class ModelRoute:
    """What the calls to one model share."""

    name: str
    target: "Endpoint | Model"
    store: Store
    clock: Clock
    cap: DailyCap
    plain: bool = False  # learnt: the server takes a request only without a response format and a temperature


def load_llm(store: Store, choice: object = None, clock: Clock | None = None) -> "Llm | None":
    """Return the model for a spec or a pydantic-ai model, or else $CLEW_LLM. No setting in the store can choose one."""
    if choice is None:
        choice = os.environ.get("CLEW_LLM", "")
    if isinstance(choice, str):
        spec = choice.strip()
        return None if spec.lower() in ("", OFF) else Llm(store, parse_spec(spec), clock or Clock())
    models = sys.modules.get("pydantic_ai.models")  # whoever has such a model has imported this
    if models and isinstance(choice, models.Model):
        return Llm(store, choice, clock or Clock())
    raise ModelUnavailable(f"a {type(choice).__name__} is not a language model; give a spec or a pydantic-ai Model")


class Llm:
    """Calls block, and may come from any thread. They raise ModelUnavailable, BadOutput or OverBudget."""

    def __init__(self, store: Store, target: "Endpoint | Model", clock: Clock) -> None:
        self.name: str = target.name if isinstance(target, Endpoint) else target.model_name
        self.is_hosted = isinstance(target, Endpoint) and target.official
        self._route = ModelRoute(self.name, target, store, clock, DailyCap(store, clock))
        self._limit = amount("CLEW_LLM_SECONDS", None)  # the coach, which an agent waits for, keeps its own
        self._user = ""

    def on_behalf(self, user: str) -> "Llm":
        """Return the same model, with its requests recorded as a user's, so that they are forgotten with that user."""
        own = copy(self)
        own._user = user
        return own

    def complete(
        self,
        purpose: str,
        instructions: str,
        prompt: str,
        output: type[T],
        *,
        check: Callable[[T], object] | None = None,
        seconds: float = ANSWER_SECONDS,
        max_tokens: int = MAX_TOKENS,
    ) -> T:
        """Return an answer, as text or a dataclass. `check` refuses one with a ClewError, which the model is told."""
        return self._do(
            ModelJob(purpose, instructions, prompt, output, check, self._limit or seconds, max_tokens, TURNS)
        )

    def work(
        self,
        purpose: str,
        instructions: str,
        prompt: str,
        tools: Sequence[dict[str, Any]],
        dispatch: Callable[[str, dict[str, Any]], str],
        output: type[T] = str,  # type: ignore[assignment]
        *,
        check: Callable[[T], object] | None = None,
        turns: int = TURNS,
        seconds: float = WORK_SECONDS,
        max_tokens: int = MAX_TOKENS,
    ) -> T:
        """Return an answer within `turns` replies, with tools. `dispatch` runs in this thread, a call at a time.

        Raises ToolsUnsupported where the model takes none; `complete` may still serve.
        """
        seconds = self._limit or seconds
        return self._do(
            ModelJob(purpose, instructions, prompt, output, check, seconds, max_tokens, turns, tools, dispatch)
        )

    def say(
        self, purpose: str, instructions: str, prompt: str, seconds: float, max_tokens: int, until: Future[None] | None
    ) -> str:
        """Return one reply as text, with no second try at a bad one. It is given up once `until` is done."""
        return self._do(ModelJob(purpose, instructions, prompt, str, None, seconds, max_tokens, turns=1, until=until))

    def retract(self, prompt: str) -> None:
        """Blank the record of a request that was under way while something in it was forgotten."""
        blank_calls(self._route.store, [prompt])

    def load(self) -> None:
        """Import what a call needs, which takes longer than a short deadline allows. Nothing is sent."""
        with self._connected():
            pass

    def _do(self, job: ModelJob[T]) -> T:
        deadline = time.monotonic() + job.seconds
        with self._connected() as model:
            from clew.models.conversation import Conversation

            return Conversation(self._route, replace(job, user=self._user), model, deadline).answer()

    def _connected(self) -> "AbstractContextManager[Model]":
        try:
            import clew.models.conversation  # noqa: F401
            from clew.models.clients import connected
        except ImportError as error:
            raise missing_extra() from error
        return connected(self._route.target)
