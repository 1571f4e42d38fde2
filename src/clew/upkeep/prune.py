"""Deleting old runs to make room. Unlike forgetting, it leaves what was drawn from them."""

import logging
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from clew.errors import ClewError
from clew.shared import Shared
from clew.store.disk import NO_ROOM, Unwritable, unusable
from clew.store.files.log import Log, Unreadable, first_record, open_trace
from clew.store.files.pruned import PrunedRun, keep_stub
from clew.store.interfaces import Cache
from clew.store.records import NOBODY, Finish, Start
from clew.store.refs import number_of, run_of
from clew.store.step import Step
from clew.store.store import Store
from clew.times import utc_iso
from clew.upkeep.lessons import findings as record

IN_USE = timedelta(hours=1)  # since the last step of an unfinished run; its lock is held only during a request
Why = Literal["in use", "inherited", "forgotten", "unreadable"]


class Stored(Struct, frozen=True):
    id: str
    last: datetime  # of its latest step, which for an imported run is the source's
    size: int  # of its trace, in bytes
    parent: str | None = None  # the run that it was forked from
    finished: bool = False
    forgotten: bool = False  # some of it, and only its tombstones keep a second import from bringing that back
    unreadable: bool = False  # so its age is unknown, and its id is its file's name
    user: str = ""  # empty unless it is a named user's
    steps: int = 0  # the number of its last


def choose(
    runs: Sequence[Stored], now: datetime, older_than: timedelta | None, max_size: int | None
) -> tuple[list[Stored], dict[str, Why]]:
    """Those that go, each fork ahead of its ancestors; and why the others that a limit asked for stay."""
    by_id = {run.id: run for run in runs}
    lines = {run.id: list(ancestors(run.id, by_id)) for run in runs}
    spared: dict[str, Why] = {run.id: "forgotten" for run in runs if run.forgotten}
    spared |= {run.id: "in use" for run in runs if not run.finished and now - run.last < IN_USE}
    spared |= {run.id: "unreadable" for run in runs if run.unreadable}
    spared |= {ancestor: "inherited" for id in spared for ancestor in lines[id] if ancestor not in spared}
    wanted = {run.id: run.last for run in runs}  # a run is as young as its youngest fork
    for run in runs:
        wanted |= {ancestor: max(wanted[ancestor], run.last) for ancestor in lines[run.id]}

    def is_old(time: datetime) -> bool:
        return older_than is not None and now - time > older_than

    going, kept, left = [], dict[str, Why](), sum(run.size for run in runs)
    for run in sorted(runs, key=lambda run: (wanted[run.id], -len(lines[run.id]), run.id)):
        is_due = is_old(wanted[run.id]) or (max_size is not None and left > max_size)
        if is_due and run.id not in spared:
            going.append(run)
            left -= run.size
        elif is_due or is_old(run.last) or run.unreadable:
            kept[run.id] = spared.get(run.id, "inherited")
    return going, kept


def ancestors(id: str, runs: Mapping[str, Stored]) -> Iterator[str]:
    seen = {id}
    while (parent := runs[id].parent) and parent in runs and parent not in seen:
        seen.add(id := parent)
        yield parent


_HOURS = {"h": 1, "hour": 1, "d": 24, "day": 24, "w": 168, "week": 168, "y": 8760, "year": 8760}
_BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}


def read_age(given: timedelta | str) -> timedelta:
    """A bare number, or `m`, could mean several things, and a wrong guess deletes."""
    if isinstance(given, timedelta) and given > timedelta():
        return given
    if hours := _amount(given, _HOURS | {f"{unit}s": hours for unit, hours in _HOURS.items() if unit[1:]}):
        return timedelta(hours=min(hours, timedelta.max.days))
    raise ClewError(f"{given!r:.80} is no age, so nothing was pruned; give one above zero, such as 90d, 12w or 36h")


def read_size(given: int | str) -> int:
    if type(given) is int and given > 0:
        return given
    if size := int(_amount(given, _BYTES)):
        return size
    raise ClewError(f"{given!r:.80} is no size, so nothing was pruned; give one above zero, such as 2GB or 500MB")


