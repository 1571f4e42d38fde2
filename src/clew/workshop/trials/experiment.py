"""Schedule trials and run them within a budget, none twice."""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from clew.errors import ClewError
from clew.store.disk import locked
from clew.store.secrets.masking import mask
from clew.store.settings import Settings
from clew.store.store import LOCK_SECONDS, Store
from clew.store.trace import now
from clew.words import squeeze
from clew.workshop.spec.schema import Spec, Split, Task, per_history
from clew.workshop.trials import trial
from clew.workshop.trials.arms import read_bill
from clew.workshop.trials.isolation import kill_group
from clew.workshop.trials.trial import ORACLE, Arm, Bill, Job, TrialResult, fingerprint, result_of, save

BLOCK = 8  # tasks of one source that an arm runs in a row, so that a server can reuse their common prefix
MOST_TRIALS = 1_000_000  # each is a process and a folder; more is a slip of the hand


def split_folder(store: Store, spec: Spec, split: Split) -> Path:
    """Where a spec's trials and reports on one split are kept."""
    return store.private_folder("workshop") / spec.name / split


def require_schedulable(spec: Spec, split: Split, tasks: Sequence[Task], arms: int, repeats: int) -> None:
    if not tasks:
        raise ClewError(f"{spec.name} has no {split} tasks; `clew spec check` shows how they are split")
    if (count := len(tasks) * arms * repeats) > MOST_TRIALS:
        raise ClewError(f"that is {count:,} trials, and {MOST_TRIALS:,} is the most; lower --repeats or --limit")


def schedule(
    store: Store, spec: Spec, split: Split, tasks: Sequence[Task], arms: Sequence[Arm], repeats: int = 1
) -> list[Job]:
    """Every arm on every task, in an order that favours no arm, and leaves few pairs open wherever it stops.

    A trial's folder is named by all that decides its outcome, so the same trial is never paid for twice.
    """
    if tasks and any(arm.policy == ORACLE for arm in arms) and not any(task.evidence for task in tasks):
        raise ClewError(f"the arm `oracle` hands over a task's evidence, and {spec.name} has none; leave it out")
    folder, setting, dice = split_folder(store, spec, split), _setting(store, spec), random.Random(spec.seed)
    past_of = per_history(tasks, lambda history: fingerprint(history, store.settings.encoder))
    jobs = []
    for repeat in range(repeats):
        for block in _blocks(tasks, dice):
            for arm in dice.sample(arms, len(arms)):
                for task in block:
                    past, seed = past_of(task), int(fingerprint(spec.seed, task.id, repeat), 16) % 2**31
                    name = fingerprint(setting, _own(spec, arm), structs.replace(task, history=[]), past, seed)
                    places = folder / "trials" / name, store.cache / "workshop" / past, store.home
                    jobs.append(Job(spec, arm, task, repeat, seed, *map(str, places)))
    return jobs


def _blocks(tasks: Sequence[Task], dice: random.Random) -> Iterator[list[Task]]:
    ordered = sorted(tasks, key=lambda task: (task.cluster, task.id))
    sources = [list(group) for _, group in groupby(ordered, lambda task: task.cluster)]
    blocks = [source[i : i + BLOCK] for source in sources for i in range(0, len(source), BLOCK)]
    yield from dice.sample(blocks, len(blocks))


def _setting(store: Store, spec: Spec) -> str:
    """What all arms share. The text of the user's own files may change an outcome."""
    agent = spec.agent.wherever_served()
    names = [*agent.command, agent.callable, *spec.oracle.command, spec.oracle.callable]
    library = sorted(spec.path(agent.library).rglob("*.md")) if agent.library else []
    texts = [source_of(spec, name) for name in names] + [file.read_bytes() for file in library]
    return fingerprint(agent, spec.oracle, store.settings.encoder, texts, version("clew-memory"))


def _own(spec: Spec, arm: Arm) -> object:
    limits = (spec.candidates.seconds, spec.candidates.megabytes) if arm.harness.code else ()
    return arm.harness, arm.policy, source_of(spec, arm.policy), *limits, arm.dose, arm.lessons


