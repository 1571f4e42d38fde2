"""The one way in which every command schedules trials, runs them within a budget, and reports on them.

A trial's folder is named by all that decides its outcome. So the same trial is never paid for twice, and any command
resumes by being run again.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import groupby, product
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from clew.errors import ClewError
from clew.store.interfaces import Cache
from clew.store.secrets.masking import mask, mask_id
from clew.store.store import Store
from clew.store.trace import now
from clew.workshop.spec.oracles import kill_group, source_of
from clew.workshop.spec.schema import Spec, Split, Task, fingerprint, per_history
from clew.workshop.spec.tasks import load_tasks
from clew.workshop.statistics import Comparison, compare_results
from clew.workshop.trials.forecast import Forecast, budget_units, forecast_trials, limits_passed
from clew.workshop.trials.trial import (
    LOG,
    ORACLE,
    RESULT,
    STARTED,
    Arm,
    Bill,
    HeldOutUses,
    TrialJob,
    TrialResult,
    count_held_out_use,
)

BLOCK = 8  # tasks of one source that an arm runs in a row, so that a server can reuse their common prefix
MOST_TRIALS = 1_000_000  # each is a process and a folder; more is a slip of the hand
POLL_SECONDS = 0.02
BROKEN_IN_A_ROW = 3  # trials without a score, after which the set-up is taken to be broken
INTERRUPTED = "it was interrupted"
# Is given a label, the number of trials and how many are done already. It gives what to call as each further one ends.
TrialProgress = Callable[[str, int, int], AbstractContextManager[Callable[[], None]]]


class ComparisonReport(Struct, frozen=True, kw_only=True):
    """A stored format: add fields with defaults, and never rename one."""

    format: int = 1
    time: str
    spec: str
    model: str
    window: int | None = None  # if the spec sets one
    split: Split
    tasks: int
    sources: int
    repeats: int
    planned: int  # trials; two arms that are the same share theirs
    scored: int
    reused: int
    partial: bool
    stopped: str  # why, if some trials were not run
    problem: str  # of a trial without a score, if there is one
    comparison: Comparison
    file: str  # where this report is kept
    traces: str  # the folder of the trials' folders
    trials: dict[str, dict[str, list[str]]]  # the name of each trial's folder: by arm, then task, then repeat


class _Worker:
    """A trial's worker. It has a session of its own, so that it finishes even if this process is killed."""

    def __init__(self, job: TrialJob, store: Store) -> None:
        self.job = job
        Path(job.folder).mkdir(parents=True, exist_ok=True)
        if (earlier := job.stored_result()) is None or earlier.score is None:
            job.file(RESULT).unlink(missing_ok=True)
        job.file(STARTED).unlink(missing_ok=True)
        models = {"CLEW_ENCODER": store.settings.encoder, "CLEW_RERANKER": store.settings.reranker}
        env = os.environ | models | {"PYTHONHASHSEED": str(job.seed)}
        command = [sys.executable, "-P", "-m", "clew.workshop.trials.worker"]
        with tempfile.TemporaryFile() as given, job.file(LOG).open("ab") as log:
            given.write(msgspec.json.encode(job))
            given.seek(0)
            self._child = subprocess.Popen(
                command, stdin=given, stdout=log, stderr=log, env=env, start_new_session=True
            )

    def spent(self) -> tuple[Bill, float]:
        """Return its bill, and the seconds for which its agent has been at work."""
        seconds = 0.0
        with suppress(FileNotFoundError):
            seconds = time.time() - self.job.file(STARTED).stat().st_mtime
        return self.job.stored_bill(), seconds

    def poll(self, limit_passed: str) -> TrialResult | None:
        """Return its result, once it has ended or has had to be ended."""
        (bill, seconds), allowed, code = self.spent(), self.job.spec.agent.seconds, self._child.poll()
        if code is not None:
            result = self.job.result("agent failed" if seconds else "not run", problem=f"its process ended with {code}")
        elif seconds > allowed:
            result = self.job.result("timed out", problem=f"it took over {allowed:g} s")
        elif seconds and limit_passed:
            result = self.job.result("not run", problem=f"it was stopped at the budget of {limit_passed}")
        else:
            return None
        self.kill()
        if not self.job.stored_result():
            self.job.finish(structs.replace(result, bill=bill, seconds=seconds))
        return self.job.stored_result()

    def kill(self) -> None:
        """Kill it with whatever it started. Anyone may have written to its log, so secrets are masked there now."""
        kill_group(self._child, self._child.pid)
        log = self.job.file(LOG)
        log.write_text(mask(log.read_text(encoding="utf-8", errors="replace")), encoding="utf-8")


