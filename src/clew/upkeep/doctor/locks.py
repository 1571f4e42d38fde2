"""Locks that stay held, and work that was cut short. A lock dies with its process, so a held one has a live holder."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from clew.store.diagnosis import Diagnosis, fault, warning
from clew.store.disk import locked
from clew.store.store import Store
from clew.upkeep.forget.erase import FOLDER
from clew.upkeep.forget.plan import ForgetPlan
from clew.upkeep.lessons.findings import LOCK

WATCH_SECONDS = 5.0  # a request holds its run for milliseconds, or a second or two after a restart
LOOK_SECONDS = 0.02
_LIBRARY, _FORGET = "library:write", "forget:all"
_LONG_JOBS = {
    _LIBRARY: "writing to the library",
    _FORGET: "forgetting",
    LOCK: "learning",
    "recall:write": "indexing runs",
    "entries:write": "indexing entries",
    "experience:write": "reading runs for the coach",
}


def check(store: Store) -> Iterator[Diagnosis]:
    yield from _cut_short(store)
    held, deadline = list(filter(is_held, sorted(store.runs.glob(".locks/*")))), time.monotonic() + WATCH_SECONDS
    while held and time.monotonic() < deadline:
        time.sleep(LOOK_SECONDS)
        held = list(filter(is_held, held))
    jobs = {_lock(store, name): job for name, job in _LONG_JOBS.items()}
    for lock in held:
        pid, stopped = _holder(lock)
        text = f"{f'process {pid}' if pid else 'a live process'} has held this lock for over {WATCH_SECONDS:g} s"
        end = f"end it (`kill {pid}`)" if pid else "end it"
        if stopped:
            yield fault("lock-held", lock, f"{text}, and is suspended", f"resume it (`kill -CONT {pid}`), or {end}")
        elif lock in jobs:
            yield warning("lock-held", lock, f"{text}, {jobs[lock]}", f"wait for it; if it is stuck, {end}")
        else:
            yield fault("lock-held", lock, f"{text}, so others wait", f"{end}, which frees the lock; leave the file")


def is_held(lock: Path) -> bool:
    try:
        if lock.is_file():  # trying one that is not there would make it
            with locked(lock, 0):
                pass
    except OSError as error:
        return isinstance(error, TimeoutError)
    return False


def _cut_short(store: Store) -> Iterator[Diagnosis]:
    for batch in sorted(store.private.glob("journal/*/open.json")):
        if not is_held(_lock(store, _LIBRARY)) and batch.exists():
            text = "a change to the library was cut short, so some of its files may be half done"
            yield warning("batch-cut-short", batch, text, "run `clew tree`, which takes it back; then make it again")
    plan = store.private / FOLDER / "plan.json"
    if plan.exists() and not is_held(_lock(store, _FORGET)):
        text = "a `clew forget` was cut short, so what was to go is still on the disk"
        try:
            ref = msgspec.json.decode(plan.read_bytes(), type=ForgetPlan).report.ref
            yield fault("forget-cut-short", plan, text, f"run `clew forget {ref}` again")
        except (msgspec.DecodeError, UnicodeDecodeError):
            yield fault("forget-cut-short", plan, text, "delete this file, which cannot be read, and forget it again")


def _lock(store: Store, name: str) -> Path:
    return store.runs / ".locks" / store.trace_file(name).stem


def _holder(lock: Path) -> tuple[int | None, bool]:
    """Its process, and whether that is suspended. Only Linux tells."""
    with suppress(OSError, ValueError, IndexError):
        status = lock.stat()
        for fields in map(str.split, Path("/proc/locks").read_text(encoding="ascii").splitlines()):
            if fields[1] == "FLOCK" and fields[5].endswith(f":{status.st_ino}") and _has_open(int(fields[4]), status):
                state = Path(f"/proc/{fields[4]}/stat").read_bytes().rpartition(b")")[2].split()[0]
                return int(fields[4]), state in (b"T", b"t")
    return None, False


def _has_open(pid: int, file: os.stat_result) -> bool:
    """Another disk may have a file of the same number, and a person must not be told to end the wrong process."""
    for link in Path(f"/proc/{pid}/fd").glob("*"):
        with suppress(OSError):
            if os.path.samestat(link.stat(), file):
                return True
    return False
