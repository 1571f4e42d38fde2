"""Read dates and times, however a person or a program spelt them, and find the days that a query names."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
LONGEST = 80  # characters; more than a weekday, a date, a time and a zone take
CLOCK_ERROR = timedelta(days=30)  # a date further ahead is kept, and is plain to see for what it is
_LATEST_SECOND = 1e10  # in the year 2286; a larger count of time is in smaller units
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST, _LAST = -62_135_596_800, 253_402_300_799  # the seconds at which the year 1 begins and the year 9999 ends
_COUNT = re.compile(r"\d{9,19}(\.\d+)?")  # a shorter number is a year or a day, or it counts from a run's start
_WEEKDAY = re.compile(r"\(?\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[,.)]?")
_CLOCK = re.compile(
    r"(?:,? (?:at )?|t)(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([ap]m)? ?(?:(z|utc|gmt)?([+-]\d\d:?\d\d)?)?$"
)
_MONTH, _DAY, _YEAR = rf"(?P<month>{'|'.join(MONTHS)})[a-z]*\.?", r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<year>\d{4})"
_DAYS = [
    re.compile(pattern)
    for pattern in (
        rf"{_YEAR}[-/.年](?P<month>\d\d?)[-/.月]{_DAY}日?",
        rf"{_DAY}\.(?P<month>\d\d?)\.{_YEAR}",
        rf"{_DAY}[ -]{_MONTH},?[ -]{_YEAR}",
        rf"{_MONTH} {_DAY},? {_YEAR}",
        # With slashes either may be the month, so these are read only where the numbers tell.
        rf"(?P<day>1[3-9]|[23]\d)/(?P<month>\d\d?)/{_YEAR}",
        rf"(?P<month>\d\d?)/(?P<day>1[3-9]|[23]\d)/{_YEAR}",
        rf"0?(?P<month>\d\d?)/0?(?P<day>(?P=month))/{_YEAR}",
    )
]
# Inside a sentence a month must be spelt exactly, or "market 5" would be a date.
_NAMED_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_NEAR_YEAR = r"(?P<year>(?:19|20)\d\d)"
_DAYS_IN_TEXT = (
    rf"(?<![\d.]){_NEAR_YEAR}[-/年](?P<month>\d\d?)(?:[-/月](?P<day>\d\d?)日?|月)?(?![\d-])",
    rf"\b{_DAY} (?:of )?{_NAMED_MONTH}(?:,? ?{_NEAR_YEAR}\b)?",
    rf"\b{_NAMED_MONTH} {_DAY}\b(?:,? ?{_NEAR_YEAR}\b)?",
    rf"\b{_NAMED_MONTH},? (?:of )?{_NEAR_YEAR}\b",
    rf"\b(?:in|during|of|last|early|late|mid)[ -]{_NAMED_MONTH}",  # alone, "may" and "march" are verbs
    rf"\b(?:in|during|of|summer|winter|spring|autumn|fall) {_NEAR_YEAR}\b",
)
_WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_UNITS = {"day": 1, "week": 7, "month": 30, "year": 365}  # in days
_COUNTS = {"a": 1, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6}
_Days = tuple[date, date, str]  # the first, the one after the last, and the words that name them


class Period(NamedTuple):
    """From the start of one local day to the start of another, in seconds."""

    start: int
    end: int
    words: str  # that name it, in lower case


def read_time(given: object) -> datetime | None:
    """Parse a time, with a zone only if one is given. None for what is no time, or is ambiguous like 01/02/2026."""
    if not isinstance(given, str | int | float | datetime) or len(text := str(given).strip()) > LONGEST:
        return None
    with suppress(ValueError, OverflowError, OSError):
        if _COUNT.fullmatch(text):
            return _since_1970(float(text))
        with suppress(ValueError):
            return datetime.fromisoformat(text)
        return datetime.fromisoformat(_in_iso(" ".join(_WEEKDAY.sub("", text.lower()).split())))
    return None


def iso(given: object) -> str:
    """Return a time as a step keeps it; empty for what is no time."""
    return time.isoformat() if (time := read_time(given)) else ""


def not_ahead(time: str) -> str:
    """Return a step's time, or the present if it lies a little ahead, since it would soon pass for a true one."""
    now = datetime.now(UTC)
    with suppress(ValueError, OverflowError, OSError):
        if 0 < datetime.fromisoformat(time).timestamp() - now.timestamp() < CLOCK_ERROR.total_seconds():
            return now.isoformat(timespec="seconds")
    return time


