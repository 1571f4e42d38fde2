"""Write a batch whole or not at all, undo it, and hold those that wait for review.

A batch's record, with all that it replaces, is `open.json` for as long as its files are being written. Whoever takes
the library's lock first takes such a batch back, so nobody sees a part of one.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from clew.errors import ClewError
from clew.library.draft import Draft
from clew.library.entry import version_of
from clew.library.operations import Author, Operation, Result
from clew.library.refs import is_overview
from clew.library.tree import Place, Tree, blank_overview
from clew.store.history import digest
from clew.store.interfaces import Lock, Space
from clew.store.store import Store
from clew.times import utc_iso

_OPEN = "open.json"
_ID = r"r[\w-]{6}"  # of a proposal


class Replaced(msgspec.Struct, frozen=True):
    place: Place
    before: bytes | None
    after: str | None  # the version that the batch left


class BatchRecord(msgspec.Struct, frozen=True):
    """A batch that was written. Its fields are a stored format: add to them, and never rename one."""

    id: str
    time: str
    author: str
    reasons: list[str]
    results: list[Result]
    files: list[Replaced]
    undoes: str | None = None
    approves: str | None = None  # the document of the proposal that it carries out, as space/key


class Journal:
    """Its caller keeps other threads out."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._documents = tree, tree.store.documents
        self._space = f"{Space.JOURNAL}/{tree.store.checkout}"
        self._is_locked = False

    @property
    def is_torn(self) -> bool:
        return self._documents.version(self._space, _OPEN) is not None

    @contextmanager
    def locked(self, seconds: float) -> Iterator[bool]:
        """Hold the library's lock. Yield whether it was taken just now, so that another writer may have been first."""
        if self._is_locked:
            yield False
            return
        with self._tree.store.locks.hold(Lock.LIBRARY, seconds):
            self._is_locked = True
            try:
                self._recover()
                yield True
            finally:
                self._is_locked = False

    def commit(
        self,
        draft: Draft,
        reasons: list[str],
        results: list[Result],
        undoes: str | None = None,
        approves: str | None = None,
    ) -> str | None:
        """Write a draft, and return the batch's id; None if it changes nothing. A proposal goes with it, atomically."""
        if not (changes := draft.changes()):
            return None
        files = [Replaced(change.place, change.before, _version(change.after)) for change in changes]
        id, reasons = str(max(self._numbers(), default=0) + 1), list(dict.fromkeys(reasons))
        record = BatchRecord(id, utc_iso(draft.now), draft.author.name, reasons, results, files, undoes, approves)
        self._documents.put(self._space, _OPEN, msgspec.json.encode(record))
        try:
            for change in changes:
                if self._tree.read(change.place) != change.before:
                    raise ClewError(f"{change.place.ref} was edited meanwhile, so nothing was written; try again")
                self._tree.write(change.place, change.after)
            if approves:
                self._documents.put(
                    *_split(approves), None
                )  # from here on the batch stands, or it could be approved twice
            self._documents.rename(self._space, _OPEN, f"{id}.json")
        except BaseException:
            self._recover()
            raise
        return id

    def records(self) -> Iterator[BatchRecord]:
        """Yield the batches, newest first."""
        return filter(None, (self._load(f"{number}.json") for number in sorted(self._numbers(), reverse=True)))

    def to_undo(self, id: str | None) -> BatchRecord:
        """Return that batch, or the latest which is neither undone nor itself an undoing."""
        undone = set()
        for record in self.records():
            if record.id == id or (id is None and record.undoes is None and record.id not in undone):
                return record
            if record.id not in undone:
                undone.add(record.undoes)
        raise ClewError("there is nothing to undo" if id is None else f"there is no batch {id}; see `clew undo --list`")

    def _recover(self) -> None:
        """Take back a batch that was cut short. A file that someone has changed since is theirs."""
        if not self.is_torn:
            return
        record = self._load(_OPEN)
        if record and record.approves and self._documents.version(*_split(record.approves)) is None:
            self._documents.rename(self._space, _OPEN, f"{record.id}.json")
            return
        # What the batch added goes first, since a full disk needs that room for the rest.
        for file in sorted(record.files, key=lambda file: file.before is not None) if record else ():
            with suppress(ClewError):
                self._tree.remove_unfinished(file.place)
                now = self._tree.read(file.place)
                if _version(now) == file.after or now is file.before is None:  # its folders alone may have been made
                    self._tree.write(file.place, file.before)
        self._documents.put(self._space, _OPEN, None)

    def _numbers(self) -> list[int]:
        return [int(key[:-5]) for key in self._documents.keys(self._space) if key[:-5].isdecimal()]

    def _load(self, key: str) -> BatchRecord | None:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(self._documents.get(self._space, key) or b"", type=BatchRecord)
        return None


