"""Opening a SQLite cache, and rebuilding it when it is corrupt."""

import errno
import logging
import os
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec

from clew.store.disk import error_number, remove_cache
from clew.store.interfaces import Diagnosis, corrupt_cache

if TYPE_CHECKING:
    from clew.store.store import Store

WAIT_SECONDS = 30  # for another process's transaction, which takes milliseconds
_HEADER = 100  # bytes, with which every database begins
_DAMAGE = ("no such", "Could not decode", "unsupported file format")  # SQLite files these with a busy or full disk
T = TypeVar("T")
Opened = TypeVar("Opened")
logger = logging.getLogger("clew")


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
    """A connection that survives the truncation of its `-shm` file.

    SQLite maps that file, and to touch a page that the file has lost ends the process, even in closing. So its length
    is checked around each statement, and restored if it has shrunk. SQLite refills it from its log.
    """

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


class Corrupt(ValueError):
    """A cache's files do not hold what was written to them."""


def _connect(path: Path, schema: str) -> sqlite3.Connection:
    """Open a database. The caller holds a lock, as two processes that switch a new file to WAL at once both fail."""
    if path.exists() and path.stat().st_size < _HEADER:  # SQLite would wait for all who still have it open
        warn_corrupt(path, "it is empty")
        remove_cache(path)
    db = sqlite3.connect(path, timeout=WAIT_SECONDS, check_same_thread=False, factory=Connection)
    try:
        db.use_log(path)
        db.executescript(schema)
    except BaseException as error:
        db.close()
        if isinstance(error, UnicodeDecodeError):  # SQLite's own complaint quotes the garbage
            raise Corrupt("its schema cannot be read") from error
        raise
    return db


def peek(path: Path, statement: str) -> list[Any]:
    """Run a query and write nothing. Opening a database in the usual way would write the two files of its log."""
    is_logging = all(os.path.exists(f"{path}-{part}") for part in ("wal", "shm"))  # noqa: PTH110
    address = f"{path.as_uri()}?mode=ro&{'readonly_shm' if is_logging else 'immutable'}=1"
    with closing(sqlite3.connect(address, uri=True)) as db:
        return db.execute(statement).fetchall()


def shrink(db: sqlite3.Connection) -> None:
    """Leave nothing of deleted rows in the file or in its log."""
    db.executescript("vacuum; pragma wal_checkpoint(truncate);")


def warn_corrupt(place: Path, reason: object) -> None:
    logger.warning("%s is corrupt (%.200s); it is only a cache, and is rebuilt", place, reason)


def with_repair(work: Callable[[], T], *remedies: Callable[[Exception], object], also: type[Exception] = Corrupt) -> T:
    """Do the work; while it finds its cache corrupt, try the next remedy and do it again. `also` is a further sign."""
    for remedy in remedies:
        try:
            return _without_panic(work)
        except Exception as error:
            if not is_corrupt(error, also):
                raise
            remedy(error)
    return _without_panic(work)


def is_corrupt(error: Exception, also: type[Exception] = Corrupt) -> bool:
    """Return whether the files are at fault, and not their surroundings or what was asked of them."""
    if isinstance(error, sqlite3.OperationalError):
        is_cut_short = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_IOERR_SHORT_READ
        return is_cut_short or any(sign in str(error) for sign in _DAMAGE)
    if isinstance(error, sqlite3.ProgrammingError | sqlite3.DataError | UnicodeEncodeError):
        return False
    signs = sqlite3.DatabaseError, msgspec.DecodeError, UnicodeDecodeError, Corrupt, also
    return isinstance(error, signs) and error_number(error) in (None, errno.ENOENT)


def _without_panic(work: Callable[[], T]) -> T:
    """Turn tantivy's panic at garbage into Corrupt. It is no `Exception`, so it would reach the agent."""
    try:
        return work()
    except BaseException as error:
        if type(error).__name__ == "PanicException":
            raise Corrupt(str(error)) from error
        raise


class Database(Generic[Opened]):
    """A cache that is one SQLite file, for any number of threads. `prepare` makes what its users work on."""

    def __init__(
        self, store: "Store", path: Path, schema: str, prepare: Callable[[sqlite3.Connection], Opened]
    ) -> None:
        self.path = path
        self._store, self._schema, self._prepare = store, schema, prepare
        self._open: tuple[sqlite3.Connection, int, Opened] | None = None  # with the file's inode
        self._threads = threading.RLock()

    def use(self, work: Callable[[Opened], T]) -> T:
        with self._threads:
            try:
                return with_repair(lambda: work(self._opened()), self._discard)
            except (sqlite3.Error, OSError, Corrupt) as error:
                self.close()
                raise self._store.unusable(error, self.path) from error

    def close(self) -> None:
        with self._threads:
            if self._open:
                self._open[0].close()
            self._open = None

    def check(self) -> Iterator[Diagnosis]:
        """Report damage, and write nothing. A file that changes while it is read may only seem corrupt."""
        with suppress(FileNotFoundError):
            before = self.path.stat()
            try:
                verdict = str(peek(self.path, "pragma quick_check(1)")[0][0]) if before.st_size else "it is empty"
            except (sqlite3.Error, UnicodeDecodeError) as error:
                verdict = str(error) if is_corrupt(error) else "ok"
            if verdict != "ok" and self.path.stat().st_mtime_ns == before.st_mtime_ns:
                yield corrupt_cache(self.path, verdict.splitlines()[-1])

    def _opened(self) -> Opened:
        if self._open is None or self._open[1] != self._inode():  # someone has cleared the cache, or rebuilt it
            self.close()
            self._store.create()
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._store.locks.hold(f"{self.path.name}:open", WAIT_SECONDS):
                db, inode = _connect(self.path, self._schema), self._inode()
            try:
                self._open = db, inode, self._prepare(db)
            except BaseException:
                db.close()
                raise
        return self._open[2]

    def _discard(self, error: Exception) -> None:
        warn_corrupt(self.path, error)
        self.close()
        with self._store.locks.hold(f"{self.path.name}:open", WAIT_SECONDS):
            remove_cache(self.path)

    def _inode(self) -> int:
        try:
            return self.path.stat().st_ino
        except FileNotFoundError:
            return -1
