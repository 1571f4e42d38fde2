"""A trial is one task, once, under one arm: what it is given, what it leaves, and the count of held-out uses.

All of these types are stored: add fields with defaults, and never rename one. Held-out uses are counted since each
teaches a little about those tasks, until a win on them means nothing.
"""

import operator
import os
import platform
import shutil
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct, structs

from clew.errors import ClewError
from clew.library.doses import Dose
from clew.library.harness import Harness
from clew.store.disk import locked, write_atomically
from clew.store.interfaces import LOCK_SECONDS
from clew.store.secrets.masking import mask, mask_id, mask_json
from clew.store.store import Store
from clew.store.trace import now
from clew.words import squeeze
from clew.workshop.spec.schema import Spec, Task, errors_at, fingerprint, per_history

ORACLE = "oracle"
HISTORY_RUN = "history"  # the run that holds a task's history, in a trial's store
# The files of a trial's folder.
STORE, WORK, LOG = "store", "work", "log.txt"
SETUP, STARTED, BILL, ATTEMPT, RESULT = "trial.json", "started", "requests.jsonl", "attempt.json", "result.json"
# The last two say nothing about the arm. Such a trial has no score, and is run again on resuming.
TrialStatus = Literal["ok", "agent failed", "timed out", "candidate failed", "not run", "not scored"]
T = TypeVar("T")


class Arm(Struct, frozen=True, omit_defaults=True):
    """One side of a comparison: how memory is set up for its trials."""

    name: str
    harness: Harness = Harness()
    policy: str = ""  # ORACLE, or the dotted path of a user's own, in place of the harness's
    dose: Dose = "none"  # of lessons
    lessons: dict[str, str] = {}  # the text of each lesson's file, by ref, for the trial's store


class Bill(Struct, frozen=True):
    """The tokens of one request, or the sum of several."""

    requests: int = 0
    answered: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    cost: float = 0  # of the input under prefix caching, at the plain price; always an estimate
    added: int = 0  # Clew's own words
    estimated: int = 0  # requests that the provider did not count

    def __add__(self, other: "Bill") -> "Bill":
        return Bill(*map(operator.add, structs.astuple(self), structs.astuple(other)))

    def __sub__(self, other: "Bill") -> "Bill":
        return Bill(*map(operator.sub, structs.astuple(self), structs.astuple(other)))

    def charged(self) -> "Bill":
        """Return what a provider charges. `cost` takes a task's history to be cached, but it has never seen that."""
        return structs.replace(self, cost=max(self.cost, self.tokens_in / max(self.requests, 1)))

    def dollars(self, spec: Spec) -> float:
        return (self.cost * spec.agent.dollars_in + self.tokens_out * spec.agent.dollars_out) / 1e6


class TrialResult(Struct, frozen=True, kw_only=True):
    task: str
    cluster: str
    kind: str
    arm: str
    repeat: int
    status: TrialStatus
    score: float | None = None  # from 0 to 1
    answer: str = ""
    problem: str = ""
    evidence: bool | None = None  # whether the last request held all of the task's
    bill: Bill = Bill()
    seconds: float = 0  # the agent's


class TrialJob(Struct, frozen=True):
    """All that a trial's process is told."""

    spec: Spec
    arm: Arm
    task: Task
    repeat: int
    seed: int  # the same in every arm
    folder: str
    prepared: str = ""  # where a store with the task's history is kept, for all the trials that share it
    home: str = ""  # the user's own store, which pays for a judge

    @property
    def name(self) -> str:
        """Return its folder's name: a digest of all that decides its outcome."""
        return Path(self.folder).name

    def file(self, name: str) -> Path:
        return Path(self.folder, name)

    def result(self, status: TrialStatus, **fields: Any) -> TrialResult:
        """Make a result for this trial. An agent or a candidate that failed scores 0."""
        task, cluster, kind = map(mask_id, (self.task.id, self.task.cluster, self.task.kind))
        fields.setdefault("score", 0.0 if status in ("agent failed", "timed out", "candidate failed") else None)
        return TrialResult(
            task=task, cluster=cluster, kind=kind, arm=self.arm.name, repeat=self.repeat, status=status, **fields
        )

    def stored_result(self) -> TrialResult | None:
        return load_file(self.file(RESULT), TrialResult)

    def stored_bill(self) -> Bill:
        """Return all that this trial has spent so far. What follows the last line end is still being written."""
        lines = self.file(BILL).read_bytes().split(b"\n")[:-1] if self.file(BILL).exists() else []
        return sum((msgspec.json.decode(line, type=Bill) for line in lines), Bill())

    def finish(self, result: TrialResult) -> None:
        """Store the result, and what the trial ran with. That holds the answers, so it is not written sooner."""
        versions = {"clew": version("clew-memory"), "python": platform.python_version(), "system": platform.platform()}
        setup = msgspec.to_builtins(structs.replace(self, task=structs.replace(self.task, history=[])))
        save_file(self.file(SETUP), mask_json({"time": now(), "versions": versions, **setup}))
        save_file(self.file(RESULT), result)


def save_file(path: Path, value: object) -> None:
    """Write a value as JSON, atomically."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, msgspec.json.format(msgspec.json.encode(value)), draft_name=f".{path.name}.{os.getpid()}")


def load_file(path: Path, kind: type[T]) -> T | None:
    """Return what `save_file` wrote, or None if it is missing or corrupt."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def stored_reports(store: Store, folder: str, kind: type[T]) -> dict[str, T]:
    """Return the reports in this folder of every spec and split, by id, newest first."""
    files = sorted(store.private.glob(f"workshop/*/*/{folder}/*.json"), key=lambda file: -file.stat().st_mtime)
    return {file.stem: report for file in files if (report := load_file(file, kind))}


def link_or_copy(file: Path, place: Path) -> None:
    try:
        place.hardlink_to(file)
    except OSError:  # not every file system has links
        shutil.copyfile(file, place)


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
