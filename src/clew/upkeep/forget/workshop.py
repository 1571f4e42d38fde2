"""Forgetting in the workshop, whose trials copy whole runs. What holds the loss goes whole, and can be made again."""

import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from clew.formats.recording import said
from clew.library.entry import Entry, read_entry
from clew.store.interfaces import Cache
from clew.store.store import Store
from clew.upkeep.forget.entries import is_outdated_copy
from clew.upkeep.forget.loss import Loss, Phrases, texts_in
from clew.words import PHRASE, terms

COPIED = 12  # terms in a row. Trials cost money, and those on unrelated tasks share a shorter phrase by chance.
FROM_RUNS = "runs"  # the reader that makes tasks of the store's own runs
LESSONS = ("store", "local", "lessons")  # where a calibration puts them in a trial's folder
CACHES = (Cache.WORKSHOP, Cache.CHECKS)  # prepared stores, and what was found in checking a spec
Test = Callable[[str], bool]


class _Task(msgspec.Struct):
    id: str = ""
    prompt: str = ""
    data: dict[str, Any] = {}


class _Setup(msgspec.Struct):
    task: _Task


def holders(store: Store, loss: Loss) -> list[Path]:
    """Return the trials, prepared stores, candidates and other files of a search that hold the loss."""
    if not loss.steps and all(entry.is_harness for entry in loss.entries):
        return []  # every trial has some of a harness's words, and none took them from its entry
    quotes, copies = cache(loss.is_copied_in), cache(_copy_test(loss))  # trials repeat one another's texts
    found = [path for name in CACHES for path in _inside(store.cache_folder(name)) if _holds(path, quotes)]
    for bench in _benches(store):
        trials = {folder: _is_of_runs(folder) for folder in _trials(bench)}
        going = [
            folder
            for folder, own in trials.items()
            if any(is_outdated_copy(copy, loss) for copy in _lessons_given(folder))
            or (loss.pruned and _replayed(folder).id in loss.pruned)
            or _holds(folder, quotes if own else copies)
        ]
        if going or any(trials.values()):
            others = _others(bench, quotes, lambda text: copies(text) or not loss.own_terms.isdisjoint(terms(text)))
        else:
            others = _others(bench, copies, copies)
        found += [*others, *going]  # trials last, since after a crash they tell that the others must be looked at
    return found


def erase(store: Store, loss: Loss) -> None:
    for path in holders(store, loss):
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
            yield from [path] if _holds(path, in_record) else []
        elif folder.name == "candidates" and any(_holds(file, in_source) for file in _inside(path) if file.is_file()):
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


def _holds(path: Path, test: Test) -> bool:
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
