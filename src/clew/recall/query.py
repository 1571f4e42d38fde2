"""What a query over steps asks for: its terms, speakers and dates."""

import math
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from typing import NamedTuple

from clew.errors import ClewError
from clew.recall.passages import KINDS
from clew.store.users import Scope
from clew.times import MONTHS, local, read_time
from clew.words import terms

_WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_DAYS_IN = {"day": 1, "week": 7, "month": 30, "year": 365}
_COUNTS = {"a": 1, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6}
_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?\b"
_CALENDAR_YEAR = r"(?P<year>(?:19|20)\d\d)\b"
_CALENDAR = [
    re.compile(pattern)
    for pattern in (
        r"(?<![\d.])(?P<year>(?:19|20)\d\d)[-/年](?P<month>\d\d?)(?:[-/月](?P<day>\d\d?)日?|月)?(?![\d-])",
        rf"\b{_DAY} (?:of )?{_MONTH}(?:,? ?{_CALENDAR_YEAR})?",
        rf"\b{_MONTH} {_DAY}(?:,? ?{_CALENDAR_YEAR})?",
        rf"\b{_MONTH},? (?:of )?{_CALENDAR_YEAR}",
        rf"\b(?:in|during|of|last|early|late|mid)[ -]{_MONTH}",  # alone, "may" and "march" are verbs
        rf"\b(?:in|during|of|summer|winter|spring|autumn|fall) {_CALENDAR_YEAR}",
    )
]
Days = tuple[date, date]  # the first, and the one after the last


class Period(NamedTuple):
    """From the start of one local day to the start of another, in seconds."""

    start: int
    end: int
    words: str  # that name it, in lower case


def period_in(text: str, latest: date, today: date) -> Period | None:
    """A date with no year is the last such one up to `latest`; "yesterday" and its like count from `today`."""
    text = text.lower()
    try:
        for pattern, read in [*((pattern, _on_calendar) for pattern in _CALENDAR), *_RELATIVE]:
            if found := pattern.search(text):
                days = read(found, latest if read is _on_calendar else today)
                start, end = (int(datetime(day.year, day.month, day.day).timestamp()) for day in days)
                return Period(start, end, found[0])
    except (ValueError, OverflowError, OSError):  # such as 31 June
        pass
    return None


def _on_calendar(found: re.Match[str], latest: date) -> Days:
    year, named, day = (found.groupdict().get(part) for part in ("year", "month", "day"))
    if not named:
        return date(int(found["year"]), 1, 1), date(int(found["year"]) + 1, 1, 1)
    month = int(named) if named.isdigit() else MONTHS.index(named[:3]) + 1
    passed = (month, int(day or 1)) <= (latest.month, latest.day)
    start = date(int(year or latest.year - (not passed)), month, int(day or 1))
    return start, start + timedelta(1) if day else (start + timedelta(31)).replace(day=1)


