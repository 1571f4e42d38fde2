"""Runs as JSON Lines files, one for each.

A cursor is a checksum of the file's first line and an offset. The inode would not do: a file that is replaced twice
often gets its first one back. A file that cannot be read gives no records and one warning, and is never written to.
"""

import errno
import logging
import math
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO
from zlib import crc32

import msgspec

from clew.errors import ClewError
from clew.store.disk import NO_ROOM, private, write_atomically
from clew.store.interfaces import Conflict, Cursor, Page, PrunedRun, RunHead, UnreadableRun, Users
from clew.store.records import FORMAT, Record, Start
from clew.store.refs import is_numbered, run_of, safe_name
from clew.store.step import Step

if TYPE_CHECKING:
    from clew.store.store import Store

TORN = b" (torn)\n"  # closes off a line that its writer did not finish
ENDS_KEPT = 1024  # runs whose end is remembered, so that one `stat` shows that they have nothing new
_BROKEN = msgspec.DecodeError, UnicodeDecodeError, RecursionError
_OF_THE_FILE = (errno.EACCES, errno.EPERM, errno.ELOOP, errno.EIO, errno.ESTALE)  # others are the process's trouble
_decoder: msgspec.json.Decoder[Record] = msgspec.json.Decoder(Record)
_encoder = msgspec.json.Encoder()
logger = logging.getLogger("clew")


class Opening(msgspec.Struct):
    """All that the first line of a later format is sure to have."""

    format: int = FORMAT
    parent: str | None = None


class Unreadable(Exception):
    """What is in a trace's place gives this Clew nothing to read. It has an opening if its format is newer."""

    def __init__(self, cause: str, fix: str, opening: Opening | None = None) -> None:
        self.cause, self.fix, self.opening = cause, fix, opening


