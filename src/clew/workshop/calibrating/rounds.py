"""A calibration's trials. In a round, every task is tried once under each dose."""

import math
import random
from collections.abc import Sequence

from msgspec import structs

from clew.errors import ClewError
from clew.lessons.dose import DOSES
from clew.lessons.lesson import Lesson, Outcomes
from clew.lessons.serving import serve
from clew.library.document import Document
from clew.library.entry import LESSON
from clew.trace.store import Store
from clew.window.meter import Meter
from clew.workshop.scheduling import schedule
from clew.workshop.spec import Spec, Split
from clew.workshop.task import Task
from clew.workshop.tasks import conversation
from clew.workshop.trial import Arm, Job

STRETCH = 16  # tasks that a dose runs in a row, so that a server can reuse the prefix which holds the dose


def rounds_of(
    store: Store, spec: Spec, split: Split, tasks: Sequence[Task], lessons: Sequence[Lesson], repeats: int
) -> list[list[Job]]:
    """Every arm has the lessons in its store, where recall and the coach find them, as they do in use."""
    if spec.candidates.start.policy == "none":
        raise ClewError(f"{spec.name} starts from the policy none, which sends no dose; change candidates.start.policy")
    files = {lesson.ref: _file(lesson) for lesson in lessons}
    arms = [Arm(dose, spec.candidates.start, dose=dose, lessons=files) for dose in DOSES]
    bare = {task.id for task in tasks if _gets_nothing_curated(spec, task, lessons)}
    jobs, dice = schedule(store, spec, split, tasks, arms, repeats), random.Random(spec.seed)
    return [_arranged([job for job in jobs if job.repeat == repeat], bare, dice) for repeat in range(repeats)]


def _file(lesson: Lesson) -> str:
    """Without the records that change at every `clew learn`, which would make every stored trial a different one."""
    steady = structs.replace(lesson, because="", runs=(), shown=Outcomes(), tallies=(), suspicion="")
    return Document().with_body(lesson.body).with_fields({LESSON: steady.field}).encode().decode()


def _gets_nothing_curated(spec: Spec, task: Task, lessons: Sequence[Lesson]) -> bool:
    """This can be known only of the built-in agent, which sends the prompt as it is."""
    if spec.agent.command or spec.agent.callable or spec.agent.library or conversation(task.history):
        return False
    return not serve("curated", lessons, task.prompt, math.inf, Meter().count).text


def _arranged(jobs: Sequence[Job], bare: set[str], dice: random.Random) -> list[Job]:
    """An empty dose is no dose, so on the `bare` tasks `curated` shares the trial of `none`."""
    ids = list(dict.fromkeys(job.task.id for job in jobs))
    found = {(job.arm.name, job.task.id): job for job in jobs}
    for id in bare:
        found["curated", id] = structs.replace(found["curated", id], folder=found["none", id].folder)
    stretches = [ids[start : start + STRETCH] for start in range(0, len(ids), STRETCH)]
    return [found[dose, id] for stretch in stretches for dose in dice.sample(DOSES, len(DOSES)) for id in stretch]
