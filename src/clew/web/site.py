"""A store, as the viewer holds it open."""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from clew.errors import ClewError
from clew.recall.query import Filter
from clew.shared import Shared
from clew.trace.browsing import in_full
from clew.trace.settings import OFF
from clew.trace.store import Store
from clew.web.following.run_list import RunList
from clew.web.following.timeline import Timeline

OPEN_BYTES = 200_000_000  # of the traces that stay read; a run of 10,000 steps has a tenth of that
SLOW_BYTES = 2_000_000  # a larger trace takes long enough to read that it is read beforehand
WARMING_SECONDS = 10
INDEXING_SECONDS = 2  # that the start waits for the indexes; a backlog goes on behind the pages


class Missing(ClewError):
    """What a page was asked for is not in the store."""


class Site:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.shared = Shared(store, llm=OFF)  # looking at memory spends no money
        self._run_list = RunList(store)
        self._timelines: OrderedDict[str, Timeline] = OrderedDict()
        self._lock = threading.RLock()

    @property
    def name(self) -> str:
        home = self.store.home
        return home.parent.name if home.name.startswith(".") else home.name

    @contextmanager
    def run_list(self) -> Iterator[RunList]:
        with self._lock:
            yield self._run_list

    def timeline(self, run: str) -> Timeline:
        """Up to date. It may grow while a page is rendered from it, which changes nothing that the page has taken."""
        run = in_full(self.store, run)
        with self._lock:
            timeline = self._timelines.pop(run, None)
            if timeline is None or timeline.trace.deleted:
                timeline = Timeline(self.store, run)
            timeline.catch_up()
            if not timeline.steps:
                raise Missing(f"there is no run {run!r:.200} in this store")
            self._timelines[run] = timeline
            while len(self._timelines) > 1 and sum(t.trace.log.offset for t in self._timelines.values()) > OPEN_BYTES:
                self._timelines.popitem(last=False)
            return timeline

    def warm(self) -> None:
        """Read what a first page would otherwise wait for. A fault is left for that page to report."""
        deadline = time.monotonic() + WARMING_SECONDS
        with suppress(ClewError, OSError), self.run_list() as run_list:
            for row in run_list.rows(run_list.files()):
                if row.log.offset > SLOW_BYTES:
                    self.timeline(row.run.id)
                if time.monotonic() > deadline:
                    break
        if self.store.runs.exists():
            (indexing := threading.Thread(target=self._index, daemon=True)).start()
            indexing.join(INDEXING_SECONDS)

    def close(self) -> None:
        self.shared.close()

    def _index(self) -> None:
        with suppress(ClewError):
            self.shared.search.steps("the first search loads the indexes", 1, Filter(), deep=False)
            self.shared.filler.note_request()
