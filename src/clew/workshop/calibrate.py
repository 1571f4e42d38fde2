"""`clew calibrate`: measure which dose of lessons a model should get."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from functools import cmp_to_key
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, structs

from clew.errors import ClewError
from clew.formats.messages import read_message
from clew.ledger.speakers import evidence, is_preamble
from clew.library import doses as calibrations
from clew.library.document import Document
from clew.library.doses import DOSES, Calibration, Dose, Measured
from clew.library.entry import LESSON
from clew.library.lessons import Lesson, Outcomes
from clew.recall.lessons import serve
from clew.shared import Shared
from clew.store.secrets.masking import mask
from clew.store.store import Store
from clew.store.traces import Traces
from clew.upkeep.lessons.findings import readings
from clew.window.dose import FULL_LIMIT, WINDOW_SHARE
from clew.window.meter import DEFAULT_METER
from clew.workshop.compare import ComparisonReport, report_on
from clew.workshop.spec.schema import Spec, Split, Task
from clew.workshop.spec.tasks import conversation, load_tasks
from clew.workshop.statistics import MEASURES, RISK, Measure, Sample, Summary, Trials, estimate, paired
from clew.workshop.trials import trial
from clew.workshop.trials.agents import normal
from clew.workshop.trials.experiment import (
    Progress,
    Purse,
    Sitting,
    require_schedulable,
    run_trials,
    schedule,
    split_folder,
)
from clew.workshop.trials.trial import Arm, Job, TrialResult, fingerprint, load, save

MARGIN = 0.05  # of success, unless the user sets another; half of it would take four times the trials
EARLY_SHARE = 0.1  # of the risk, for all the rounds before the last, which so keeps nearly all its power
AMPLE_RISK = 0.005  # what would pass at this risk as it stands passes at the real one about four times in five
GROWTHS = (2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 50)  # times as many tasks, which a forecast tries in turn
Gaps = Mapping[tuple[Dose, Dose], Sample]  # the first dose's success less the second's


def choose_dose(
    results: Sequence[TrialResult], margin: float, rounds: int, cost: Measure = MEASURES["cost"]
) -> Dose | None:
    """After a whole round, out of `rounds` at most. None if the trials cannot tell."""
    trials, is_last = _by_dose(results), max(result.repeat for result in results) + 1 == rounds
    early = RISK * EARLY_SHARE * (rounds > 1)
    risk = RISK - early if is_last else early / (rounds - 1)
    return _chosen(_cheapest_first(trials, cost), _gaps(trials), margin, risk, is_last)


def growth_needed(results: Sequence[TrialResult], margin: float, cost: Measure = MEASURES["cost"]) -> int | None:
    """How many times as many tasks would probably tell, if they went as these did. None if no such number would."""
    trials = _by_dose(results)
    order, gaps = _cheapest_first(trials, cost), _gaps(trials)
    for growth in GROWTHS:
        grown = {pair: gap._replace(clusters=gap.clusters * growth) for pair, gap in gaps.items()}
        if _chosen(order, grown, margin, AMPLE_RISK, is_last=True):
            return growth
    return None


def _chosen(order: Sequence[Dose], gaps: Gaps, margin: float, risk: float, is_last: bool) -> Dose | None:
    """A dose has to pass against every other, so its tests need not share the risk.

    One that is neither shown to be close nor ruled out blocks the dearer ones: doubt is no reason to pay more.
    """
    estimates = {pair: estimate(*gap) for pair, gap in gaps.items()}
    for dose in order:
        leads = [estimates[other, dose] for other in order if other != dose]
        ends = [(lead.mean, *interval) for lead in leads if (interval := lead.interval(risk))]
        if ends and all(high < margin for _, _, high in ends):
            return dose
        if not any(low > margin or (is_last and low > 0 and mean > margin) for mean, low, _ in ends):
            break
    return None


def _cheapest_first(trials: Mapping[Dose, Trials], cost: Measure) -> list[Dose]:
    """A larger dose goes first only if it is shown to cost less, as when it shortens runs."""

    def is_cheaper(larger: Dose, smaller: Dose) -> bool:
        extra = paired(trials[larger], trials[smaller], cost)
        ends = estimate(*extra).interval() if extra.clusters else None
        return ends is not None and ends[1] < 0

    def compare(one: Dose, other: Dose) -> int:
        if DOSES.index(one) < DOSES.index(other):
            return -compare(other, one)
        return -1 if is_cheaper(one, other) else 1

    return sorted(DOSES, key=cmp_to_key(compare))


def _by_dose(results: Sequence[TrialResult]) -> dict[Dose, Trials]:
    return {dose: {(one.task, one.repeat): one for one in results if one.arm == dose} for dose in DOSES}


def _gaps(trials: Mapping[Dose, Trials]) -> Gaps:
    return {(a, b): paired(trials[a], trials[b], MEASURES["success"]) for a, b in permutations(DOSES, 2)}


TELLING_WORDS = 5  # a shorter text, such as "try again", lies within many that have nothing to do with it


class Sifted(NamedTuple):
    tasks: list[Task]
    left_out: list[str]  # ids
    unchecked: int  # lessons with a supporting run that this store cannot show


def sift(tasks: Sequence[Task], lessons: Sequence[Lesson], traces: Traces) -> Sifted:
    """A task takes the others of its source with it, since they are not independent of it."""
    supporting = _supporting(lessons, traces)
    runs = {run for run in set().union(*supporting) if traces.exists(run)}
    said = {text for run in runs for text in _asked_in(traces, run)}
    histories = {id(task.history): task for task in tasks}
    seen = {key for key, task in histories.items() if _is_among(_opening(task), said)}
    tainted = {task.cluster for task in tasks if id(task.history) in seen or _is_among(_plain([task.prompt]), said)}
    return Sifted(
        [task for task in tasks if task.cluster not in tainted],
        [task.id for task in tasks if task.cluster in tainted],
        sum(len(own & runs) < lesson.support for lesson, own in zip(lessons, supporting, strict=True)),
    )


def _supporting(lessons: Sequence[Lesson], traces: Traces) -> list[set[str]]:
    """The runs behind each. A lesson names only its latest, and what `clew learn` has read gives the earlier ones."""
    found = defaultdict(set)
    for reading in readings(traces.store):
        for finding in (*reading.findings, *reading.guidelines):
            found[finding.subject].add(reading.run)
    return [
        {*lesson.runs, *found[lesson.subject], *(source.ref.rpartition(":")[0] for source in lesson.sources)} - {""}
        for lesson in lessons
    ]


def _asked_in(traces: Traces, run: str) -> list[str]:
    with (trace := traces.get(run)).reading():
        return _plain(step.text for step in trace.path if step.role == "user")


def _opening(task: Task) -> list[str]:
    """What its history began with. Later turns, such as "go on", are alike in all conversations."""
    return _plain(read_message(message).step.text for message in task.history if message.get("role") == "user")[:1]


def _plain(texts: Iterable[str]) -> list[str]:
    """Masked, as a trace is."""
    return [f" {words} " for text in texts if not is_preamble(text) and (words := normal(mask(evidence(text))))]


def _is_among(texts: Sequence[str], said: set[str]) -> bool:
    """Either may have been put in a template."""
    return any(text in said or any(_holds(text, other) or _holds(other, text) for other in said) for text in texts)


def _holds(whole: str, part: str) -> bool:
    return part in whole and len(part.split()) >= TELLING_WORDS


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
    trials: ComparisonReport  # the doses against `none`. Its `file` is where all this is kept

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


def keep_report(report: CalibrationReport) -> None:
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
        if dose := choose_dose(results, margin, len(rounds), cost):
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
        trials=structs.replace(trials, file=str(Path(trials.traces).with_name(FOLDER) / f"{name}.json")),
    )
    if dose:
        calibrations.keep(store, report.calibration(dose))
    keep_report(report)
    return report


def _cost(spec: Spec) -> Measure:
    """Dollars count the replies too, so they decide where the spec has prices."""
    return Measure(lambda result: result.bill.dollars(spec)) if spec.agent.is_priced else MEASURES["cost"]


def _is_delivered(results: Sequence[TrialResult]) -> bool:
    """Doses that never reached the model tie, which says nothing of the model. An unmetered agent is believed."""
    none, full = (
        {(one.task, one.repeat): (one.bill.tokens_in, one.bill.added) for one in results if one.arm == dose}
        for dose in ("none", "full")
    )
    return none != full or not any(result.bill.requests for result in results)


STRETCH = 16  # tasks that a dose runs in a row, so that a server can reuse the prefix which holds the dose
NAMES = "names.json"  # beside a split's trials: the folder of each, by a digest of what its model is sent


def rounds_of(
    store: Store, spec: Spec, split: Split, tasks: Sequence[Task], lessons: Sequence[Lesson], repeats: int
) -> list[list[Job]]:
    """The lessons come best first. Every arm has them in its store, where recall and the coach find them, as in use."""
    require_schedulable(spec, split, tasks, len(DOSES), repeats)
    if spec.candidates.start.policy == "none":
        raise ClewError(f"{spec.name} starts from the policy none, which sends no dose; change candidates.start.policy")

    def scheduled(lessons: Sequence[Lesson]) -> list[Job]:
        files = {lesson.ref: _file(lesson) for lesson in lessons}
        arms = [Arm(dose, spec.candidates.start, dose=dose, lessons=files) for dose in DOSES]
        return schedule(store, spec, split, tasks, arms, repeats)

    # Each `clew learn` changes support and topics, and so a trial's name. They reach a model only through its dose.
    by_words = scheduled([structs.replace(lesson, support=0, topics=()) for lesson in lessons])
    texts = _doses(spec, tasks, lessons)
    keys = [fingerprint(job.name, texts[job.arm.name, job.task.id]) for job in by_words]
    jobs = _where_first_tried(scheduled(lessons), keys, split_folder(store, spec, split) / NAMES)
    bare = {task.id for task in tasks if _is_sent_as_it_is(spec, task) and not texts["curated", task.id]}
    dice = random.Random(spec.seed)
    return [_arranged([job for job in jobs if job.repeat == repeat], bare, dice) for repeat in range(repeats)]


def _doses(spec: Spec, tasks: Sequence[Task], lessons: Sequence[Lesson]) -> dict[tuple[str, str], str]:
    """The text of each dose for each task's prompt, given all the room that the window allows a dose."""
    limit = min(WINDOW_SHARE * (spec.agent.window or math.inf), FULL_LIMIT)
    full = serve("full", lessons, "", limit, DEFAULT_METER.count).text
    texts: dict[tuple[str, str], str] = {}
    for task in tasks:
        curated = serve("curated", lessons, task.prompt, limit, DEFAULT_METER.count).text
        texts |= {("none", task.id): "", ("curated", task.id): curated, ("full", task.id): full}
    return texts


