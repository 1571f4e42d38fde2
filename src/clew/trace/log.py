"""An append-only JSON Lines file of records."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from clew.errors import ClewError
from clew.trace.records import FORMAT, Record, Start
from clew.trace.refs import is_numbered
from clew.trace.replacing import private, write_whole
from clew.trace.step import Step

_decoder: msgspec.json.Decoder[Record] = msgspec.json.Decoder(Record)
_encoder = msgspec.json.Encoder()
logger = logging.getLogger("clew")


class Log:
    """Reading needs no lock. A writer holds the run's lock, and has read to the end."""

    def __init__(self, path: Path, offset: int = 0, edition: int | None = None) -> None:
        self.path = path
        self.offset = offset
        self.edition = edition  # of the file that the offset counts in; by default, the first that is met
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
        if self._lost:
            raise ClewError(f"{self.path} was deleted or written anew meanwhile; try again")
        if not self.offset:
            self.edition = 0
        data = _encoder.encode_lines(records)
        try:
            with open(self.path, "ab", opener=private) as file:
                if file.tell() > self.offset:
                    # A writer died mid-line. The stub is spoilt as well as ended, since it may lack only its newline.
                    data = b" (torn)\n" + data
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
            status = self.path.stat()
            if self._lost or (status.st_size == offset and status.st_ino == self._inode):
                return None
            file = self.path.open("rb")
        except FileNotFoundError:
            self._lost = offset > 0
            return None
        # The inode alone would not tell: a file that is replaced twice often gets its first one back.
        edition = _edition(file.readline())
        if offset and (status.st_size < offset or self.edition not in (None, edition)):
            self._lost = True
            file.close()
            return None
        self.edition, self._inode = edition, status.st_ino
        return file

    def _decode(self, line: bytes) -> Record | None:
        try:
            record = decode_record(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            if line.strip() and not line.endswith(b" (torn)\n"):
                logger.warning("%s: skipped a broken line at byte %d (%s)", self.path, self.offset, error)
            return None
        if isinstance(record, Start) and record.format > FORMAT:
            raise ClewError(f"{self.path} has format {record.format}, and this Clew reads {FORMAT}: upgrade Clew")
        return record


def decode_record(line: bytes) -> Record:
    record = _decoder.decode(line)
    if hasattr(record, "ref") and not is_numbered(record.ref):
        raise msgspec.DecodeError("its ref has no number")
    return record


def write_anew(path: Path, records: Sequence[Record]) -> None:
    """Replace a trace at a stroke. The caller holds its lock, and gives it a later edition so that readers notice."""
    # Synced, or a power cut could take the whole run, and not only its last records.
    write_whole(path, _encoder.encode_lines(records), draft_name=f"{path.stem}.draft", sync=True)


def first_record(path: Path) -> Start | None:
    record = next(Log(path).read(), None)
    return record if isinstance(record, Start) else None


def step_in(path: Path, ref: str) -> Step | None:
    return next((record for record in Log(path).read() if isinstance(record, Step) and record.ref == ref), None)


def _edition(line: bytes) -> int:
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        if isinstance(record := _decoder.decode(line), Start):
            return record.edition
    return 0
