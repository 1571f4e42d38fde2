"""Listing runs, and looking up what a ref names. It goes by the runs themselves, and by no cache."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from clew.errors import ClewError
from clew.store.records import FORMAT, OWNER, Cut, Finish, Item, Note, Record, ReminderRecord, Rewrite, Start
from clew.store.refs import alias, may_be_alias, number_of, run_of
from clew.store.secrets.masking import mask_id
from clew.store.step import Step
from clew.store.store import Store
from clew.words import clip, squeeze

TASK_LENGTH = 200  # characters of the first ask, to tell runs apart by
Numbered = Step | Note | Cut | ReminderRecord | Item  # the records that have a ref


class RunOverview(Struct):
    id: str
    steps: int = 0  # its own; a fork's earlier ones are its parent's
    cuts: int = 0
    task: str = ""
    started: str = ""
    updated: str = ""
    model: str | None = None
    conversation: str | None = None
    parent: str | None = None
    finished: bool = False
    success: bool | None = None
    user: str = OWNER


class Ancestry(NamedTuple):
    start: Start
    inherits: dict[str, int]  # from each ancestor, the steps up to this number

    def has_inherited(self, ref: str) -> bool:
        return number_of(ref) <= self.inherits.get(run_of(ref), 0)


def overviews(store: Store, user: str | None = None) -> list[RunOverview]:
    """List every run that is not forgotten, or one user's, oldest first."""
    traces = (store.runs.read(head.id).records for head in store.runs.heads(None if user is None else [user]))
    runs = (overview(one) for one in traces if {step.forgotten for step in one if isinstance(step, Step)} != {True})
    return sorted((run for run in runs if run.id), key=lambda run: (run.started, run.id))


def overview(records: Iterable[Record], so_far: RunOverview | None = None) -> RunOverview:
    run = so_far or RunOverview("")
    for record in records:
        match record:
            case Start():
                run = RunOverview(record.id, model=record.model, conversation=record.conversation, parent=record.parent)
                run.user = record.user
            case Step():
                run.steps += 1
                run.started, run.updated = run.started or record.time, record.time
                run.finished, run.success = False, None
                if not run.task and record.role == "user" and not record.forgotten:
                    run.task = clip(squeeze(record.text[: 10 * TASK_LENGTH]), TASK_LENGTH)
            case Cut():
                run.cuts += 1
            case Finish():
                run.finished, run.success = True, record.success
    return run


def all_runs(store: Store) -> list[Ancestry]:
    """List every run with the steps that it inherits, each after its ancestors."""
    starts = {}
    for run in sorted(head.id for head in store.runs.heads(None)):
        if start := store.runs.start(run):
            starts[run] = start
        elif step := next((one for one in store.runs.read(run).records if isinstance(one, Step)), None):
            starts[run] = Start(FORMAT, run, step.time)  # its first record is broken
    return sorted(
        (Ancestry(one, _inherited(one, starts)) for one in starts.values()), key=lambda run: len(run.inherits)
    )


def _inherited(start: Start, starts: dict[str, Start]) -> dict[str, int]:
    inherits: dict[str, int] = {}
    parent = start.parent
    while parent and (run := run_of(parent)) not in inherits:
        inherits[run] = number_of(parent)
        parent = starts[run].parent if run in starts else None
    return inherits


def in_full(store: Store, given: str) -> str:
    """Return a ref or a run's id as it is stored, if it was given by one run's alias or by an id that was masked."""
    if (masked := mask_id(given)) != given and store.runs.exists(masked):
        return masked
    name, colon, place = given.partition(":")
    if not may_be_alias(name) or store.runs.exists(name):
        return given
    runs = [head.id for head in store.runs.heads(None) if alias(head.id) == name]
    return runs[0] + colon + place if len(runs) == 1 else given


def records_of(store: Store, run: str) -> list[Record]:
    """Return all of a run's records, or raise why there are none."""
    if not (page := store.runs.read(run)).records:
        raise ClewError(page.problem or f"there is no run {run!r} in {store.home}; `clew runs` lists them")
    return list(page.records)


def removals(records: Iterable[Record]) -> dict[str, bool]:
    """Return the ref of each step that was ever taken for edited or deleted, and whether it still is."""
    found: dict[str, bool] = {}
    for record in records:
        if isinstance(record, Rewrite):
            found |= dict.fromkeys(record.removed, True) | dict.fromkeys(record.restored, False)
    return found


def look_up(store: Store, ref: str) -> Numbered:
    return record_in(records_of(store, run_of(ref) or ref), ref)


def record_in(records: Sequence[Record], ref: str) -> Numbered:
    for record in records:
        if isinstance(record, Numbered) and record.ref == ref:
            return record
    steps = overview(records).steps
    raise ClewError(f"there is no {ref}: the run has {steps} steps; `clew show {run_of(ref)}` lists them")


def outcome(finished: bool, success: bool | None) -> str:
    return {True: "succeeded", False: "failed", None: "finished" if finished else "open"}[success]
