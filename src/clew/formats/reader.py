"""Reading whole histories, at the cost of their new messages alone."""

import threading
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

from clew.errors import ClewError
from clew.formats.dialects.dialect import Dialect
from clew.formats.dialects.prompt import Prompt
from clew.formats.openai import read_message
from clew.trace.history import History, Turn

HISTORIES_KEPT = 128  # as many as there may be open runs
LETTERS_KEPT = 40_000_000  # in all of them, which bounds the memory that they hold
LOOK_BACK = (1, 2, 5)  # steps from the end; clients move their cache breakpoints on from the last few


class _Seen(NamedTuple):
    dialect: Dialect
    contents: list[Any]  # copies, since callers edit their messages in place
    history: History


class Reader:
    """Remembers the histories that it read last: comparing a message is far cheaper than masking and hashing it."""

    def __init__(self) -> None:
        self._seen: list[_Seen] = []
        self._lock = threading.Lock()

    def read(self, prompt: Prompt) -> History:
        contents = prompt.contents
        old = self._closest(prompt.dialect, contents)
        known = len(old.contents)
        if grew := contents[:known] == old.contents:
            fresh = [_read(prompt, i) for i in range(known, len(contents))]
            seen = _Seen(prompt.dialect, old.contents + _copy(contents[known:]), old.history.extended(fresh))
        else:
            same = [i < known and content == old.contents[i] for i, content in enumerate(contents)]
            turns = [old.history.turns[i] if kept else _read(prompt, i) for i, kept in enumerate(same)]
            copies = [old.contents[i] if kept else _copy(contents[i]) for i, kept in enumerate(same)]
            grew = turns[:known] == old.history.turns  # only the spelling changed
            history = old.history.extended(turns[known:]) if grew else History().extended(turns)
            seen = _Seen(prompt.dialect, copies, history)
        with self._lock:
            self._seen = [kept for kept in self._seen[1 - HISTORIES_KEPT :] if not (grew and kept is old)] + [seen]
            while len(self._seen) > 1 and sum(kept.history.size.letters for kept in self._seen) > LETTERS_KEPT:
                del self._seen[0]
        return seen.history

    def _closest(self, dialect: Dialect, contents: list[Any]) -> _Seen:
        """The longest history that one of its last steps shows to be an earlier form of this one."""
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


def _read(prompt: Prompt, step: int) -> Turn:
    number = step + 1 - len(prompt.system)
    try:
        return read_message(prompt.message(step))
    except RecursionError:
        raise ClewError(f"message {number} is nested too deeply") from None
    except ClewError as error:
        raise ClewError(f"message {number}: {error}") from None


def _copy(value: Any) -> Any:
    """A copy that equals the value until the value is edited. Strings, which most values are, cost no call."""
    if isinstance(value, dict | Mapping):
        return {key: item if type(item) is str else _copy(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_copy(item) for item in value]
    if isinstance(value, tuple):
        return tuple(map(_copy, value))
    return deepcopy(value) if hasattr(value, "model_dump") else value
