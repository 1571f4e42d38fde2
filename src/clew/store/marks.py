"""Marks that expire, by which processes agree on what has been said already. Losing one only repeats a message."""

import logging
import math
import time
from contextlib import suppress

from clew.errors import ClewError
from clew.store.history import digest
from clew.store.interfaces import Cache, Lock
from clew.store.store import Store

DAY = 86_400  # seconds
_unstored: dict[str, float] = {}  # when the marks expire that were set while their store could not be written


def is_news(store: Store, *words: str, seconds: float = DAY) -> bool:
    """Return whether these words have no mark. If so, they have one for so many seconds from now."""
    key = digest(ascii(words))
    with suppress(OSError, ClewError):
        store.create()
        with store.locks.hold(Lock.MARKS):
            if is_unmarked := read_mark(store, key) is None:
                set_mark(store, key, seconds=seconds)
            return is_unmarked
    if is_unmarked := _unstored.get(key := f"{store.home} {key}", 0) <= time.time():
        _unstored[key] = time.time() + seconds
    return is_unmarked


def warn_once(store: Store, notice: str) -> None:
    if notice and is_news(store, notice, seconds=math.inf):
        logging.getLogger("clew").warning("%s", notice)


def read_mark(store: Store, key: str) -> str | None:
    with suppress(OSError, ValueError):
        expires, _, value = (store.documents.get(Cache.MARKS, key) or b"").decode().partition(" ")
        return value if float(expires) > time.time() else None
    return None


def set_mark(store: Store, key: str, value: str = "", seconds: float = DAY) -> None:
    store.documents.put(Cache.MARKS, key, f"{time.time() + seconds} {value}".encode(errors="replace"))


def delete_expired_marks(store: Store) -> None:
    with suppress(OSError):
        for key in store.documents.keys(Cache.MARKS):
            if read_mark(store, key) is None:
                store.documents.put(Cache.MARKS, key, None)
