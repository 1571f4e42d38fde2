"""What the adapters for frameworks share: their arguments, and the tools that they give an agent."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from clew.errors import ClewError
from clew.exchange import ChatRequest, Exchange, safely
from clew.memory import Memory
from clew.run import Run
from clew.store.users import Name
from clew.window.policy import Policy
from clew.window.written_story import Writer

TOOLS = {"recall": "memory_search", "show": "memory_read"}
caller: ContextVar[Exchange | None] = ContextVar("clew_caller", default=None)  # of the tool that is running


class AgentTool(NamedTuple):
    name: str
    description: str
    parameters: dict[str, Any]
    call: Callable[[str | Mapping[str, Any]], str]


class Adapter:
    """It holds no conversation: as in the proxy, each request finds its own run."""

    def __init__(
        self,
        memory: Memory,
        window: int | None = None,
        *,
        id: str | None = None,
        user: Name | Callable[[Any], Name | None] | None = None,
        policy: str | Policy = "ranked",
        conversation: str | None = None,
        archive: bool | None = None,
        coach: bool | str | None = None,
        dose: str | None = None,
        writer: Writer | str | bool | None = None,
        tools: bool = True,
    ) -> None:
        """Take the arguments of `Memory.run`. `tools` says whether the agent gets `recall` and `show`.

        `user` may be a function of the framework's context, so that one agent serves many users.
        """
        if not isinstance(memory, Memory):
            raise ClewError(f"give a Memory first, not a {type(memory).__name__}")
        self._begin = partial(
            memory.run, window, id=id, policy=policy, archive=archive, coach=coach, dose=dose, writer=writer
        )
        self._user = user if callable(user) else lambda _: user
        known = None if callable(user) else user
        self._begin(user=known, conversation=conversation)  # a bad argument is refused now, and not hidden later
        self._window, self._conversation, self._named = window, conversation, bool(id or conversation)
        self._tools = _tools(memory, known, None if callable(user) else archive) if tools else []

    def _exchange(self, request: ChatRequest, context: object) -> Exchange:
        def begin() -> Run:
            conversation = self._conversation if self._named else request.conversation
            return self._begin(user=self._user(context), model=request.model, conversation=conversation)

        return Exchange(begin, request, self._window)


@contextmanager
def calling(exchange: Exchange | None) -> Iterator[None]:
    """Tell the tools that run meanwhile whose reply called them. Frameworks share one tool between all runs."""
    token = caller.set(exchange)
    try:
        yield
    finally:
        caller.reset(token)


def _tools(memory: Memory, user: Name | None, archive: bool | None) -> list[AgentTool]:
    """Make tools that see what the calling run sees; if that is not known, what every run of the adapter does."""
    general = memory.tools(user=user, archive=archive)
    known = {schema["function"]["name"]: schema["function"] for schema in general.schemas}

    def call(name: str, arguments: str | Mapping[str, Any]) -> str:
        exchange = caller.get()
        tools = memory.tools(run=exchange.run) if exchange and exchange.run else general
        return safely(tools.dispatch, name, arguments) or "Error: memory is out of order; go on without it"

    return [
        AgentTool(name, known[own]["description"], known[own]["parameters"], partial(call, own))
        for name, own in TOOLS.items()
    ]


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turn a failed import into advice on which extra to install."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"this needs the `{extra}` extra; run: pip install 'clew-memory[{extra}]'") from error
