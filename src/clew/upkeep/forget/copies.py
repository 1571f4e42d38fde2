"""Copies of private files that the store does not read: those under other names, and those committed in a worktree."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from clew.store.files import pruned
from clew.store.files.runs import first_record
from clew.store.git import PRIVATE, listed
from clew.store.refs import run_of
from clew.store.store import Store
from clew.upkeep.forget.loss import Loss


class Copies(NamedTuple):
    duplicates: list[Path]  # of the trace of a run that goes whole, or of a batch that a move found twice
    committed: list[Path]  # git has each as it is, so to delete it loses nothing else
    strays: list[Path]  # which stay: they may have gone their own way, so their refs cannot be trusted


def find_copies(store: Store, loss: Loss, runs: Collection[str], whole: Collection[str]) -> Copies:
    """Find the copies that hold the loss. `runs` are those whose traces hold some of it; `whole`, those that go."""
    found, runs = Copies([], [], []), {*runs, *whole, *map(run_of, loss.steps)}
    for file in all_traces(store):
        if (start := first_record(file)) and start.id in runs and file != store.trace_file(start.id):
            own = first_record(store.trace_file(start.id)) or start
            goes = start.user == loss.user if loss.user else start.id in whole and start.user == own.user
            (found.duplicates if goes else found.strays).append(file)
    seconds = (file for name in ("journal", "review") for file in sorted((store.private / name).rglob("*.json.[0-9]*")))
    found.duplicates.extend(file for file in seconds if _holds(file, file.relative_to(store.private), loss, runs))
    for home in _checkouts(store):
        if held := [file for file in _private_files(home) if _holds(file, file.relative_to(home), loss, runs)]:
            tracked, changed = (listed(home, which, "--", *PRIVATE) for which in ("--cached", "--modified"))
            safe = set() if tracked is None or changed is None else {home / name for name in {*tracked} - {*changed}}
            for file in held:
                (found.committed if file in safe else found.strays).append(file)
    return found


def all_traces(store: Store) -> list[Path]:
    """Return whatever in runs/ may be a trace, under any name and in any folder."""
    others = (".locks", pruned.FOLDER)
    files = (file for file in store.runs.rglob("[!.]*") if file.parent.name not in others and file.is_file())
    return sorted({*store.trace_files(), *files})


def _checkouts(store: Store) -> list[Path]:
    """Return the store's folder in each worktree, unless that is where its private files are kept."""
    if not (repository := store.repository):
        return []
    homes = (root / store.home.relative_to(repository.root) for root in repository.worktrees())
    return [home for home in homes if home != store.private]


def _private_files(home: Path) -> Iterator[Path]:
    """Links are not followed, since Clew's own lead to the store's files, and a clone's may lead anywhere."""
    for path in (home / name for name in PRIVATE):
        if path.resolve() == path:
            files = (file for file in sorted([path, *path.rglob("*")]) if not file.name.startswith("."))
            yield from (file for file in files if file.is_file() and file.resolve() == file)


def _holds(file: Path, name: Path, loss: Loss, runs: Collection[str]) -> bool:
    top, _, rest = name.as_posix().partition("/")
    if top == "runs" and (start := first_record(file)):
        return start.id in runs or bool(loss.user and start.user == loss.user)
    if top == "cache" or (top == "local" and any(entry.ref == rest for entry in loss.entries)):
        return bool(loss.steps or loss.entries)
    return loss.is_in(f"{name.as_posix()}\n{file.read_text(encoding='utf-8', errors='replace')}")
