"""A trial: what it is given, what it leaves in its folder, and its result."""

import hashlib
import operator
import os
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct, structs

from clew.library.doses import Dose
from clew.library.harness import Harness
from clew.store.disk import replace_file
from clew.store.secrets.masking import mask_id, mask_json
from clew.store.trace import now
from clew.workshop.spec.schema import Spec, Task

ORACLE = "oracle"
# The files of a trial's folder. Its raw trace is under STORE, in `runs`.
STORE, WORK, LOG = "store", "work", "log.txt"
SETUP, STARTED, BILL, ATTEMPT, RESULT = "trial.json", "started", "requests.jsonl", "attempt.json", "result.json"
# The last two say nothing about the arm. Such a trial has no score, and is run again on resuming.
Status = Literal["ok", "agent failed", "timed out", "candidate failed", "not run", "not scored"]
T = TypeVar("T")


class Arm(Struct, frozen=True, omit_defaults=True):
    """One side of a comparison: how memory is set up for its trials."""

    name: str
    harness: Harness = Harness()
    policy: str = ""  # ORACLE, or the dotted path of a user's own, in place of the harness's
    dose: Dose = "none"  # of lessons
    lessons: dict[str, str] = {}  # the text of each lesson's file, by ref, for the trial's store


class Job(Struct, frozen=True):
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
        """Its folder's: a digest of all that decides its outcome."""
        return Path(self.folder).name


class Bill(Struct, frozen=True):
    """Of one request, or the sum of several. All in tokens."""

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

    def dollars(self, spec: Spec) -> float:
        return (self.cost * spec.agent.dollars_in + self.tokens_out * spec.agent.dollars_out) / 1e6


class TrialResult(Struct, frozen=True, kw_only=True):
    task: str
    cluster: str
    kind: str
    arm: str
    repeat: int
    status: Status
    score: float | None = None  # from 0 to 1
    answer: str = ""
    problem: str = ""
    evidence: bool | None = None  # whether the last request held all of the task's
    bill: Bill = Bill()
    seconds: float = 0  # the agent's


def result_of(job: Job, status: Status, **fields: Any) -> TrialResult:
    task, cluster, kind = map(mask_id, (job.task.id, job.task.cluster, job.task.kind))
    return TrialResult(
        task=task, cluster=cluster, kind=kind, arm=job.arm.name, repeat=job.repeat, status=status, **fields
    )


def describe(job: Job) -> None:
    """Keep what a trial ran with. It is written last, since it holds the answers."""
    versions = {"clew": version("clew-memory"), "python": platform.python_version(), "system": platform.platform()}
    setup = msgspec.to_builtins(structs.replace(job, task=structs.replace(job.task, history=[])))
    save(Path(job.folder, SETUP), mask_json({"time": now(), "versions": versions, **setup}))


def fingerprint(*values: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(values, order="deterministic"), digest_size=8).hexdigest()


def save(path: Path, value: object) -> None:
    """Readers see all of it or nothing."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(value)))
    replace_file(draft, path)


def load(path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
