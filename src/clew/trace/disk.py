"""Saying why a store cannot be used. SQLite and tantivy word a full disk in a dozen ways, so the disk is asked too."""

import errno
import os
import re
import shutil
from pathlib import Path

from clew.errors import ClewError

LEAST_ROOM = 64 * 1024  # bytes; SQLite needs about as much to open a file, and a failed write gives a little back
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_RUST_ERRNO = re.compile(r"(?:os error|Os \{ code:) (\d+)")


class Unwritable(ClewError):
    """The store is read-only, or its disk is full."""


def unusable(store: Path, place: object, error: BaseException) -> ClewError:
    """A cause that holds for the whole store is worded alike wherever it is met, so that it is told only once."""
    number, folder = error_number(error), next(filter(os.path.exists, (store, *store.parents)), store)
    if number == errno.EROFS or not os.access(folder, os.W_OK):
        return Unwritable(f"the store at {store} is read-only; make it writable, or set $CLEW_HOME to another folder")
    if number in NO_ROOM or "disk is full" in str(error) or shutil.disk_usage(folder).free < LEAST_ROOM:
        return Unwritable(f"the disk is full under {store}; free some space, and Clew goes on by itself")
    if isinstance(error, OSError) and error.strerror:
        return ClewError(f"cannot use {error.filename or place}: {error.strerror}")
    return ClewError(f"cannot use {place}: {error}")


def error_number(error: BaseException) -> int | None:
    """The system's own, which tantivy gives only in its text."""
    if isinstance(error, OSError):
        return error.errno
    return int(found[1]) if (found := _RUST_ERRNO.search(str(error))) else None
