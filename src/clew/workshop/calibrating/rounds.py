"""A calibration's trials. In a round, every task is tried once under each dose."""

import math
import random
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from clew.errors import ClewError
from clew.lessons.dose import DOSES
from clew.lessons.lesson import Lesson, Outcomes
from clew.lessons.serving import CORE_SUPPORT, serve
from clew.library.document import Document
from clew.library.entry import LESSON
from clew.trace.store import Store
from clew.window.meter import UNTAUGHT
from clew.workshop.scheduling import require_schedulable, schedule, split_folder
from clew.workshop.spec import Spec, Split
from clew.workshop.task import Task
from clew.workshop.tasks import conversation
from clew.workshop.trial import Arm, Job, fingerprint, load, save

STRETCH = 16  # tasks that a dose runs in a row, so that a server can reuse the prefix which holds the dose
SUPPORTS = "supports"  # a folder beside a split's trials


def rounds_of(
    store: Store, spec: Spec, split: Split, tasks: Sequence[Task], lessons: Sequence[Lesson], repeats: int
) -> list[list[Job]]:
    """The lessons come best first. Every arm has them in its store, where recall and the coach find them, as in use."""
    require_schedulable(spec, split, tasks, len(DOSES), repeats)
    if spec.candidates.start.policy == "none":
        raise ClewError(f"{spec.name} starts from the policy none, which sends no dose; change candidates.start.policy")
    files = {lesson.ref: _file(lesson) for lesson in _as_first_tried(lessons, split_folder(store, spec, split))}
    arms = [Arm(dose, spec.candidates.start, dose=dose, lessons=files) for dose in DOSES]
    bare = {task.id for task in tasks if _gets_nothing_curated(spec, task, lessons)}
    jobs, dice = schedule(store, spec, split, tasks, arms, repeats), random.Random(spec.seed)
    return [_arranged([job for job in jobs if job.repeat == repeat], bare, dice) for repeat in range(repeats)]


def _as_first_tried(lessons: Sequence[Lesson], folder: Path) -> list[Lesson]:
    """A trial is named by its lessons' files, which hold their support, and that grows at every `clew learn`.

    Support only orders the lessons and picks the core. While it does both as it did, the earlier figures stand in.
    """
    seen = [(one.ref, _file(structs.replace(one, support=0)), one.support >= CORE_SUPPORT) for one in lessons]
    file = folder / SUPPORTS / f"{fingerprint(seen)}.json"
    if len(supports := load(file, list[int]) or []) != len(lessons):
        file.parent.mkdir(parents=True, exist_ok=True)
        save(file, supports := [lesson.support for lesson in lessons])
    return [structs.replace(lesson, support=support) for lesson, support in zip(lessons, supports, strict=True)]


def _file(lesson: Lesson) -> str:
    """Without the records that change at every `clew learn`, which would make every stored trial a different one."""
    steady = structs.replace(lesson, because="", runs=(), shown=Outcomes(), tallies=(), suspicion="")
    return Document().with_body(lesson.body).with_fields({LESSON: steady.field}).encode().decode()


def _gets_nothing_curated(spec: Spec, task: Task, lessons: Sequence[Lesson]) -> bool:
    """This can be known only of the built-in agent, which sends the prompt as it is."""
    if spec.agent.command or spec.agent.callable or spec.agent.library or conversation(task.history):
        return False
    return not serve("curated", lessons, task.prompt, math.inf, UNTAUGHT.count).text


def _arranged(jobs: Sequence[Job], bare: set[str], dice: random.Random) -> list[Job]:
    """An empty dose is no dose, so on the `bare` tasks `curated` shares the trial of `none`."""
    ids = list(dict.fromkeys(job.task.id for job in jobs))
    found = {(job.arm.name, job.task.id): job for job in jobs}
    for id in bare:
        found["curated", id] = structs.replace(found["curated", id], folder=found["none", id].folder)
    stretches = [ids[start : start + STRETCH] for start in range(0, len(ids), STRETCH)]
    return [found[dose, id] for stretch in stretches for dose in dice.sample(DOSES, len(DOSES)) for id in stretch]
