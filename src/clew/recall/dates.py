"""The days that a query speaks of."""

import re
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import NamedTuple

from clew.times import MONTHS

_WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_DAYS_IN = {"day": 1, "week": 7, "month": 30, "year": 365}
_COUNTS = {"a": 1, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6}
_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?\b"
_YEAR = r"(?P<year>(?:19|20)\d\d)\b"
_CALENDAR = [
    re.compile(pattern)
    for pattern in (
        r"(?<![\d.])(?P<year>(?:19|20)\d\d)[-/年](?P<month>\d\d?)(?:[-/月](?P<day>\d\d?)日?|月)?(?![\d-])",
        rf"\b{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR})?",
        rf"\b{_MONTH} {_DAY}(?:,? ?{_YEAR})?",
        rf"\b{_MONTH},? (?:of )?{_YEAR}",
        rf"\b(?:in|during|of|last|early|late|mid)[ -]{_MONTH}",  # alone, "may" and "march" are verbs
        rf"\b(?:in|during|of|summer|winter|spring|autumn|fall) {_YEAR}",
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