def spelt(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000 or unit == "GB":
            break
        size /= 1000
    return f"{size:,.{int(size < 10 and unit != 'B')}f} {unit}"


def _amount(given: object, units: Mapping[str, int]) -> float:
    found = isinstance(given, str) and re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) *([a-z]+)", given.strip().lower())
    return float(found[1]) * units.get(found[2], 0) if found else 0


WORTH_NAMING = 1_000_000  # bytes
_BESIDE_TRACES = ("cache", "workshop", "calls", "journal")  # the folders that grow with use


def size_of(folder: Path) -> int:
    total = 0
    for file in folder.rglob("*"):
        with suppress(OSError):
            total += file.lstat().st_size
    return total


def beside_traces(store: Store) -> str:
    """The other large folders, the largest first; empty if there is none."""
    sizes = sorted(((size_of(store.private / name), name) for name in _BESIDE_TRACES), reverse=True)
    return ", ".join(f"{spelt(size)} in {name}/" for size, name in sizes if size >= WORTH_NAMING)


logger = logging.getLogger("clew")


class Pruned(Struct, frozen=True):
    id: str
    last: str  # the time of its latest step
    size: int  # of its trace, in bytes


class PruneReport(Struct, frozen=True):
    runs: tuple[Pruned, ...]  # oldest first
    kept: dict[str, Why]  # those that a limit asked for, and why they stay
    freed: int  # bytes of traces
    left: int  # likewise
    done: bool = False
    freed_in_cache: int = 0


class PrunePlan(Struct, frozen=True):
    report: PruneReport
    stored: dict[str, Stored]


def prune(
    shared: Shared, older_than: timedelta | str | None, max_size: int | str | None, *, dry_run: bool
) -> PruneReport:
    planned = plan(shared.traces.store, older_than, max_size)
    return planned.report if dry_run else carry_out(shared, planned)


def plan(store: Store, older_than: timedelta | str | None, max_size: int | str | None) -> PrunePlan:
    if older_than is None and max_size is None:
        raise ClewError("no limit was given, so nothing was pruned; give an age such as 90d, or a size such as 2GB")
    age, size = None if older_than is None else read_age(older_than), None if max_size is None else read_size(max_size)
    try:
        stored = {run.id: run for file in store.trace_files() if (run := _read(store, file))}
    except OSError as error:
        raise ClewError(f"nothing was pruned, as {error.filename} cannot be read; `clew doctor` says why") from error
    going, kept = choose(list(stored.values()), datetime.now(UTC), age, size)
    freed = sum(run.size for run in going)
    runs = tuple(Pruned(run.id, utc_iso(run.last), run.size) for run in going)
    return PrunePlan(PruneReport(runs, kept, freed, sum(run.size for run in stored.values()) - freed), stored)


def carry_out(shared: Shared, planned: PrunePlan) -> PruneReport:
    """Only what the plan names, and of that only what nobody has touched since."""
    store, report = shared.traces.store, planned.report
    if not report.runs:
        return replace(report, done=True)
    shared.filler.stop()
    gone, kept, cached = list[Pruned](), dict(report.kept), size_of(store.cache)
    try:
        gone.extend(_delete(store, planned, kept))
    except OSError as error:
        cause = unusable(store.private, store.runs, error)
        raise ClewError(f"pruning stopped, with {len(gone)} of the runs gone: {cause}") from error
    except KeyboardInterrupt:
        shared.traces.catalogue.purge()  # which is how other processes hear of it
        raise
    _follow(shared, gone)
    freed = sum(run.size for run in gone)
    left = report.left + report.freed - freed
    return PruneReport(tuple(gone), kept, freed, left, done=True, freed_in_cache=max(cached - size_of(store.cache), 0))


