"""A store's library: reading it as it is now, and changing it a batch at a time."""

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import msgspec
from msgspec.structs import replace

from clew.errors import ClewError
from clew.library import tree as watch
from clew.library.draft import Draft, EntryChange
from clew.library.edits import add, update, upsert
from clew.library.entry import Entry, read_entry, version_of
from clew.library.journal import Journal, ReviewQueue, revert
from clew.library.lifecycle import Standing, UsageLog, standing
from clew.library.listing import Listing
from clew.library.moves import delete, merge, move, share
from clew.library.operations import Author, Batch, Operation, Result, noting_masks, read_operation
from clew.library.refs import checked_ref, is_overview
from clew.library.tree import INSTEAD, UNFOLLOWED, Place, Tree, showing
from clew.store.disk import unusable
from clew.store.files.sqlite import Corrupt, is_corrupt, remove, warn_corrupt, with_repair
from clew.store.records import NOBODY
from clew.store.secrets.masking import mask, mask_json
from clew.store.store import Store
from clew.store.users import EVERYTHING, Scope, as_stored
from clew.times import utc_iso
from clew.words import clip

_DO = {"add": add, "update": update, "upsert": upsert, "merge": merge, "move": move, "delete": delete}


def carry_out(draft: Draft, given: Sequence[object]) -> tuple[list[Operation], list[Result]]:
    """The operations that could be read, and a result for each that was given. After a failure the draft is void."""
    operations, results = [], []
    for item in given:
        try:
            operations.append(operation := read_operation(item))
            _check_version(draft, operation)
            results.append(noting_masks(_DO[operation.op](draft, operation), item, operation))
        except ClewError as error:
            results.append(Result(_field(item, "op"), _field(item, "path"), "failed", str(error)))
    if has_failed(results):
        skipped = "another operation of the batch failed"
        return operations, [
            one if one.status == "failed" else replace(one, status="skipped", detail=skipped) for one in results
        ]
    if draft.author.private:
        shared = dict.fromkeys(change.place.ref for change in draft.changes() if not change.place.private)
        draft.doubts += [f"{ref} is shared, and the change comes from private material" for ref in shared]
    elif draft.author.user == NOBODY:
        changed = dict.fromkeys(change.place.ref for change in draft.changes() if not is_overview(change.place.ref))
        draft.doubts += [f"everyone would read {ref}, and it comes from a run with no user" for ref in changed]
    draft.doubts[:] = map(mask, draft.doubts)  # they quote files, in which a person may have written a secret
    return operations, [replace(result, detail=mask(result.detail)) for result in results]


def has_failed(results: Sequence[Result]) -> bool:
    return any(result.status == "failed" for result in results)


def _check_version(draft: Draft, operation: Operation) -> None:
    if operation.version is not None:
        entry = draft.entry(checked_ref(operation.path))
        if entry.version != operation.version:
            raise ClewError(f"{entry.ref} has changed since it was read; read it again")


def _field(item: object, name: str) -> str:
    value = item.get(name) if isinstance(item, dict) else getattr(item, name, None)
    with suppress(UnicodeError):
        if isinstance(value, str) and value.encode():
            return value[:200]
    return ""


SETTLED_SECONDS = 2  # the coarsest of file clocks: a younger file may change again and keep its stamp
logger = logging.getLogger("clew")


class Scanner:
    def __init__(self, tree: Tree, listing: Listing) -> None:
        self.watch = watch.TreeWatch(tree)
        self._tree = tree
        self._listing = listing
        self._links: set[Path] = set()

    def suspects(self) -> set[Place]:
        """The files that may differ from the listing."""
        if (touched := self.watch.changed()) is not None:
            return touched
        known = self._listing.stamps()
        self.watch.begin(len(known))
        files = self._tree.walk(self.watch.add, self._tell_link)
        differing = {place for place, status in files if known.pop(place, None) != _stamp(status)}
        return differing | known.keys()

    def take_in(self, places: Collection[Place]) -> None:
        """The caller holds the library's lock, so that no batch is seen in part."""
        with self._listing.db:
            for ref in sorted({place.ref for place in places}):
                self._take_in(ref)

    def _tell_link(self, link: Path) -> None:
        if link not in self._links:
            self._links.add(link)
            logger.warning("%s is not read: %s; %s", link, UNFOLLOWED, INSTEAD)

    def _take_in(self, ref: str) -> None:
        shared, own = self._read(Place(ref, False)), self._read(Place(ref, True))
        if shared is not None and own is not None and not is_overview(ref):
            self._make_way(ref)
        private = showing(ref, shared, own) == Place(ref, True)
        data = own if private else shared
        version = None if data is None else f"{version_of(data)} {private}"
        if version != self._listing.version(ref):
            self._listing.put(ref, version, None if data is None else _masked(read_entry(ref, data, private=private)))

    def _read(self, place: Place) -> bytes | None:
        status = data = None
        try:
            with suppress(FileNotFoundError, NotADirectoryError, ClewError):
                status = self._tree.path(place).stat()
                data = self._tree.read(place)
        except OSError as error:
            logger.warning("%s is left out of the library: %s", error.filename, error.strerror)
        young = status is not None and abs(time.time() - status.st_mtime) < SETTLED_SECONDS
        self._listing.stamp(place, status and ("" if young else _stamp(status)))
        return data

    def _make_way(self, ref: str) -> None:
        """A pull has brought an entry to where a private one lies. Both are kept."""
        free = self._tree.renumber(Place(ref, True))
        logger.warning("the library now has %s, so your private entry of that name is now %s", ref, free)
        self._listing.stamp(Place(ref, True), None)
        self._take_in(free)


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size} {status.st_ino}"


