"""An append-only JSON Lines file of records."""

import errno
import logging
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import msgspec

from clew.errors import ClewError
from clew.store.disk import private, write_atomically
from clew.store.records import FORMAT, Record, Start
from clew.store.refs import is_numbered
from clew.store.step import Step

_decoder: msgspec.json.Decoder[Record] = msgspec.json.Decoder(Record)
_encoder = msgspec.json.Encoder()
logger = logging.getLogger("clew")
_TORN = b" (torn)\n"
_BROKEN = msgspec.DecodeError, UnicodeDecodeError, RecursionError
_OF_THE_FILE = (errno.EACCES, errno.EPERM, errno.ELOOP, errno.EIO, errno.ESTALE)  # others are the process's trouble


class Opening(msgspec.Struct):
    """All that the first line of a later format is sure to have."""

    format: int = FORMAT
    parent: str | None = None


class Unreadable(Exception):
    """What is in a trace's place gives this Clew nothing to read."""

    def __init__(self, cause: str, mend: str, opening: Opening | None = None) -> None:
        self.cause, self.mend, self.opening = cause, mend, opening  # it has an opening if its format is newer


class Log:
    """Reading needs no lock. A writer holds the run's lock, and has read to the end.

    A file that cannot be read gives no records and one warning, and is never written to. `problem` says why.
    """

    def __init__(self, path: Path, offset: int = 0, edition: int | None = None) -> None:
        self.path = path
        self.offset = offset
        self.edition = edition  # of the file that the offset counts in; by default, the first that is met
        self.problem = ""  # as of the last read
        self._inode = 0
        self._lost = False

    @property
    def lost(self) -> bool:
        """Whether what was read is no longer there. Once seen, that stays so, though a new file may take the name."""
        if self.offset and (file := self._opened()):
            file.close()
        return self._lost

    def read(self) -> Iterator[Record]:
        """The records that were not read yet. A last line with no end is still being written, or never will be."""
        if not (file := self._opened()):
            return
        with file:
            file.seek(self.offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                record = self._decode(line)
                self.offset += len(line)
                if record is not None:
                    yield record

    def append(self, records: Sequence[Record]) -> None:
        """Hand the records to the system, so that they outlive this process."""
        if self.problem:
            raise ClewError(self.problem)
        if self._lost:
            raise ClewError(f"{self.path} was deleted or written anew meanwhile; try again")
        if not self.offset:
            self.edition = 0
        data = _encoder.encode_lines(records)
        try:
            with open(self.path, "ab", opener=private) as file:
                if file.tell() > self.offset:
                    # A writer died mid-line. The stub is spoilt as well as ended, since it may lack only its newline.
                    data = _TORN + data
                    logger.warning("%s ended in half a record, which is skipped; the rest is whole", self.path)
                file.write(data)
                file.flush()
                self.offset = file.tell()
        except OSError:
            if not self.offset:  # the run has not begun. Any later lines that a full disk took are read back as usual.
                with suppress(OSError):
                    self.path.unlink()
            raise

    def _opened(self) -> BinaryIO | None:
        """The file, if it may have more to read and is still the one that was read so far."""
        offset = self.offset  # before the size, as another thread may append between the two
        try:
            with suppress(OSError):  # opening it says more
                status = self.path.stat()
                if status.st_size == offset and status.st_ino == self._inode:
                    return None
            if self._lost:
                return None
            file, edition = open_trace(self.path)
        except FileNotFoundError:
            self._lost, self.problem = offset > 0, ""
            return None
        except Unreadable as error:
            self._lost, self.problem = offset > 0, f"{self.path} is skipped, as {error.cause}; {error.mend}"
            _warn_once(self.problem)
            return None
        status, self.problem = os.fstat(file.fileno()), ""
        # The inode alone would not tell: a file that is replaced twice often gets its first one back.
        if offset and (status.st_size < offset or self.edition not in (None, edition)):
            self._lost = True
            file.close()
            return None
        self.edition, self._inode = edition, status.st_ino
        return file

    def _decode(self, line: bytes) -> Record | None:
        try:
            return decode_record(line)
        except _BROKEN as error:
            if line.strip() and not line.endswith(_TORN):
                _warn_once(f"{self.path}: skipped a broken line at byte {self.offset} ({error})")
            return None


def decode_record(line: bytes) -> Record:
    record = _decoder.decode(line)
    if hasattr(record, "ref") and not is_numbered(record.ref):
        raise msgspec.DecodeError("its ref has no number")
    return record


def write_anew(path: Path, records: Sequence[Record]) -> None:
    """Replace a trace at a stroke. The caller holds its lock, and gives it a later edition so that readers notice."""
    # Synced, or a power cut could take the whole run, and not only its last records.
    write_atomically(path, _encoder.encode_lines(records), draft_name=f"{path.stem}.draft", sync=True)


def first_record(path: Path) -> Start | None:
    record = next(Log(path).read(), None)
    return record if isinstance(record, Start) else None


def problem_with(path: Path) -> str:
    """Why the trace cannot be read; empty if it can, or if there is none."""
    next((log := Log(path)).read(), None)
    return log.problem


def step_in(path: Path, ref: str) -> Step | None:
    return next((record for record in Log(path).read() if isinstance(record, Step) and record.ref == ref), None)


def open_trace(path: Path) -> tuple[BinaryIO, int]:
    """Return the open file and its edition, or raise Unreadable. A broken line among sound ones is no reason to."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # to open a pipe would wait for ever
            raise Unreadable("it is no file", "move it out of runs/")
        with ExitStack() as closing:
            file = closing.enter_context(path.open("rb"))
            edition = _edition(file)
            closing.pop_all()
            return file, edition
    except OSError as error:
        if error.errno == errno.ENOENT and path.is_symlink():
            raise Unreadable("it is a link to nothing", "restore what it led to, or delete it") from error
        if error.errno in _OF_THE_FILE:
            raise Unreadable(f"it cannot be read: {error.strerror}", "give yourself access to it") from error
        raise


def _edition(file: BinaryIO) -> int:
    line = file.readline()
    if isinstance(start := _sound(line), Start) and start.format <= FORMAT:
        return start.edition
    with suppress(*_BROKEN):
        if (opening := msgspec.json.decode(line, type=Opening)).format > FORMAT:
            raise Unreadable(f"it has format {opening.format}, and this Clew reads {FORMAT}", "upgrade Clew", opening)
    is_begun = line.endswith(_TORN) or (not line.endswith(b"\n") and line.strip(b"\0")[:1] in (b"", b"{"))
    if not (start or is_begun or any(map(_sound, file))):
        raise Unreadable("it holds no record", "restore it from a backup, or move it out of runs/")
    return 0


def _sound(line: bytes) -> Record | None:
    with suppress(*_BROKEN):
        return decode_record(line)
    return None


@lru_cache(maxsize=10_000)
def _warn_once(problem: str) -> None:
    logger.warning("%s", problem)
