"""What a page is given, and what it returns. What has been read of runs stays in memory, never on disk."""

import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Generic, NamedTuple, TypeVar

from clew.errors import ClewError
from clew.memory import Memory
from clew.store.interfaces import RunHead
from clew.store.overview import RunOverview, in_full, overview
from clew.store.settings import OFF
from clew.store.step import Step
from clew.store.store import Store
from clew.store.views import Follower, Update
from clew.ui.viewer.timeline import Billing, Timeline

OPEN_BYTES = 200_000_000  # of the runs whose timelines are kept; a run of 10,000 steps has a tenth of that
SLOW_BYTES = 2_000_000  # a larger run takes so long to read that it is read at the start
WARM_UP_SECONDS = 10
WARM_UP_BATCH = 20  # runs that are read between two looks at the clock
INDEXING_SECONDS = 2  # that the start waits for the indexes; a backlog goes on behind the pages
T = TypeVar("T")


class NotFound(ClewError):
    """What a page was asked for is not in the store."""


class Fields(dict[str, str]):
    """The fields of a query string or a form. One that is missing is empty."""

    def __missing__(self, name: str) -> str:
        return ""

    def number(self, name: str, otherwise: int = 1) -> int:
        text = self[name].strip()
        return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else otherwise


class WebPage(NamedTuple):
    template: str
    values: Mapping[str, Any]
    status: int = 200
    version: str = ""  # a page that has one updates itself, and is sent again once this differs


class Redirect(NamedTuple):
    address: str


class Paged(NamedTuple, Generic[T]):
    """One page of a long list."""

    items: Sequence[T]
    number: int
    pages: int
    total: int


def paged(items: Sequence[T], number: int, size: int) -> Paged[T]:
    pages = max(-(-len(items) // size), 1)
    number = min(max(number, 1), pages)
    return Paged(items[(number - 1) * size : number * size], number, pages, len(items))


@dataclass
class RunRow:
    run: RunOverview
    billing: Billing = field(default_factory=Billing)
    shadow_billing: Billing = field(default_factory=lambda: Billing(shadow=True))
    has_steps: bool = False  # that are not forgotten
    problem: str = ""  # why the run cannot be read
    bookmark: str | None = None


class Site:
    """An open store. It is the `RunView` that keeps each run's row up to date."""

    def __init__(self, store: Store) -> None:
        self.store, self.memory = store, Memory(store, llm=OFF)  # looking at memory spends no money
        self.name = store.home.parent.name if store.home.name.startswith(".") else store.home.name
        self._rows: dict[str, RunRow] = {}
        self._timelines: dict[str, Timeline] = {}  # the one that was used last comes last
        self._follower = Follower(store, self, exact=True)
        self._lock = threading.Lock()

    def heads(self) -> list[RunHead]:
        """List every run, the latest written first, and drop the rows of those that have gone."""
        heads = self.store.runs.heads(None)
        with self._lock:
            self._rows = {head.id: self._rows[head.id] for head in heads if head.id in self._rows}
        return heads

    def rows(self, heads: Sequence[RunHead]) -> list[RunRow]:
        """Return the rows of these runs, and read no others. A run that is wholly forgotten has none."""
        with self._lock:
            self._follower.catch_up(only=[head.id for head in heads])
            return [row for head in heads if (row := self._rows.get(head.id)) and (row.has_steps or row.problem)]

    def bookmarks(self) -> dict[str, str]:
        return {run: row.bookmark for run, row in self._rows.items() if row.bookmark}

    def apply(self, updates: Iterable[Update]) -> None:
        for update in updates:
            row = self._rows.get(update.run)
            if not (row and row.bookmark and update.bookmark) or update.restarted:
                row = self._rows[update.run] = RunRow(RunOverview(update.run))
            row.run, row.problem, row.bookmark = overview(update.records, row.run), update.problem, update.bookmark
            for record in update.records:
                row.billing.take(record)
                row.shadow_billing.take(record)
                row.has_steps |= isinstance(record, Step) and not record.forgotten

    def timeline(self, run: str) -> Timeline:
        """Return a run's timeline. It may grow while a page is rendered, which changes nothing that the page took."""
        run = in_full(self.store, run)
        with self._lock:
            timeline = self._timelines.pop(run, None)
            if timeline is None or timeline.trace.deleted:
                timeline = Timeline(self.store, run)
            timeline.catch_up()
            if not timeline.steps:
                raise NotFound(f"there is no run {run!r:.200} in this store")
            while self._timelines and sum(one.trace.size for one in (timeline, *self._timelines.values())) > OPEN_BYTES:
                del self._timelines[next(iter(self._timelines))]
            self._timelines[run] = timeline
            return timeline

    def warm_up(self) -> None:
        """Read the runs and load the indexes. An error is left for a page to report."""
        deadline = time.monotonic() + WARM_UP_SECONDS
        with suppress(ClewError, OSError):
            heads = self.heads()
            for at, head in enumerate(takewhile(lambda _: time.monotonic() < deadline, heads)):
                if at % WARM_UP_BATCH == 0:
                    self.rows(heads[at : at + WARM_UP_BATCH])
                if head.size > SLOW_BYTES:
                    self.timeline(head.id)
        if self.store.exists():
            (indexing := threading.Thread(target=self._load_indexes, daemon=True)).start()
            indexing.join(INDEXING_SECONDS)

    def _load_indexes(self) -> None:
        with suppress(ClewError):
            self.memory.recall("the first search loads the indexes", 1)
            self.memory.sync_in_background()
