"""What a page is given and what it returns."""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from clew.errors import ClewError
from clew.recall.query import Filter
from clew.shared import Shared
from clew.store.files.runs import Log
from clew.store.overview import RunOverview, in_full, overview
from clew.store.settings import OFF
from clew.store.step import Step
from clew.store.store import Store
from clew.ui.viewer.timeline import Billing, Timeline


class Row:
    def __init__(self, path: Path) -> None:
        self.log, self.run, self.billing = Log(path), RunOverview(""), Billing()
        self.is_shown = False  # not once all of its steps are forgotten
        self.problem = ""  # why its trace cannot be read

    def catch_up(self) -> None:
        records = list(self.log.read())
        if self.log.problem:
            self.run, self.is_shown, self.problem = RunOverview(self.log.path.stem), True, self.log.problem
            return
        self.run = overview(records, self.run)
        self.is_shown |= bool(self.run.id) and any(isinstance(one, Step) and not one.forgotten for one in records)
        for record in records:
            self.billing.take(record)


class RunList:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._rows: dict[str, tuple[tuple[int, ...], Row]] = {}

    def files(self) -> dict[str, tuple[int, ...]]:
        """Each trace's name, with its time, size and inode."""
        stamps: dict[str, tuple[int, ...]] = {}
        with suppress(FileNotFoundError), os.scandir(self._store.runs) as files:
            for file in files:
                with suppress(FileNotFoundError):
                    if file.name.endswith(".jsonl"):
                        status = file.stat(follow_symlinks=os.path.exists(file))  # noqa: PTH110 - never raises
                        stamps[file.name] = status.st_mtime_ns, status.st_size, status.st_ino
        return stamps

    def rows(self, files: dict[str, tuple[int, ...]]) -> Iterator[Row]:
        """The latest written first. Each is read only when it is reached."""
        self._rows = {name: known for name, known in self._rows.items() if name in files}
        for name in sorted(files, key=files.__getitem__, reverse=True):
            stamp, row = self._rows.get(name, (None, None))
            if row is None or row.problem or stamp != files[name]:
                row = row if row and not (row.problem or row.log.lost) else Row(self._store.runs / name)
                row.catch_up()
                self._rows[name] = files[name], row
            if row.is_shown:
                yield row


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


T = TypeVar("T")


class Query(dict[str, str]):
    """The fields of an address or a form. One that is missing is empty."""

    def __missing__(self, name: str) -> str:
        return ""

    def number(self, name: str, otherwise: int = 1) -> int:
        text = self[name].strip()
        return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else otherwise


class Page(NamedTuple):
    template: str
    values: Mapping[str, Any]
    status: int = 200
    version: str = ""  # if it has one, the page follows changes, and is sent again once this differs


class Onward(NamedTuple):
    """Go to another page."""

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
