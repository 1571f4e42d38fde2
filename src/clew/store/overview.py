"""Listing runs, and looking up what a ref names."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from clew.errors import ClewError
from clew.store.files.runs import Log, first_record
from clew.store.records import FORMAT, OWNER, Cut, Finish, Item, Note, Record, Reminder, Rewrite, Start
from clew.store.refs import alias, may_be_alias, number_of, run_of
from clew.store.secrets.masking import mask_id
from clew.store.step import Step
from clew.store.store import Store
from clew.words import clip, squeeze

TASK_LENGTH = 200  # characters of the first ask, to tell runs apart by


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


def overviews(store: Store, user: str | None = None) -> list[RunOverview]:
    """Every run that is not forgotten, or one user's, oldest first."""
    files = (file for file in store.trace_files() if not is_stray(store, file))
    own = (file for file in files if user is None or ((start := first_record(file)) and start.user == user))
    traces = (list(Log(file).read()) for file in own)
    runs = (overview(records) for records in traces if not _is_forgotten(records))
    return sorted((run for run in runs if run.id), key=lambda run: (run.started, run.id))


def is_stray(store: Store, file: Path) -> bool:
    """Whether it is a trace under another name than its run's, as a program that syncs folders may leave."""
    first = first_record(file)
    return first is not None and store.trace_file(first.id) != file


def overview(records: list[Record], so_far: RunOverview | None = None) -> RunOverview:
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


def in_full(store: Store, given: str) -> str:
    """A ref or a run's id as it is stored, if it was given by one run's alias or by an id that was masked."""
    if (masked := mask_id(given)) != given and store.trace_file(masked).exists():
        return masked
    name, colon, place = given.partition(":")
    if not may_be_alias(name) or store.trace_file(name).exists():
        return given
    runs = [run for run in map(_id_of, store.runs.glob("*.jsonl")) if alias(run) == name]
    return runs[0] + colon + place if len(runs) == 1 else given


def records_of(store: Store, run: str) -> list[Record]:
    records = list((log := Log(store.trace_file(run))).read())
    if log.problem:
        raise ClewError(log.problem)
    if not records:
        raise ClewError(f"there is no run {run!r} in {store.home}; `clew runs` lists them")
    return records


def removals(records: Iterable[Record]) -> dict[str, bool]:
    """Return the ref of each step that was ever taken for edited or deleted, and whether it still is."""
    found: dict[str, bool] = {}
    for record in records:
        if isinstance(record, Rewrite):
            found |= dict.fromkeys(record.removed, True) | dict.fromkeys(record.restored, False)
    return found


def look_up(store: Store, ref: str) -> Step | Note | Cut | Reminder | Item:
    return record_in(records_of(store, run_of(ref) or ref), ref)


def record_in(records: list[Record], ref: str) -> Step | Note | Cut | Reminder | Item:
    for record in records:
        if isinstance(record, Step | Note | Cut | Reminder | Item) and record.ref == ref:
            return record
    raise ClewError(
        f"there is no {ref}: the run has {overview(records).steps} steps; `clew show {run_of(ref)}` lists them"
    )


def _id_of(file: Path) -> str:
    """A file is named for its run, unless the id would not do as a name."""
    first = first_record(file) if "~" in file.name else None
    return first.id if isinstance(first, Start) else file.stem


def _is_forgotten(records: list[Record]) -> bool:
    return {record.forgotten for record in records if isinstance(record, Step)} == {True}


class Ancestry(NamedTuple):
    start: Start
    inherits: dict[str, int]  # from each ancestor, the steps up to this number

    def has_inherited(self, ref: str) -> bool:
        return number_of(ref) <= self.inherits.get(run_of(ref), 0)


def all_runs(store: Store) -> list[Ancestry]:
    """Each after its ancestors."""
    starts = {}
    for file in sorted(store.runs.glob("*.jsonl")):
        first = next((record for record in Log(file).read() if isinstance(record, Start | Step)), None)
        if isinstance(first, Step):  # the first line is broken
            first = Start(FORMAT, run_of(first.ref), first.time)
        if first and (first.id not in starts or file == store.trace_file(first.id)):  # a copy does not speak for it
            starts[first.id] = first
    runs = [Ancestry(start, _inherited(start, starts)) for start in starts.values()]
    return sorted(runs, key=lambda run: len(run.inherits))


def _inherited(start: Start, starts: dict[str, Start]) -> dict[str, int]:
    inherits: dict[str, int] = {}
    parent = start.parent
    while parent and (run := run_of(parent)) not in inherits:
        inherits[run] = number_of(parent)
        parent = starts[run].parent if run in starts else None
    return inherits
