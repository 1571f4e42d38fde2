"""Running rounds until they tell which dose to give, and writing that down."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from msgspec import structs

from clew.errors import ClewError
from clew.lessons import calibrations
from clew.lessons.dose import DOSES, Dose
from clew.lessons.lesson import Lesson
from clew.shared import Shared
from clew.trace.store import Store
from clew.workshop.budgeting import Purse
from clew.workshop.calibrating import reports
from clew.workshop.calibrating.choosing import choose, growth_needed
from clew.workshop.calibrating.origins import Sifted, sift
from clew.workshop.calibrating.reports import CalibrationReport, Shortfall
from clew.workshop.comparison import MEASURES, Measure
from clew.workshop.reports import report_on
from clew.workshop.running import Progress, Sitting, run_trials
from clew.workshop.spec import Spec, Split
from clew.workshop.tasks import load_tasks
from clew.workshop.trial import Job, Result, fingerprint


def lessons_and_tasks(store: Store, spec: Spec, split: Split) -> tuple[list[Lesson], Sifted]:
    """The active lessons, best first, and the tasks that they did not come from."""
    with closing(Shared(store)) as shared:
        if not (lessons := [lesson for lesson in shared.stock.all() if lesson.status == "active"]):
            raise ClewError("there is no active lesson to dose; run `clew learn`, and see `clew lessons`")
        sifted = sift(load_tasks(store, spec, split), lessons, shared.traces)
    if sifted.left_out and not sifted.tasks:
        raise ClewError(f"the lessons came from every {split} task of {spec.name}; add tasks that they did not")
    return lessons, sifted


def calibrate(
    store: Store,
    split: Split,
    rounds: Sequence[Sequence[Job]],
    lessons: Sequence[Lesson],
    sifted: Sifted,
    margin: float,
    parallel: int,
    progress: Progress,
) -> CalibrationReport:
    """A round that is cut short is not looked at, since the risk was shared out among whole ones."""
    spec, whole = rounds[0][0].spec, Sitting()
    purse, cost = Purse(spec), _cost(spec)
    jobs: list[Job] = []
    dose: Dose | None = None
    for number, each in enumerate(rounds, 1):
        sitting = run_trials(each, purse, store.settings, parallel=parallel, progress=progress, label=f"Round {number}")
        jobs += each
        whole = Sitting(whole.results | sitting.results, whole.reused + sitting.reused, sitting.stopped)
        results = [result for result in whole.of(jobs) if result.score is not None]
        if len(results) < len(jobs) or not _is_delivered(results):
            break
        if dose := choose(results, margin, len(rounds), cost):
            break
    trials, delivered = report_on(jobs, whole, split, DOSES), len(results) < len(jobs) or _is_delivered(results)
    growth = growth_needed(results, margin, cost) if delivered and not (dose or trials.partial) else None
    name = fingerprint(margin, len(rounds), sorted(job.name for job in rounds[0]))
    report = CalibrationReport(
        dose=dose,
        margin=margin,
        most_repeats=len(rounds),
        needs=Shortfall((growth - 1) * trials.tasks, (growth - 1) * trials.planned) if growth else None,
        delivered=delivered,
        lessons=calibrations.wordings(lessons),
        left_out=sifted.left_out,
        unchecked=sifted.unchecked,
        trials=structs.replace(trials, file=str(Path(trials.traces).with_name(reports.FOLDER) / f"{name}.json")),
    )
    if dose:
        calibrations.keep(store, report.calibration(dose))
    reports.keep(report)
    return report


def _cost(spec: Spec) -> Measure:
    """Dollars count the replies too, so they decide where the spec has prices."""
    return Measure(lambda result: result.bill.dollars(spec)) if spec.agent.is_priced else MEASURES["cost"]


def _is_delivered(results: Sequence[Result]) -> bool:
    """Doses that never reached the model tie, which says nothing of the model. An unmetered agent is believed."""
    none, full = (
        {(one.task, one.repeat): (one.bill.tokens_in, one.bill.added) for one in results if one.arm == dose}
        for dose in ("none", "full")
    )
    return none != full or not any(result.bill.requests for result in results)
