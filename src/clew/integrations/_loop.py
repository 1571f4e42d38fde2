"""The loop as every adapter runs it. Nothing here raises once it is set up: memory never breaks its host."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from clew.errors import ClewError
from clew.formats.completions import is_signature_broken, read_too_long
from clew.formats.dialects.dialect import Dialect
from clew.formats.dialects.prompt import Prompt
from clew.formats.openai import Message
from clew.memory import Memory
from clew.run import Run
from clew.trace.masking import mask
from clew.window.fallback import after_refusal, task_and_recent, unsigned
from clew.window.policy import Policy

RETRIES = 2  # of one request: for its length, and for signed thinking that no longer holds
TOOLS = {"recall": "memory_search", "show": "memory_read"}
T = TypeVar("T")
logger = logging.getLogger("clew")


class Request(NamedTuple):
    """What a framework is about to send."""

    messages: Sequence[Any]
    format: str | Dialect
    system: str | None
    tools: Any
    reply_tokens: int | None
    model: str | None
    conversation: str | None = None

    def prompt(self, messages: Sequence[Any]) -> Prompt:
        return Prompt.of(messages, self.system, self.format)


class Tool(NamedTuple):
    name: str
    description: str
    parameters: dict[str, Any]
    call: Callable[[str | Mapping[str, Any]], str]


class Exchange:
    """One request, its reply, and the calls in that reply. `view` is what to send."""

    def __init__(self, begin: Callable[[], Run], request: Request, window: int | None) -> None:
        self._request, self._retries = request, RETRIES
        self._run: Run | None = None
        view = safely(self._compose, begin)
        if view is None:
            view = safely(
                lambda: task_and_recent(request.prompt(request.messages), window, request.tools, request.reply_tokens)
            )
        self.view = view or list(request.messages)

    def mend(self, error: Exception) -> bool:
        """Whether the provider's error is one that another view can mend. If so, `view` is now that one."""
        self._retries -= 1
        refused = self.view
        if self._retries >= 0:
            self.view = (self._run and safely(self._run.shrink, error)) or safely(self._retreat, str(error)) or refused
        return self.view != refused

    def record(self, response: Any) -> None:
        if self._run:
            safely(self._run.record, response)

    def check(self, call: Message) -> str | None:
        warning = safely(self._run.check, call) if self._run else None
        return str(warning) if warning else None  # a plain string, which any framework can store

    def _compose(self, begin: Callable[[], Run]) -> list[Any]:
        run, (messages, format, system, tools, reply_tokens, *_) = begin(), self._request
        view = run.compose(messages, system=system, tools=tools, reply_tokens=reply_tokens, format=format)
        self._run = run
        return view

    def _retreat(self, error: str) -> list[Any] | None:
        """`shrink`, for when the loop itself has failed."""
        request = self._request
        if complaint := read_too_long(error):
            whole, sent = request.prompt(request.messages), request.prompt(self.view)
            return after_refusal(whole, sent, complaint, request.reply_tokens)
        return unsigned(request.prompt(request.messages)) if is_signature_broken(error) else None


class Adapter:
    """It holds no conversation: as in the proxy, each request finds its own run."""

    def __init__(
        self,
        memory: Memory,
        window: int | None = None,
        *,
        id: str | None = None,
        policy: str | Policy = "ranked",
        conversation: str | None = None,
        archive: bool | None = None,
        coach: bool | str | None = None,
        tools: bool = True,
    ) -> None:
        """The arguments are those of `Memory.run`. `tools` says whether the agent gets `recall` and `show`."""
        if not isinstance(memory, Memory):
            raise ClewError(f"give a Memory first, not a {type(memory).__name__}")
        self._begin = partial(memory.run, window, id=id, policy=policy, archive=archive, coach=coach)
        self._begin(conversation=conversation)  # so that a bad argument is refused now, and not hidden later
        self._window, self._conversation, self._named = window, conversation, bool(id or conversation)
        self._tools = _tools(memory) if tools else []

    def _exchange(self, request: Request) -> Exchange:
        conversation = self._conversation if self._named else request.conversation
        return Exchange(partial(self._begin, model=request.model, conversation=conversation), request, self._window)


def safely(work: Callable[..., T], *arguments: object) -> T | None:
    try:
        return work(*arguments)
    except Exception as error:
        cause = str(error) if isinstance(error, ClewError) else mask(repr(error))
        logger.warning("memory failed, and the agent goes on without it: %s", cause)
        return None


def call_of(id: str, name: str, arguments: object) -> Message:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _tools(memory: Memory) -> list[Tool]:
    tools = memory.tools()
    known = {schema["function"]["name"]: schema["function"] for schema in tools.schemas}

    def call(name: str, arguments: str | Mapping[str, Any]) -> str:
        return safely(tools.dispatch, name, arguments) or "Error: memory is out of order; go on without it"

    return [
        Tool(name, known[own]["description"], known[own]["parameters"], partial(call, own))
        for name, own in TOOLS.items()
    ]
