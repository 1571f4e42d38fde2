"""A store's library: reading it as it is now, and changing it a batch at a time."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self

from msgspec.structs import replace

from clew.errors import ClewError
from clew.library.edits import add, update, upsert
from clew.library.entry import Entry, Standing, UsageLog, standing
from clew.library.journal import Draft, EntryChange, Journal, ReviewQueue, revert
from clew.library.listing import Listing, Scanner
from clew.library.moves import delete, merge, move, share
from clew.library.operations import Author, Batch, Operation, Result, noting_masks, read_operation
from clew.library.refs import checked_ref, is_overview
from clew.library.tree import Tree
from clew.store.disk import unusable
from clew.store.records import NOBODY
from clew.store.secrets.masking import mask
from clew.store.store import Store
from clew.store.users import EVERYTHING, Scope, as_stored
from clew.times import utc_iso
from clew.words import clip, encodable

WAIT_SECONDS = 600  # for another writer, which may be importing a whole vault
THREAD_SECONDS = 0.05  # the least wait for another thread, which is enough for a read
DOUBTS_SHOWN = 600  # characters, in a result
_DO = {"add": add, "update": update, "upsert": upsert, "merge": merge, "move": move, "delete": delete}


class Rehearsal(NamedTuple):
    results: list[Result]
    doubts: list[str]
    changes: list[EntryChange]


class Library:
    """Safe to share between threads, and beside other processes."""

    def __init__(self, store: Store, clock: Callable[[], datetime] = lambda: datetime.now(UTC)) -> None:
        self.store, self.clock = store, clock
        self.tree = Tree(store)
        self.journal, self.queue, self.usage = Journal(self.tree), ReviewQueue(store), UsageLog(store)
        self._scanner = Scanner(self.tree)
        self._threads = threading.RLock()
        self.scope = EVERYTHING

    def within(self, scope: Scope) -> Self:
        """Return a view that reads and changes only the entries which a caller may see."""
        view = copy(self)
        view.scope = scope
        return view

    def listing(self, *, wait: float = WAIT_SECONDS) -> Listing:
        """Return the entries as they are now. If files have changed, it waits so many seconds for a writer."""
        if not self.tree.exists():
            return Listing()
        with self._guarded(wait):
            try:
                if (suspects := self._scanner.suspects()) or self.journal.is_torn:
                    with self.journal.locked(wait) as is_fresh:
                        self._scanner.take_in(suspects | self._scanner.suspects() if is_fresh else suspects)
            except BaseException:
                self._scanner.watch.close()  # what it reported is not taken in, so the next read must look at all
                raise
            return self._scanner.listing.within(self.scope)

    def entry(self, ref: str) -> Entry:
        ref, listing = checked_ref(ref), self.listing()
        if (found := listing.get(listing.resolve(ref) or ref)) is None:
            raise ClewError(f"there is no entry {ref}{self.scope.hint(self.store, 'tree')}")
        return found

    def standing(self, entry: Entry) -> Standing:
        return standing(entry, self.usage.of(entry), self.clock())

    def note_use(self, entries: Sequence[Entry]) -> None:
        """Count a use of entries that were opened, or that an answer rests on. To be listed is no use."""
        self.usage.record(entries, self.clock())

    @contextmanager
    def drafting(self, author: Author) -> Iterator[Draft]:
        """Hold the library still. The draft changes nothing until `journal.commit` is given it."""
        with self._guarded(), self.journal.locked(WAIT_SECONDS):
            # A proposal is carried out within its author's sight, whoever approves it.
            scope = as_stored(author.user) if author.user != self.scope.user else self.scope
            yield Draft(self.tree, self.listing(), author, self.clock(), scope)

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
        """Return what a batch would do now. Nothing is written."""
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
        """Take a batch back. That is a batch like any other, so it can be undone in turn."""
        with self.drafting(author) as draft:
            record = self.journal.to_undo(id)
            results = revert(draft, record, is_latest=id is None)
            return Batch(results, self.journal.commit(draft, [f"undo batch {record.id}"], results, record.id))

    def close(self) -> None:
        with self._threads:
            self._scanner.watch.close()

    @contextmanager
    def _guarded(self, wait: float = WAIT_SECONDS) -> Iterator[None]:
        """Keep other threads out, and word the system's errors for a person."""
        try:
            if not self._threads.acquire(timeout=max(wait, THREAD_SECONDS)):
                raise TimeoutError
            try:
                yield
            finally:
                self._threads.release()
        except TimeoutError as error:
            raise ClewError("another process is writing to the library; try again when it is done") from error
        except OSError as error:
            is_private = Path(error.filename or "").is_relative_to(self.store.private)
            raise unusable(self.store.private if is_private else self.store.home, self.store.home, error) from error


def carry_out(draft: Draft, given: Sequence[object]) -> tuple[list[Operation], list[Result]]:
    """Return the operations that could be read, and a result for each one given. A failure voids the draft."""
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
    return encodable(value[:200]) if isinstance(value, str) else ""
