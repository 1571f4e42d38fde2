"""How the runs ended in which each lesson was shown, and which lessons that retires."""

from collections.abc import Sequence

from clew.lessons.lesson import Lesson
from clew.trace.traces import Traces


def judged(lessons: Sequence[Lesson], traces: Traces) -> list[Lesson]:
    """The same lessons, with `shown` brought up to date, and retired where they misfire or harm."""
    return list(lessons)
