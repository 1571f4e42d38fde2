"""A calibration's report, as it is printed and as it is kept."""

from pathlib import Path

from msgspec import Struct

from clew.lessons.calibrations import Calibration, Measured
from clew.lessons.dose import DOSES, Dose
from clew.trace.store import Store
from clew.workshop import trial
from clew.workshop.comparison import Summary
from clew.workshop.reports import Report

FOLDER = "calibrations"  # beside a split's trials


class Shortfall(Struct, frozen=True):
    """What would probably tell, beyond what has been run: new tasks, and their trials at the same repeats."""

    tasks: int
    trials: int


class CalibrationReport(Struct, frozen=True, kw_only=True):
    """A stored format: add fields with defaults, and never rename one."""

    format: int = 1
    dose: Dose | None  # None if nothing was written
    margin: float
    most_repeats: int
    needs: Shortfall | None  # if the trials are complete and cannot tell, and a likely number would
    delivered: bool  # false if the model was sent no more under `full` than under `none`
    lessons: list[str]  # the `wording` of each
    left_out: list[str]  # the ids of tasks that the lessons came from
    unchecked: int  # lessons with a supporting run that could not be compared with the tasks
    trials: Report  # the doses against `none`, over the rounds that were begun. Its `file` is where all this is kept

    def calibration(self, dose: Dose) -> Calibration:
        trials = self.trials
        return Calibration(
            model=trials.model,
            spec=trials.spec,
            dose=dose,
            time=trials.time,
            window=trials.window or 0,
            margin=self.margin,
            tasks=trials.tasks,
            trials=trials.scored,
            lessons=self.lessons,
            measured={each: _measured(trials.comparison.arm(each)) for each in DOSES},
        )


def keep(report: CalibrationReport) -> None:
    """A resumed calibration replaces its own earlier report."""
    (file := Path(report.trials.file)).parent.mkdir(parents=True, exist_ok=True)
    trial.save(file, report)


def kept(store: Store) -> list[CalibrationReport]:
    """Newest first."""
    found = (trial.load(file, CalibrationReport) for file in store.private.glob(f"workshop/*/*/{FOLDER}/*.json"))
    return sorted(filter(None, found), key=lambda report: report.trials.time, reverse=True)


def _measured(arm: Summary) -> Measured:
    gain = arm.differences.get("success")
    shares = arm.success, *((gain.mean, gain.low, gain.high) if gain else (0, 0, 0))
    success, mean, low, high = (round(share or 0, 4) for share in shares)
    return Measured(success, mean, low, high, round(arm.tokens or 0), round(arm.cost or 0))
