"""Keep the indexes up to date: at once for `sync`, and otherwise in the pauses between requests."""

import atexit
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from clew.errors import ClewError
from clew.models.encoders import Encoder
from clew.recall.search import Search
from clew.store.index import Coverage, Index
from clew.store.slips import SlipTable

IDLE_SECONDS = 0.5  # without a request, after which the model is taken to be thinking
POLL_SECONDS = 20  # between looks for what other processes wrote
BATCH = 16  # passages that are embedded at a go: a third of a second, which is how long stopping may take
logger = logging.getLogger("clew")


def complete(search: Search, vectors: bool, progress: Callable[[Coverage], object]) -> Coverage:
    """Index everything by words, and if `vectors` by meaning too. Entries go first: answers rest on them."""
    coverages, has_runs = {}, search.store.exists()
    if search.store.has_library() and search.entry_index.sync():
        coverages[search.entry_index.index] = search.entry_index.index.coverage("")
    if has_runs:
        search.step_index.sync()
        coverages[search.step_index.index] = search.step_index.index.coverage("")

    def total() -> Coverage:
        return Coverage(
            sum(one.passages for one in coverages.values()), sum(one.embedded for one in coverages.values())
        )

    def embed(encoder: Encoder) -> None:
        for index in coverages:
            for coverage in embedding(index, encoder):
                coverages[index] = coverage
                progress(total())

    if vectors:
        search.models.encoder.use(embed, download=True)
        search.models.reranker.use(id, download=True, quietly=True)  # fetched now, so that recall never has to
    return total()


def embedding(index: Index, encoder: Encoder) -> Iterator[Coverage]:
    """Give each passage its vector, newest first, reporting before each batch and at the end."""
    count, embedded = index.coverage(encoder.name)
    for passages in index.unembedded(encoder.name, BATCH) if embedded < count else ():
        yield Coverage(count, min(embedded, count))
        index.put_vectors(encoder.name, passages, encoder.passages([passage.spoken for passage in passages]))
        embedded += len(passages)
    yield Coverage(count, count)


class Indexer:
    """A thread that starts with the first request and ends with the Memory."""

    def __init__(self, search: Search, slips: SlipTable) -> None:
        """Take a quick search and a table of slips, both for this thread alone."""
        self._search, self._slips = search, slips
        self._last_request = 0.0
        self._thread: threading.Thread | None = None
        self._starting, self._stopping = threading.Lock(), threading.Event()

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
        served, looked, trouble = 0.0, 0.0, ""
        with closing(self._search) as search, closing(self._slips) as slips:
            while self._pause(IDLE_SECONDS):
                is_due = served != self._last_request or time.monotonic() - looked > POLL_SECONDS
                if is_due and search.store.exists():  # a store that was removed is not made again
                    served, looked = self._last_request, time.monotonic()
                    try:
                        while not all([search.step_index.sync(), slips.catch_up()]) and self._pause(IDLE_SECONDS / 10):
                            pass
                        search.models.encoder.use(self._embed, quietly=True)
                    except ClewError as error:
                        if trouble != (trouble := str(error)):
                            logger.warning("indexing in the background has paused: %s", error)
                        self._stopping.wait(POLL_SECONDS)

    def _embed(self, encoder: Encoder) -> None:
        began, indexes = time.monotonic(), [self._search.step_index.index]
        try:
            if self._search.store.has_library():
                while not self._search.entry_index.sync() and self._pause(IDLE_SECONDS / 10):
                    pass
                indexes.insert(0, self._search.entry_index.index)
        except ClewError as error:  # which must not keep the steps from their vectors
            logger.warning("the library could not be indexed in the background: %s", error)
        for index in indexes:
            for _ in embedding(index, replace(encoder, embed=partial(_at_low_priority, encoder.embed))):
                # A long backlog is set aside now and then, so that steps which came meanwhile go first.
                overtaken = self._last_request > began and time.monotonic() - began > POLL_SECONDS
                if overtaken or not self._pause(0):
                    return

    def _pause(self, least: float) -> bool:
        """Wait that long, and then until no request is under way. Return False if the Memory closed instead."""
        while not self._stopping.wait(least):
            least = self._last_request + IDLE_SECONDS - time.monotonic()
            if least <= 0:
                return True
        return False


def _at_low_priority(work: Callable[..., object], *arguments: object) -> object:
    """Run native code in a thread of low priority. One that starved while it held a lock would stop every request."""
    done: Future[object] = Future()

    def run() -> None:
        if sys.platform == "linux":  # elsewhere the call would lower the whole process
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
        try:
            done.set_result(work(*arguments))
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=run, name="clew-vectors", daemon=True).start()
    return done.result()
