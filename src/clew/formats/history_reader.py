"""Read a live history into steps, at the cost of its new messages alone."""

import re
import threading
import time
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

from msgspec.structs import replace

from clew.errors import ClewError
from clew.formats.dialects.dialect import Dialect
from clew.formats.dialects.prompt import Prompt
from clew.formats.messages import deeper, read_message
from clew.store.history import History, Turn
from clew.store.settings import MemoryLimits
from clew.store.step import Step

END_READ = 4000  # characters of a reply, at whose end the call stands
_CALL = re.compile(
    r"""(?:
        ^Action(?:[ ]Input:(?:(?!\n\n).)+|(?:[ ]\d+)?:\s*(?:[\w.-]+[(\[:][^\n]*|[\w.-]+|```.*```))(?:\nPAUSE)?  # ReAct
      | </(?:\w+[_:][\w:]+|invoke|execute|action|search|tool|function|bash|python)>  # as in Cline
      | ^\{\s*"(?:tool|tool_name|action|function|name)"\s*:.{1,2000}\}(?:\s*```)?
      | ^```(?:tool|action|mswea)\w*\n.{1,2000}```
      | \A\s*THOUGHT:.*```
    )\s*\Z""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
# These hand the turn to the user.
_ASKS_USER = re.compile(r"attempt_completion|ask_followup|ask_?user|plan_mode_respond|final[ _]answer", re.IGNORECASE)


def awaits_result(step: Step) -> bool:
    """Whether a step is a reply that ends in a call, so that the next message is a tool's."""
    if step.role != "assistant":
        return False
    if step.calls:
        return not any(_ASKS_USER.search(call.name) for call in step.calls)
    end = step.text[-END_READ:]
    return _CALL.search(end) is not None and not _ASKS_USER.search(end)


MEDIA_BYTES = 500_000  # what a picture is taken to hold, for the bound on memory: a screenshot's base64
LOOK_BACK = (1, 2, 5)  # steps from the end; clients move their cache breakpoints on from the last few


class _Seen(NamedTuple):
    dialect: Dialect
    contents: list[Any]  # copies, since callers edit their messages in place
    history: History
    size: int = 0  # bytes
    used: float | None = None  # if the history is a live one


class HistoryReader:
    """Remembers the histories that it read last: comparing a message is far cheaper than masking and hashing it."""

    def __init__(self, limits: MemoryLimits | None = None) -> None:
        self._limits = limits or MemoryLimits()
        self._seen: list[_Seen] = []
        self._lock = threading.Lock()

    def read(self, prompt: Prompt, *, live: bool = False) -> History:
        """Return a prompt's steps. A `live` history will soon come again, a little longer."""
        contents = prompt.contents
        old = self._closest(prompt.dialect, contents)
        known = len(old.contents)
        if grew := contents[:known] == old.contents:
            fresh = [_read(prompt, contents, i) for i in range(known, len(contents))]
            copies = old.contents + [copy for _, copy in fresh]
            history = old.history.extended(_placed(old.history.turns[-1:], [turn for turn, _ in fresh]))
        else:
            same = [i < known and content == old.contents[i] for i, content in enumerate(contents)]
            read = [
                (old.history.turns[i], old.contents[i]) if kept else _read(prompt, contents, i)
                for i, kept in enumerate(same)
            ]
            turns, copies = _placed([], [turn for turn, _ in read]), [copy for _, copy in read]
            grew = turns[:known] == old.history.turns  # only the spelling changed
            history = old.history.extended(turns[known:]) if grew else History().extended(turns)
        letters, digits, symbols, wide, media, *_ = history.size
        size = letters + digits + symbols + wide + media * MEDIA_BYTES
        seen = _Seen(prompt.dialect, copies, history, size, time.monotonic() if live else None)
        with self._lock:
            self._seen = [kept for kept in self._seen if not (grew and kept is old)] + [seen]
            while self._limits.are_passed(len(self._seen), sum(kept.size for kept in self._seen), self._seen[0].used):
                del self._seen[0]
        return history

    def _closest(self, dialect: Dialect, contents: list[Any]) -> _Seen:
        """Return the longest history that one of its last steps shows to be an earlier form of this one."""
        with self._lock:
            seen = [old for old in reversed(self._seen) if old.dialect is dialect]
        for back in LOOK_BACK:
            earlier: list[_Seen] = [
                old
                for old in seen
                if 0 <= (at := len(old.contents) - back) < len(contents) and old.contents[at] == contents[at]
            ]
            if earlier:
                return max(earlier, key=lambda old: len(old.contents))
        return _Seen(dialect, [], History())


def _read(prompt: Prompt, contents: list[Any], step: int) -> tuple[Turn, Any]:
    """Return a step, and a copy of what it is made from."""
    number = step + 1 - len(prompt.system)
    try:
        return read_message(prompt.message(step)), _copy(contents[step])
    except RecursionError:
        raise ClewError(f"message {number} is nested too deeply") from None
    except ClewError as error:
        raise ClewError(f"message {number}: {error}") from None


def _placed(before: list[Turn], turns: list[Turn]) -> list[Turn]:
    """Return these turns, with each user message that stands in the place of a result marked as relayed."""
    placed = list(before)
    for turn in turns:
        relayed = turn.step.role == "user" and bool(placed) and awaits_result(placed[-1].step)
        placed.append(turn if relayed == turn.step.relayed else turn._replace(step=replace(turn.step, relayed=relayed)))
    return placed[len(before) :]


def _copy(value: Any, depth: int = 0) -> Any:
    """Copy a value, so that a later edit shows. Strings, which most values are, cost no call."""
    if isinstance(value, dict | Mapping):
        return {key: item if type(item) is str else _copy(item, deeper(depth)) for key, item in value.items()}
    if isinstance(value, list):
        return [_copy(item, deeper(depth)) for item in value]
    if isinstance(value, tuple):
        return tuple(_copy(item, deeper(depth)) for item in value)
    return deepcopy(value) if hasattr(value, "model_dump") else value
