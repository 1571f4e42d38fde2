"""All the runs of a store, searchable. The indexes under it are a cache, opened at need and rebuilt when spoilt."""

import math
import sqlite3
import threading
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from clew.store.disk import unusable
from clew.store.files.sqlite import remove_part, warn_corrupt, with_repair
from clew.store.traces import Traces

if TYPE_CHECKING:
    from clew.recall.indexes import Indexes


FOLDER = "recall-2"  # raise the number when what is indexed changes, and every store indexes itself again
QUICK_BYTES = 300_000  # of traces, that are indexed at a go when a request may be waiting
T = TypeVar("T")


class Archive:
    def __init__(self, traces: Traces, *, quick: bool = False) -> None:
        """A `quick` archive indexes a little at a time, and never waits for another writer."""
        self._quick = quick
        self.traces = traces
        self._folder = traces.store.cache / FOLDER
        self._indexes: Indexes | None = None
        self._current: object = None  # the catalogue's version when the indexes were last complete
        self._discarded = False
        self._lock = threading.RLock()

    def close(self) -> None:
        with self._lock:
            if self._indexes:
                self._indexes.close()
            self._indexes = self._current = None

    def has_vectors(self) -> bool:
        return any(self._folder.glob("*/*.scales"))

    def use(self, work: "Callable[[Indexes], T]") -> T:
        """Do some work on the indexes, and do it again on new ones if they prove spoilt."""
        with self._lock:
            try:
                # The vectors, which took far longer to make, are spared at first.
                remedies = partial(self._discard, "*/words"), partial(self._discard, ".")
                return with_repair(partial(self._on_current, work), *remedies, also=ValueError)  # which is tantivy's
            except (sqlite3.Error, ValueError, OSError) as error:
                self.close()
                raise unusable(self.traces.store.private, self._folder, error) from error

    def catch_up(self, *, but_runs: Collection[str] = ()) -> bool:
        """Make every step findable by words, and say whether that is done."""
        return self.use(lambda indexes: self._catch_up(indexes, but_runs))

    def purge(self) -> None:
        """Leave no trace of what the traces no longer hold, and no episode. Words are found again once caught up."""
        from clew.recall.renewing import clear_around

        def work(_: "Indexes") -> None:
            with self._writing():
                table = self._renewed({}).table
                clear_around(table.path, table.generation)

        if self._folder.exists():
            self.use(work)

    def _on_current(self, work: "Callable[[Indexes], T]") -> T:
        if self._discarded:
            self._catch_up(self._opened(), ())
            self._discarded = False
        indexes = self._opened()
        try:
            indexes.words.reopen_if_changed()
            return work(indexes)
        except (ValueError, OSError):
            if indexes.folder.exists():
                raise
            return work(self._opened())  # another process put a new generation in their place meanwhile

    def _renewed(self, sizes: dict[str, int]) -> "Indexes":
        """The indexes, without what the traces have lost. The caller holds the lock."""
        from clew.recall.renewing import renew

        if outdated := self._opened().outdated(sizes):
            renew(self.traces.store, outdated, self._opened)
        return self._opened()

    def _discard(self, part: str, error: Exception) -> None:
        warn_corrupt(self._folder, error)
        self.close()
        self._discarded = True
        with self._writing(), self.traces.store.lock("recall:open"):
            remove_part(self._folder, part, error)

    def _catch_up(self, indexes: "Indexes", but_runs: Collection[str]) -> bool:
        version = self.traces.catalogue.version()
        if version == self._current:
            return True
        sizes = self.traces.catalogue.sizes()
        unread = indexes.unread(sizes, but_runs)
        indexes.words.reload()
        done = True
        if unread or len(indexes.words) != len(indexes.table) or indexes.outdated(sizes):
            try:
                with self._writing():
                    done = self._renewed(sizes).take_in(unread, QUICK_BYTES if self._quick else math.inf)
            except TimeoutError:
                return False
        self._current = version if done and not but_runs else None
        return done

    def _opened(self) -> "Indexes":
        from clew.recall.indexes import Indexes  # numpy and tantivy load only when something is searched

        if self._indexes is None or self._indexes.closed or not self._indexes.folder.exists():
            self.close()
            self.traces.store.create()
            with self.traces.store.lock("recall:open"):
                self._indexes = Indexes(self.traces.store, self._folder)
        return self._indexes

    def _writing(self) -> AbstractContextManager[None]:
        return self.traces.store.lock("recall:write", 0 if self._quick else math.inf)
