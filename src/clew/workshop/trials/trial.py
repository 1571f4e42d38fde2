"""A trial is one task, once, under one arm. This is what it is given, and what it leaves in its folder.

All of these types are stored: add fields with defaults, and never rename one.
"""

import operator
import os
import platform
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct, structs

from clew.library.doses import Dose
from clew.library.harness import Harness
from clew.store.disk import write_atomically
from clew.store.secrets.masking import mask_id, mask_json
from clew.store.store import Store
from clew.store.trace import now
from clew.workshop.spec.schema import Spec, Task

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