def source_of(spec: Spec, name: str) -> bytes:
    """The script or the module that a name stands for, if it lies beside the spec."""
    module = name.partition(":")[0] if ":" in name else name.rpartition(".")[0]
    file = name.removeprefix("{spec}/") if name.startswith("{spec}/") else f"{module.replace('.', '/')}.py"
    try:
        path = spec.path(file)
        return path.read_bytes() if path.is_file() else b""
    except (OSError, ValueError, RuntimeError):  # any argument of a command comes here
        return b""


def charged(bill: Bill) -> Bill:
    """A trial's cost takes its history to be in the cache, as in use. The provider has never seen it, and charges."""
    return structs.replace(bill, cost=max(bill.cost, bill.tokens_in / max(bill.requests, 1)))


def amounts_of(spec: Spec, trials: int, bill: Bill, seconds: float) -> dict[str, float]:
    """In the budget's own units."""
    tokens = bill.tokens_in + bill.tokens_out
    return {"trials": trials, "tokens": tokens, "dollars": bill.dollars(spec), "minutes": seconds / 60}


def limits_passed(spec: Spec, amounts: dict[str, float]) -> list[str]:
    limits = {name: getattr(spec.budget, name) for name in amounts}
    return [f"{limit:,} {name}" for name, limit in limits.items() if limit and amounts[name] > limit]


@dataclass
class Purse:
    """What the trials of one comparison or search have spent, those of its earlier sittings included."""

    spec: Spec
    _spent: dict[str, tuple[Bill, float]] = field(default_factory=dict)  # with the seconds, by the trial's folder

    def note(self, folder: str, bill: Bill, seconds: float) -> None:
        """All that a trial has spent so far."""
        self._spent[folder] = charged(bill), seconds

    @property
    def used(self) -> dict[str, float]:
        bill = sum((bill for bill, _ in self._spent.values()), Bill())
        return amounts_of(self.spec, len(self._spent), bill, sum(seconds for _, seconds in self._spent.values()))

    def passed(self) -> str | None:
        """The limit that has been passed, if any has."""
        return self._first(self.used)

    def lacking(self, folder: str, running: int) -> str | None:
        """The limit that this trial would pass, if it and those under way spend what the others did on average."""
        used = self.used
        ended = max(used["trials"] - running, 1)
        expected = {name: amount * (1 + (running + 1) / ended) for name, amount in used.items()}
        return self._first(expected | {"trials": used["trials"] + (folder not in self._spent)})

    def lacking_for(self, trials: int) -> str | None:
        """The limit that so many more would pass, if they spend what the others did on average."""
        used = self.used
        return self._first({name: amount + amount * trials / max(used["trials"], 1) for name, amount in used.items()})

    def _first(self, amounts: dict[str, float]) -> str | None:
        return next(iter(limits_passed(self.spec, amounts)), None)


POLL_SECONDS = 0.02
BROKEN_IN_A_ROW = 3  # trials without a score, after which the set-up is taken to be broken
INTERRUPTED = "it was interrupted"

# Is given a label, the number of trials and how many are done already. It gives what to call as each further one ends.
Progress = Callable[[str, int, int], AbstractContextManager[Callable[[], None]]]


@dataclass
class Sitting:
    """What one command did with a schedule of trials. A later one takes up what it left."""

    results: dict[str, TrialResult] = field(default_factory=dict)  # by the trial's folder
    reused: int = 0
    stopped: str = ""  # why, if some trials were not run

    def of(self, jobs: Sequence[Job]) -> list[TrialResult]:
        """Two arms that are the same share their trials, so each result takes its job's arm."""
        return [
            structs.replace(self.results[job.folder], arm=job.arm.name) for job in jobs if job.folder in self.results
        ]


