"""A dictionary that keeps only its latest items, so that the coach's memory of a run is bounded."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def keep_latest(latest: dict[K, V], key: K, value: V, limit: int) -> None:
    latest.pop(key, None)
    latest[key] = value
    if len(latest) > limit:
        del latest[next(iter(latest))]
