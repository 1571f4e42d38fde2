"""The seam between a caller's own messages and the loop, and a provider's complaints that a retry can fix."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from clew.formats.messages import Message
from clew.store.records import Short

_TOO_LONG = re.compile(
    r"context[_ ]length[_ ]exceeded|maximum context length|exceeds? the (available )?context|exceed_context_size"
    r"|(prompt|input) is too long|longer than the context length|reduce the length of the messages",
    re.IGNORECASE,
)
_SIGNATURE = re.compile(r"bound to a different conversation")
_LIMIT = re.compile(r"maximum context length is (\d+)|n_ctx\W+(\d+)|> (\d+) maximum")
_COUNT = re.compile(
    r"resulted in (\d+)|(\d+) in the messages|n_prompt_tokens\W+(\d+)|too long: (\d+)|has (\d+) input tokens"
)


class Completion(NamedTuple):
    reply: Message | None
    prompt_tokens: int
    cached_tokens: int
    id: str = ""  # by which a later request may go on from it, where the provider holds the history
    reply_tokens: int = 0


class Piece(NamedTuple):
    """As much of a history as makes one step."""

    content: Any  # it is translated again only when it no longer equals what stood in its place
    origin: Any = None  # whatever else the dialect needs to write it back
    role: str = ""  # given where system messages may come after the message that the model is to answer


class Slot(NamedTuple):
    """A step that is sent, and what is changed in it."""

    step: int  # its place among the pieces
    short: Short | None = None
    note: str = ""
    unsigned: bool = False  # its signed reasoning no longer holds, and is left out

    @property
    def is_untouched(self) -> bool:
        return not (self.short or self.note or self.unsigned)


class Said(NamedTuple):
    """A message of Clew's own, where steps were cut."""

    role: str
    text: str


Plan = Sequence[Slot | Said]


class Dialect(Protocol):
    """A module or an object that knows one shape of history."""

    SIGNS: bool  # whether a provider may bind a reply's reasoning to all that came before it

    def split(self, history: Sequence[Any], /) -> list[Piece]:
        """Return a piece for each message or tool result. It runs at every request, so it does little."""

    def translate(self, content: Any, /) -> Message:
        """Return a piece's content as a Chat Completions message."""

    def write(self, pieces: Sequence[Piece], plan: Plan, /) -> list[Any]:
        """Return the history to send. What is untouched stays the caller's own object."""

    def completion(self, response: Any, /) -> Completion:
        """Read a provider's answer, with its reply as `translate` will give it once it is in the history."""


def write_one_each(pieces: Sequence[Piece], plan: Plan, edited: Callable[[Any, Slot], Any]) -> list[Any]:
    """Implement `write` for a dialect in which each piece comes from one message with a role and content."""
    return [
        {"role": item.role, "content": item.text} if isinstance(item, Said) else edited(pieces[item.step].origin, item)
        for item in plan
    ]


class TooLong(NamedTuple):
    limit: int | None  # the window, if the provider names it
    tokens: int | None  # its count of the request, likewise


def read_too_long(error: str) -> TooLong | None:
    return TooLong(_number(_LIMIT, error), _number(_COUNT, error)) if _TOO_LONG.search(error) else None


def is_signature_broken(error: str) -> bool:
    return bool(_SIGNATURE.search(error))


def counted(value: Any) -> int:
    return value if isinstance(value, int) and value > 0 else 0


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    found = pattern.search(text)
    return int(found[found.lastindex or 0]) if found else None