def utc_iso(given: str | datetime) -> str:
    """Return a time as an entry keeps it: in UTC, to the second; empty for what is no time."""
    if time := read_time(given):
        with suppress(ValueError, OverflowError):
            return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC).isoformat(timespec="seconds")[:-6] + "Z"
    return ""


def local(seconds: float) -> datetime:
    """Return a time in this machine's zone; in UTC where that fails, as on Windows before 1970."""
    time = _EPOCH + timedelta(seconds=min(max(seconds, _FIRST), _LAST))
    with suppress(ValueError, OverflowError, OSError):
        return time.astimezone()
    return time


def timestamp(time: str) -> float:
    """Return the seconds since 1970 of a time in ISO form, or 0 for what is no time."""
    try:
        return datetime.fromisoformat(time).timestamp()
    except (ValueError, OverflowError, OSError):
        return 0


def period_in(text: str, latest: date, today: date) -> Period | None:
    """Return the days that a text names. A date with no year is the last such one up to `latest`."""
    with suppress(ValueError, OverflowError, OSError):  # such as 31 June
        if days := _on_calendar(text.lower(), latest) or _from_today(text.lower(), today):
            start, end = (int(datetime(day.year, day.month, day.day).timestamp()) for day in days[:2])
            return Period(start, end, days[2])
    return None


def _since_1970(count: float) -> datetime:
    while count > _LATEST_SECOND:
        count /= 1000
    return datetime.fromtimestamp(count, UTC)


def _in_iso(text: str) -> str:
    time = ""
    if clock := _CLOCK.search(text):
        hour, rest, half, named, offset = clock.groups("")
        hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
        text, time = text[: clock.start()], f"T{hours:02}{rest}{offset or 'Z' * bool(named)}"
    if day := next(filter(None, (pattern.fullmatch(text) for pattern in _DAYS)), None):
        return f"{day['year']}-{_month(day['month']):02}-{int(day['day']):02}{time}"
    return ""


def _month(spelt: str) -> int:
    return int(spelt) if spelt.isdigit() else MONTHS.index(spelt[:3]) + 1


def _on_calendar(text: str, latest: date) -> _Days | None:
    if not (found := next(filter(None, (re.search(pattern, text) for pattern in _DAYS_IN_TEXT)), None)):
        return None
    year, month, day = map(found.groupdict().get, ("year", "month", "day"))
    if not month:
        return date(int(found["year"]), 1, 1), date(int(found["year"]) + 1, 1, 1), found[0]
    in_year = _month(month), int(day or 1)
    start = date(int(year or latest.year - (in_year > (latest.month, latest.day))), *in_year)
    return start, start + timedelta(1) if day else (start + timedelta(31)).replace(day=1), found[0]


def _from_today(text: str, today: date) -> _Days | None:
    slack = 0
    if found := re.search(rf"\b(\d{{1,3}}|{'|'.join(_COUNTS)}) (day|week|month|year)s? ago\b", text):
        ago, slack = _UNITS[found[2]] * (_COUNTS.get(found[1]) or int(found[1])), _UNITS[found[2]] // 2
    elif found := re.search(rf"\b(?:on|last) ({'|'.join(_WEEKDAYS)})\b", text):
        ago = (today.weekday() - _WEEKDAYS.index(found[1]) - 1) % 7 + 1
    elif found := re.search(r"\b(this|last|past) (week|month|year)\b", text):
        start = today - timedelta(_UNITS[found[2]]) if found[1] == "past" else _start_of(found[2], today)
        if found[1] == "last":
            return _start_of(found[2], start - timedelta(1)), start, found[0]
        return start, today + timedelta(1), found[0]
    elif found := re.search(r"\byesterday\b|昨天", text):
        ago = 1
    elif found := re.search(r"\b(today|this morning)\b|今天", text):
        ago = 0
    else:
        return None
    return today - timedelta(ago + slack), today - timedelta(ago - slack - 1), found[0]


def _start_of(unit: str, day: date) -> date:
    if unit == "week":
        return day - timedelta(day.weekday())
    return day.replace(day=1) if unit == "month" else day.replace(month=1, day=1)
