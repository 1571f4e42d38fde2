"""TRANSITIONAL: the findings as a view."""

from clew.store.diagnosis import Diagnosis
from clew.store.interfaces import Cache
from clew.store.store import Store
from clew.upkeep.lessons import findings


class FindingsView:
    name = Cache.FINDINGS

    def __init__(self, store: Store) -> None:
        self._store = store

    def sync(self) -> None:
        """Do nothing: runs are read only when a person asks for lessons."""

    def purge(self) -> None:
        for reading in findings.readings(self._store):
            if not self._store.runs.exists(reading.run):
                findings.drop(self._store, reading.run)

    def check(self) -> list[Diagnosis]:
        return []

    def close(self) -> None:
        pass
