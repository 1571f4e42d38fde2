"""A connection to SQLite that outlives the cutting short of its `-shm` file.

SQLite maps that file, and to touch a mapped page that its file has lost ends the process, even in closing. So its
length is looked at around each statement, and given back if it has shrunk. SQLite makes the zeros good from its log.
"""

import os
import sqlite3
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any


class _Mapped:
    """An open `-shm` file, and the most of it that this process may have mapped."""

    def __init__(self, path: str) -> None:
        self._file, self._size = os.open(path, os.O_RDWR), 0
        self.connections = 0

    def restore(self) -> bool:
        """Give the file back its length, and return whether it had lost any."""
        known, size = self._size, os.lseek(self._file, 0, os.SEEK_END)
        if size > known:
            self._size = size
        elif size < known:
            os.ftruncate(self._file, 0)  # with its header left, the rest would pass for sound
            os.ftruncate(self._file, known)
        return size < known

    def is_done_with(self) -> bool:
        return not self.connections and not os.fstat(self._file).st_nlink

    def close(self) -> None:
        os.close(self._file)


# Each stays open until it is deleted, since to close a file drops every lock that SQLite holds on it in this process.
_mapped: dict[tuple[int, int], _Mapped] = {}
_lock = threading.RLock()


def _guarded(method: Callable[..., Any]) -> Any:
    def guarded(db: "Connection", *arguments: object) -> object:
        if (mapped := db.mapped) and mapped.restore():
            with suppress(sqlite3.Error):
                sqlite3.Connection.rollback(db)
            raise sqlite3.DatabaseError("the index of its log was cut short")
        try:
            return method(db, *arguments)
        finally:
            if mapped:
                mapped.restore()  # to learn how far it has grown

    return guarded


class Connection(sqlite3.Connection):
    mapped: _Mapped | None = None
    execute = _guarded(sqlite3.Connection.execute)
    executemany = _guarded(sqlite3.Connection.executemany)
    executescript = _guarded(sqlite3.Connection.executescript)
    commit = _guarded(sqlite3.Connection.commit)
    rollback = _guarded(sqlite3.Connection.rollback)
    __exit__ = _guarded(sqlite3.Connection.__exit__)

    def use_log(self, path: Path) -> None:
        """Switch the database at this path, which is this one, to write-ahead logging."""
        self._watch(f"{path}-shm")  # another connection of this process may have it mapped, and they share that
        self.executescript("pragma synchronous = off; pragma journal_mode = wal; pragma schema_version;")
        self._watch(f"{path}-shm")

    def close(self) -> None:
        if self.mapped:
            self.mapped.restore()
        super().close()
        with _lock:
            self._use(None)
            for inode in list(_mapped):
                if mapped := _mapped.pop(inode, None):  # taken out, as the collector may close a connection meanwhile
                    mapped.close() if mapped.is_done_with() else _mapped.setdefault(inode, mapped)

    def __del__(self) -> None:
        if self.mapped:
            self.close()

    def _watch(self, path: str) -> None:
        if sys.platform != "win32":  # which cuts no mapped file, and deletes no open one
            with _lock, suppress(OSError):
                status = Path(path).stat()
                if (inode := (status.st_dev, status.st_ino)) not in _mapped:
                    _mapped[inode] = _Mapped(path)
                self._use(_mapped[inode])
                _mapped[inode].restore()

    def _use(self, mapped: _Mapped | None) -> None:
        if mapped:
            mapped.connections += 1
        if self.mapped:
            self.mapped.connections -= 1
        self.mapped = mapped
