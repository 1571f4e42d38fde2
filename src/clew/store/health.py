"""Checks of a store's own files: the disk, the traces, the caches, the locks, and who can see them. They only read."""

import os
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from clew.decoding import load_json
from clew.store.disk import is_locked, remove_cache
from clew.store.files.documents import FileLocks, cache_name, caches_in
from clew.store.files.runs import FileRuns, Unreadable, decode_record, is_broken, open_trace, read_trace_file
from clew.store.git import PRIVATE, listed
from clew.store.interfaces import FIX_CACHE, Cache, Diagnosis, Lock, View, corrupt_cache, fault, ok, warning
from clew.store.project import FOLDER, SUBFOLDERS
from clew.store.records import Start
from clew.store.refs import run_of, safe_name
from clew.store.step import Step
from clew.store.store import Store

FULL = 1_000_000  # bytes; one large step may need more
NEARLY_FULL = 500_000_000  # a rebuilt index stands beside the old one for a while
WORTH_NAMING = 1_000_000  # bytes of a folder
LINES_NAMED = 5
LOOK_SECONDS = 0.02  # between looks at a held lock
_GROWING = ("cache", "workshop", "calls", "journal")
_ROOM = "free some room; `clew prune --older-than 90d` deletes old runs, and cache/ may be deleted at any time"
_LONG_JOBS = {
    safe_name(Lock.LIBRARY): "writing to the library",
    safe_name(Lock.FORGET): "forgetting",
    safe_name(Lock.LEARNING): "learning",
    safe_name(Lock.STEPS): "indexing runs",
    safe_name(Lock.ENTRIES): "indexing entries",
    safe_name(Lock.SLIPS): "reading runs for the coach",
}


def readable_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000 or unit == "GB":
            break
        size /= 1000
    return f"{size:,.{int(size < 10 and unit != 'B')}f} {unit}"


def size_of(store: Store, folder: str = "cache") -> int:
    total = 0
    for file in (store.private / folder).rglob("*"):
        with suppress(OSError):
            total += file.lstat().st_size
    return total


def beside_traces(store: Store) -> str:
    """Name the other large folders, the largest first; empty if there is none."""
    sizes = sorted(((size_of(store, name), name) for name in _GROWING), reverse=True)
    return ", ".join(f"{readable_size(size)} in {name}/" for size, name in sizes if size >= WORTH_NAMING)


def check_disk(store: Store) -> Iterator[Diagnosis]:
    nearest = next(filter(os.path.exists, (store.private, *store.private.parents)))
    for path in filter(os.path.exists, (nearest, store.private / "runs", store.cache)):
        if not path.is_dir():
            yield fault("no-folder", path, "a file stands where a folder must", "move it, or set $CLEW_HOME elsewhere")
            return
    yield _room(nearest)
    if others := beside_traces(store):
        yield ok("room", others)
    if sys.platform != "win32" and os.statvfs(nearest).f_flag & os.ST_RDONLY:
        fix = "mount it for writing, or set $CLEW_HOME to another folder"
        yield fault("read-only", nearest, "its disk is read-only, so nothing is recorded", fix)
    elif barred := [path for path in (nearest, *_written(store)) if not os.access(path, os.R_OK | os.W_OK)]:
        others = f" and {len(barred) - 1:,} more in the store" if barred[1:] else ""
        fix = "make yourself the owner (`chown -R`, after a `sudo clew`) and allow writing (`chmod -R u+rwX`)"
        yield fault("read-only", barred[0], f"you may not write to this{others}", fix)


def _room(folder: Path) -> Diagnosis:
    free = readable_size(left := shutil.disk_usage(folder).free)
    if sys.platform != "win32" and (status := os.statvfs(folder)).f_files and not status.f_favail:
        return fault("disk-full", folder, "its disk can hold no more files, so new runs are not recorded", _ROOM)
    if left < FULL:
        return fault("disk-full", folder, f"its disk is full ({free} free), so steps are not recorded", _ROOM)
    if left < NEARLY_FULL:
        return warning("disk-nearly-full", folder, f"its disk has only {free} free", _ROOM)
    return ok("disk", f"{free} free")