def _masked(entry: Entry) -> Entry:
    """A person may write a secret into a file. It goes no further."""
    data = msgspec.json.encode(entry).decode()
    if mask(entry.text) == entry.text and mask(data) == data:
        return entry
    return msgspec.structs.replace(msgspec.convert(mask_json(msgspec.json.decode(data)), Entry), ref=entry.ref)


FOLDER = "library-2"  # raise the number when what is cached changes, and every store reads its files again
LISTING = "entries.sqlite"
WAIT_SECONDS = 600  # for another writer, which may be importing a whole vault
DOUBTS_SHOWN = 600  # characters, in a result
T = TypeVar("T")


class Rehearsal(NamedTuple):
    results: list[Result]
    doubts: list[str]
    changes: list[EntryChange]


@dataclass
class _State:
    """What a library shares with its views."""

    opened: tuple[Listing, Scanner] | None = None


class Library:
    """Safe to share between threads, and beside other processes."""

    def __init__(self, store: Store, clock: Callable[[], datetime] = lambda: datetime.now(UTC)) -> None:
        self.store, self.clock = store, clock
        self.tree = Tree(store)
        self.journal, self.queue, self.usage = Journal(self.tree), ReviewQueue(self.tree), UsageLog(store)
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
            return with_repair(lambda: work(self._current(wait).within(self.scope)), self._discard_spoilt)

    def listing(self, *, wait: float = WAIT_SECONDS) -> Listing:
        """Return the entries as they are now."""
        return self.read(lambda listing: listing, wait=wait)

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
        with self._guarded(), self.journal.locked(WAIT_SECONDS):
            # A proposal is carried out within its author's sight, whoever approves it.
            scope = as_stored(author.user) if author.user != self.scope.user else self.scope
            draft = Draft(self.tree, self.read(lambda listing: listing), author, self.clock(), scope)
            try:
                yield draft
            except (sqlite3.Error, msgspec.DecodeError) as error:
                if not is_corrupt(error):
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
            written = self.journal.commit(draft, reasons, results, approves=self.queue.document(id))
            self.queue.remove(id)  # if it changed nothing
            return Batch(results, written)

    def reject(self, id: str) -> None:
        with self._guarded(), self.journal.locked(WAIT_SECONDS):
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
        with self._guarded(), self.journal.locked(WAIT_SECONDS):
            self.close()
            remove(self.cache / LISTING)

    def close(self) -> None:
        with self._threads:
            if self._state.opened:
                self._state.opened[0].db.close()
                self._state.opened[1].watch.close()
            self._state.opened = None

    def _discard_spoilt(self, error: Exception) -> None:
        warn_corrupt(self.cache / LISTING, error)
        self.discard_listing()

    def _current(self, wait: float) -> Listing:
        if self._state.opened is None or self._state.opened[0].lost:
            self.close()
            self.store.create()
            with self.journal.locked(wait):
                self.cache.mkdir(parents=True, exist_ok=True)
                listing = Listing(self.cache / LISTING)
            self._state.opened = listing, Scanner(self.tree, listing)
        listing, scanner = self._state.opened
        try:
            if (suspects := scanner.suspects()) or self.journal.is_torn:
                with self.journal.locked(wait) as waited:
                    scanner.take_in(suspects | scanner.suspects() if waited else suspects)
        except BaseException:
            scanner.watch.close()  # what it told of is not in the listing, so the next read must look at everything
            raise
        return listing

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._threads:
            try:
                yield
            except TimeoutError as error:
                raise ClewError("another process is writing to the library; try again when it is done") from error
            except (sqlite3.Error, Corrupt) as error:
                self.close()
                raise unusable(self.store.private, self.cache, error) from error
            except OSError as error:
                is_private = Path(error.filename or "").is_relative_to(self.store.private)
                raise unusable(self.store.private if is_private else self.store.home, self.store.home, error) from error
