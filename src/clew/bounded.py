"""Maps that keep only their latest items, so that what is held in memory is bounded."""

from collections.abc import Iterable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class BoundedMap(dict[K, V]):
    """A dictionary of the `limit` items that were last assigned, oldest first."""

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def __setitem__(self, key: K, value: V) -> None:
        self.pop(key, None)
        super().__setitem__(key, value)
        if len(self) > self.limit:
            del self[next(iter(self))]


class LatestByTerm(Generic[V]):
    """The latest few things that hold each term. In lists, since even an empty deque takes 760 bytes."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._holders: dict[str, list[V]] = {}

    def add(self, holder: V, terms: Iterable[str]) -> None:
        for term in terms:
            holders = self._holders.setdefault(term, [])
            holders.append(holder)
            del holders[: -self._most]

    def __getitem__(self, term: str) -> Iterable[V]:
        """Return those that hold a term, oldest first."""
        return self._holders.get(term, ())
