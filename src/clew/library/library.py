"""A store's library: reading it as it is now, and changing it a batch at a time."""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import msgspec
from msgspec.structs import replace

from clew.errors import ClewError
from clew.library.batches import carry_out, has_failed
from clew.library.draft import Change, Draft
from clew.library.entry import Entry
from clew.library.journal import Journal, revert
from clew.library.lifecycle import Standing, standing
from clew.library.listing import Listing
from clew.library.moving import share
from clew.library.operations import Author, Batch, Result
from clew.library.paths import checked_ref
from clew.library.review import Queue
from clew.library.scanning import Scanner
from clew.library.tree import Tree
from clew.library.usage import Usage
from clew.times import utc_iso
from clew.trace.caches import Spoilt, is_spoilt, mended, remove, tell_spoilt
from clew.trace.disk import unusable
from clew.trace.store import Store
from clew.trace.users import EVERYTHING, Scope, as_stored
from clew.words import clip

FOLDER = "library-2"  # raise the number when what is cached changes, and every store reads its files again
LISTING = "entries.sqlite"
WAIT_SECONDS = 600  # for another writer, which may be importing a whole vault
DOUBTS_SHOWN = 600  # characters, in a result
T = TypeVar("T")


class Rehearsal(NamedTuple):
    results: list[Result]
    doubts: list[str]
    changes: list[Change]


@dataclass
class _State:
    """What a library shares with its views."""

    opened: tuple[Listing, Scanner] | None = None
    locked: bool = False


