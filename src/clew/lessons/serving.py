"""A dose as text."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from clew.ledger.voices import LESSONS, block
from clew.lessons.dose import Dose
from clew.lessons.fitting import TEXT_READ, fitting
from clew.lessons.lesson import Lesson

CURATED_LIMIT = 500  # tokens, which is under 5% of an average request in recorded coding runs
CORE_SHARE = 0.6  # of a curated dose, so that what fits the task always has room
CORE_SUPPORT = 3  # runs
FITTED = 5  # lessons that are chosen for the task, at most
Count = Callable[[str], float]


class Serving(NamedTuple):
    text: str = ""
    lessons: Sequence[Lesson] = ()


def serve(dose: Dose, lessons: Sequence[Lesson], task: str, limit: float, count: Count) -> Serving:
    """At most `limit` tokens of these lessons, which come best first."""
    if dose == "full":
        chosen = _taken([], lessons, limit - count(_left_out(len(lessons))), count)
        # By ref, since support changes from day to day and would change the prefix with it.
        return _served(sorted(chosen, key=lambda lesson: lesson.ref), len(lessons) - len(chosen))
    if dose == "curated":
        lessons = _not_of_other_projects(lessons, task)
        limit, fits = min(limit, CURATED_LIMIT), [fit.lesson for fit in fitting(task, lessons)]
        core = _taken([], (lesson for lesson in lessons if lesson.support >= CORE_SUPPORT), CORE_SHARE * limit, count)
        return _served(_taken(core, [lesson for lesson in fits if lesson not in core][:FITTED], limit, count))
    return Serving()


def _not_of_other_projects(lessons: Sequence[Lesson], task: str) -> Sequence[Lesson]:
    """All, if the task names no project. If it does, that project's lesson for a situation displaces a general one."""
    words = set(re.findall(r"[\w-]+", task[:TEXT_READ].lower()))
    named = {project for lesson in lessons for project in lesson.projects if project.lower() in words}
    own = [lesson for lesson in lessons if named.intersection(lesson.projects)]
    covered = {lesson.situation for lesson in own} - {""}
    return [one for one in lessons if not own or one in own or not (one.projects or one.trigger in covered)]


def _taken(chosen: list[Lesson], offered: Iterable[Lesson], limit: float, count: Count) -> list[Lesson]:
    chosen, spent = list(chosen), count(_text(chosen, 0))
    for lesson in offered:
        if spent + (cost := count(f"\n{_item(lesson)}")) <= limit:
            chosen.append(lesson)
            spent += cost
    return chosen


def _served(lessons: list[Lesson], left_out: int = 0) -> Serving:
    return Serving(_text(lessons, left_out), lessons) if lessons else Serving()


def _text(lessons: list[Lesson], left_out: int) -> str:
    return block("note", "\n".join([LESSONS, *map(_item, lessons)]) + (_left_out(left_out) if left_out else ""))


def _item(lesson: Lesson) -> str:
    return "- " + lesson.told.replace("\n", "\n  ")


def _left_out(count: int) -> str:
    return f"\nThere was no room for {count} more."
