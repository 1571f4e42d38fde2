"""All the runs of a store, searchable. The indexes under it are a cache, opened at need and rebuilt when spoilt."""

import logging
import math
import shutil
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from filelock import Timeout

from clew.errors import ClewError
from clew.trace.traces import Traces

if TYPE_CHECKING:
    from clew.recall.indexes import Indexes

VERSION = 1  # of what is indexed and how; raising it makes every store index itself again
QUICK_BYTES = 300_000  # of traces, that are indexed at a go when a request may be waiting
T = TypeVar("T")
logger = logging.getLogger("clew")


class Archive:
    def __init__(self, traces: Traces) -> None:
        self.traces = traces
        self._folder = traces.store.cache / f"recall-{VERSION}"
        self._indexes: Indexes | None = None
        self._current: object = None  # the catalogue's version when the indexes were last complete
        self._lock = threading.RLock()

    def close(self) -> None:
        with self._lock:
            if self._indexes:
                self._indexes.table.close()
            self._indexes = self._current = None

    def has_vectors(self) -> bool:
        return any(self._folder.glob("*/*.scales"))

    def use(self, work: "Callable[[Indexes], T]") -> T:
        """Do some work on the indexes, and do it again on new ones if they prove spoilt."""
        from clew.recall.indexes import Stale  # numpy and tantivy load only when something is searched

        with self._lock:
            try:
                try:
                    return work(self._opened())
                except (sqlite3.DatabaseError, ValueError, Stale) as error:  # tantivy raises ValueError
                    if isinstance(error, sqlite3.OperationalError) or "No space left" in str(error):
                        raise
                    logger.warning("rebuilding the search index from the traces: %s", error)
                    self.close()
                    with self._writing():
                        shutil.rmtree(self._folder, ignore_errors=True)
                    self._catch_up(self._opened(), (), quick=False)
                    return work(self._opened())
            except (sqlite3.Error, ValueError, OSError) as error:
                self.close()
                raise ClewError(f"cannot use the search index in {self._folder}: {error}") from error

    def catch_up(self, *, but_runs: Collection[str] = (), quick: bool = False) -> bool:
        """Make every step findable by words, and say whether that is done. `quick` does a little, and never waits."""
        return self.use(lambda indexes: self._catch_up(indexes, but_runs, quick))

    def _catch_up(self, indexes: "Indexes", but_runs: Collection[str], quick: bool) -> bool:
        version = self.traces.catalogue.version()
        if version == self._current:
            return True
        unread = indexes.unread(self.traces.catalogue.sizes(), but_runs)
        indexes.words.reload()
        done = True
        if unread or len(indexes.words) != len(indexes.table):
            try:
                with self._writing(wait=not quick):
                    done = indexes.take_in(unread, QUICK_BYTES if quick else math.inf)
            except Timeout:
                return False
        self._current = version if done and not but_runs else None
        return done

    def _opened(self) -> "Indexes":
        from clew.recall.indexes import Indexes

        if self._indexes is None or not self._indexes.folder.exists():
            self.close()
            self.traces.store.create()
            with self.traces.store.lock("recall:open"):
                self._indexes = Indexes(self.traces.store, self._folder)
        return self._indexes

    @contextmanager
    def _writing(self, *, wait: bool = True) -> Iterator[None]:
        with self.traces.store.lock("recall:write").acquire(timeout=-1 if wait else 0):
            yield
