"""Guard the held-out tasks. Each use teaches a little about them, until a win on them means nothing."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from clew.errors import ClewError
from clew.store.disk import locked
from clew.store.interfaces import LOCK_SECONDS
from clew.store.secrets.masking import mask
from clew.store.store import Store
from clew.store.trace import now
from clew.words import squeeze
from clew.workshop.spec.schema import Spec, Task, errors_at, fingerprint, per_history
from clew.workshop.trials.trial import TrialJob, load_file, save_file


class _LoggedUse(Struct, frozen=True):
    """A stored format: add fields with defaults, and never rename one."""

    time: str
    spec: str
    purpose: str
    what: str  # names the arms, and nothing of a task
    key: str  # the same when it is resumed
    tasks: list[str]  # digests


class HeldOutUses(Struct, frozen=True):
    used: int
    allowed: int
    resumed: bool
    uses: list[str]  # a line for each, oldest first

    def __str__(self) -> str:
        again = " This one was counted already." if self.resumed else ""
        return f"Uses of the held-out tasks: {self.used} of {self.allowed}.{again}"


def count_held_out_use(store: Store, purpose: str, what: str, jobs: Sequence[TrialJob]) -> HeldOutUses:
    """Count one use, or raise if the budget has none left."""
    spec, tasks = jobs[0].spec, [job.task for job in jobs]
    log = store.private_folder("workshop") / "held-out.json"  # one for the store, so a renamed spec meets its uses
    past_of = per_history(tasks, fingerprint)
    # It is the same task under a new id, and also when a reader's option has changed its data.
    marks = _marks(tasks) | {fingerprint(squeeze(task.prompt), task.data, past_of(task)) for task in tasks}
    what = f"{what} ({fingerprint(sorted(job.name for job in jobs))})"
    key = fingerprint(spec.name, spec.seed, *spec.conditions(), purpose, what, sorted(marks))
    with locked(log.with_suffix(".lock"), LOCK_SECONDS):
        with errors_at(f"{log} cannot be read", "fix it, or delete it to count from nothing"):
            everyone = msgspec.json.decode(log.read_bytes(), type=list[_LoggedUse]) if log.exists() else []
        uses = [one for one in everyone if one.spec == spec.name or not marks.isdisjoint(one.tasks)]
        if not (resumed := any(one.key == key for one in uses)):
            if len(uses) >= spec.budget.held_out_uses:
                raise _used_up(spec, uses)
            uses.append(_LoggedUse(now(), spec.name, purpose, mask(what), key, sorted(marks)))
            save_file(log, [*everyone, uses[-1]])
    lines = [f"{one.time[:19]}  {one.purpose} {one.spec}: {one.what}" for one in uses]
    return HeldOutUses(len(uses), spec.budget.held_out_uses, resumed, lines)


class ShownTasks:
    """The tasks that a search's proposers were shown. Under another seed or split, some would be held out."""

    def __init__(self, candidates: Path) -> None:
        self._file = candidates / "shown.json"  # it lies among the candidates, and so goes when they do
        self._marks = set(load_file(self._file, list[str]) or ())

    def add(self, tasks: Sequence[Task]) -> None:
        self._marks |= _marks(tasks)
        save_file(self._file, sorted(self._marks))

    def are_among(self, tasks: Sequence[Task]) -> bool:
        return self._marks <= _marks(tasks)

    def require_unseen(self, spec: Spec, held_out: Sequence[Task]) -> None:
        if seen := self._marks & _marks(held_out):
            raise ClewError(
                f"the search of {spec.name} has seen {len(seen):,} of the tasks that are now held out; "
                f"put back the seed and the splits that it had, or delete {self._file.parent} and search afresh"
            )


def _marks(tasks: Sequence[Task]) -> set[str]:
    return {fingerprint(task.id, squeeze(task.prompt)) for task in tasks}


def _used_up(spec: Spec, uses: Sequence[_LoggedUse]) -> ClewError:
    others = ", ".join(sorted({one.spec for one in uses} - {spec.name}))
    times = "once" if len(uses) == 1 else f"{len(uses)} times"
    return ClewError(
        f"the held-out tasks of {spec.name} have been used {times}{others and f', counting {others}'}"
        f" (last by {uses[-1].purpose} on {uses[-1].time[:10]}), and its budget allows {spec.budget.held_out_uses}; "
        "write a spec with fresh held-out tasks, or raise budget.held_out_uses and trust a win less"
    )
