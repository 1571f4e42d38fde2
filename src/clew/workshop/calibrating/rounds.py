"""A calibration's trials. In a round, every task is tried once under each dose."""

import math
import random
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from clew.errors import ClewError
from clew.lessons.dose import DOSES
from clew.lessons.lesson import Lesson, Outcomes
from clew.lessons.serving import serve
from clew.library.document import Document
from clew.library.entry import LESSON
from clew.trace.store import Store
from clew.window.dosing import FULL_LIMIT, WINDOW_SHARE
from clew.window.meter import UNTAUGHT
from clew.workshop.scheduling import require_schedulable, schedule, split_folder
from clew.workshop.spec import Spec, Split
from clew.workshop.task import Task
from clew.workshop.tasks import conversation
from clew.workshop.trial import Arm, Job, fingerprint, load, save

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
    full = serve("full", lessons, "", limit, UNTAUGHT.count).text
    texts: dict[tuple[str, str], str] = {}
    for task in tasks:
        curated = serve("curated", lessons, task.prompt, limit, UNTAUGHT.count).text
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
