"""What a caller gave to be sent: a history in its own dialect, and a system prompt that stands apart from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from clew.errors import ClewError
from clew.formats.dialects.choosing import dialect_for
from clew.formats.dialects.dialect import Dialect, Piece, Plan, Said
from clew.formats.openai import Message, plain
from clew.formats.recording import joined, parts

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
        return [*self.system, *(piece.content for piece in self.pieces)]

    def message(self, step: int) -> Message:
        """A step as a Chat Completions message."""
        apart = len(self.system)
        return self.system[step] if step < apart else self.dialect.translate(self.pieces[step - apart].content)

    def view(self, plan: Plan) -> list[Any]:
        """The history as the plan has it. The system prompt is the caller's to send, and never changes."""
        apart = len(self.system)
        if len(plan) == apart + len(self.pieces) and all(not isinstance(x, Said) and x.is_untouched for x in plan):
            return list(self.history)
        own: Sequence[Any] = [x if isinstance(x, Said) else x._replace(step=x.step - apart) for x in plan[apart:]]
        return self.dialect.write(self.pieces, own)
