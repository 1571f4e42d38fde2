"""The tasks that a search's proposers were shown. Under another seed or split, some of them would be held out."""

from collections.abc import Sequence
from pathlib import Path

from clew.errors import ClewError
from clew.trace.store import Store
from clew.words import squeeze
from clew.workshop.candidates import candidates_folder
from clew.workshop.spec import Spec
from clew.workshop.task import Task
from clew.workshop.trial import fingerprint, load, save

SHOWN = "shown.json"  # digests; it lies among the candidates, and so goes when they do


def note_shown(store: Store, spec: Spec, tasks: Sequence[Task]) -> None:
    save(_file(store, spec), sorted(_shown(store, spec) | _marks(tasks)))


def has_shown_others(store: Store, spec: Spec, tasks: Sequence[Task]) -> bool:
    return not _shown(store, spec) <= _marks(tasks)


def require_unseen(store: Store, spec: Spec, held_out: Sequence[Task]) -> None:
    if seen := _shown(store, spec) & _marks(held_out):
        raise ClewError(
            f"the search of {spec.name} has seen {len(seen):,} of the tasks that are now held out; "
            "put back the seed and the splits that it had, "
            f"or delete {candidates_folder(store, spec)} and search afresh"
        )


def _file(store: Store, spec: Spec) -> Path:
    return candidates_folder(store, spec) / SHOWN


def _shown(store: Store, spec: Spec) -> set[str]:
    return set(load(_file(store, spec), list[str]) or ())


def _marks(tasks: Sequence[Task]) -> set[str]:
    return {fingerprint(task.id, squeeze(task.prompt)) for task in tasks}
