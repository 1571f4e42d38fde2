"""A batch of changes: its draft, and the journal that writes it atomically, holds it for review or undoes it.

A batch's record, with all that it replaces, is `open.json` for as long as its files are being written. Whoever takes
the library's lock first takes such a batch back, so nobody sees a part of one.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import chain
from typing import NamedTuple

import msgspec

from clew.errors import ClewError
from clew.library.document import Document, decode
from clew.library.entry import SIZE_LIMIT, Entry, read_entry, version_of
from clew.library.listing import Listing
from clew.library.operations import Author, Operation, Result
from clew.library.refs import folder_of, is_overview, levels, overview_of
from clew.library.tree import Place, Tree, blank_overview, showing
from clew.store.history import digest
from clew.store.interfaces import Lock, Space
from clew.store.store import Store
from clew.store.users import Scope
from clew.times import utc_iso

_OPEN = "open.json"
_ID = r"r[\w-]{6}"  # of a proposal


class EntryChange(NamedTuple):
    place: Place
    before: bytes | None
    after: bytes | None


class Draft:
    def __init__(self, tree: Tree, listing: Listing, author: Author, now: datetime, scope: Scope) -> None:
        self.tree, self.listing, self.author, self.now = tree, listing.within(scope), author, now
        self.scope = scope
        self.doubts: list[str] = []  # why a person should see it first
        self._before: dict[Place, bytes | None] = {}
        self._after: dict[Place, bytes | None] = {}
        self._folders: set[str] = set()
        self._base: Draft | Tree = tree

    def branch(self) -> "Draft":
        """Return a draft over this one, on which to try a change that may be dropped."""
        trial = Draft(self.tree, self.listing, self.author, self.now, self.scope)
        trial._base = self
        return trial

    def place(self, ref: str) -> Place | None:
        return showing(ref, self.read(Place(ref, False)), self.read(Place(ref, True)))

    def read(self, place: Place) -> bytes | None:
        return self._after[place] if place in self._after else self._on_disk(place)

    def entry(self, ref: str) -> Entry:
        place, data = self._found(ref)
        return read_entry(ref, data, private=place.private)

    def document(self, ref: str) -> Document:
        return decode(self._found(ref)[1])

    def edit(self, ref: str, fields: Mapping[str, object], body: str | None = None) -> None:
        """Set an entry's fields, and perhaps its text. The rest of its file stays as it is."""
        document = self.document(ref)
        if document.obstacle:  # the edit itself might hide it
            raise ClewError(f"{ref} cannot be changed safely: {document.obstacle}")
        self.save(self._found(ref)[0], (document if body is None else document.with_body(body)).with_fields(fields))

    def save(self, place: Place, document: Document) -> None:
        if document.lossy:
            raise ClewError(f"{place.ref} cannot be changed safely: {document.obstacle}")
        if len(data := document.encode()) > SIZE_LIMIT:
            raise ClewError(f"{place.ref} would be over {SIZE_LIMIT:,} bytes; split it into several entries")
        self.write(place, data)

    def write(self, place: Place, data: bytes | None) -> None:
        if not self.scope.sees_entry(place.ref, private=place.private):
            raise ClewError(f"{place.ref} is not a place for this user's entries; use another path")
        if len(self._on_disk(place) or b"") > SIZE_LIMIT:
            raise ClewError(f"{place.ref} is over {SIZE_LIMIT:,} bytes, too large to change safely; split it by hand")
        self._after[place] = data
        if data is not None:
            self._folders.update(levels(place.ref))

    def has_folder(self, folder: str) -> bool:
        places = (Place(folder, own) for own in (False, True) if self.scope.sees_entry(f"{folder}/", private=own))
        return folder in self._folders or any(map(self.tree.has_folder, places))

    @property
    def written(self) -> list[str]:
        return [place.ref for place, data in self._after.items() if data is not None]

    def changes(self) -> list[EntryChange]:
        """Return what differs from the disk, with an overview for each new level and none for an emptied one."""
        made = [place for place, data in self._after.items() if data is not None and self._before[place] is None]
        gone = [place for place, data in self._after.items() if data is None]
        for overview in _overviews(made):
            # Another branch may well have the same overview, and an untracked one would stop its checkout.
            is_wanted = overview.private or self.tree.store.repository is None
            if is_wanted and overview not in self._after and self.read(overview) is None:
                self.write(overview, blank_overview(overview.ref))
        for overview in _overviews(gone):
            if self.read(overview) == blank_overview(overview.ref) and self._is_alone(overview):
                self.write(overview, None)
        changes = (EntryChange(place, self._before[place], data) for place, data in self._after.items())
        return [change for change in changes if change.before != change.after]

    def _is_alone(self, overview: Place) -> bool:
        folder = folder_of(overview.ref)
        on_disk = self.tree.under(Place(folder, overview.private))
        drafted = (place for place in self._after if place.private == overview.private and folder in levels(place.ref))
        return all(place == overview or self._after.get(place, b"") is None for place in chain(on_disk, drafted))

    def _on_disk(self, place: Place) -> bytes | None:
        if place not in self._before:
            is_seen = self.scope.sees_entry(place.ref, private=place.private)
            self._before[place] = self._base.read(place) if is_seen else None
        return self._before[place]

    def _found(self, ref: str) -> tuple[Place, bytes]:
        place = self.place(ref)
        if place is None:
            near = self.listing.resolve(ref)
            raise ClewError(f"there is no entry {ref}" + (f"; did you mean {near}?" if near and near != ref else ""))
        return place, self.read(place) or b""


def _overviews(places: list[Place]) -> list[Place]:
    """Return those of every level above these entries, the deepest first."""
    entries = (place for place in places if not is_overview(place.ref))
    found = {Place(overview_of(folder), place.private) for place in entries for folder in levels(place.ref)}
    return sorted(found, key=lambda place: (-place.ref.count("/"), place))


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
