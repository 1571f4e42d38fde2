"""Forgetting in the runs: which records are blanked, and which copies of a trace go.

The workshop's trials copy whole runs. A trial that holds the loss goes whole, and can be run again.
"""

import shutil
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from clew.formats.recording import said
from clew.library.entry import Entry, read_entry
from clew.store.interfaces import Cache
from clew.store.migrations import Copy, find_copies
from clew.store.overview import Ancestry, all_runs
from clew.store.records import (
    Consultation,
    Cut,
    Derived,
    Item,
    Note,
    Record,
    ReminderRecord,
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
from clew.upkeep.forget.entries import is_outdated_copy
from clew.upkeep.forget.loss import Loss, Phrases, texts_in
from clew.words import PHRASE, terms

COPIED = 12  # terms in a row. Trials cost money, and those on unrelated tasks share a shorter phrase by chance.
FROM_RUNS = "runs"  # the reader that makes tasks of the store's own runs
LESSONS = ("store", "local", "lessons")  # where a calibration puts them in a trial's folder
CACHES = (Cache.WORKSHOP, Cache.CHECKS)  # prepared stores, and what was found in checking a spec
Test = Callable[[str], bool]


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
            if isinstance(new, Cut | Note | ReminderRecord | Item) and new is not old:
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
        case ReminderRecord():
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


class _Task(msgspec.Struct):
    id: str = ""
    prompt: str = ""
    data: dict[str, Any] = {}


class _Setup(msgspec.Struct):
    task: _Task


def workshop_holders(store: Store, loss: Loss) -> list[Path]:
    """Return the trials, prepared stores, candidates and other files of a search that hold the loss."""
    if not loss.steps and all(entry.is_harness for entry in loss.entries):
        return []  # every trial has some of a harness's words, and none took them from its entry
    quotes, copies = cache(loss.is_copied_in), cache(_copy_test(loss))  # trials repeat one another's texts
    found = [path for name in CACHES for path in _inside(store.cache_folder(name)) if _file_holds(path, quotes)]
    for bench in _benches(store):
        trials = {folder: _is_of_runs(folder) for folder in _trials(bench)}
        going = [
            folder
            for folder, own in trials.items()
            if any(is_outdated_copy(copy, loss) for copy in _lessons_given(folder))
            or (loss.pruned and _replayed(folder).id in loss.pruned)
            or _file_holds(folder, quotes if own else copies)
        ]
        if going or any(trials.values()):
            others = _others(bench, quotes, lambda text: copies(text) or not loss.own_terms.isdisjoint(terms(text)))
        else:
            others = _others(bench, copies, copies)
        found += [*others, *going]  # trials last, since after a crash they tell that the others must be looked at
    return found


def erase_in_workshop(store: Store, loss: Loss) -> None:
    for path in workshop_holders(store, loss):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def texts_of(store: Store, runs: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield what was said in these runs, as the trials that replayed them have it, each text with its run."""
    for task in (_replayed(folder) for bench in _benches(store) for folder in _trials(bench)):
        if task.id in runs:
            yield task.id, task.prompt
            yield from ((task.id, said(message.get("content"))) for message in task.data.get("messages", ()))


def _benches(store: Store) -> list[Path]:
    return list(filter(Path.is_dir, _inside(store.private / "workshop")))


def _trials(bench: Path) -> list[Path]:
    return [folder for split in _inside(bench) for folder in _inside(split / "trials")]


def _replayed(trial: Path) -> _Task:
    """Return the trial's task, if that is one of the store's runs."""
    with suppress(OSError, msgspec.DecodeError):
        if _is_of_runs(trial):
            return msgspec.json.decode((trial / "trial.json").read_bytes(), type=_Setup).task
    return _Task()


def _others(folder: Path, in_record: Test, in_source: Test) -> Iterator[Path]:
    """Yield what goes beside the trials. Half a candidate would be another one, so it goes whole."""
    for path in _inside(folder):
        if path.is_file():
            yield from [path] if _file_holds(path, in_record) else []
        elif folder.name == "candidates" and any(
            _file_holds(file, in_source) for file in _inside(path) if file.is_file()
        ):
            yield path
        elif folder.name == "candidates":
            yield from (one for part in _inside(path) for one in _others(part, in_record, in_source))
        elif path.name != "trials":
            yield from _others(path, in_record, in_source)


def _copy_test(loss: Loss) -> Test:
    """Return the test for a long copy. A shorter text counts if all of it is there, and not anyone might say it."""
    texts = (held for held in map(terms, loss.texts) if len(held) >= PHRASE or not loss.own_terms.isdisjoint(held))
    phrases = Phrases(texts, COPIED)
    return lambda text: phrases.are_in(terms(text))


def _is_of_runs(trial: Path) -> bool:
    """Return whether a trial replays the store's runs. A killed one may, and has no score to lose."""
    try:
        setup = msgspec.json.decode((trial / "trial.json").read_bytes())
        return bool(setup["spec"].get("tasks", {}).get("reader") == FROM_RUNS)
    except (OSError, msgspec.DecodeError, LookupError, TypeError, AttributeError):
        return True


def _lessons_given(trial: Path) -> Iterator[Entry]:
    folder = trial.joinpath(*LESSONS)
    for file in _files(folder):
        yield read_entry(file.relative_to(folder.parent).as_posix(), file.read_bytes(), private=True)


def _file_holds(path: Path, test: Test) -> bool:
    return any(test(text) for file in _files(path) for text in _texts(file))


def _files(path: Path) -> list[Path]:
    return [path] if path.is_file() else [file for part in _inside(path) for file in _files(part)]


def _texts(file: Path) -> Iterable[str]:
    """Return a file's texts. A binary one is an index, which only repeats the trace beside it."""
    try:
        data = file.read_bytes()
    except FileNotFoundError:
        return []
    if b"\0" in data[:1024]:
        return []
    if file.suffix not in (".json", ".jsonl"):
        return [data.decode(errors="replace")]
    return (text for record in (data.splitlines() if file.suffix == ".jsonl" else [data]) for text in texts_in(record))


def _inside(folder: Path) -> list[Path]:
    """List a folder, never through a link, which may lead out of the store."""
    is_folder = folder.is_dir() and not folder.is_symlink()
    return sorted(path for path in folder.iterdir() if not path.is_symlink()) if is_folder else []
