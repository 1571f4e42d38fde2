"""What the adapters share: their arguments, and the tools that they give an agent."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from clew.errors import ClewError
from clew.exchange import Exchange, Request, safely
from clew.memory import Memory
from clew.window.policy import Policy

TOOLS = {"recall": "memory_search", "show": "memory_read"}


class Tool(NamedTuple):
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
        policy: str | Policy = "ranked",
        conversation: str | None = None,
        archive: bool | None = None,
        coach: bool | str | None = None,
        dose: str | None = None,
        tools: bool = True,
    ) -> None:
        """The arguments are those of `Memory.run`. `tools` says whether the agent gets `recall` and `show`."""
        if not isinstance(memory, Memory):
            raise ClewError(f"give a Memory first, not a {type(memory).__name__}")
        self._begin = partial(memory.run, window, id=id, policy=policy, archive=archive, coach=coach, dose=dose)
        self._begin(conversation=conversation)  # so that a bad argument is refused now, and not hidden later
        self._window, self._conversation, self._named = window, conversation, bool(id or conversation)
        self._tools = _tools(memory) if tools else []

    def _exchange(self, request: Request) -> Exchange:
        conversation = self._conversation if self._named else request.conversation
        return Exchange(partial(self._begin, model=request.model, conversation=conversation), request, self._window)


def _tools(memory: Memory) -> list[Tool]:
    tools = memory.tools()
    known = {schema["function"]["name"]: schema["function"] for schema in tools.schemas}

    def call(name: str, arguments: str | Mapping[str, Any]) -> str:
        return safely(tools.dispatch, name, arguments) or "Error: memory is out of order; go on without it"

    return [
        Tool(name, known[own]["description"], known[own]["parameters"], partial(call, own))
        for name, own in TOOLS.items()
    ]
