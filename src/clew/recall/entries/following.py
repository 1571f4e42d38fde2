"""Keeping the index up with the library. It is a cache, opened at need and rebuilt when spoilt."""

import math
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from clew.errors import ClewError
from clew.library.entry import Entry
from clew.library.library import WAIT_SECONDS, Library
from clew.library.listing import Listing, Mark
from clew.models.encoders import EMBEDDING_BATCH
from clew.store.disk import unusable
from clew.store.files.sqlite import Corrupt, remove_part, warn_corrupt, with_repair

if TYPE_CHECKING:
    from clew.models.encoders import Encoder
    from clew.recall.entries.index import Index


FOLDER = "search-2"  # raise the number when what is indexed changes, and every library indexes itself again
QUICK_CHARACTERS = 100_000  # of entries, that are indexed when a request is waiting
BATCH_CHARACTERS = 10_000_000  # and at other times between commits, which bounds memory
ENTRY_CHARACTERS = 200  # what an entry costs beside its text
QUICK_SECONDS = 0.05  # that a waiting request gives another thread, which is enough for a search
Change = tuple[int, str, Entry | None]
T = TypeVar("T")


class Busy(Exception):
    """A quick search would have had to wait for a writer."""


class Follower:
    """It never calls on the library while it holds a lock, so a caller may hold the library's."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._folder = library.cache / FOLDER
        self._index: Index | None = None
        self._threads = threading.RLock()

    def use(self, work: "Callable[[Index], T]", *, quick: bool = False) -> tuple[T, bool]:
        """Do some work on the index, and say whether it had caught up. Only `quick` work is early, or Busy."""
        # The vectors, which took far longer to make, are spared at first.
        remedies = partial(self._discard, "*/words-*", quick), partial(self._discard, ".", quick)
        try:
            return with_repair(partial(self._caught_up, work, quick), *remedies, also=ValueError)  # which is tantivy's
        except (sqlite3.Error, ValueError, OSError) as error:
            self.close()
            raise unusable(self._library.store.private, self._folder, error) from error

    def read(self, work: Callable[[Listing], T], quick: bool) -> T:
        try:
            return self._library.read(work, wait=0 if quick else WAIT_SECONDS)
        except ClewError as error:
            if quick and isinstance(error.__cause__, TimeoutError):
                raise Busy from error
            raise

    def has_vectors(self) -> bool:
        return any(self._folder.glob("*/*.scales"))

    def embedding(self, encoder: "Encoder") -> Iterator[tuple[int, int]]:
        def missing(slots: list[int], index: "Index") -> dict[int, str]:
            done = index.vectors(encoder.name).scales(max(slots) + 1)  # another process may be at work on them too
            return index.table.texts([slot for slot in slots if not done[slot]])

        def put(index: "Index") -> None:
            with self._writing():
                index.put(encoder.name, texts, vectors)

        count, waiting = self.use(lambda index: index.unembedded(encoder.name))[0]
        for start in range(0, len(waiting), EMBEDDING_BATCH):
            yield count, count - len(waiting) + start
            if texts := self.use(partial(missing, waiting[start : start + EMBEDDING_BATCH]))[0]:
                vectors = encoder.passages(list(texts.values()))
                self.use(put)
        yield count, count

    def purge(self) -> None:
        """tantivy keeps what was deleted until it happens to merge, so the words are indexed anew."""

        def restart(index: "Index") -> None:
            with self._writing():
                index.restart("")

        def scrub(index: "Index") -> None:
            with self._writing():
                index.sweep()
                index.table.db.executescript("vacuum; pragma wal_checkpoint(truncate);")

        if self._folder.exists():
            self.use(restart)
            self.use(scrub)

    def close(self) -> None:
        with self._threads:
            if self._index:
                self._index.table.db.close()
            self._index = None

    def _caught_up(self, work: "Callable[[Index], T]", quick: bool) -> tuple[T, bool]:
        while True:
            with self._opened(quick) as index:
                held = index.reached
            mark, changes = self.read(partial(_news, held, QUICK_CHARACTERS if quick else BATCH_CHARACTERS), quick)
            with self._opened(quick) as index:
                if held != mark:
                    with suppress(Busy), self._writing(quick):
                        if index.reached == held:  # or else another process came first
                            index.take_in(mark, changes)
                done = follows(index.reached, mark)
                if done or quick:
                    return work(index), done

    @contextmanager
    def _opened(self, quick: bool) -> Iterator["Index"]:
        from clew.recall.entries.index import Index  # numpy and tantivy load only when something is searched

        if not self._threads.acquire(timeout=QUICK_SECONDS if quick else -1):
            raise Busy
        try:
            if self._index is None or self._index.lost:
                self.close()
                self._library.store.create()
                with self._library.store.lock("entries:open"):
                    self._index = Index(self._folder)
            yield self._index
        except (FileNotFoundError, sqlite3.OperationalError) as error:
            if isinstance(error, FileNotFoundError) or (self._index and self._index.lost):
                raise Corrupt(error) from error
            raise
        finally:
            self._threads.release()

    def _discard(self, part: str, quick: bool, error: Exception) -> None:
        with self._threads:
            lost = self._index is not None and (self._index.lost or self._index.overtaken)
            self.close()
        if not lost:
            warn_corrupt(self._folder, error)
            with self._writing(quick):
                remove_part(self._folder, part, error)

    @contextmanager
    def _writing(self, quick: bool = False) -> Iterator[None]:
        try:
            with self._library.store.lock("entries:write", 0 if quick else math.inf):
                yield
        except TimeoutError as error:
            raise Busy from error


def follows(later: Mark, earlier: Mark) -> bool:
    return later.generation == earlier.generation and later.serial >= earlier.serial


def _news(held: Mark, room: int, listing: Listing) -> tuple[Mark, list[Change]]:
    """The listing's mark, and about `room` characters of the changes that the index lacks."""
    mark, changes = listing.mark, []
    for serial, ref, entry in listing.since(held.serial if follows(mark, held) else 0):
        changes.append((serial, ref, entry if entry and entry.is_recalled else None))
        if (room := room - ENTRY_CHARACTERS - len(entry.text if entry else "")) < 0:
            break
    return mark, changes
