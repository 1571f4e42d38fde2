"""What a caller gave to be sent: a history in its own dialect, and a system prompt that stands apart from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any, Self

from clew.errors import ClewError
from clew.formats.dialects.choosing import dialect_for
from clew.formats.dialects.dialect import Dialect, Piece, Plan, Said, Slot
from clew.formats.openai import Message, plain
from clew.formats.recording import joined, parts
from clew.trace.step import PROMPT_ROLES

_ATTRIBUTION = "x-anthropic-billing-header:"  # Claude Code's first block, which changes and which the model never sees


@dataclass(frozen=True)
class Prompt:
    """Its steps are the system prompt, if there is one, and then the pieces."""

    dialect: Dialect
    history: list[Any]
    pieces: list[Piece]
    system: list[Message]

    @classmethod
    def of(cls, history: Any, system: Any = None, format: str | Dialect | None = None, tools: Any = None) -> Self:
        if not isinstance(history, list | tuple) or not history:
            raise ClewError("messages must be a list with at least one message in it")
        dialect = dialect_for(format, history, tools)
        blocks = [system] if isinstance(system, str) else plain(system)
        texts = (part.get("text", "") for part in parts(blocks))
        rules = joined(text for text in texts if not text.startswith(_ATTRIBUTION))
        return cls(dialect, list(history), dialect.split(history), [{"role": "system", "content": rules}] * bool(rules))

    @property
    def contents(self) -> list[Any]:
        """For each step, what it is made from."""
        return [*self.system, *(self.pieces[i].content for i in self._order)]

    def message(self, step: int) -> Message:
        """A step as a Chat Completions message."""
        if step < len(self.system):
            return self.system[step]
        return self.dialect.translate(self.pieces[self._order[step - len(self.system)]].content)

    def view(self, plan: Plan) -> list[Any]:
        """The history as the plan has it. The system prompt is the caller's to send, and never changes."""
        apart = len(self.system)
        if len(plan) == apart + len(self.pieces) and all(not isinstance(x, Said) and x.is_untouched for x in plan):
            return list(self.history)
        own: list[Slot | Said] = []
        for _, group in groupby(plan[apart:], type):
            items = list(group)
            slots = [x._replace(step=self._order[x.step - apart]) for x in items if isinstance(x, Slot)]
            own += sorted(slots, key=lambda slot: slot.step) or items
        return self.dialect.write(self.pieces, own)

    @cached_property
    def _order(self) -> Sequence[int]:
        """The pieces, with the system messages between two replies ahead of the rest.

        So those that follow the task are kept with it, and the newest step is the one that the model is to answer.
        """
        roles = [piece.role for piece in self.pieces]
        if not any(role in PROMPT_ROLES for role in roles):
            return range(len(roles))
        replies = list(accumulate(role == "assistant" for role in roles))
        return sorted(
            range(len(roles)), key=lambda i: (replies[i], roles[i] != "assistant", roles[i] not in PROMPT_ROLES)
        )
