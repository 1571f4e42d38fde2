"""`clew calibrate`: measure which dose of lessons a model should get.

In a round, every task is tried once under each dose. Rounds go on until `choose_dose` can tell.
"""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cmp_to_key
from itertools import chain, product
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from clew.errors import ClewError
from clew.formats.messages import read_message
from clew.ledger.speakers import evidence, is_preamble
from clew.library import doses
from clew.library.document import Document
from clew.library.doses import DOSES, Calibration, Dose, Measured, read_calibrations, serve, wordings
from clew.library.entry import LESSON
from clew.library.lessons import Lesson, Outcomes
from clew.memory import Memory
from clew.store.secrets.masking import mask
from clew.store.store import Store
from clew.store.traces import Traces
from clew.upkeep.lessons.extract import FindingsCache
from clew.window.dose import FULL_LIMIT, WINDOW_SHARE
from clew.window.meter import DEFAULT_METER
from clew.workshop.spec.check import require_valid
from clew.workshop.spec.oracles import plain_words
from clew.workshop.spec.schema import Task, fingerprint, per_history
from clew.workshop.spec.tasks import sample_tasks
from clew.workshop.statistics import COST, RISK, SUCCESS, Measure, estimate, paired, price_measure, trials_of
from clew.workshop.trials.experiment import ComparisonReport, Experiment
from clew.workshop.trials.forecast import Forecast
from clew.workshop.trials.trial import Arm, TrialJob, TrialResult, load_file, save_file, stored_reports

MARGIN = 0.05  # of success, unless the user sets another; half of it would take four times the trials
EARLY_SHARE = 0.1  # of the risk, for all the rounds before the last, which so keeps nearly all its power
AMPLE_RISK = 0.005  # what would pass at this risk as it stands passes at the real one about four times in five
GROWTHS = (2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 50)  # times as many tasks, which a forecast tries in turn
STRETCH = 16  # tasks that a dose runs in a row, so that a server can reuse the prefix which holds the dose
DISTINCTIVE_WORDS = 5  # a shorter text, such as "try again", lies within many that have nothing to do with it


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
    trials: ComparisonReport  # the doses against `none`, in the rounds that began. Its `file` is where all this is

    def calibration(self, dose: Dose) -> Calibration:
        """Return what is kept of it among the doses."""
        trials, measured = self.trials, {}
        for each in DOSES:
            arm = trials.comparison.arm(each)
            gain = arm.differences.get("success")
            shares = arm.success, *((gain.mean, gain.low, gain.high) if gain else (0, 0, 0))
            success, mean, low, high = (round(share or 0, 4) for share in shares)
            measured[each] = Measured(success, mean, low, high, round(arm.tokens or 0), round(arm.cost or 0))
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
            measured=measured,
        )


class DoseComparison:
    """The trials of one calibration. Making it checks everything, and spends nothing on an agent."""

    def __init__(
        self, experiment: Experiment, margin: float = MARGIN, repeats: int = 4, limit: int | None = None
    ) -> None:
        store, spec = experiment.store, experiment.spec
        if not 0 < margin < 1:
            raise ClewError(f"--margin {margin:g} must lie between 0 and 1; five points are 0.05")
        if not spec.agent.model:
            raise ClewError(f"a dose is measured for a model, and {spec.name} names none; give --model")
        if spec.candidates.start.policy == "none":
            raise ClewError(f"{spec.name} starts from the policy none, which sends no dose; change candidates.start")
        require_valid(store, spec, searching=False)
        read_calibrations(store)  # so that a broken file is found before the trials are paid for
        with Memory(store.home) as memory:
            lessons = [lesson for lesson in memory.stock.all() if lesson.status == "active"]
            if not lessons:
                raise ClewError("there is no active lesson to dose; run `clew learn`, and see `clew lessons`")
            asked, self._unchecked = _asked_before(lessons, memory.traces)
        tasks = experiment.tasks()
        seen = _sources_among(tasks, asked)
        self.left_out = [task.id for task in tasks if task.cluster in seen]
        if tasks and len(self.left_out) == len(tasks):
            raise ClewError(f"the lessons came from every {experiment.split} task of {spec.name}; add other tasks")
        tasks = sample_tasks([task for task in tasks if task.cluster not in seen], spec.seed, limit=limit)
        self._experiment, self._margin, self._lessons = experiment, margin, lessons
        self.rounds = schedule_rounds(experiment, tasks, lessons, repeats)

    def forecast(self) -> Forecast:
        jobs = list(chain(*self.rounds))
        return self._experiment.forecast(jobs, DOSES, self._experiment.load(jobs))

    def run(self) -> CalibrationReport:
        """Run rounds, and write the dose if they tell. One cut short is not read: the risk is shared by whole ones."""
        experiment, margin, cost = self._experiment, self._margin, price_measure(self._experiment.spec)
        experiment.count_use("calibrate", experiment.spec.agent.model, list(chain(*self.rounds)))
        jobs: list[TrialJob] = []
        for number, more in enumerate(self.rounds, 1):
            experiment.run(more, f"Round {number}")
            jobs += more
            results, trials = experiment.results(jobs), experiment.report(jobs, DOSES)
            delivered = trials.partial or _is_delivered(results)
            can_tell = delivered and not trials.partial
            dose = choose_dose(results, margin, len(self.rounds), cost) if can_tell else None
            if dose or not can_tell:
                break
        growth = growth_needed(results, margin, cost) if can_tell and not dose else None
        name = fingerprint(margin, len(self.rounds), sorted(job.name for job in self.rounds[0]))
        file = experiment.folder / "calibrations" / f"{name}.json"
        report = CalibrationReport(
            dose=dose,
            margin=margin,
            most_repeats=len(self.rounds),
            needs=Shortfall((growth - 1) * trials.tasks, (growth - 1) * trials.planned) if growth else None,
            delivered=delivered,
            lessons=wordings(self._lessons),
            left_out=self.left_out,
            unchecked=self._unchecked,
            trials=structs.replace(trials, file=str(file)),
        )
        if dose:
            doses.keep(experiment.store, report.calibration(dose))
        save_file(file, report)
        return report


