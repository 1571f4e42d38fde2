"""Atomic writes, file locks, and the errors of a full or read-only disk."""

import errno
import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from clew.errors import ClewError

PRIVATE_MODE = 0o600
DRAFT = ".clew-draft"  # a file that is being written
RETRIES = 40 if sys.platform == "win32" else 0  # of a rename; a reader or a virus scanner lets go well within them
RETRY_SECONDS = 0.05
POLL_SECONDS = 0.005  # between tries at a lock
LEAST_ROOM = 64 * 1024  # bytes; SQLite needs about as much to open a file, and a failed write gives a little back
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_RUST_ERRNO = re.compile(r"(?:os error|Os \{ code:) (\d+)")


def private(path: str, flags: int) -> int:
    """Open a file for its owner alone, as the `opener` of `open`."""
    return os.open(path, flags, PRIVATE_MODE)


def write_atomically(
    path: Path, data: bytes, mode: int = PRIVATE_MODE, *, draft_name: str = DRAFT, sync: bool = False
) -> None:
    """Replace a file, keeping its mode, so that readers see the old or the new. The caller has the draft's name."""
    draft = path.with_name(draft_name)
    draft.unlink(missing_ok=True)
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        if path.exists():
            draft.chmod(stat.S_IMODE(path.stat().st_mode))
        replace_file(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def remove_cache(path: Path) -> None:
    """Remove a folder or a file; a database after its logs, which a new one of that name would take for its own."""
    if path.is_dir() and not path.is_symlink():
        with suppress(FileNotFoundError):
            shutil.rmtree(path)
    for suffix in ("-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def replace_file(draft: Path, path: Path, retries: int = RETRIES) -> None:
    """Rename a draft over a file. Windows refuses while anyone has either open, so there it is tried again."""
    for _ in range(retries):
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(RETRY_SECONDS)
    draft.replace(path)


class Unwritable(ClewError):
    """The store is read-only, or its disk is full."""


def unusable(store: Path, place: object, error: BaseException) -> ClewError:
    """Return the error for a failed write. A full or read-only disk is always worded alike, so it is told once."""
    number, folder = error_number(error), next(filter(os.path.exists, (store, *store.parents)), store)
    if number == errno.EROFS or not os.access(folder, os.W_OK):
        return Unwritable(f"the store at {store} is read-only; make it writable, or set $CLEW_HOME to another folder")
    if number in NO_ROOM or "disk is full" in str(error) or shutil.disk_usage(folder).free < LEAST_ROOM:
        return Unwritable(f"the disk is full under {store}; free some space, and Clew goes on by itself")
    if isinstance(error, OSError) and error.strerror:
        return ClewError(f"cannot use {error.filename or place}: {error.strerror}")
    return ClewError(f"cannot use {place}: {error}")


def error_number(error: BaseException) -> int | None:
    """Return the system's error number, which tantivy gives only in its text."""
    if isinstance(error, OSError):
        return error.errno
    return int(found[1]) if (found := _RUST_ERRNO.search(str(error))) else None


if sys.platform == "win32":
    from filelock import FileLock

    @contextmanager
    def locked(path: Path, seconds: float) -> Iterator[None]:
        """Hold the lock, or raise TimeoutError after waiting that long."""
        with FileLock(path, timeout=min(seconds, 1e9), poll_interval=POLL_SECONDS):
            yield

else:
    import fcntl

    # Not filelock here: it takes thirty times as long, and every request locks twice.
    @contextmanager
    def locked(path: Path, seconds: float) -> Iterator[None]:
        """Hold the lock, or raise TimeoutError after waiting that long."""
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
        file, deadline = os.open(path, os.O_RDWR | os.O_CREAT, 0o600), time.monotonic() + seconds
        try:
            while not _took(file):
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"another process has held {path} for {seconds} s")
                time.sleep(POLL_SECONDS)
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough if a child was forked meanwhile
            os.close(file)

    def _took(file: int) -> bool:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


def is_locked(path: Path) -> bool:
    try:
        if path.is_file():  # trying one that is not there would make it
            with locked(path, 0):
                pass
    except OSError as error:
        return isinstance(error, TimeoutError)
    return False
