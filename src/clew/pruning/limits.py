"""Ages and sizes, as people write them."""

import re
from collections.abc import Mapping
from datetime import timedelta

from clew.errors import ClewError

_HOURS = {"h": 1, "hour": 1, "d": 24, "day": 24, "w": 168, "week": 168, "y": 8760, "year": 8760}
_BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}


def read_age(given: timedelta | str) -> timedelta:
    """A bare number, or `m`, could mean several things, and a wrong guess deletes."""
    if isinstance(given, timedelta) and given > timedelta():
        return given
    if hours := _amount(given, _HOURS | {f"{unit}s": hours for unit, hours in _HOURS.items() if unit[1:]}):
        return timedelta(hours=min(hours, timedelta.max.days))
    raise ClewError(f"{given!r:.80} is no age, so nothing was pruned; give one above zero, such as 90d, 12w or 36h")


def read_size(given: int | str) -> int:
    if type(given) is int and given > 0:
        return given
    if size := int(_amount(given, _BYTES)):
        return size
    raise ClewError(f"{given!r:.80} is no size, so nothing was pruned; give one above zero, such as 2GB or 500MB")


def spelt(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000 or unit == "GB":
            break
        size /= 1000
    return f"{size:,.{int(size < 10 and unit != 'B')}f} {unit}"


def _amount(given: object, units: Mapping[str, int]) -> float:
    found = isinstance(given, str) and re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) *([a-z]+)", given.strip().lower())
    return float(found[1]) * units.get(found[2], 0) if found else 0
