"""The door to a language model. Nothing heavy is imported until a call is made."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from clew.errors import ModelUnavailable
from clew.llm.budget import Budget
from clew.llm.calls import blank_calls
from clew.llm.endpoint import Endpoint, missing_extra, parse_spec
from clew.llm.job import Job, Route
from clew.trace.settings import OFF, amount
from clew.trace.store import Store

if TYPE_CHECKING:
    from pydantic_ai.models import Model

T = TypeVar("T")

ANSWER_SECONDS = 120.0  # a small model on a CPU reads a few pages and answers in this time
WORK_SECONDS = 300.0
TURNS = 12  # replies in a tool loop: enough to search, read, write and mend a mistake or two
MAX_TOKENS = 4096  # of each reply; reasoning models spend much of it before they answer


def load_llm(store: Store, choice: object = None) -> "Llm | None":
    """`choice` is a spec or a pydantic-ai model; None stands for $CLEW_LLM. No setting in the store can choose one."""
    if choice is None:
        choice = os.environ.get("CLEW_LLM", "")
    if isinstance(choice, str):
        spec = choice.strip()
        return None if spec.lower() in ("", OFF) else Llm(store, parse_spec(spec))
    models = sys.modules.get("pydantic_ai.models")  # whoever has such a model has imported this
    if models and isinstance(choice, models.Model):
        return Llm(store, choice)
    raise ModelUnavailable(f"a {type(choice).__name__} is not a language model; give a spec or a pydantic-ai Model")


class Llm:
    """Calls block, and may come from any thread. They raise ModelUnavailable, BadOutput or OverBudget."""

    def __init__(self, store: Store, target: "Endpoint | Model") -> None:
        self.name: str = target.name if isinstance(target, Endpoint) else target.model_name
        self._route = Route(self.name, target, store, Budget(store))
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
        """One answer, as text or a dataclass. `check` refuses one with a ClewError, which the model is told of."""
        return self._do(Job(purpose, instructions, prompt, output, check, self._limit or seconds, max_tokens, TURNS))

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
        """An answer within `turns` replies, with function tools. `dispatch` runs in this thread, a call at a time.

        Raises ToolsUnsupported where the model takes none; `complete` may still serve.
        """
        seconds = self._limit or seconds
        return self._do(Job(purpose, instructions, prompt, output, check, seconds, max_tokens, turns, tools, dispatch))

    def say(
        self, purpose: str, instructions: str, prompt: str, seconds: float, max_tokens: int, until: Future[None] | None
    ) -> str:
        """One reply as text, with no second try at a bad one. It is given up once `until` is done."""
        return self._do(Job(purpose, instructions, prompt, str, None, seconds, max_tokens, turns=1, until=until))

    def retract(self, prompt: str) -> None:
        """Blank the record of a request that was under way while something in it was forgotten."""
        blank_calls(self._route.store, [prompt])

    def load(self) -> None:
        """Import what a call needs, which takes longer than a short deadline allows. Nothing is sent."""
        try:
            import clew.llm.conversation  # noqa: F401
            from clew.llm.clients import connected
        except ImportError as error:
            raise missing_extra() from error
        with connected(self._route.target):
            pass

    def _do(self, job: Job[T]) -> T:
        deadline = time.monotonic() + job.seconds
        try:
            from clew.llm.conversation import converse
        except ImportError as error:
            raise missing_extra() from error
        return converse(self._route, replace(job, user=self._user), deadline)