def _ago(found: re.Match[str], today: date) -> Days:
    unit = _DAYS_IN[found[2]]
    return _around(today - timedelta(unit * (_COUNTS.get(found[1]) or int(found[1]))), unit // 2)


def _weekday(found: re.Match[str], today: date) -> Days:
    return _around(today - timedelta((today.weekday() - _WEEKDAYS.index(found[1]) - 1) % 7 + 1))


def _recent(found: re.Match[str], today: date) -> Days:
    start = _start_of(found[2], today)
    if found[1] == "last":
        return _start_of(found[2], start - timedelta(1)), start
    return (start if found[1] == "this" else today - timedelta(_DAYS_IN[found[2]])), today + timedelta(1)


def _around(day: date, slack: int = 0) -> Days:
    return day - timedelta(slack), day + timedelta(slack + 1)


def _start_of(unit: str, day: date) -> date:
    if unit == "week":
        return day - timedelta(day.weekday())
    return day.replace(day=1) if unit == "month" else day.replace(month=1, day=1)


_RELATIVE: list[tuple[re.Pattern[str], Callable[[re.Match[str], date], Days]]] = [
    (re.compile(rf"\b(\d{{1,3}}|{'|'.join(_COUNTS)}) (day|week|month|year)s? ago\b"), _ago),
    (re.compile(rf"\b(?:on|last) ({'|'.join(_WEEKDAYS)})\b"), _weekday),
    (re.compile(r"\b(this|last|past) (week|month|year)\b"), _recent),
    (re.compile(r"\byesterday\b|昨天"), lambda _, today: _around(today - timedelta(1))),
    (re.compile(r"\b(today|this morning)\b|今天"), lambda _, today: _around(today)),
]

QUERY_LENGTH = 8000  # characters that are read
MOST_TERMS = 32  # of a long query, the rarest
UNKNOWN_TERM_WEIGHT = 0.3  # a term that nothing holds is more often a paraphrase than a new subject
_ASKS_WHEN = re.compile(r"\s*(when|how long|(in |on )?(what|which) (year|month|day|date|time))\b", re.IGNORECASE)


@dataclass(frozen=True)
class Query:
    text: str
    weights: dict[str, float]  # of its terms, by rarity; none is unknown to the corpus
    unknown: float  # the weight of those that are
    speakers: frozenset[str]  # that it names
    period: Period | None
    asks_when: bool

    @property
    def mass(self) -> float:
        """The BM25 score of an ordinary passage that holds each term once."""
        return math.fsum(self.weights.values()) + UNKNOWN_TERM_WEIGHT * self.unknown

    def coverage(self, text: str, *, strict: bool = False) -> float:
        """The share of the query that a text holds, with rare terms counting more."""
        held = math.fsum(self.weights[term] for term in self.weights.keys() & terms(text))
        return held and held / (math.fsum(self.weights.values()) + self.unknown if strict else self.mass)


@dataclass(frozen=True)
class Filter:
    runs: Collection[str] = ()  # any, if empty
    but_runs: Collection[str] = ()
    kinds: Collection[str] = ()
    since: int | None = None
    until: int | None = None  # not included
    users: Collection[str] = ()  # anyone's, if empty

    def seen_by(self, scope: Scope) -> "Filter | None":
        """Return it narrowed to the runs that a caller may see; None if that leaves none."""
        if scope.users != ():
            return replace(self, users=scope.users or ())
        runs = tuple(run for run in scope.runs if not self.runs or run in self.runs)
        return replace(self, runs=runs) if runs else None


def checked_filter(run: str | None, kind: str | None, since: date | str | None, until: date | str | None) -> Filter:
    if kind not in (None, "episode", "entry", *KINDS):
        raise ClewError(f"there is no kind {kind!r}; use {', '.join(KINDS)}, entry or episode")
    kinds = [kind] if kind and kind != "episode" else []
    start, end = _span(since)[0], _span(until)[1]
    if start is not None and end is not None and start >= end:
        raise ClewError(f"since ({since}) is later than until ({until}); swap them")
    return Filter(tuple([run] if run else []), (), tuple(kinds), start, end)


def _span(moment: date | str | None) -> tuple[int | None, int | None]:
    """The first second of a day, a month or a time, and the one after its last."""
    if moment is None:
        return None, None
    text = str(moment).strip()
    if (time := read_time(text)) and ":" not in text and time.time() == datetime.min.time() and not time.tzinfo:
        text = time.date().isoformat()
    period = period_in(f"in {text}", date.today(), date.today())
    if period and period.words.endswith(text.lower()):
        return period.start, period.end
    with suppress(ValueError, OverflowError, OSError):
        if time:
            return (second := int(time.timestamp())), second + 1
    raise ClewError(f"{text!r} is not a date; write it like 2025-03-01, 2025-03-01T14:00 or yesterday")


def rarity(holders: int, passages: int) -> float:
    return math.log(1 + (passages - holders + 0.5) / (holders + 0.5))


def read_query(
    text: str, holders: Callable[[str], int], passages: int, speakers: Collection[str], latest: int
) -> Query:
    """Read a query against a corpus: how many passages hold a term, how many there are, and who speaks until when."""
    text = text[:QUERY_LENGTH]
    period = period_in(text, local(max(latest, 0)).date(), date.today())
    undated = re.sub(re.escape(period.words), " ", text, flags=re.IGNORECASE) if period else text
    asked = dict.fromkeys(terms(undated))
    named = frozenset(speaker for speaker in speakers if (parts := terms(speaker)) and parts[0] in asked)
    # People seldom say their own name, so as a word it would find what others said to them.
    searched = [term for term in asked if not any(term in terms(speaker) for speaker in named)] or list(asked)
    counts = {term: holders(term) for term in searched}
    known = sorted(filter(counts.get, counts), key=lambda term: (counts[term], term))[:MOST_TERMS]
    unknown = rarity(0, passages) * sum(not count for count in counts.values())
    weights = {term: rarity(counts[term], passages) for term in known}
    return Query(text, weights, unknown, named, period, _ASKS_WHEN.match(text) is not None)
