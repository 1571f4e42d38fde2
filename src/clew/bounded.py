"""Maps that keep only their latest items."""

from collections.abc import Iterable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


def keep_latest(latest: dict[K, V], key: K, value: V, limit: int) -> None:
    latest.pop(key, None)
    latest[key] = value
    if len(latest) > limit:
        del latest[next(iter(latest))]


T = TypeVar("T")


class LatestByTerm(Generic[T]):
    """In lists, since most terms occur once or twice, and even an empty deque takes 760 bytes."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._holders: dict[str, list[T]] = {}

    def add(self, holder: T, terms: Iterable[str]) -> None:
        for term in terms:
            holders = self._holders.setdefault(term, [])
            holders.append(holder)
            del holders[: -self._most]

    def __getitem__(self, term: str) -> Iterable[T]:
        """Oldest first."""
        return self._holders.get(term, ())
