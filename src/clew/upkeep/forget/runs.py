"""Forgetting in the runs: which records are blanked, and which copies of a trace go."""

import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from clew.store.migrations import Copy, find_copies
from clew.store.overview import Ancestry, all_runs
from clew.store.records import (
    Consultation,
    Cut,
    Derived,
    Item,
    Note,
    Record,
    Reminder,
    Sequel,
    Short,
    Start,
    WrittenStory,
    blanked,
    tombstone,
)
from clew.store.refs import run_of
from clew.store.step import Step
from clew.store.store import Store
from clew.upkeep.forget.loss import Loss


class Copies(NamedTuple):
    duplicates: list[Copy]  # of the trace of a run that goes whole, or of a batch that a move found twice
    committed: list[Copy]  # git has each as it is, so to delete it loses nothing else
    strays: list[Copy]  # which stay: they may have gone their own way, so their refs cannot be trusted


def steps_of(store: Store, run: str) -> list[Step]:
    """Return a run's own steps, without the forgotten."""
    return [record for record in store.runs.read(run).records if isinstance(record, Step) and not record.forgotten]


def runs_of(store: Store, user: str) -> list[str]:
    """Return the ids of a user's runs, the pruned ones last."""
    stored = sorted(head.id for head in store.runs.heads([user]))
    return list(dict.fromkeys([*stored, *(one.run for one in store.runs.pruned_of(user))]))


def delete_all(store: Store, user: str) -> None:
    """Delete a user's runs. No tombstone is left, since even an id may be their name."""
    for run in runs_of(store, user):
        with store.locks.hold(run):
            store.runs.delete(run)
        store.locks.discard(run)


def derived(store: Store, runs: list[Ancestry], loss: Loss) -> Iterator[str]:
    """Yield the refs of the cuts, notes, reminders and items of a bank that would be blanked."""
    for run in runs:
        for old, new in _outcomes(store, run, loss):
            if isinstance(new, Cut | Note | Reminder | Item) and new is not old:
                yield new.ref


def sweep(store: Store, loss: Loss) -> None:
    """Rewrite each run that holds something of the loss. Each is read under its lock, after any request."""
    editions: dict[str, int] = {}
    for run in all_runs(store):
        with store.locks.hold(id := run.start.id):
            outcomes = list(_outcomes(store, run, loss))
            editions[id] = run.start.edition
            # A fork's own records may be clean, but a process that has it open also holds what it inherits.
            inherited = max((editions.get(ancestor, 0) for ancestor in run.inherits), default=0)
            if outcomes and (inherited > editions[id] or any(new is not old for old, new in outcomes)):
                editions[id] = max(time.time_ns() // 1000, editions[id] + 1, inherited)
                rest = [new for _, new in outcomes if new is not None and not isinstance(new, Start)]
                store.runs.rewrite(id, [replace(run.start, edition=editions[id]), *rest])
                store.catalogue.rewritten(id)


def _outcomes(store: Store, run: Ancestry, loss: Loss) -> Iterator[tuple[Record, Record | None]]:
    """Yield each record with what takes its place."""
    is_after = bool(run.inherits) and any(map(run.has_inherited, loss.steps))
    for record in store.runs.read(run.start.id).records:
        if isinstance(record, Step) and record.ref in loss.steps:
            is_after = True
            yield record, record if record.forgotten else tombstone(record)
        elif isinstance(record, Short | Sequel) and record.step in loss.steps:
            yield record, None
        elif isinstance(record, Derived) and not record.forgotten:
            yield record, blanked(record) if _draws_on(record, loss, is_after=is_after) else record
        else:
            yield record, record


def _draws_on(record: Derived, loss: Loss, *, is_after: bool) -> bool:
    """Return whether a record may hold the loss. A ledger, a story or a bank draws on every step before it."""
    match record:
        case Cut() | WrittenStory():
            return is_after
        case Item():
            return is_after or loss.is_in(record.text)
        case Consultation():
            return bool(said := f"{record.reply}\n{record.about}".strip()) and (is_after or loss.is_in(said))
        case Note():
            return loss.is_in("\n".join([record.step, *record.cites, record.text]))
        case Reminder():
            return loss.is_in("\n".join([record.step, *record.cites, record.text, record.about]))


def copies_of(store: Store, loss: Loss, runs: Collection[str], whole: Collection[str]) -> Copies:
    """Find the copies that hold the loss. `runs` are those whose traces hold some of it; `whole`, those that go."""
    found, runs = Copies([], [], []), {*runs, *whole, *map(run_of, loss.steps)}
    for copy in (copy for copy in find_copies(store) if _holds(copy, loss, runs)):
        if copy.is_committed:
            found.committed.append(copy)
        elif copy.is_in_worktree:
            found.strays.append(copy)
        elif start := copy.start:
            user = loss.user or (store.runs.start(start.id) or start).user
            goes = start.user == user and (bool(loss.user) or start.id in whole)
            (found.duplicates if goes else found.strays).append(copy)
        else:
            found.duplicates.append(copy)
    return found


def _holds(copy: Copy, loss: Loss, runs: Collection[str]) -> bool:
    if copy.start:
        return copy.start.id in runs or bool(loss.user and copy.start.user == loss.user)
    if copy.name.startswith("cache/") or any(copy.name == f"local/{entry.ref}" for entry in loss.entries):
        return bool(loss.steps or loss.entries)
    return loss.is_in(f"{copy.name}\n{copy.text()}")