def stored_calibrations(store: Store) -> dict[str, CalibrationReport]:
    """Return every calibration's report by its id, newest first."""
    return stored_reports(store, "calibrations", CalibrationReport)


def choose_dose(results: Sequence[TrialResult], margin: float, rounds: int, cost: Measure = COST) -> Dose | None:
    """Choose a dose after a whole round, out of `rounds` at most. Return None if the trials cannot tell."""
    is_last = max(result.repeat for result in results) + 1 == rounds
    early = RISK * EARLY_SHARE * (rounds > 1)
    return _cheapest_close(results, margin, cost, RISK - early if is_last else early / (rounds - 1), is_last)


def growth_needed(results: Sequence[TrialResult], margin: float, cost: Measure = COST) -> int | None:
    """Return how many times as many tasks would probably tell, if they went as these did."""
    return next((times for times in GROWTHS if _cheapest_close(results, margin, cost, AMPLE_RISK, True, times)), None)


def _cheapest_close(
    results: Sequence[TrialResult], margin: float, cost: Measure, risk: float, is_last: bool, times: int = 1
) -> Dose | None:
    """Return the cheapest dose that is shown to be within the margin of every other, so its tests share no risk.

    One that is neither shown to be close nor ruled out blocks the dearer ones: doubt is no reason to pay more.
    """
    trials = {dose: trials_of(results, dose) for dose in DOSES}

    def dearer(one: Dose, other: Dose) -> int:
        """Order two doses. A larger one goes first only if it is shown to cost less, as when it shortens runs."""
        if DOSES.index(one) < DOSES.index(other):
            return -dearer(other, one)
        extra = paired(trials[one], trials[other], cost)
        return -1 if extra[0] and (ends := estimate(*extra).interval()) and ends[1] < 0 else 1

    for dose in sorted(DOSES, key=cmp_to_key(dearer)):
        gaps = [paired(trials[other], trials[dose], SUCCESS) for other in DOSES if other != dose]
        leads = [estimate(clusters * times, unseen, tail) for clusters, unseen, tail in gaps]
        ends = [(lead.mean, *interval) for lead in leads if (interval := lead.interval(risk))]
        if ends and all(high < margin for _, _, high in ends):
            return dose
        if not any(low > margin or (is_last and low > 0 and mean > margin) for mean, low, _ in ends):
            break
    return None


def _is_delivered(results: Sequence[TrialResult]) -> bool:
    """Return whether the doses reached the model; if not, a tie says nothing. An unmetered agent is believed."""
    none, full = (
        {key: (one.bill.tokens_in, one.bill.added) for key, one in trials_of(results, dose).items()}
        for dose in ("none", "full")
    )
    return none != full or not any(result.bill.requests for result in results)


