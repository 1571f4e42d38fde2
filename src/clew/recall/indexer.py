"""Keep the indexes up to date: at once for `sync`, and otherwise between requests."""

import atexit
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, Protocol

from clew.errors import ClewError, ModelUnavailable
from clew.models.encoders import EMBEDDING_BATCH, Models
from clew.recall.archive import Archive
from clew.recall.passages import Passage
from clew.recall.search import Search
from clew.recall.shelf import Shelf
from clew.store.traces import Traces

if TYPE_CHECKING:
    from clew.models.encoders import Encoder
    from clew.recall.indexes import Indexes
    from clew.store.index.vectors import Floats


IDLE_SECONDS = 0.5  # without a request, after which the model is taken to be thinking
POLL_SECONDS = 20  # between looks for what other processes wrote
logger = logging.getLogger("clew")


class Coverage(NamedTuple):
    passages: int
    embedded: int


def complete(search: Search, vectors: bool, progress: Callable[[Coverage], object]) -> Coverage:
    """Entries go first: they are few, and answers rest on them."""
    entries = steps = Coverage(0, 0)
    if has_store := search.archive.traces.store.runs.exists():
        search.archive.catch_up()
        steps = Coverage(search.archive.use(lambda indexes: len(indexes.table)), 0)
    if search.shelf.exists():
        entries = Coverage(search.shelf.entries.catch_up(), 0)

    def both() -> Coverage:
        return Coverage(entries.passages + steps.passages, entries.embedded + steps.embedded)

    def embed(encoder: "Encoder") -> None:
        nonlocal entries, steps
        for entries in map(Coverage._make, search.shelf.embedding(encoder)):  # noqa: B007 - `both` reads it
            progress(both())
        for steps in embedding(search.archive, encoder) if has_store else ():  # noqa: B007
            progress(both())

    if vectors:
        search.models.encoder.use(embed, download=True)
        search.models.reranker.use(id, download=True, quietly=True)  # fetched now, so that recall never has to
    return both()


def embedding(archive: Archive, encoder: "Encoder") -> Iterator[Coverage]:
    """Give each passage its vector, newest first, reporting before each batch and at the end."""

    def missing(indexes: "Indexes") -> tuple["Indexes", int, list[int]]:
        done = indexes.vectors(encoder.name).scales(len(indexes.table))
        waiting = [] if done.all() else [row for row in indexes.table.newest_first(len(done)) if not done[row]]
        return indexes, len(done), waiting

    def still_missing(rows: list[int], now: "Indexes") -> dict[int, Passage] | None:
        if now is not indexes:
            return None  # the cache was cleared, and rows are numbered anew
        done = now.vectors(encoder.name).scales(count)  # another process may be at work on them too
        return now.table.get(row for row in rows if not done[row])

    def put(rows: list[int], vectors: "Floats", now: "Indexes") -> None:
        if now is indexes:
            now.vectors(encoder.name).put(rows, vectors)

    indexes, count, waiting = archive.use(missing)
    for start in range(0, len(waiting), EMBEDDING_BATCH):
        yield Coverage(count, count - len(waiting) + start)
        found = archive.use(partial(still_missing, waiting[start : start + EMBEDDING_BATCH]))
        if found is None:
            return
        if found:
            archive.use(partial(put, list(found), encoder.passages([passage.spoken for passage in found.values()])))
    yield Coverage(count, count)


def _unless_failing(entries: Iterator[object]) -> Iterator[object]:
    """A library that cannot be read must not keep the steps from their vectors."""
    try:
        yield from entries
    except ModelUnavailable:
        raise
    except ClewError as error:
        logger.warning("the library could not be indexed in the background: %s", error)


def _at_low_priority(work: Callable[..., None], *arguments: object) -> None:
    """Only for work in native code. A starved thread that holds the interpreter, or a lock, stops every request."""
    done: Future[None] = Future()

    def run() -> None:
        if sys.platform == "linux":  # elsewhere the call would lower the whole process
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
        try:
            work(*arguments)
            done.set_result(None)
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=run, name="clew-vectors", daemon=True).start()
    done.result()


class OtherCache(Protocol):
    def catch_up(self) -> bool:
        """Take in a little of what is new in the traces, and say whether that was all."""

    def close(self) -> None: ...


class Indexer:
    """A thread that starts with the first request and ends with the Memory."""

    def __init__(self, traces: Traces, models: Models, open_other: Callable[[Traces], OtherCache]) -> None:
        """`open_other` opens a cache from a higher layer, which is kept up with the indexes."""
        self._traces = traces
        self._models = models
        self._open_other = open_other
        self._last_request = 0.0
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()
        self._stopping = threading.Event()

    def note_request(self) -> None:
        self._last_request = time.monotonic()
        with self._starting:
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name="clew-indexes", daemon=True)
                self._stopping.clear()
                self._thread.start()
                atexit.register(self.stop)  # native code that is cut off as Python exits can crash it

    def stop(self) -> None:
        with self._starting:
            if self._thread:
                self._stopping.set()
                self._thread.join()
                self._thread = None
                atexit.unregister(self.stop)

    def _work(self) -> None:
        shelf = Shelf(self._traces.store, self._models)
        archive, other = Archive(self._traces, quick=True), self._open_other(self._traces)
        with closing(archive), closing(other), closing(shelf):
            served, looked, trouble = 0.0, 0.0, ""
            while self._pause(IDLE_SECONDS):
                is_due = served != self._last_request or time.monotonic() - looked > POLL_SECONDS
                if is_due and self._traces.store.runs.exists():  # a store that was removed is not made again
                    served, looked = self._last_request, time.monotonic()
                    try:
                        while not all([archive.catch_up(), other.catch_up()]) and self._pause(IDLE_SECONDS / 10):
                            pass
                        self._models.encoder.use(partial(_at_low_priority, self._embed, archive, shelf), quietly=True)
                    except ClewError as error:
                        if trouble != (trouble := str(error)):
                            logger.warning("indexing in the background has paused: %s", error)
                        self._stopping.wait(POLL_SECONDS)

    def _embed(self, archive: Archive, shelf: Shelf, encoder: "Encoder") -> None:
        began = time.monotonic()
        for _ in chain(_unless_failing(shelf.embedding(encoder)), embedding(archive, encoder)):
            # A long backlog is set aside now and then, so that steps which came meanwhile go first.
            overtaken = self._last_request > began and time.monotonic() - began > POLL_SECONDS
            if overtaken or not self._pause(0):
                return

    def _pause(self, least: float) -> bool:
        """Wait that long, and then until no request is under way. False if the Memory closed instead."""
        while not self._stopping.wait(least):
            least = self._last_request + IDLE_SECONDS - time.monotonic()
            if least <= 0:
                return True
        return False
