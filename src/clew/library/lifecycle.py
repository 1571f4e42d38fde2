"""How an entry gains and loses standing. The constants are ByteRover's (arXiv 2604.01599)."""

import math
from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from clew.library.entry import Entry, Maturity

USE, UPDATE, MOST = 3.0, 5.0, 100.0  # importance
DAILY_DECAY = 0.995
RECENCY_DAYS = 30
VALIDATED_FROM, VALIDATED_DOWN_TO = 65, 35
CORE_FROM, CORE_DOWN_TO = 85, 60
BOOST: dict[Maturity, float] = {"draft": 0.85, "validated": 1.0, "core": 1.15}
FADED = 35  # importance under which a draft has decayed
STALE_DAYS: dict[Maturity, float] = {"draft": 60, "validated": 120, "core": math.inf}
NEAR_TIE = 0.03  # the share of its relevance that the lowest standing costs an entry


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
    """Ages come from the dates in the file, so a clone has the same. An entry with none does not age."""
    updated = datetime.fromisoformat(entry.updated) if entry.updated else now
    value, then = 0.0, min([updated, *uses])
    for time, gain in sorted([(updated, entry.importance), *((use, USE) for use in uses)]):
        value, then = min(_decayed(value, then, time) + gain, MOST), time
    value, idle = _decayed(value, then, now), _days(then, now)
    recency = math.exp(-(idle if entry.updated or uses else RECENCY_DAYS) / RECENCY_DAYS)
    return Standing(round(value, 1), round(recency, 3), _maturity(entry.maturity, round(value, 1)), idle)


def after_update(entry: Entry, now: datetime) -> float:
    """The importance to write with an update. One machine's uses stay out of a shared file."""
    return min(standing(entry, (), now).importance + UPDATE, MOST)


def _maturity(was: Maturity, importance: float) -> Maturity:
    if importance >= (CORE_DOWN_TO if was == "core" else CORE_FROM):
        return "core"
    return "validated" if importance >= (VALIDATED_FROM if was == "draft" else VALIDATED_DOWN_TO) else "draft"


def _decayed(importance: float, since: datetime, until: datetime) -> float:
    return importance * math.pow(DAILY_DECAY, _days(since, until))


def _days(since: datetime, until: datetime) -> float:
    return max((until - since).total_seconds() / 86400, 0)