def _written(store: Store) -> Iterator[Path]:
    """Yield what Clew writes to, but for the workshop's files: a trial's agent may leave anything there."""
    for root in dict.fromkeys((store.home, store.private)):
        for folder, folders, files in os.walk(root):
            folders[:] = [name for name in folders if name not in ("workshop", ".git")]
            yield from filter(os.path.exists, (Path(folder, name) for name in folders + files))


def check_runs(store: Store) -> Iterator[Diagnosis]:
    runs, sizes = FileRuns(store), list[int]()
    for path in sorted(map(Path, runs.listed())):
        try:
            yield from _check_trace(runs, FileLocks(store), path)
            sizes.append(path.stat().st_size)
        except FileNotFoundError:  # pruned meanwhile
            continue
        except Unreadable as error:
            yield fault("newer-format" if error.opening else "unreadable", path, error.cause, error.fix)
    yield ok("runs", f"{len(sizes):,}, in {readable_size(sum(sizes))}" if sizes else "none")


def _check_trace(runs: FileRuns, locks: FileLocks, path: Path) -> Iterator[Diagnosis]:
    broken, line = [], b"\n"
    with open_trace(path) as (file, first):
        for number, line in enumerate(file, 1):
            if decode_record(line) is None and is_broken(line):
                broken.append(number)
        size = file.tell()
    if not isinstance(first, Start | None):
        fix = "restore the file from a backup, or move it out of runs/"
        yield fault("no-start", path, "its opening record has gone, so a rebuilt index leaves this run out", fix)
    elif first and runs.file(first.id) != path:
        fix = "move it out of runs/, or give it that name if it is the one to keep"
        yield warning("stray", path, f"it is a copy of {runs.file(first.id).name}, and is not searched", fix)
    elif first and first.parent and not runs.exists(parent := run_of(first.parent)):
        fix = "restore that run's trace, or delete this one; `clew prune` spares what forks need"
        yield warning("orphan", path, f"it is a fork of {parent}, which has gone with the earlier steps", fix)
    if broken:
        named = ", ".join(map(str, broken[:LINES_NAMED])) + ", …" * (len(broken) > LINES_NAMED)
        what = f"lines {named} are" if broken[1:] else f"line {named} is"
        fix = "while no agent is at that run, restore the file or delete what is broken; then run `clew sync`"
        yield fault("broken-line", path, f"{what} broken, and skipped; the rest is read", fix)
    if not line.endswith(b"\n") and not is_locked(locks.folder / path.stem) and path.stat().st_size == size:
        text = "its last line is torn, as a writer died or the disk was full; all before it is read"
        yield warning("torn-line", path, text, "none is needed; the run's next step closes the line off")


def stored_steps(store: Store) -> Iterator[Step]:
    """Yield the steps in every trace and in its copies, with no warning of what `check_runs` reports."""
    for path in sorted(map(Path, FileRuns(store).listed())):
        yield from (record for record in read_trace_file(path) if isinstance(record, Step))


def check_caches(store: Store, views: Sequence[View]) -> Iterator[Diagnosis]:
    if store.cache.is_dir():
        yield from [*_check_cached(store), *(one for view in views for one in view.check())] or [ok("cache", "sound")]


def _check_cached(store: Store) -> Iterator[Diagnosis]:
    """Report other versions' caches, and cached documents that are corrupt."""
    for path in caches_in(store.cache):
        if path.name == cache_name(path) and path.name not in set(Cache):
            yield warning(
                "outdated-cache", path, "another version of Clew made it, and this one does not use it", FIX_CACHE
            )
    for space in (Cache.FINDINGS, Cache.EPISODES, Cache.ANSWERS, Cache.CHECKS):
        for key in sorted(key for key in store.documents.keys(space) if key.endswith(".json")):
            try:
                load_json(b"0" if (data := store.documents.get(space, key)) is None else data)
            except ValueError:
                yield corrupt_cache(store.documents.place(space, key), "it is no JSON")