class FileRuns:
    def __init__(self, store: "Store") -> None:
        self._store = store
        self.folder = store.private / "runs"
        self._ends: dict[str, tuple[int, int, Cursor]] = {}  # each with its file's inode and size

    def file(self, run: str) -> Path:
        return _file(self.folder, run)

    def files(self) -> list[Path]:
        """Return whatever in the folder may be a trace, under any name and at any depth."""
        found = (file for file in self.folder.rglob("[!.]*") if not file.parent.name.startswith(".") and file.is_file())
        return sorted({*map(Path, self.listed()), *found})

    def ids(self) -> list[str]:
        return list(filter(None, map(self._id_of, self.listed())))

    def heads(self, users: Users) -> list[RunHead]:
        found: list[RunHead] = []
        for file in self.listed():
            if run := self._id_of(file):
                found += filter(None, [_head(run, file)])
        if users is not None:
            found = [head for head in found if (start := self.start(head.id)) and start.user in users]
        return sorted(found, key=lambda head: (-head.written, head.id))

    def head(self, run: str) -> RunHead | None:
        return _head(run, self.file(run))

    def exists(self, run: str) -> bool:
        return self.file(run).exists()

    def start(self, run: str) -> Start | None:
        return next((record for record in self.read(run, limit=1).records if isinstance(record, Start)), None)

    def read(self, run: str, after: Cursor | None = None, limit: float = math.inf) -> Page:
        if after and self._is_end(run, after):
            return Page((), after)
        path, page = self.file(run), Page((), None)
        try:
            with open_trace(path) as (file, first):
                if isinstance(first, Start) and first.id != run:
                    page = Page((), None, problem=f"{path} is a copy of run {first.id}; move it out of runs/")
                elif read := _read_page(file, after, limit):
                    self._note_end(run, file, read.cursor)
                    return read
        except FileNotFoundError:
            pass
        except Unreadable as error:
            page = Page((), None, problem=f"{path} is skipped, as {error.cause}; {error.fix}")
            _warn_once(page.problem)
        if after:
            raise Conflict(page.problem or f"{path} was deleted or rewritten meanwhile; try again")
        return page

    def holds(self, run: str, cursor: Cursor) -> bool:
        try:
            self.read(run, cursor, 0)
        except Conflict:
            return False
        return True

    def append(self, run: str, records: Sequence[Record], at: Cursor | None) -> Page:
        if problem := (rest := self.read(run, at)).problem:
            raise ClewError(problem)
        if rest.cursor != at:
            raise Conflict(f"run {run} was written to meanwhile; try again")
        path, data, (mark, offset) = self.file(run), _encoder.encode_lines(records), _parts(at)
        try:
            with open(path, "a+b", opener=private) as file:
                if file.tell() > offset:
                    # A writer died mid-line. Its stub is marked as well as ended, since it may lack only its newline.
                    data = TORN + data
                    logger.warning("%s ended in half a record, which is skipped; the rest is whole", path)
                file.write(data)
                file.flush()
                end = file.tell()
                cursor = Cursor(f"{mark or _mark(file)}:{end}")
                self._note_end(run, file, cursor)
                return Page(records, cursor, end - offset)
        except OSError:
            if not at:  # the run has not begun. Any later lines that a full disk took are read back as usual.
                with suppress(OSError):
                    path.unlink()
            raise

    def rewrite(self, run: str, records: Sequence[Record]) -> None:
        # Synced, or a power cut could take the whole run, and not only its last records.
        path = self.file(run)
        write_atomically(path, _encoder.encode_lines(records), draft_name=f"{path.stem}.draft", sync=True)

    def delete(self, run: str, keep: PrunedRun | None = None) -> None:
        try:
            self._keep(run, keep)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            self.file(run).unlink()  # what is kept needs the trace's room
            self._keep(run, keep)
        self.file(run).unlink(missing_ok=True)

    def pruned(self, run: str) -> PrunedRun | None:
        return _read_pruned(self.folder / ".pruned" / safe_name(run))

    def pruned_of(self, user: str) -> list[PrunedRun]:
        found = map(_read_pruned, sorted(self.folder.glob(".pruned/[!.]*")))
        return [one for one in found if one and one.user == user]

    def unreadable(self) -> list[UnreadableRun]:
        found = []
        for path in self.files():
            try:
                with suppress(FileNotFoundError), open_trace(path):
                    pass
            except Unreadable as error:
                name = path.relative_to(self.folder).as_posix()
                found.append(UnreadableRun(name, path.stem, error.opening.parent if error.opening else None))
        return found

    def listed(self) -> list[os.DirEntry[str]]:
        """List the traces. Not by `glob`, to which a folder that may not be read is an empty one."""
        try:
            with os.scandir(self.folder) as files:
                return [file for file in files if file.name.endswith(".jsonl")]
        except (FileNotFoundError, NotADirectoryError):
            self._store.check_in_place()
            return []

    def _id_of(self, file: os.DirEntry[str]) -> str | None:
        """Return the run that a file is named for. An id that would not do as a name is read from the file."""
        if safe_name(stem := file.name.removesuffix(".jsonl")) == stem:
            return stem
        first = next(read_trace_file(Path(file)), None)
        run = first.id if isinstance(first, Start) else run_of(first.ref) if isinstance(first, Step) else None
        return run if run and safe_name(run) == stem else None

    def _keep(self, run: str, kept: PrunedRun | None) -> None:
        path = self.folder / ".pruned" / safe_name(run)
        if kept is None:
            path.unlink(missing_ok=True)
            return
        steps = max(kept.steps, (self.pruned(run) or kept).steps)  # it covers an earlier run that had the id
        path.parent.mkdir(mode=0o700, exist_ok=True)
        write_atomically(path, _encoder.encode(PrunedRun(run, kept.user, steps)), draft_name=f".{path.name}")

    def _is_end(self, run: str, cursor: Cursor) -> bool:
        try:
            status = self.file(run).stat()
        except OSError:
            return False
        return self._ends.get(run) == (status.st_ino, status.st_size, cursor)

    def _note_end(self, run: str, file: BinaryIO, cursor: Cursor | None) -> None:
        status = os.fstat(file.fileno())
        if cursor and status.st_size == _parts(cursor)[1]:
            if len(self._ends) >= ENDS_KEPT:
                self._ends.clear()
            self._ends[run] = status.st_ino, status.st_size, cursor