def stored(jobs: Sequence[Job], purse: Purse) -> Sitting:
    """The trials that have been scored already. All that any has spent goes into the purse."""
    sitting = Sitting()
    for job in jobs:
        result = trial.load(Path(job.folder, trial.RESULT), TrialResult)
        if result and result.score is not None:
            sitting.results[job.folder] = result
        if (bill := read_bill(Path(job.folder, trial.BILL))).requests or job.folder in sitting.results:
            purse.note(job.folder, bill, result.seconds if result else 0)
    sitting.reused = len(sitting.results)
    return sitting


def no_progress(label: str, total: int, done: int) -> AbstractContextManager[Callable[[], None]]:
    return nullcontext(lambda: None)


def run_trials(
    jobs: Sequence[Job],
    purse: Purse,
    settings: Settings,
    *,
    parallel: int = 1,
    progress: Progress = no_progress,
    label: str = "Trials",
    reason_to_stop: Callable[[TrialResult], str | None] = lambda _: None,
) -> Sitting:
    """At Ctrl-C the trials under way are left to end, and at a second they are killed. Either way it returns."""
    sitting = stored(jobs, purse)
    waiting = deque({job.folder: job for job in jobs if job.folder not in sitting.results}.values())
    running: list[_Process] = []
    broken = 0
    with progress(label, sitting.reused + len(waiting), sitting.reused) as advance, _killing(running):
        while running or (waiting and not sitting.stopped):
            try:
                while waiting and len(running) < parallel and not sitting.stopped:
                    if limit := purse.lacking(waiting[0].folder, len(running)):
                        sitting.stopped = "" if running else f"the budget of {limit} is spent"
                        break
                    running.append(_Process(waiting.popleft(), settings))
                    purse.note(running[-1].job.folder, *running[-1].spent())
                time.sleep(POLL_SECONDS)
                for process in list(running):
                    purse.note(process.job.folder, *process.spent())
                    if (result := process.poll(purse.passed())) is None:
                        continue
                    running.remove(process)
                    purse.note(process.job.folder, process.spent()[0], result.seconds)
                    sitting.results[process.job.folder] = result
                    advance()
                    broken = 0 if result.score is not None else broken + 1
                    sitting.stopped = reason_to_stop(result) or sitting.stopped
                    if limit := purse.passed():
                        sitting.stopped = f"the budget of {limit} is spent"
                    elif broken >= BROKEN_IN_A_ROW:
                        raise ClewError(f"trials fail to run: {result.problem} (see {process.job.folder}/{trial.LOG})")
            except KeyboardInterrupt:
                if sitting.stopped == INTERRUPTED:
                    break
                sitting.stopped = INTERRUPTED
                print("Waiting for the trials under way. Ctrl-C again stops them.", file=sys.stderr)
    return sitting


@contextmanager
def _killing(running: "list[_Process]") -> Iterator[None]:
    """Those that are still in the list at the end."""
    try:
        yield
    finally:
        for process in running:
            process.kill()


class _Process:
    def __init__(self, job: Job, settings: Settings) -> None:
        self.job, self._folder = job, Path(job.folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        if (earlier := trial.load(self._folder / trial.RESULT, TrialResult)) is None or earlier.score is None:
            (self._folder / trial.RESULT).unlink(missing_ok=True)
        (self._folder / trial.STARTED).unlink(missing_ok=True)
        models = {"CLEW_ENCODER": settings.encoder, "CLEW_RERANKER": settings.reranker, "PYTHONHASHSEED": str(job.seed)}
        with tempfile.TemporaryFile() as given, (self._folder / trial.LOG).open("ab") as log:
            given.write(msgspec.json.encode(job))
            given.seek(0)
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "clew.workshop.trials.worker"],
                stdin=given,
                stdout=log,
                stderr=log,
                env=os.environ | models,
                start_new_session=True,
            )

    def spent(self) -> tuple[trial.Bill, float]:
        """Its bill, and the seconds for which its agent has been at work."""
        try:
            seconds = time.time() - (self._folder / trial.STARTED).stat().st_mtime
        except FileNotFoundError:
            seconds = 0
        return read_bill(self._folder / trial.BILL), seconds

    def poll(self, passed: str | None) -> TrialResult | None:
        """Its result, once it has ended or has had to be ended."""
        (bill, seconds), limit = self.spent(), self.job.spec.agent.seconds
        status = self._child.poll()
        if status is None and seconds <= limit and not (passed and seconds):
            return None
        self.kill()
        if result := trial.load(self._folder / trial.RESULT, TrialResult):
            return result
        if status is None and seconds > limit:
            result = result_of(self.job, "timed out", score=0.0, problem=f"it took over {limit:g} s")
        elif status is None:
            result = result_of(self.job, "not run", problem=f"it was stopped at the budget of {passed}")
        elif seconds:
            result = result_of(self.job, "agent failed", score=0.0, problem=f"its process ended with {status}")
        else:
            result = result_of(self.job, "not run", problem=f"its process ended with {status}")
        trial.save(self._folder / trial.RESULT, result := structs.replace(result, bill=bill, seconds=seconds))
        trial.describe(self.job)
        return result

    def kill(self) -> None:
        """With whatever it started. Its log was written by anyone, so secrets are masked in it now."""
        kill_group(self._child)
        log = self._folder / trial.LOG
        log.write_text(mask(log.read_text(encoding="utf-8", errors="replace")), encoding="utf-8")


