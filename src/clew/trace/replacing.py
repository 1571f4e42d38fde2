"""Putting a draft in a file's place."""

import sys
import time
from contextlib import suppress
from pathlib import Path

TRIES, PAUSE_SECONDS = 40, 0.05  # a reader or a virus scanner lets go well within these two seconds


def replace(draft: Path, path: Path) -> None:
    """Windows refuses while anyone has either file open, so there it is tried again."""
    for _ in range(TRIES if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(PAUSE_SECONDS)
    draft.replace(path)
