"""The days that a query speaks of."""

import re
from datetime import date, datetime, timedelta
from typing import NamedTuple

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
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
        r"\b(?P<year>(?:19|20)\d\d)[-年](?P<month>\d\d?)(?:[-月](?P<day>\d\d?))?(?!\d)",
        rf"\b{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR})?",
        rf"\b{_MONTH} {_DAY}(?:,? ?{_YEAR})?",
        rf"\b{_MONTH},? (?:of )?{_YEAR}",
        rf"\b(?:in|during|of|last|early|late|mid)[ -]{_MONTH}",  # alone, "may" and "march" are verbs
        rf"\b(?:in|during|of|summer|winter|spring|autumn|fall) {_YEAR}",
    )
]
_AGO = re.compile(rf"\b(\d{{1,3}}|{'|'.join(_COUNTS)}) (day|week|month|year)s? ago\b")
_RECENT = re.compile(r"\b(this|last|past) (week|month|year)\b")
_WEEKDAY = re.compile(rf"\b(?:on|last) ({'|'.join(_WEEKDAYS)})\b")


class Period(NamedTuple):
    """From the start of one local day to the start of another, in seconds."""

    start: int
    end: int


def period_in(text: str, latest: date, today: date) -> Period | None:
    """A date with no year is the last such one up to `latest`; "yesterday" and its like count from `today`."""
    text = text.lower()
    try:
        days = _on_calendar(text, latest) or _relative(text, today)
        return days and Period(*(int(datetime(day.year, day.month, day.day).timestamp()) for day in days))
    except (ValueError, OverflowError, OSError):  # such as 31 June
        return None


def _on_calendar(text: str, latest: date) -> tuple[date, date] | None:
    found = next(filter(None, (pattern.search(text) for pattern in _CALENDAR)), None)
    if found is None:
        return None
    year, named, day = (found.groupdict().get(part) for part in ("year", "month", "day"))
    if not named:
        return date(int(found["year"]), 1, 1), date(int(found["year"]) + 1, 1, 1)
    month = int(named) if named.isdigit() else _MONTHS.index(named[:3]) + 1
    passed = (month, int(day or 1)) <= (latest.month, latest.day)
    start = date(int(year or latest.year - (not passed)), month, int(day or 1))
    return start, start + timedelta(1) if day else (start + timedelta(31)).replace(day=1)


def _relative(text: str, today: date) -> tuple[date, date] | None:
    def around(days_ago: int, slack: int = 0) -> tuple[date, date]:
        return today - timedelta(days_ago + slack), today - timedelta(days_ago - slack - 1)

    if found := _AGO.search(text):
        unit = _DAYS_IN[found[2]]
        return around(unit * (_COUNTS.get(found[1]) or int(found[1])), unit // 2)
    if found := _WEEKDAY.search(text):
        return around((today.weekday() - _WEEKDAYS.index(found[1]) - 1) % 7 + 1)
    if found := _RECENT.search(text):
        start = _start_of(found[2], today)
        if found[1] == "last":
            return _start_of(found[2], start - timedelta(1)), start
        return (start if found[1] == "this" else today - timedelta(_DAYS_IN[found[2]])), today + timedelta(1)
    if found := re.search(r"\b(?:(yesterday)|today|this morning)\b|(昨天)|今天", text):
        return around(1 if found.lastindex else 0)
    return None


def _start_of(unit: str, day: date) -> date:
    if unit == "week":
        return day - timedelta(day.weekday())
    return day.replace(day=1) if unit == "month" else day.replace(month=1, day=1)
