"""Reading whole histories, at the cost of their new messages alone."""

import threading
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from clew.errors import ClewError
from clew.formats.openai import as_dict, read_message
from clew.trace.history import History, Turn

HISTORIES_KEPT = 128  # as many as there may be open runs
LETTERS_KEPT = 40_000_000  # in all of them, which bounds the memory that they hold


class _Seen(NamedTuple):
    messages: list[Any]  # copies, since callers edit their messages in place
    history: History


class Reader:
    """Remembers the histories that it read last: comparing a message is far cheaper than masking and hashing it."""

    def __init__(self) -> None:
        self._seen: list[_Seen] = []
        self._lock = threading.Lock()

    def read(self, messages: Sequence[Any]) -> History:
        if not isinstance(messages, list | tuple) or not messages:
            raise ClewError("messages must be a list with at least one message in it")
        messages = [message if type(message) is dict else as_dict(message) for message in messages]
        old = self._closest(messages)
        known = len(old.messages)
        if grew := messages[:known] == old.messages:
            fresh = [_read(message, i) for i, message in enumerate(messages[known:], known)]
            seen = _Seen(old.messages + _copy(messages[known:]), old.history.extended(fresh))
        else:
            turns = [
                old.history.turns[i] if i < known and message == old.messages[i] else _read(message, i)
                for i, message in enumerate(messages)
            ]
            seen = _Seen(_copy(messages), History().extended(turns))
        with self._lock:
            self._seen = [kept for kept in self._seen[1 - HISTORIES_KEPT :] if not (grew and kept is old)] + [seen]
            while len(self._seen) > 1 and sum(kept.history.size.letters for kept in self._seen) > LETTERS_KEPT:
                del self._seen[0]
        return seen.history

    def _closest(self, messages: list[Any]) -> _Seen:
        """The longest history that one of its last two messages shows to be an earlier form of this one."""
        with self._lock:
            seen = self._seen[::-1]
        for back in (1, 2):
            earlier = [
                old
                for old in seen
                if 0 <= (at := len(old.messages) - back) < len(messages) and old.messages[at] == messages[at]
            ]
            if earlier:
                return max(earlier, key=lambda old: len(old.messages))
        return _Seen([], History())


def _read(message: Any, index: int) -> Turn:
    try:
        return read_message(message)
    except RecursionError:
        raise ClewError(f"message {index + 1} is nested too deeply") from None
    except ClewError as error:
        raise ClewError(f"message {index + 1}: {error}") from None


def _copy(value: Any) -> Any:
    """A copy that equals the value until the value is edited. Strings, which most values are, cost no call."""
    if isinstance(value, dict | Mapping):
        return {key: item if type(item) is str else _copy(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_copy(item) for item in value]
    if isinstance(value, tuple):
        return tuple(map(_copy, value))
    return deepcopy(value) if hasattr(value, "model_dump") else value