def revert(draft: Draft, record: BatchRecord, *, is_latest: bool) -> list[Result]:
    """Put a batch's files back as they were, if they are as it left them."""
    results = []
    for place, before, after in map(msgspec.structs.astuple, record.files):
        if is_overview(place.ref) and {_version(before), after} == {None, version_of(blank_overview(place.ref))}:
            # A blank overview comes and goes with the entries beside it, which a later batch may have added to.
            if is_latest and _version(draft.read(place)) == after:
                draft.write(place, before)
            continue
        if _version(draft.read(place)) != after:
            raise ClewError(f"{place.ref} has changed since batch {record.id}; undo later batches first, or edit it")
        draft.write(place, before)
        results.append(Result("undo", place.ref, "deleted" if before is None else "updated" if after else "added"))
    return results


def _version(data: bytes | None) -> str | None:
    return None if data is None else version_of(data)


def _split(document: str) -> tuple[str, str]:
    space, _, key = document.rpartition("/")
    return space, key


class Proposal(msgspec.Struct, frozen=True):
    """Its fields are a stored format: add to them, and never rename one."""

    id: str
    time: str
    author: Author
    operations: list[Operation]
    doubts: list[str]  # why it waits, which is what a person approves


class ReviewQueue:
    """Whoever changes it holds the library's lock."""

    def __init__(self, store: Store) -> None:
        self._documents, self._space = store.documents, f"{Space.REVIEW}/{store.checkout}"

    def add(self, author: Author, operations: list[Operation], doubts: list[str], time: str) -> str:
        """Return a new proposal's id. A batch that is proposed again takes its own place, so it waits only once."""
        id = "r" + digest(author.user + msgspec.json.encode(operations).decode())[:6].lower()
        self.put(Proposal(id, time, author, operations, doubts))
        return id

    def put(self, proposal: Proposal) -> None:
        self._documents.put(self._space, f"{proposal.id}.json", msgspec.json.format(msgspec.json.encode(proposal)))

    def all(self) -> list[Proposal]:
        """Return the proposals, oldest first."""
        ids = (key[:-5] for key in self._documents.keys(self._space) if re.fullmatch(rf"{_ID}\.json", key))
        return sorted(map(self.get, ids), key=lambda one: (one.time, one.id))

    def get(self, id: str) -> Proposal:
        self.check(id)
        try:
            return msgspec.json.decode(self._documents.get(self._space, f"{id}.json") or b"", type=Proposal)
        except msgspec.DecodeError as error:
            place = self._documents.place(self._space, f"{id}.json")
            raise ClewError(f"{place} cannot be read ({error}); `clew review reject {id}` removes it") from error

    def remove(self, id: str) -> None:
        self._documents.put(self._space, f"{id}.json", None)

    def check(self, id: str) -> None:
        if not re.fullmatch(_ID, id) or self._documents.version(self._space, f"{id}.json") is None:
            raise ClewError(f"nothing waits under the id {id!r}; `clew review` lists what does")

    def document(self, id: str) -> str:
        return f"{self._space}/{id}.json"
