"""Forgetting in the traces: which records go, and writing their files anew."""

import time
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from clew.store.files.pruned import stub_file, stubs_of
from clew.store.files.runs import Log, first_record, write_anew
from clew.store.overview import Ancestry, all_runs
from clew.store.records import Consultation, Cut, Item, Note, Record, Reminder, Sequel, Short, Start, blanked, tombstone
from clew.store.step import Step
from clew.store.store import Store
from clew.store.traces import Traces
from clew.upkeep.forget.copies import all_traces
from clew.upkeep.forget.loss import Loss


def steps_of(store: Store, run: str) -> Iterator[Step]:
    """Its own, without the forgotten."""
    return (record for record in Log(store.trace_file(run)).read() if isinstance(record, Step) and not record.forgotten)


def files_of(store: Store, user: str) -> dict[Path, str]:
    """Return a user's traces with their runs' ids, copies under other names too."""
    starts = ((file, first_record(file)) for file in all_traces(store))
    return {file: start.id for file, start in starts if start and start.user == user}


def delete_runs(traces: Traces, user: str) -> None:
    """Delete a user's traces and stubs. No tombstone or lock is left, since even an id may be their name."""
    stubs = {stub_file(traces.store, stub.run): stub.run for stub in stubs_of(traces.store, user)}
    for file, run in (files_of(traces.store, user) | stubs).items():
        with traces.store.lock(run):
            file.unlink(missing_ok=True)
        traces.store.lock_file(run).unlink(missing_ok=True)
    traces.catalogue.purge()


def derived(store: Store, runs: list[Ancestry], loss: Loss) -> Iterator[str]:
    """The refs of the cuts, notes, reminders and items of a bank that would be blanked."""
    for run in runs:
        for old, new in _outcomes(store, run, loss):
            if isinstance(new, Cut | Note | Reminder | Item) and new is not old:
                yield new.ref


def sweep(traces: Traces, loss: Loss) -> None:
    """Write anew each trace that holds something of the loss. Each is read under its lock, after any request."""
    store, editions = traces.store, dict[str, int]()
    for run in all_runs(store):
        id, file = run.start.id, store.trace_file(run.start.id)
        with store.lock(id):
            outcomes = list(_outcomes(store, run, loss))
            editions[id] = run.start.edition
            # A fork's own file may be clean, but a process that has it open also holds what it inherits.
            inherited = max((editions.get(ancestor, 0) for ancestor in run.inherits), default=0)
            if outcomes and (inherited > editions[id] or any(new is not old for old, new in outcomes)):
                editions[id] = max(time.time_ns() // 1000, editions[id] + 1, inherited)
                rest = [new for _, new in outcomes if new is not None and not isinstance(new, Start)]
                write_anew(file, [replace(run.start, edition=editions[id]), *rest])
                traces.catalogue.rewritten(id)


def _outcomes(store: Store, run: Ancestry, loss: Loss) -> Iterator[tuple[Record, Record | None]]:
    """Each record with what takes its place. A ledger or a bank draws on all before it, so every later one goes."""
    after = bool(run.inherits) and any(map(run.has_inherited, loss.steps))
    for record in Log(store.trace_file(run.start.id)).read():
        after = after or (isinstance(record, Step) and record.ref in loss.steps)
        match record:
            case Step(forgotten=False) if record.ref in loss.steps:
                yield record, tombstone(record)
            case Short() if record.step in loss.steps:
                yield record, None
            case Cut(forgotten=False) | Item(forgotten=False) if after:
                yield record, blanked(record)
            case Note(forgotten=False) if loss.is_in("\n".join([record.step, *record.cites, record.text])):
                yield record, blanked(record)
            case Reminder(forgotten=False) if loss.is_in(
                "\n".join([record.step, *record.cites, record.text, record.about])
            ):
                yield record, blanked(record)
            case Item(forgotten=False) if loss.is_in(record.text):
                yield record, blanked(record)
            case Consultation(forgotten=False) if (said := f"{record.reply}\n{record.about}".strip()) and (
                after or loss.is_in(said)
            ):
                yield record, blanked(record)
            case Sequel() if record.step in loss.steps:
                yield record, None
            case _:
                yield record, record
