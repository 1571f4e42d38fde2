"""Pruning. A run goes at a stroke, forks first, and the indexes follow the traces, so it may be stopped anywhere."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from clew.errors import ClewError
from clew.learning import record
from clew.pruning.choosing import Stored, Why, ancestors, choose
from clew.pruning.limits import read_age, read_size
from clew.pruning.sizes import size_of
from clew.recall.archive import FOLDER
from clew.shared import Shared
from clew.times import utc_iso
from clew.trace.disk import NO_ROOM, Unwritable, unusable
from clew.trace.log import Log, Unreadable, first_record, open_trace
from clew.trace.pruned import Stub, keep_stub
from clew.trace.records import NOBODY, Finish, Start
from clew.trace.refs import number_of, run_of
from clew.trace.step import Step
from clew.trace.store import Store

logger = logging.getLogger("clew")


class Pruned(Struct, frozen=True):
    id: str
    last: str  # the time of its latest step
    size: int  # of its trace, in bytes


class Report(Struct, frozen=True):
    runs: tuple[Pruned, ...]  # oldest first
    kept: dict[str, Why]  # those that a limit asked for, and why they stay
    freed: int  # bytes of traces
    left: int  # likewise
    done: bool = False
    freed_in_cache: int = 0


class Plan(Struct, frozen=True):
    report: Report
    stored: dict[str, Stored]


def prune(shared: Shared, older_than: timedelta | str | None, max_size: int | str | None, *, dry_run: bool) -> Report:
    planned = plan(shared.traces.store, older_than, max_size)
    return planned.report if dry_run else carry_out(shared, planned)


def plan(store: Store, older_than: timedelta | str | None, max_size: int | str | None) -> Plan:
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
    return Plan(Report(runs, kept, freed, sum(run.size for run in stored.values()) - freed), stored)


def carry_out(shared: Shared, planned: Plan) -> Report:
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
        shared.traces.catalogue.drop_deleted()  # which is how other processes hear of it
        raise
    _follow(shared, gone)
    freed = sum(run.size for run in gone)
    left = report.left + report.freed - freed
    return Report(tuple(gone), kept, freed, left, done=True, freed_in_cache=max(cached - size_of(store.cache), 0))


def _follow(shared: Shared, gone: list[Pruned]) -> None:
    """A smaller index needs room beside the old one. Where there is none, the old one goes first."""
    try:
        try:
            _shrink(shared, gone)
        except Unwritable:
            if shared.search.archive.has_vectors():
                logger.warning("there was no room to keep the vectors; `clew sync` makes them again")
            shared.search.archive.close()
            shutil.rmtree(shared.traces.store.cache / FOLDER, ignore_errors=True)
            _shrink(shared, gone)
    except ClewError as error:
        logger.warning("the runs have gone, and the indexes will follow at a later search: %s", error)


def _shrink(shared: Shared, gone: list[Pruned]) -> None:
    shared.traces.catalogue.drop_deleted()
    shared.asker.clear()
    shared.coaching.experience.drop([run.id for run in gone])
    if (shared.traces.store.cache / FOLDER).exists():
        shared.search.archive.purge()
        shared.search.archive.catch_up()


def _delete(store: Store, planned: Plan, kept: dict[str, Why]) -> Iterator[Pruned]:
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
        stub = Stub(run.id, run.user, run.steps)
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
