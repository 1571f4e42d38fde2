"""Locks between processes, which die with their holder."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

POLL_SECONDS = 0.005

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
