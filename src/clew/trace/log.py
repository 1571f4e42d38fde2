"""An append-only JSON Lines file of records."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from clew.errors import ClewError
from clew.trace.records import FORMAT, Record, Start

_decoder: msgspec.json.Decoder[Record] = msgspec.json.Decoder(Record)
_encoder = msgspec.json.Encoder()
logger = logging.getLogger("clew")


class Log:
    """Reading needs no lock. A writer holds the run's lock, and has read to the end."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self.path = path
        self.offset = offset
        self._lost = False

    @property
    def lost(self) -> bool:
        """Whether what was read is no longer there. Once seen, that stays so, though a new file may take the name."""
        self._lost = self._lost or (self.offset > 0 and self._size() < self.offset)
        return self._lost

    def read(self) -> Iterator[Record]:
        """The records that were not read yet. A last line with no end is still being written, or never will be."""
        if self._size() <= self.offset:
            return
        with self.path.open("rb") as file:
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
        data = _encoder.encode_lines(records)
        with open(self.path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            if file.tell() > self.offset:
                # A writer died mid-line. The stub is spoilt as well as ended, since it may lack only its newline.
                data = b" (torn)\n" + data
            file.write(data)
            file.flush()
            self.offset = file.tell()

    def _size(self) -> int:
        try:
            return self.path.stat().st_size
        except FileNotFoundError:
            return 0

    def _decode(self, line: bytes) -> Record | None:
        try:
            record = _decoder.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if line.strip() and not line.endswith(b" (torn)\n"):
                logger.warning("%s: skipped a broken line at byte %d (%s)", self.path, self.offset, error)
            return None
        if isinstance(record, Start) and record.format > FORMAT:
            raise ClewError(f"{self.path} has format {record.format}, and this Clew reads {FORMAT}: upgrade Clew")
        return record


def first_record(path: Path) -> Start | None:
    record = next(Log(path).read(), None)
    return record if isinstance(record, Start) else None