@dataclass
class Experiment:
    """One command's trials on one split of a spec. They share the spec's budget with those that it reuses."""

    store: Store
    spec: Spec
    split: Split = "search"
    parallel: int = 1
    progress: TrialProgress = lambda *_: nullcontext(lambda: None)
    stopped: str = ""  # why, if some trials were not run
    uses: HeldOutUses | None = None  # once this use of the held-out tasks is counted
    # These three are by a trial's folder.
    _results: dict[str, TrialResult] = field(default_factory=dict)
    _spent: dict[str, tuple[Bill, float]] = field(default_factory=dict)  # with the agent's seconds
    _started: set[str] = field(default_factory=set)

    @property
    def folder(self) -> Path:
        return self.store.private_folder("workshop") / self.spec.name / self.split

    def tasks(self) -> list[Task]:
        return load_tasks(self.store, self.spec, self.split)

    def schedule(self, tasks: Sequence[Task], arms: Sequence[Arm], repeats: int = 1) -> list[TrialJob]:
        """Return every arm on every task, in an order that favours no arm and leaves few pairs open if it stops."""
        spec, store, dice = self.spec, self.store, random.Random(self.spec.seed)
        if not tasks:
            raise ClewError(f"{spec.name} has no {self.split} tasks; `clew spec check` shows how they are split")
        if (count := len(tasks) * len(arms) * repeats) > MOST_TRIALS:
            raise ClewError(f"that is {count:,} trials, and {MOST_TRIALS:,} is the most; lower --repeats or --limit")
        if any(arm.policy == ORACLE for arm in arms) and not any(task.evidence for task in tasks):
            raise ClewError(f"the arm `oracle` hands over a task's evidence, and {spec.name} has none; leave it out")
        ordered = sorted(tasks, key=lambda task: (task.cluster, task.id))
        sources = [list(group) for _, group in groupby(ordered, lambda task: task.cluster)]
        blocks = [source[i : i + BLOCK] for source in sources for i in range(0, len(source), BLOCK)]
        past_of = per_history(tasks, lambda history: fingerprint(history, store.settings.encoder))
        shared, trials, jobs = self._shared_digest(), self.folder / "trials", []
        for repeat in range(repeats):
            for block in dice.sample(blocks, len(blocks)):
                for arm, task in product(dice.sample(arms, len(arms)), block):
                    limits = (spec.candidates.seconds, spec.candidates.megabytes) if arm.harness.code else ()
                    own = arm.harness, arm.policy, source_of(spec, arm.policy), *limits, arm.dose, arm.lessons
                    past, seed = past_of(task), int(fingerprint(spec.seed, task.id, repeat), 16) % 2**31
                    name = fingerprint(shared, own, structs.replace(task, history=[]), past, seed)
                    places = trials / name, store.cache_folder(Cache.WORKSHOP) / past, store.home
                    jobs.append(TrialJob(spec, arm, task, repeat, seed, *map(str, places)))
        return jobs

    def _shared_digest(self) -> str:
        """Return a digest of what all arms share. The text of the user's own files may change an outcome."""
        spec, (agent, oracle) = self.spec, self.spec.conditions()
        library = sorted(spec.path(agent.library).rglob("*.md")) if agent.library else []
        texts = [source_of(spec, name) for name in (*agent.command, agent.callable, *oracle.command, oracle.callable)]
        texts += [file.read_bytes() for file in library]
        return fingerprint(agent, oracle, self.store.settings.encoder, texts, version("clew-memory"))

    def load(self, jobs: Sequence[TrialJob]) -> list[TrialResult]:
        """Take up what earlier commands left of these trials, and return the results. All that they spent counts."""
        for job in jobs:
            result, bill = job.stored_result(), job.stored_bill()
            if result and result.score is not None:
                self._results[job.folder] = result
            if bill.requests or job.folder in self._results:
                self._spent[job.folder] = bill, result.seconds if result else 0
        return self.results(jobs)

    def results(self, jobs: Sequence[TrialJob]) -> list[TrialResult]:
        """Return the results so far. Two arms that are the same share their trials, so each takes its job's arm."""
        done = (job for job in jobs if job.folder in self._results)
        return [structs.replace(self._results[job.folder], arm=job.arm.name) for job in done]

    def forecast(self, jobs: Sequence[TrialJob], arms: Sequence[str], known: Sequence[TrialResult]) -> Forecast:
        """Run nothing, and forecast these trials from `known` results of the same arms. The first is the baseline."""
        self.load(jobs)
        done = {job.folder: self._results[job.folder] for job in jobs if job.folder in self._results}
        return forecast_trials(jobs, done, known, arms, self.parallel)

    def count_use(self, purpose: str, what: str, jobs: Sequence[TrialJob]) -> None:
        """Count these trials as one use, if they are held out. Call it before the first, which it may refuse."""
        if self.split == "held-out":
            self.uses = count_held_out_use(self.store, purpose, what, jobs)

    def run(
        self, jobs: Sequence[TrialJob], label: str = "Trials", ends_all: Callable[[TrialResult], str] = lambda _: ""
    ) -> list[TrialResult]:
        """Run those that have no score yet. At Ctrl-C those under way may end, and at a second they are killed."""
        self.load(jobs)
        distinct = {job.folder: job for job in jobs}
        waiting = deque(job for folder, job in distinct.items() if folder not in self._results)
        running: list[_Worker] = []
        self.stopped, broken = "", 0

        def work() -> None:
            nonlocal broken
            while running or (waiting and not self.stopped):
                self._start(waiting, running)
                time.sleep(POLL_SECONDS)
                for job, result in self._collect(running):
                    advance()
                    broken = 0 if result.score is not None else broken + 1
                    self.stopped = ends_all(result) or self.stopped
                    if limit := self.limit_ahead(0):
                        self.stopped = f"the budget of {limit} is spent"
                    elif broken >= BROKEN_IN_A_ROW:
                        raise ClewError(f"trials fail to run: {result.problem} (see {job.file(LOG)})")

        with self.progress(label, len(distinct), len(distinct) - len(waiting)) as advance, suppress(KeyboardInterrupt):
            try:
                work()
            except KeyboardInterrupt:
                self.stopped = INTERRUPTED
                print("Waiting for the trials under way. Ctrl-C again stops them.", file=sys.stderr)
                work()
            finally:
                for process in running:
                    process.kill()
        return self.results(jobs)

    def _start(self, waiting: deque[TrialJob], running: list[_Worker]) -> None:
        while waiting and len(running) < self.parallel and not self.stopped:
            if limit := self.limit_ahead(1, len(running), again=waiting[0].folder in self._spent):
                self.stopped = "" if running else f"the budget of {limit} is spent"
                return
            running.append(process := _Worker(waiting.popleft(), self.store))
            self._spent[process.job.folder] = process.spent()
            self._started.add(process.job.folder)

    def _collect(self, running: list[_Worker]) -> Iterator[tuple[TrialJob, TrialResult]]:
        for process in list(running):
            job = process.job
            self._spent[job.folder] = process.spent()
            if result := process.poll(self.limit_ahead(0)):
                running.remove(process)
                self._results[job.folder], self._spent[job.folder] = result, (job.stored_bill(), result.seconds)
                yield job, result

    def spent(self) -> dict[str, float]:
        """Return what has been spent, in the budget's own units."""
        return budget_units(self.spec, list(self._spent.values()))

    def limit_ahead(self, more: int, running: int = 0, *, again: bool = False) -> str:
        """Return the limit that so many more trials would pass, if they and those running spend as others did."""
        spent = self.spent()
        growth = 1 + (running + more) / max(spent["trials"] - running, 1)
        expected = {name: amount * growth for name, amount in spent.items()}
        expected["trials"] = spent["trials"] + (0 if again else more)
        return next(iter(limits_passed(self.spec, expected)), "")

    def report(self, jobs: Sequence[TrialJob], arms: Sequence[str]) -> ComparisonReport:
        """Sum up these trials. The first of `arms` is the baseline."""
        trials: dict[str, dict[str, list[str]]] = {arm: {} for arm in arms}
        for job in jobs:
            trials[job.arm.name].setdefault(mask_id(job.task.id), []).append(job.name)
        results = sorted(self.results(jobs), key=lambda result: arms.index(result.arm))
        planned = {job.folder for job in jobs}
        scored = planned & {folder for folder, result in self._results.items() if result.score is not None}
        return ComparisonReport(
            time=now(),
            spec=self.spec.name,
            model=self.spec.agent.model,
            window=self.spec.agent.window,
            split=self.split,
            tasks=len(trials[arms[0]]),
            sources=len({job.task.cluster for job in jobs}),
            repeats=max(job.repeat for job in jobs) + 1,
            planned=len(planned),
            scored=len(scored),
            reused=len(scored - self._started),
            partial=scored < planned,
            stopped=self.stopped if scored < planned else "",
            problem=next((result.problem for result in results if result.score is None), ""),
            comparison=compare_results(results, arms[0], self.spec),
            file=str(self.folder / "reports" / f"{fingerprint(arms, trials)}.json"),
            traces=str(self.folder / "trials"),
            trials=trials,
        )
