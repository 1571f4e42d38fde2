"""Whether the store can be written. Nothing is written to find out."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from clew.store.diagnosis import Diagnosis, fault, ok, warning
from clew.store.store import Store
from clew.upkeep.prune import beside_traces, spelt

FULL = 1_000_000  # bytes; one large step may need more
NEARLY_FULL = 500_000_000  # a rebuilt index stands beside the old one for a while
_ROOM = "free some room; `clew prune --older-than 90d` deletes old runs, and cache/ may be deleted at any time"


def exists(store: Store) -> bool:
    return any(map(os.path.exists, (store.home, store.private)))


def check(store: Store) -> Iterator[Diagnosis]:
    nearest = next(path for path in (store.private, *store.private.parents) if os.path.exists(path))  # noqa: PTH110
    for path in (nearest, store.runs, store.cache):
        if os.path.exists(path) and not path.is_dir():  # noqa: PTH110
            yield fault("no-folder", path, "a file stands where a folder must", "move it, or set $CLEW_HOME elsewhere")
            return
    yield _room(nearest)
    if others := beside_traces(store):
        yield ok("room", others)
    if sys.platform != "win32" and os.statvfs(nearest).f_flag & os.ST_RDONLY:
        mend = "mount it for writing, or set $CLEW_HOME to another folder"
        yield fault("read-only", nearest, "its disk is read-only, so nothing is recorded", mend)
    elif barred := [path for path in _written(store, nearest) if not os.access(path, os.R_OK | os.W_OK)]:
        others = f" and {len(barred) - 1:,} more in the store" if barred[1:] else ""
        mend = "make yourself the owner (`chown -R`, after a `sudo clew`) and allow writing (`chmod -R u+rwX`)"
        yield fault("read-only", barred[0], f"you may not write to this{others}", mend)


def _room(folder: Path) -> Diagnosis:
    free = shutil.disk_usage(folder).free
    if sys.platform != "win32" and (status := os.statvfs(folder)).f_files and not status.f_favail:
        return fault("disk-full", folder, "its disk can hold no more files, so new runs are not recorded", _ROOM)
    if free < FULL:
        return fault("disk-full", folder, f"its disk is full ({spelt(free)} free), so steps are not recorded", _ROOM)
    if free < NEARLY_FULL:
        return warning("disk-nearly-full", folder, f"its disk has only {spelt(free)} free", _ROOM)
    return ok("disk", f"{spelt(free)} free")


def _written(store: Store, nearest: Path) -> Iterator[Path]:
    """Not the workshop's files, as a trial's agent may leave anything there."""
    yield nearest
    for root in dict.fromkeys((store.home, store.private)):
        for folder, folders, files in os.walk(root):
            folders[:] = [name for name in folders if name not in ("workshop", ".git")]
            yield from filter(os.path.exists, (Path(folder, name) for name in folders + files))
