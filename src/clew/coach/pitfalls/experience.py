"""What the store's runs have learnt about their tools. It is a cache of the traces, and rebuilt when spoilt."""

import math
import sqlite3
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TypeVar

from clew.coach.pitfalls.following import follow
from clew.coach.pitfalls.pitfall import SEVERAL, Pitfall, gather
from clew.coach.pitfalls.table import SCHEMA, Table
from clew.trace.caches import Database
from clew.trace.traces import Traces

FILE = "experience-4.sqlite"  # raise the number when what is learnt changes, and every store learns again
QUICK_BYTES = 200_000  # of traces, read at a go when a request may be waiting: two or three runs
T = TypeVar("T")


class Experience:
    def __init__(self, traces: Traces) -> None:
        self._traces = traces
        self._path = traces.store.cache / FILE
        self._database = Database(traces.store, self._path, SCHEMA, self._opened)
        self._unread: list[tuple[str, int]] = []  # runs with their sizes, the latest last
        self._lock = threading.RLock()

    def pitfalls(self, project: str | None = None, *, least: int = SEVERAL) -> list[Pitfall]:
        """All that so many of the owner's runs met, in a project or any, commonest first. It reads what is unread."""
        self.catch_up(math.inf)
        return gather(self.use(lambda table: table.slips(project, limit=-1)), least)

    def catch_up(self, budget: float = QUICK_BYTES, *, but_runs: Collection[str] = ()) -> bool:
        """Read about so many bytes of what is new, the latest runs first, and say whether that was all."""
        return self.use(lambda table: self._catch_up(table, budget, but_runs))

    def purge(self) -> None:
        """Forget everything. What the traces still hold is learnt again."""
        if self._path.exists():
            with self._lock, self._traces.store.lock("experience:write", math.inf):
                self._unread = []
                self.use(Table.clear)

    def drop(self, runs: Collection[str]) -> None:
        """Take in that these runs were deleted, without reading the others."""

        def work(table: Table) -> None:
            with self._traces.store.lock("experience:write", math.inf):
                with table.writing():
                    for run in runs:
                        table.drop(run)
                table.shrink()

        if self._path.exists():
            self.use(work)

    def use(self, work: Callable[[Table], T]) -> T:
        with self._lock:
            return self._database.use(work)

    def close(self) -> None:
        self._database.close()

    def _catch_up(self, table: Table, budget: float, but_runs: Collection[str]) -> bool:
        store, patient = self._traces.store, budget == math.inf
        if patient or not self._unread:
            sizes, read = self._traces.catalogue.sizes(), table.sizes()
            changed = [(run, size) for run, size in sizes.items() if size != read.pop(run, 0) and run not in but_runs]
            self._unread = [*reversed(changed), *((deleted, 0) for deleted in read)]
        if self._unread:  # but another thread or process may be doing the same
            with suppress(TimeoutError), store.lock("experience:write", math.inf if patient else 0), table.writing():
                while self._unread and budget > 0:
                    spent, finished = follow(table, store, *self._unread[-1], budget)
                    budget -= spent
                    if finished:
                        self._unread.pop()
        return not self._unread

    def _opened(self, db: sqlite3.Connection) -> Table:
        self._unread = []
        return Table(db)
