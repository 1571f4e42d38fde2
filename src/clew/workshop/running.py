"""Running trials: several at once, each in a process of its own, and none twice."""

import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec import structs

from clew.errors import ClewError
from clew.trace.masking import mask
from clew.trace.settings import Settings
from clew.workshop import trial
from clew.workshop.budgeting import Purse
from clew.workshop.metering import read_bill
from clew.workshop.processes import kill_group
from clew.workshop.trial import Job, Result, result_of

POLL_SECONDS = 0.02
BROKEN_IN_A_ROW = 3  # trials without a score, after which the set-up is taken to be broken
INTERRUPTED = "it was interrupted"

# Is given a label, the number of trials and how many are done already. It gives what to call as each further one ends.
Progress = Callable[[str, int, int], AbstractContextManager[Callable[[], None]]]


@dataclass
class Sitting:
    """What one command did with a schedule of trials. A later one takes up what it left."""

    results: dict[str, Result] = field(default_factory=dict)  # by the trial's folder
    reused: int = 0
    stopped: str = ""  # why, if some trials were not run

    def of(self, jobs: Sequence[Job]) -> list[Result]:
        """Two arms that are the same share their trials, so each result takes its job's arm."""
        return [
            structs.replace(self.results[job.folder], arm=job.arm.name) for job in jobs if job.folder in self.results
        ]


def stored(jobs: Sequence[Job], purse: Purse) -> Sitting:
    """The trials that have been scored already. All that any has spent goes into the purse."""
    sitting = Sitting()
    for job in jobs:
        result = trial.load(Path(job.folder, trial.RESULT), Result)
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
    reason_to_stop: Callable[[Result], str | None] = lambda _: None,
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
        if (earlier := trial.load(self._folder / trial.RESULT, Result)) is None or earlier.score is None:
            (self._folder / trial.RESULT).unlink(missing_ok=True)
        (self._folder / trial.STARTED).unlink(missing_ok=True)
        models = {"CLEW_ENCODER": settings.encoder, "CLEW_RERANKER": settings.reranker, "PYTHONHASHSEED": str(job.seed)}
        with tempfile.TemporaryFile() as given, (self._folder / trial.LOG).open("ab") as log:
            given.write(msgspec.json.encode(job))
            given.seek(0)
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "clew.workshop.worker"],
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

    def poll(self, passed: str | None) -> Result | None:
        """Its result, once it has ended or has had to be ended."""
        (bill, seconds), limit = self.spent(), self.job.spec.agent.seconds
        status = self._child.poll()
        if status is None and seconds <= limit and not (passed and seconds):
            return None
        self.kill()
        if result := trial.load(self._folder / trial.RESULT, Result):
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
