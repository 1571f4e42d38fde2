"""Changing a person's files, all of them or none."""

import os
import stat
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clew.decoding import ANSI, decoded, encoding_of
from clew.errors import ClewError
from clew.store.disk import replace_file

SIZE_LIMIT = 64 * 2**20  # bytes; Claude Code's state file, the largest, grows to a few million


class Unreadable(ClewError, ValueError):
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
        raise Unreadable(f"{file} is not a file of at most {SIZE_LIMIT >> 20} MiB")
    return file.read_bytes()


def text_in(data: bytes | None) -> str:
    found = decoded(data or b"")
    if found.lossy or found.encoding == ANSI:  # the agent could not read it either
        raise ValueError("some of it is not Unicode")
    return found.text


def encoded_like(data: bytes | None, text: str) -> bytes:
    encoding, mark = encoding_of(data or b"")
    return mark + text.encode(encoding)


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
    """The agent may be running, and must see the old file or the new. A link stays a link."""
    file, real = change.file, change.file.resolve()
    if data is None:
        real.unlink()
        with suppress(OSError):  # one that holds something else
            for folder in file.parents:
                if change.stays in folder.parents:
                    folder.rmdir()
        return
    real.parent.mkdir(parents=True, exist_ok=True)
    if real.exists():
        real.open("ab").close()  # a file that was made read-only is not replaced behind its back
    handle, name = tempfile.mkstemp(dir=real.parent, prefix=".clew-")
    draft = Path(name)
    try:
        with os.fdopen(handle, "wb") as opened:
            opened.write(data)
        draft.chmod(change.mode)
        if real.exists():
            was = real.stat()
            if sys.platform != "win32":
                with suppress(OSError):
                    os.chown(draft, was.st_uid, was.st_gid)
            draft.chmod(stat.S_IMODE(was.st_mode))
        replace_file(draft, real)
    finally:
        draft.unlink(missing_ok=True)
