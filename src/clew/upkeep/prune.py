"""Deleting old runs to make room. Unlike forgetting, it leaves what was drawn from them.

Each run goes atomically, forks first, and the views follow the runs, so pruning may be stopped anywhere.
"""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from clew.errors import ClewError
from clew.store.disk import Unwritable
from clew.store.health import size_of
from clew.store.interfaces import Cache, PrunedRun, RunHead, View
from clew.store.overview import overview
from clew.store.records import NOBODY, OWNER
from clew.store.refs import number_of, run_of
from clew.store.step import Step
from clew.store.store import Store
from clew.times import utc_iso

IN_USE = timedelta(hours=1)  # since the last step of an unfinished run; its lock is held only during a request
SPARED = (Cache.ENTRIES, Cache.LISTING, Cache.MARKS, Cache.WORKSHOP, Cache.CHECKS)  # they are not made of runs
_HOURS = {"h": 1, "hour": 1, "d": 24, "day": 24, "w": 168, "week": 168, "y": 8760, "year": 8760}
_BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
Why = Literal["in use", "inherited", "forgotten", "unreadable"]
logger = logging.getLogger("clew")


class Stored(Struct, frozen=True):
    id: str
    last: datetime  # of its latest step, which for an imported run is the source's
    size: int  # of its trace, in bytes
    parent: str | None = None  # the run that it was forked from
    finished: bool = False
    forgotten: bool = False  # some of it, and only its tombstones keep a second import from bringing that back
    unreadable: bool = False  # so its age is unknown
    keep: PrunedRun | None = None  # if it is a named user's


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


def plan(store: Store, older_than: timedelta | str | None, max_size: int | str | None) -> PrunePlan:
    if older_than is None and max_size is None:
        raise ClewError("no limit was given, so nothing was pruned; give an age such as 90d, or a size such as 2GB")
    age, size = None if older_than is None else read_age(older_than), None if max_size is None else read_size(max_size)
    try:
        stored = {run.id: run for head in store.runs.heads(None) if (run := _read(store, head))}
        for _, id, parent in store.runs.unreadable():
            unknown = Stored(id, datetime.fromtimestamp(0, UTC), 0, parent and run_of(parent), unreadable=True)
            stored.setdefault(id, unknown)
    except OSError as error:
        raise ClewError(f"nothing was pruned, as {error.filename} cannot be read; `clew doctor` says why") from error
    going, kept = choose(list(stored.values()), datetime.now(UTC), age, size)
    freed = sum(run.size for run in going)
    runs = tuple(Pruned(run.id, utc_iso(run.last), run.size) for run in going)
    return PrunePlan(PruneReport(runs, kept, freed, sum(run.size for run in stored.values()) - freed), stored)


def _read(store: Store, head: RunHead) -> Stored | None:
    records = store.runs.read(head.id).records
    run, steps = overview(records), [record for record in records if isinstance(record, Step)]
    if (run.id or (steps and run_of(steps[0].ref))) != head.id:
        return None  # it is no run's trace, and not Clew's to delete
    times = map(utc_iso, {step.time for step in steps})
    last = datetime.fromisoformat(max(times, default="") or utc_iso(datetime.fromtimestamp(head.written, UTC)))
    keep = (
        None if run.user in (OWNER, NOBODY) else PrunedRun(head.id, run.user, number_of(steps[-1].ref) if steps else 0)
    )
    parent, forgotten = run.parent and run_of(run.parent), any(step.forgotten for step in steps)
    return Stored(head.id, last, head.size, parent, run.finished, forgotten, keep=keep)


def choose(
    runs: Sequence[Stored], now: datetime, older_than: timedelta | None, max_size: int | None
) -> tuple[list[Stored], dict[str, Why]]:
    """Return the runs that go, each fork ahead of its ancestors; and why others that a limit asked for stay."""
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


def carry_out(store: Store, views: Sequence[View], planned: PrunePlan) -> PruneReport:
    """Delete what the plan names, and of that only what nobody has touched since."""
    if not (report := planned.report).runs:
        return replace(report, done=True)
    gone, kept, cached = list[Pruned](), dict(report.kept), size_of(store)
    try:
        gone.extend(_delete(store, planned, kept))
    except OSError as error:
        raise ClewError(f"pruning stopped, with {len(gone)} of the runs gone: {store.unusable(error)}") from error
    except KeyboardInterrupt:
        store.catalogue.sync()  # which is how other processes hear of it
        raise
    try:
        _shrink(store, views)
    except ClewError as error:
        logger.warning("the runs have gone, and the indexes will follow at a later search: %s", error)
    freed = sum(run.size for run in gone)
    left, freed_in_cache = report.left + report.freed - freed, max(cached - size_of(store), 0)
    return PruneReport(tuple(gone), kept, freed, left, done=True, freed_in_cache=freed_in_cache)


def _delete(store: Store, planned: PrunePlan, kept: dict[str, Why]) -> Iterator[Pruned]:
    stored, known = planned.stored, set(planned.stored)

    def spare(id: str, why: Why) -> None:
        kept[id] = why
        for ancestor in ancestors(id, stored):
            kept.setdefault(ancestor, "inherited")

    for run in planned.report.runs:
        try:
            with store.locks.hold(run.id, 0):
                for start in map(store.runs.start, new := set(store.runs.ids()) - known):
                    if start and start.parent and run_of(start.parent) in stored:  # forked since the plan was made
                        spare(run_of(start.parent), "inherited")
                known.update(filter(store.runs.start, new))
                if (head := store.runs.head(run.id)) and head.size != run.size:
                    spare(run.id, "in use")
                if head and run.id not in kept:  # without a head, another prune was quicker
                    store.runs.delete(run.id, stored[run.id].keep)
                    yield run
        except TimeoutError:
            spare(run.id, "in use")
        if run.id not in kept:
            store.locks.discard(run.id)


def _shrink(store: Store, views: Sequence[View]) -> None:
    """Have the views follow. A smaller index needs room beside the old one; where there is none, that goes first."""
    kept = {*SPARED, *(view.name for view in views)}
    is_indexed = store.index(Cache.STEPS).exists()  # or else to sync would take room
    store.documents.drop_caches(kept)
    for view in views:
        if view.name.partition("/")[0] not in SPARED:
            try:
                view.purge()
                if is_indexed:
                    view.sync()
            except Unwritable:
                logger.warning("there was no room to keep the cache %s; `clew sync` makes it again", view.name)
                view.close()
                store.documents.drop_caches(kept - {view.name})


def read_age(given: timedelta | str) -> timedelta:
    """Return an age. A bare number, or `m`, is refused: it could mean several things, and a wrong guess deletes."""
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


def _amount(given: object, units: Mapping[str, int]) -> float:
    found = isinstance(given, str) and re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) *([a-z]+)", given.strip().lower())
    return float(found[1]) * units.get(found[2], 0) if found else 0
