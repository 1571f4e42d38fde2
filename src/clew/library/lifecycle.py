"""How an entry gains standing by use and loses it with age."""

import logging
import math
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated

import msgspec
from msgspec import Struct

from clew.library.entry import Entry, Maturity
from clew.store.interfaces import Cursor, Space
from clew.store.store import Store

# These are ByteRover's (arXiv 2604.01599).
USE, UPDATE, MOST = 3.0, 5.0, 100.0  # importance
DAILY_DECAY = 0.995
RECENCY_DAYS = 30
VALIDATED_FROM, VALIDATED_DOWN_TO = 65, 35
CORE_FROM, CORE_DOWN_TO = 85, 60
BOOST: dict[Maturity, float] = {"draft": 0.85, "validated": 1.0, "core": 1.15}
FADED = 35  # importance under which a draft has decayed
STALE_DAYS: dict[Maturity, float] = {"draft": 60, "validated": 120, "core": math.inf}
NEAR_TIE = 0.03  # the share of its relevance that the lowest standing costs an entry
ONE_USE = timedelta(hours=1)  # asking again within this is the same use, or a loop could make anything core
_LOG = Space.USAGE, "usage.jsonl"
logger = logging.getLogger("clew")


class Standing(Struct, frozen=True):
    importance: float
    recency: float  # from 1 for an entry that was just updated or used, down to 0
    maturity: Maturity  # what `tidy` would write
    idle_days: float

    @property
    def weight(self) -> float:
        """What to multiply relevance by. It can reorder near-ties alone."""
        merit = (self.importance / MOST + self.recency) / 2 * BOOST[self.maturity] / BOOST["core"]
        return 1 - NEAR_TIE * (1 - merit)

    @property
    def has_decayed(self) -> bool:
        return self.idle_days > STALE_DAYS[self.maturity] or (self.maturity == "draft" and self.importance < FADED)


def standing(entry: Entry, uses: Sequence[datetime], now: datetime) -> Standing:
    """Return an entry's standing. Ages come from the dates in the file, so a clone has the same."""
    updated = datetime.fromisoformat(entry.updated) if entry.updated else now
    value, then = 0.0, min([updated, *uses])
    for time, gain in sorted([(updated, entry.importance), *((use, USE) for use in uses)]):
        value, then = min(_decayed(value, then, time) + gain, MOST), time
    value, idle = _decayed(value, then, now), _days(then, now)
    recency = math.exp(-(idle if entry.updated or uses else RECENCY_DAYS) / RECENCY_DAYS)
    return Standing(round(value, 1), round(recency, 3), _maturity(entry.maturity, round(value, 1)), idle)


def after_update(entry: Entry, now: datetime) -> float:
    """Return the importance to write with an update. One machine's uses stay out of a shared file."""
    return min(standing(entry, (), now).importance + UPDATE, MOST)


def _maturity(was: Maturity, importance: float) -> Maturity:
    if importance >= (CORE_DOWN_TO if was == "core" else CORE_FROM):
        return "core"
    return "validated" if importance >= (VALIDATED_FROM if was == "draft" else VALIDATED_DOWN_TO) else "draft"


def _decayed(importance: float, since: datetime, until: datetime) -> float:
    return importance * math.pow(DAILY_DECAY, _days(since, until))


def _days(since: datetime, until: datetime) -> float:
    return max((until - since).total_seconds() / 86400, 0)


class EntryUse(msgspec.Struct, frozen=True):
    entry: str  # its id
    time: Annotated[datetime, msgspec.Meta(tz=True)]


class UsageLog:
    """When each entry was used. It is kept apart from the entries, so that reading never changes a tracked file."""

    def __init__(self, store: Store) -> None:
        self._documents = store.documents
        self._times: defaultdict[str, list[datetime]] = defaultdict(list)
        self._cursor: Cursor | None = None
        self._lock = threading.Lock()

    def of(self, entry: Entry) -> Sequence[datetime]:
        with self._lock:
            with suppress(OSError):
                self._catch_up()
            return tuple(self._times.get(entry.id, ()))

    def record(self, entries: Iterable[Entry], now: datetime) -> None:
        try:
            for entry in entries:
                if all(abs(now - use) >= ONE_USE for use in self.of(entry)[-1:]):
                    self._documents.append(*_LOG, msgspec.json.encode(EntryUse(entry.id, now)))
        except OSError as error:
            logger.warning("cannot write %s: %s", self._documents.place(*_LOG), error.strerror)

    def forget(self, entry: Entry) -> None:
        """Remove an entry's uses. The caller holds the library's lock."""
        if self.of(entry):
            own = b'{"entry":%s,' % msgspec.json.encode(entry.id)
            lines = self._documents.lines(*_LOG).lines
            self._documents.put(*_LOG, b"".join(line + b"\n" for line in lines if not line.startswith(own)))

    def _catch_up(self) -> None:
        lines, self._cursor, restarted = self._documents.lines(*_LOG, self._cursor)
        if restarted:
            self._times.clear()
        for line in lines:
            with suppress(msgspec.DecodeError, UnicodeError):
                use = msgspec.json.decode(line, type=EntryUse)
                self._times[use.entry].append(use.time)