def schedule_rounds(
    experiment: Experiment, tasks: Sequence[Task], lessons: Sequence[Lesson], repeats: int
) -> list[list[TrialJob]]:
    """Return each round's trials. Every arm has all the lessons in its store, where recall and the coach find them."""
    spec, names_file = experiment.spec, experiment.folder / "names.json"

    def schedule(**changes: Any) -> list[TrialJob]:
        files = {lesson.ref: _lesson_file(structs.replace(lesson, **changes)) for lesson in lessons}
        arms = [Arm(dose, spec.candidates.start, dose=dose, lessons=files) for dose in DOSES]
        return experiment.schedule(tasks, arms, repeats)

    room = min(WINDOW_SHARE * (spec.agent.window or math.inf), FULL_LIMIT)
    text_of = cache(lambda dose, prompt: serve(dose, lessons, prompt, room, DEFAULT_METER.count).text)
    # Each `clew learn` changes support and topics, and so a trial's name, though they reach a model only through its
    # dose. So a trial takes the folder of the first that had the same words and the same dose.
    names, jobs = load_file(names_file, dict[str, str]) or {}, {}
    for job, by_words in zip(schedule(), schedule(support=0, topics=()), strict=True):
        text = (
            text_of(job.arm.dose, job.task.prompt if job.arm.dose == "curated" else "")
            if job.arm.dose != "none"
            else ""
        )
        folder = Path(job.folder).with_name(names.setdefault(fingerprint(by_words.name, text), job.name))
        jobs[job.repeat, job.arm.name, job.task.id] = structs.replace(job, folder=str(folder))
    save_file(names_file, names)
    # An empty dose is no dose. Only with the built-in agent is the prompt surely what a dose is chosen for.
    for task, repeat in product(tasks if spec.agent.is_built_in and not spec.agent.library else (), range(repeats)):
        if not (task.conversation or text_of("curated", task.prompt)):
            curated, none = jobs[repeat, "curated", task.id], jobs[repeat, "none", task.id]
            jobs[repeat, "curated", task.id] = structs.replace(curated, folder=none.folder)
    dice, rounds = random.Random(spec.seed), []
    for repeat in range(repeats):
        ids = list(dict.fromkeys(id for own, _, id in jobs if own == repeat))
        stretches = [product(dice.sample(DOSES, len(DOSES)), ids[i : i + STRETCH]) for i in range(0, len(ids), STRETCH)]
        rounds.append([jobs[repeat, dose, id] for dose, id in chain(*stretches)])
    return rounds


def _lesson_file(lesson: Lesson) -> str:
    """Return a lesson's file without how it was learnt and how it has fared, which nothing in a trial reads."""
    steady = structs.replace(lesson, because="", runs=(), shown=Outcomes(), tallies=(), suspicion="")
    return Document().with_body(lesson.body).with_fields({LESSON: steady.field}).encode().decode()


def _asked_before(lessons: Sequence[Lesson], traces: Traces) -> tuple[set[str], int]:
    """Return what users said in the runs behind these lessons, and how many lessons have runs that are not here."""
    found = defaultdict(set)  # a lesson names only its latest runs, and what `clew learn` has read gives the others
    for reading in FindingsCache(traces.store).all():
        for finding in (*reading.findings, *reading.guidelines):
            found[finding.subject].add(reading.run)
    runs, unchecked = set(), 0
    for lesson in lessons:
        named = {*lesson.runs, *found[lesson.subject], *(source.ref.rpartition(":")[0] for source in lesson.sources)}
        runs |= (here := {run for run in named if run and traces.exists(run)})
        unchecked += len(here) < lesson.support
    asked: set[str] = set()
    for run in runs:
        with (trace := traces.get(run)).reading():
            asked.update(_words(step.text for step in trace.path if step.role == "user"))
    return asked, unchecked


def _sources_among(tasks: Sequence[Task], asked: set[str]) -> set[str]:
    """Return the sources with a task that was asked before. On those, a lesson may simply hold the answer."""

    def holds(whole: str, part: str) -> bool:  # either may have been put in a template
        return part in whole and len(part.split()) >= DISTINCTIVE_WORDS

    def was_asked(texts: Iterable[str]) -> bool:
        """Look at the first text alone: later turns, such as "go on", are alike in all conversations."""
        text = next(_words(texts), None)
        return text is not None and (text in asked or any(holds(text, one) or holds(one, text) for one in asked))

    opened = per_history(tasks, lambda past: was_asked(read_message(x).step.text for x in past if x["role"] == "user"))
    return {task.cluster for task in tasks if opened(task) or was_asked([task.prompt])}


def _words(texts: Iterable[str]) -> Iterator[str]:
    """Yield the user's own words in each text, masked as a trace is."""
    return (f" {words} " for text in texts if not is_preamble(text) and (words := plain_words(mask(evidence(text)))))