def _follow(shared: Shared, gone: list[Pruned]) -> None:
    """A smaller index needs room beside the old one. Where there is none, the old one goes first."""
    try:
        try:
            _shrink(shared, gone)
        except Unwritable:
            if shared.search.step_index.index.survey(None).embedded:
                logger.warning("there was no room to keep the vectors; `clew sync` makes them again")
            shared.search.close()
            shutil.rmtree(shared.traces.store.cache / Cache.STEPS, ignore_errors=True)
            _shrink(shared, gone)
    except ClewError as error:
        logger.warning("the runs have gone, and the indexes will follow at a later search: %s", error)


def _shrink(shared: Shared, gone: list[Pruned]) -> None:
    shared.traces.catalogue.purge()
    for cache in (Cache.ANSWERS, Cache.EPISODES):
        shutil.rmtree(shared.traces.store.cache / cache, ignore_errors=True)
    shared.coaching.experience.purge()
    if (shared.traces.store.cache / Cache.STEPS).exists():
        shared.search.step_index.purge()
        shared.search.step_index.sync()


def _delete(store: Store, planned: PrunePlan, kept: dict[str, Why]) -> Iterator[Pruned]:
    stored = planned.stored
    known = {store.trace_file(id).name for id in stored}

    def spare(id: str, why: Why) -> None:
        kept[id] = why
        for ancestor in ancestors(id, stored):
            kept.setdefault(ancestor, "inherited")

    for run in planned.report.runs:
        try:
            with store.lock(run.id, 0), suppress(FileNotFoundError):  # another prune may have been quicker
                for parent in _new_parents(store, known):
                    if parent in stored:
                        spare(parent, "inherited")
                if store.trace_file(run.id).stat().st_size != run.size:
                    spare(run.id, "in use")
                if run.id not in kept:
                    _remove(store, stored[run.id])
                    record.drop(store, run.id)
                    yield run
        except TimeoutError:
            spare(run.id, "in use")
        if run.id not in kept:
            with suppress(PermissionError):  # Windows refuses if a request has just opened it
                store.lock_file(run.id).unlink(missing_ok=True)


def _remove(store: Store, run: Stored) -> None:
    """Delete a trace. A user's leaves a stub, which is written first unless it needs the trace's room."""
    file = store.trace_file(run.id)
    if run.user:
        stub = PrunedRun(run.id, run.user, run.steps)
        try:
            keep_stub(store, stub)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            file.unlink()
            keep_stub(store, stub)
            return
    file.unlink()


def _new_parents(store: Store, known: set[str]) -> Iterator[str]:
    """The runs that were forked since the plan was made."""
    for name in set(os.listdir(store.runs)) - known:  # noqa: PTH208 - a Path each is slow
        if name.endswith(".jsonl") and (start := first_record(store.runs / name)):
            known.add(name)
            if start.parent:
                yield run_of(start.parent)


def _read(store: Store, file: Path) -> Stored | None:
    """None for a file that is no run's trace, which is not Clew's to delete."""
    try:
        with open_trace(file)[0] as opened:
            status = os.fstat(opened.fileno())
    except FileNotFoundError:
        return None
    except Unreadable as error:
        forked = error.opening.parent if error.opening else None
        return Stored(file.stem, datetime.fromtimestamp(0, UTC), 0, forked and run_of(forked), unreadable=True)
    id, parent, finished, forgotten, times = "", None, False, False, set()
    user, steps = "", 0
    for found in Log(file).read():
        match found:
            case Start():
                id, parent = found.id, found.parent and run_of(found.parent)
                user = "" if found.user == NOBODY else found.user
            case Step():
                id, finished, forgotten = id or run_of(found.ref), False, forgotten or found.forgotten
                times.add(found.time)
                steps = number_of(found.ref)
            case Finish():
                finished = True
    if not id or store.trace_file(id) != file:
        return None
    last = max(map(utc_iso, times), default="") or utc_iso(datetime.fromtimestamp(status.st_mtime, UTC))
    return Stored(id, datetime.fromisoformat(last), status.st_size, parent, finished, forgotten, user=user, steps=steps)
