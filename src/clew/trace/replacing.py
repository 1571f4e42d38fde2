"""Writing a file so that readers see the old one or the new, and so that it is its owner's alone."""

import os
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path

PRIVATE = 0o600
DRAFT = ".clew-draft"  # a file that is being written
TRIES, PAUSE_SECONDS = 40, 0.05  # a reader or a virus scanner lets go well within these two seconds


def private(path: str, flags: int) -> int:
    """An opener for `open`."""
    return os.open(path, flags, PRIVATE)


def write_whole(path: Path, data: bytes, mode: int = PRIVATE, *, draft_name: str = DRAFT, sync: bool = False) -> None:
    """The caller holds a lock on the draft's name. A file that exists keeps its mode."""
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
        replace(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def replace(draft: Path, path: Path) -> None:
    """Windows refuses while anyone has either file open, so there it is tried again."""
    for _ in range(TRIES if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(PAUSE_SECONDS)
    draft.replace(path)