def _where_first_tried(jobs: Sequence[Job], keys: Sequence[str], file: Path) -> list[Job]:
    """Each job takes the folder of the first that had its key."""
    names = load(file, dict[str, str]) or {}
    folders = [Path(job.folder).with_name(names.setdefault(key, job.name)) for job, key in zip(jobs, keys, strict=True)]
    file.parent.mkdir(parents=True, exist_ok=True)
    save(file, names)
    return [structs.replace(job, folder=str(folder)) for job, folder in zip(jobs, folders, strict=True)]


def _file(lesson: Lesson) -> str:
    """Without the records of how it was learnt and how it has fared, which nothing in a trial reads."""
    steady = structs.replace(lesson, because="", runs=(), shown=Outcomes(), tallies=(), suspicion="")
    return Document().with_body(lesson.body).with_fields({LESSON: steady.field}).encode().decode()


def _is_sent_as_it_is(spec: Spec, task: Task) -> bool:
    """Whether its prompt is surely what a dose is chosen for. That can be known only of the built-in agent."""
    return not (spec.agent.command or spec.agent.callable or spec.agent.library or conversation(task.history))


def _arranged(jobs: Sequence[Job], bare: set[str], dice: random.Random) -> list[Job]:
    """An empty dose is no dose, so on the `bare` tasks `curated` shares the trial of `none`."""
    ids = list(dict.fromkeys(job.task.id for job in jobs))
    found = {(job.arm.name, job.task.id): job for job in jobs}
    for id in bare:
        found["curated", id] = structs.replace(found["curated", id], folder=found["none", id].folder)
    stretches = [ids[start : start + STRETCH] for start in range(0, len(ids), STRETCH)]
    return [found[dose, id] for stretch in stretches for dose in dice.sample(DOSES, len(DOSES)) for id in stretch]
