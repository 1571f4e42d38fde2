"""When each entry was used. It is kept apart from the entries, so that reading never changes a tracked file."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated

import msgspec

from clew.library.entry import Entry
from clew.trace.replacing import private, write_whole
from clew.trace.store import Store

ONE_USE = timedelta(hours=1)  # asking again within this is the same use, or a loop could make anything core
logger = logging.getLogger("clew")


class Use(msgspec.Struct, frozen=True):
    entry: str  # its id
    time: Annotated[datetime, msgspec.Meta(tz=True)]


class Usage:
    def __init__(self, store: Store) -> None:
        self._path = store.private / "usage.jsonl"
        self._times: defaultdict[str, list[datetime]] = defaultdict(list)
        self._inode, self._offset = 0, 0
        self._lock = threading.Lock()

    def of(self, entry: Entry) -> Sequence[datetime]:
        with self._lock:
            self._catch_up()
            return tuple(self._times.get(entry.id, ()))

    def record(self, entries: Iterable[Entry], now: datetime) -> None:
        new = [Use(entry.id, now) for entry in entries if all(abs(now - use) >= ONE_USE for use in self.of(entry)[-1:])]
        if not new:
            return
        try:
            with open(self._path, "ab", opener=private) as file:
                file.write(b"\n" * (file.tell() > self._offset) + msgspec.json.Encoder().encode_lines(new))
        except OSError as error:
            logger.warning("cannot write %s: %s", self._path, error.strerror)

    def forget(self, entry: Entry) -> None:
        """The caller holds the library's lock."""
        if self.of(entry):
            own = b'{"entry":%s,' % msgspec.json.encode(entry.id)
            lines = self._path.read_bytes().splitlines(keepends=True)
            write_whole(self._path, b"".join(line for line in lines if not line.startswith(own)))

    def _catch_up(self) -> None:
        with suppress(OSError):
            status = self._path.stat()
            if status.st_ino != self._inode or status.st_size < self._offset:
                self._times.clear()
                self._inode, self._offset = status.st_ino, 0
            if status.st_size > self._offset:
                with self._path.open("rb") as file:
                    file.seek(self._offset)
                    whole = [line for line in file if line.endswith(b"\n")]
                self._offset += sum(map(len, whole))
                for line in whole:
                    with suppress(msgspec.DecodeError, UnicodeError):
                        use = msgspec.json.decode(line, type=Use)
                        self._times[use.entry].append(use.time)