@contextmanager
def open_trace(path: Path) -> Iterator[tuple[BinaryIO, Record | None]]:
    """Open a file, and give its first sound record too. Raises Unreadable, but not for a broken line among others."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # to open a pipe would wait for ever
            raise Unreadable("it is no file", "move it out of runs/")
        with path.open("rb") as file:
            first = _first_sound(file)
            file.seek(0)
            yield file, first
    except OSError as error:
        if error.errno == errno.ENOENT and path.is_symlink():
            raise Unreadable("it is a link to nothing", "restore what it led to, or delete it") from error
        if error.errno in _OF_THE_FILE:
            raise Unreadable(f"it cannot be read: {error.strerror}", "give yourself access to it") from error
        raise


def read_trace_file(path: Path) -> Iterator[Record]:
    """Yield the sound records in a file of any name, and warn of nothing."""
    with suppress(FileNotFoundError, Unreadable), open_trace(path) as (file, _):
        yield from filter(None, (decode_record(line) for line in file if line.endswith(b"\n")))


def decode_record(line: bytes) -> Record | None:
    """Return the record on a line; None if it is broken."""
    try:
        record = _decoder.decode(line)
    except _BROKEN:
        return None
    return None if hasattr(record, "ref") and not is_numbered(record.ref) else record


def is_broken(line: bytes) -> bool:
    """Return whether a line that is no record is damage, unlike one that is blank, torn or still being written."""
    return line.endswith(b"\n") and bool(line.strip()) and not line.endswith(TORN)


def _first_sound(file: BinaryIO) -> Record | None:
    first = decode_record(line := file.readline())
    if isinstance(first, Start) and first.format <= FORMAT:
        return first
    with suppress(*_BROKEN):
        if (opening := msgspec.json.decode(line, type=Opening)).format > FORMAT:
            raise Unreadable(f"it has format {opening.format}, and this Clew reads {FORMAT}", "upgrade Clew", opening)
    first = first or next(filter(None, map(decode_record, file)), None)
    is_begun = line.endswith(TORN) or (not line.endswith(b"\n") and line.strip(b"\0")[:1] in (b"", b"{"))
    if not (first or is_begun):
        raise Unreadable("it holds no record", "restore it from a backup, or move it out of runs/")
    return first


def _read_page(file: BinaryIO, after: Cursor | None, limit: float) -> Page | None:
    """Read on from a cursor; None if the file no longer holds what it stands for."""
    (known, start), mark = _parts(after), _mark(file)
    if after and (known != mark or os.fstat(file.fileno()).st_size < start):
        return None
    records: list[Record] = []
    offset = file.seek(start)
    # A last line with no end is still being written, or never will be.
    while (offset - start < limit or (limit and not records)) and (line := file.readline()).endswith(b"\n"):
        if (record := decode_record(line)) is not None:
            records.append(record)
        elif is_broken(line):
            _warn_once(f"{file.name}: skipped a broken line at byte {offset}")
        offset += len(line)
    return Page(records, Cursor(f"{mark}:{offset}") if offset else None, offset - start, offset - start >= limit)


def _mark(file: BinaryIO) -> str:
    file.seek(0)
    return f"{crc32(file.readline()):x}"


def _parts(cursor: Cursor | None) -> tuple[str, int]:
    mark, _, offset = (cursor or ":0").partition(":")
    return mark, int(offset)


@lru_cache(maxsize=ENDS_KEPT)  # every request needs it several times
def _file(folder: Path, run: str) -> Path:
    return folder / f"{safe_name(run)}.jsonl"


def _head(run: str, file: Path | os.DirEntry[str]) -> RunHead | None:
    for follow_symlinks in (True, False):  # a broken link is listed, so that it is reported
        with suppress(OSError):
            status = file.stat(follow_symlinks=follow_symlinks)
            return RunHead(run, f"{status.st_size}:{status.st_mtime_ns}", status.st_size, status.st_mtime)
    return None


def _read_pruned(path: Path) -> PrunedRun | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=PrunedRun)
    except (OSError, msgspec.DecodeError):
        return None


@lru_cache(maxsize=10_000)
def _warn_once(problem: str) -> None:
    logger.warning("%s", problem)