def remove_reported(diagnosis: Diagnosis) -> None:
    """Remove the cache that a check found corrupt or outdated."""
    remove_cache(Path(diagnosis.path))


def check_locks(store: Store, seconds: float) -> Iterator[Diagnosis]:
    """Report the locks that stay held for so long. A lock dies with its process, so each has a live holder."""
    held, deadline = list(filter(is_locked, sorted(FileLocks(store).folder.glob("*")))), time.monotonic() + seconds
    while held and time.monotonic() < deadline:
        time.sleep(LOOK_SECONDS)
        held = list(filter(is_locked, held))
    for lock in held:
        pid, is_suspended = _holder(lock)
        text = f"{f'process {pid}' if pid else 'a live process'} has held this lock for over {seconds:g} s"
        end = f"end it (`kill {pid}`)" if pid else "end it"
        if is_suspended:
            yield fault("lock-held", lock, f"{text}, and is suspended", f"resume it (`kill -CONT {pid}`), or {end}")
        elif lock.name in _LONG_JOBS:
            yield warning("lock-held", lock, f"{text}, {_LONG_JOBS[lock.name]}", f"wait for it; if it is stuck, {end}")
        else:
            yield fault("lock-held", lock, f"{text}, so others wait", f"{end}, which frees the lock; leave the file")


def _holder(lock: Path) -> tuple[int | None, bool]:
    """Return a lock's process, and whether that is suspended. Only Linux tells."""
    with suppress(OSError, ValueError, IndexError, psutil.Error):
        for fields in map(str.split, Path("/proc/locks").read_text(encoding="ascii").splitlines()):
            if fields[1] == "FLOCK" and fields[5].endswith(f":{lock.stat().st_ino}"):
                process = psutil.Process(int(fields[4]))
                # Another disk may have a file of that number, and a person must not be told to end the wrong process.
                if str(lock.resolve()) in (file.path for file in process.open_files()):
                    return process.pid, process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    return None, False


def check_privacy(store: Store) -> Iterator[Diagnosis]:
    for root in dict.fromkeys((store.home, store.main)):
        for name, count in _private(listed(root, "--cached")).items():
            fix = f"run `git rm -r --cached {name}` in {root}; what was committed stays in git's history"
            yield fault("in-git", root / name, f"it is private, and git tracks it (files: {count:,})", fix)
        for name in _private(listed(root, "--others")):
            fix = f"add the line /{name} to {root / '.gitignore'}"
            yield fault("in-git", root / name, "it is private, and git does not ignore it", fix)
    if sys.platform != "win32" and store.private.exists() and store.private.stat().st_mode & 0o011:
        for path in (store.private / name for name in PRIVATE):
            if path.exists() and path.stat().st_mode & 0o044:
                fix = "run `chmod go=` on it"
                yield warning("open-to-others", path, "it is private, and other users can read it", fix)


def _private(names: list[str] | None) -> Counter[str]:
    tops = (name.partition("/")[0] for name in names or () if not name.endswith("/.gitignore"))
    return Counter(top for top in tops if top in PRIVATE)


def check_left_behind(store: Store) -> Iterator[Diagnosis]:
    """Report the private folders of subfolders that no worktree has. One follows a move only by its links."""
    if not (repository := store.repository):
        return
    for folder, names, _ in os.walk(top := repository.git / SUBFOLDERS):
        if FOLDER in names:
            names.remove(FOLDER)
            project = Path(folder).relative_to(top)
            # A checkout that moves a subfolder leaves Clew's links where it was.
            files = (path for root in repository.worktrees() for path in (root / project).rglob("*"))
            if Path(folder, FOLDER) != store.private and not any(
                one.is_file() and not one.is_symlink() for one in files
            ):
                text = f"it has the runs and private entries of {project}, which was moved or is on another branch"
                there = top / "NEW_PATH" / FOLDER
                here = "" if store.home.parent == repository.root else f" (for this project, {store.private})"
                fix = f"if it was moved, copy all of this but cache/ into {there}{here}, and then delete this"
                yield warning("left-behind", Path(folder, FOLDER), text, fix)
