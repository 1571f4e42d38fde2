"""Dates and times, however a person or a program spelt them."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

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


def read_time(given: object) -> datetime | None:
    """It has a zone only if one is given. None for what is no time, or is two, as 01/02/2026 is."""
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
    """As a step keeps its time; empty for what is no time."""
    return time.isoformat() if (time := read_time(given)) else ""


def not_ahead(time: str) -> str:
    """Return a step's time, or the present if it lies a little ahead, since it would soon pass for a true one."""
    now = datetime.now(UTC)
    with suppress(ValueError, OverflowError, OSError):
        if 0 < datetime.fromisoformat(time).timestamp() - now.timestamp() < CLOCK_ERROR.total_seconds():
            return now.isoformat(timespec="seconds")
    return time


def utc_iso(given: str | datetime) -> str:
    """As an entry keeps its times: in UTC, to the second; empty for what is no time."""
    if time := read_time(given):
        with suppress(ValueError, OverflowError):
            return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC).isoformat(timespec="seconds")[:-6] + "Z"
    return ""


def local(seconds: float) -> datetime:
    """In this machine's zone; in UTC where that fails, as at the calendar's ends and, on Windows, before 1970."""
    time = _EPOCH + timedelta(seconds=min(max(seconds, _FIRST), _LAST))
    with suppress(ValueError, OverflowError, OSError):
        return time.astimezone()
    return time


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
        month = MONTHS.index(day["month"]) + 1 if day["month"] in MONTHS else int(day["month"])
        return f"{day['year']}-{month:02}-{int(day['day']):02}{time}"
    return ""