LOG = "held-out.json"  # one for the store, so that a spec under a new name meets its old uses


class HeldOutUse(Struct, frozen=True):
    """A stored format: add fields with defaults, and never rename one."""

    time: str
    spec: str
    purpose: str
    what: str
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


def count_use(store: Store, purpose: str, what: str, jobs: Sequence[Job]) -> HeldOutUses:
    """Call it before the first of these trials, which it may refuse. `what` names the arms, and nothing of a task."""
    spec, log = jobs[0].spec, store.private_folder("workshop") / LOG
    marks = _marks(list({job.task.id: job.task for job in jobs}.values()))
    what = f"{what} ({fingerprint(sorted(job.name for job in jobs))})"
    key = fingerprint(spec.name, spec.seed, spec.agent.wherever_served(), spec.oracle, purpose, what, marks)
    with locked(log.with_suffix(".lock"), LOCK_SECONDS):
        everyone = _read(log)
        uses = [one for one in everyone if one.spec == spec.name or not set(marks).isdisjoint(one.tasks)]
        if not (resumed := any(one.key == key for one in uses)):
            if len(uses) >= spec.budget.held_out_uses:
                raise ClewError(_spent(spec, uses))
            uses.append(HeldOutUse(now(), spec.name, purpose, mask(what), key, marks))
            save(log, [*everyone, uses[-1]])
    lines = [f"{one.time[:19]}  {one.purpose} {one.spec}: {one.what}" for one in uses]
    return HeldOutUses(len(uses), spec.budget.held_out_uses, resumed, lines)


def _marks(tasks: Sequence[Task]) -> list[str]:
    """Two for each: it is the same task under a new id, and also when a reader's option has changed its data."""
    past_of = per_history(tasks, fingerprint)
    contents = {fingerprint(squeeze(task.prompt), task.data, past_of(task)) for task in tasks}
    return sorted(contents | {fingerprint(task.id, squeeze(task.prompt)) for task in tasks})


def _read(log: Path) -> list[HeldOutUse]:
    try:
        return msgspec.json.decode(log.read_bytes(), type=list[HeldOutUse])
    except FileNotFoundError:
        return []
    except msgspec.DecodeError as error:
        raise ClewError(f"{log} cannot be read ({error}); mend it, or delete it to count from nothing") from None


def _spent(spec: Spec, uses: Sequence[HeldOutUse]) -> str:
    others = ", ".join(sorted({one.spec for one in uses} - {spec.name}))
    times = "once" if len(uses) == 1 else f"{len(uses)} times"
    return (
        f"the held-out tasks of {spec.name} have been used {times}{others and f', counting {others}'}"
        f" (last by {uses[-1].purpose} on {uses[-1].time[:10]}), and its budget allows {spec.budget.held_out_uses}; "
        "write a spec with fresh held-out tasks, or raise budget.held_out_uses and trust a win less"
    )
