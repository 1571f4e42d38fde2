"""Changing a person's files, all of them or none."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clew.errors import ClewError
from clew.store.disk import write_atomically

SIZE_LIMIT = 64 * 2**20  # bytes; Claude Code's state file, the largest, grows to a few million


class NotEditable(ClewError, ValueError):
    """A path that is no file, or is too large to be one that Clew edits."""


class FileChange(NamedTuple):
    file: Path
    before: bytes | None  # None if there is no file
    after: bytes | None
    diff: Sequence[str] = ()
    stays: Path | None = None  # the nearest folder above that stays when the file leaves it empty; by default its own
    mode: int = 0o600  # if the file is new


def read(file: Path) -> bytes | None:
    if not file.exists():
        return None
    if not file.is_file() or file.stat().st_size > SIZE_LIMIT:
        raise NotEditable(f"{file} is not a file of at most {SIZE_LIMIT >> 20} MiB")
    return file.read_bytes()


def carry_out(changes: Sequence[FileChange]) -> None:
    done: list[FileChange] = []
    try:
        for change in changes:
            _write(change, change.after)
            done.append(change)
    except BaseException as error:
        for undone in reversed(done):
            _write(undone, undone.before)
        if isinstance(error, OSError):
            raise ClewError(f"cannot write {change.file}: {error.strerror}; nothing was changed") from error
        raise


def _write(change: FileChange, data: bytes | None) -> None:
    """Write or delete a file atomically, since its agent may be running. A link stays a link."""
    file, real = change.file, change.file.resolve()
    if data is None:
        real.unlink()
        with suppress(OSError):  # one that holds something else
            for folder in file.parents:
                if change.stays in folder.parents:
                    folder.rmdir()
        return
    real.parent.mkdir(parents=True, exist_ok=True)
    if was := real.stat() if real.exists() else None:
        real.open("ab").close()  # a file that was made read-only is not replaced behind its back
    write_atomically(real, data, change.mode, draft_name=f".clew-{os.getpid()}")
    if was and sys.platform != "win32":  # under sudo, the person must not lose their own file
        with suppress(OSError):
            os.chown(real, was.st_uid, was.st_gid)