class Library:
    """Safe to share between threads, and beside other processes."""

    def __init__(self, store: Store, clock: Callable[[], datetime] = lambda: datetime.now(UTC)) -> None:
        self.store, self.clock = store, clock
        self.tree = Tree(store)
        self.journal, self.queue, self.usage = Journal(self.tree), Queue(self.tree), Usage(store)
        self.cache = store.cache / FOLDER / store.checkout
        self._state = _State()
        self._threads = threading.RLock()
        self.scope = EVERYTHING

    def within(self, scope: Scope) -> Self:
        """Return a view that reads and changes only the entries which a caller may see."""
        view = copy(self)
        view.scope = scope
        return view

    def read(self, work: Callable[[Listing], T], *, wait: float = WAIT_SECONDS) -> T:
        """Do some work on the listing, once it has caught up with the files. A spoilt one is made anew."""
        with self._guarded():
            return mended(lambda: work(self._current(wait).within(self.scope)), self._discard_spoilt)

    def entry(self, ref: str) -> Entry:
        ref = checked_ref(ref)
        found = self.read(lambda listing: listing.get(listing.resolve(ref) or ref)) if self.tree.exists() else None
        if found is None:
            raise ClewError(f"there is no entry {ref}{self.scope.hint(self.store, 'tree')}")
        return found

    def standing(self, entry: Entry) -> Standing:
        return standing(entry, self.usage.of(entry), self.clock())

    def note_use(self, entries: Sequence[Entry]) -> None:
        """An entry is used when it is opened or an answer rests on it, and not when it is listed."""
        self.usage.record(entries, self.clock())

    @contextmanager
    def drafting(self, author: Author) -> Iterator[Draft]:
        """Hold the library still. The draft changes nothing until `journal.commit` is given it."""
        with self._guarded(), self._lock(WAIT_SECONDS):
            # A proposal is carried out within its author's sight, whoever approves it.
            scope = as_stored(author.user) if author.user != self.scope.user else self.scope
            draft = Draft(self.tree, self.read(lambda listing: listing), author, self.clock(), scope)
            try:
                yield draft
            except (sqlite3.Error, msgspec.DecodeError) as error:
                if not is_spoilt(error):
                    raise
                self._discard_spoilt(error)
                raise ClewError("the library's cache was spoilt, so nothing was written; try again") from error

    def apply(self, operations: Sequence[object], author: Author) -> Batch:
        """Carry out all of a batch or none. If any of it needs a person's eye, all of it waits."""
        with self.drafting(author) as draft:
            read, results = carry_out(draft, operations)
            if has_failed(results):
                return Batch(results)
            if draft.doubts:
                id = self.queue.add(author, read, draft.doubts, utc_iso(draft.now))
                detail = f"a person must approve {id} in `clew review`: {clip('; '.join(draft.doubts), DOUBTS_SHOWN)}"
                return Batch([Result(result.op, result.ref, "waiting", detail) for result in results], id)
            return Batch(results, self.journal.commit(draft, [operation.reason for operation in read], results))

    def rehearse(self, operations: Sequence[object], author: Author) -> Rehearsal:
        """What a batch would do now. Nothing is written."""
        with self.drafting(author) as draft:
            results = carry_out(draft, operations)[1]
            return Rehearsal(results, draft.doubts, [] if has_failed(results) else draft.changes())

    def approve(self, id: str) -> Batch:
        self.queue.check(id)
        with self.drafting((proposal := self.queue.get(id)).author) as draft:
            self.queue.check(id)
            results = carry_out(draft, proposal.operations)[1]
            if has_failed(results):
                return Batch(results)
            if unseen := [doubt for doubt in draft.doubts if doubt not in proposal.doubts]:
                self.queue.put(replace(proposal, doubts=draft.doubts))
                raise ClewError(
                    f"the library has changed since {id} was proposed, and now {unseen[0]}; review it again"
                )
            reasons = [operation.reason for operation in proposal.operations]
            written = self.journal.commit(draft, reasons, results, proposal=self.queue.path(id))
            self.queue.remove(id)  # if it changed nothing
            return Batch(results, written)

    def reject(self, id: str) -> None:
        with self._guarded(), self._lock(WAIT_SECONDS):
            self.queue.check(id)
            self.queue.remove(id)

    def share(self, refs: Sequence[str], author: Author) -> Batch:
        with self.drafting(author) as draft:
            results = [share(draft, checked_ref(ref)) for ref in refs]
            return Batch(results, self.journal.commit(draft, ["shared in review"], results))

    def undo(self, id: str | None, author: Author) -> Batch:
        """An undoing is a batch like any other, so it can be undone in turn."""
        with self.drafting(author) as draft:
            record = self.journal.to_undo(id)
            results = revert(draft, record, is_latest=id is None)
            return Batch(results, self.journal.commit(draft, [f"undo batch {record.id}"], results, record.id))

    def discard_listing(self) -> None:
        """The rest of the cache stays, for its vectors."""
        with self._guarded(), self._lock(WAIT_SECONDS):
            self.close()
            remove(self.cache / LISTING)

    def close(self) -> None:
        with self._threads:
            if self._state.opened:
                self._state.opened[0].db.close()
                self._state.opened[1].watch.close()
            self._state.opened = None

    def _discard_spoilt(self, error: Exception) -> None:
        tell_spoilt(self.cache / LISTING, error)
        self.discard_listing()

    def _current(self, wait: float) -> Listing:
        if self._state.opened is None or self._state.opened[0].lost:
            self.close()
            self.store.create()
            with self._lock(wait):
                self.cache.mkdir(parents=True, exist_ok=True)
                listing = Listing(self.cache / LISTING)
            self._state.opened = listing, Scanner(self.tree, listing)
        listing, scanner = self._state.opened
        try:
            if (suspects := scanner.suspects()) or self.journal.is_torn:
                with self._lock(wait) as waited:
                    scanner.take_in(suspects | scanner.suspects() if waited else suspects)
        except BaseException:
            scanner.watch.close()  # what it told of is not in the listing, so the next read must look at everything
            raise
        return listing

    @contextmanager
    def _lock(self, seconds: float) -> Iterator[bool]:
        """Yields whether it was taken just now, in which case another writer may have been at work."""
        if self._state.locked:
            yield False
            return
        self.store.create()
        with self.store.lock("library:write", seconds):
            self._state.locked = True
            try:
                self.journal.recover()
                yield True
            finally:
                self._state.locked = False

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._threads:
            try:
                yield
            except TimeoutError as error:
                raise ClewError("another process is writing to the library; try again when it is done") from error
            except (sqlite3.Error, Spoilt) as error:
                self.close()
                raise unusable(self.store.private, self.cache, error) from error
            except OSError as error:
                is_private = Path(error.filename or "").is_relative_to(self.store.private)
                raise unusable(self.store.private if is_private else self.store.home, self.store.home, error) from error
