"""Writing a batch whole or not at all, undoing it, and holding those that wait for review."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from clew.errors import ClewError
from clew.library.draft import Draft, FileChange, blank_overview
from clew.library.entry import version_of
from clew.library.operations import Author, Operation, Result
from clew.library.refs import is_overview
from clew.library.tree import Place, Tree
from clew.store.disk import DRAFT, write_atomically
from clew.store.history import digest
from clew.times import utc_iso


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
    approves: str | None = None  # the file of the proposal that it carries out, from the private folder


class Journal:
    """A batch's record is `open.json` while its files are written. Whoever writes holds the library's lock."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.folder = tree.store.private / "journal" / tree.store.checkout
        self._open = self.folder / "open.json"

    @property
    def is_torn(self) -> bool:
        return self._open.exists()

    def commit(
        self,
        draft: Draft,
        reasons: list[str],
        results: list[Result],
        undoes: str | None = None,
        *,
        proposal: Path | None = None,
    ) -> str | None:
        """Write a draft, and return the batch's id; None if it changes nothing. A proposal goes at the same stroke."""
        if not (changes := draft.changes()):
            return None
        files = [Replaced(change.place, change.before, _version(change.after)) for change in changes]
        self._tree.store.private_folder("journal")
        self.folder.mkdir(exist_ok=True)
        id = str(next(iter(self._numbers()), 0) + 1)
        approves = proposal.relative_to(self._tree.store.private).as_posix() if proposal else None
        reasons = list(dict.fromkeys(reasons))
        record = BatchRecord(id, utc_iso(draft.now), draft.author.name, reasons, results, files, undoes, approves)
        write_atomically(self._open, msgspec.json.encode(record))
        try:
            self._write(changes)
            if proposal:
                proposal.unlink()  # from here on the batch stands, or it could be approved twice
            self._open.rename(self.path(id))
        except BaseException:
            self.recover()
            raise
        return id

    def recover(self) -> None:
        """Take back a batch that was cut short. A file that someone has changed since is theirs."""
        if not self.is_torn:
            return
        record = _load(self._open)
        if record and record.approves and not (self._tree.store.private / record.approves).exists():
            self._open.rename(self.path(record.id))
            return
        # What the batch added goes first, since a full disk needs that room for the rest.
        for file in sorted(record.files, key=lambda file: file.before is not None) if record else ():
            with suppress(ClewError):
                with suppress(FileNotFoundError, NotADirectoryError):
                    self._tree.path(file.place).with_name(DRAFT).unlink()
                now = self._tree.read(file.place)
                if _version(now) == file.after or now is file.before is None:  # its folders alone may have been made
                    self._tree.write(file.place, file.before)
        self._open.unlink()

    def records(self) -> Iterator[BatchRecord]:
        """Newest first."""
        return filter(None, (_load(self.path(str(number))) for number in self._numbers()))

    def path(self, id: str) -> Path:
        return self.folder / f"{id}.json"

    def to_undo(self, id: str | None) -> BatchRecord:
        """That batch, or the latest which is neither undone nor itself an undoing."""
        undone = set()
        for record in self.records():
            if record.id == id or (id is None and record.undoes is None and record.id not in undone):
                return record
            if record.id not in undone:
                undone.add(record.undoes)
        raise ClewError("there is nothing to undo" if id is None else f"there is no batch {id}; see `clew undo --list`")

    def _write(self, changes: Sequence[FileChange]) -> None:
        for change in changes:
            if self._tree.read(change.place) != change.before:
                raise ClewError(f"{change.place.ref} was edited meanwhile, so nothing was written; try again")
            self._tree.write(change.place, change.after)

    def _numbers(self) -> list[int]:
        names = os.listdir(self.folder) if self.folder.exists() else []  # noqa: PTH208 - a Path each is slow
        return sorted((int(name[:-5]) for name in names if name[:-5].isdecimal()), reverse=True)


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


def _load(path: Path) -> BatchRecord | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=BatchRecord)
    except (msgspec.DecodeError, FileNotFoundError):
        return None


class Proposal(msgspec.Struct, frozen=True):
    """Its fields are a stored format: add to them, and never rename one."""

    id: str
    time: str
    author: Author
    operations: list[Operation]
    doubts: list[str]  # why it waits, which is what a person approves


class ReviewQueue:
    """Whoever changes it holds the library's lock."""

    def __init__(self, tree: Tree) -> None:
        self._store = tree.store
        self._folder = tree.store.private / "review" / tree.store.checkout

    def add(self, author: Author, operations: list[Operation], doubts: list[str], time: str) -> str:
        """A batch that is proposed twice waits once."""
        id = "r" + digest(author.user + msgspec.json.encode(operations).decode())[:6].lower()
        self._store.private_folder("review")
        self._folder.mkdir(exist_ok=True)
        self.put(Proposal(id, time, author, operations, doubts))
        return id

    def put(self, proposal: Proposal) -> None:
        write_atomically(self.path(proposal.id), msgspec.json.format(msgspec.json.encode(proposal)))

    def all(self) -> list[Proposal]:
        """Oldest first."""
        return sorted(
            (self.get(file.stem) for file in self._folder.glob("r*.json")), key=lambda one: (one.time, one.id)
        )

    def get(self, id: str) -> Proposal:
        path = self.path(id)
        try:
            return msgspec.json.decode(path.read_bytes(), type=Proposal)
        except msgspec.DecodeError as error:
            raise ClewError(f"{path} cannot be read ({error}); `clew review reject {id}` removes it") from error

    def remove(self, id: str) -> None:
        self.path(id).unlink(missing_ok=True)

    def path(self, id: str) -> Path:
        return self._folder / f"{id}.json"

    def check(self, id: str) -> None:
        if not re.fullmatch(r"r[\w-]{6}", id) or not self.path(id).exists():
            raise ClewError(f"nothing waits under the id {id!r}; `clew review` lists what does")
