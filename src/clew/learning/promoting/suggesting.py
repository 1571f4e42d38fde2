"""The form that suits a lesson's kind and evidence."""

from typing import NamedTuple

from clew.learning.promoting.promotion import Form
from clew.lessons.lesson import Lesson
from clew.words import counted

INSTRUCT_AT = 2  # runs; what one run met may be that task's alone
SETTLED_AT = 3  # runs, for what costs more when it is wrong: a check, a script, a stated preference


class Suggestion(NamedTuple):
    form: Form | None
    why: str


def suggest(lesson: Lesson, *, check_helps: bool) -> Suggestion:
    """`check_helps` is whether it implies a check that would not have stopped more good calls than bad."""
    runs = counted(lesson.support, "run")
    if lesson.from_tool and lesson.status != "active":
        return Suggestion(None, "its words came from a tool's output, so read its evidence before you trust it")
    if lesson.kind == "procedure" and lesson.support >= SETTLED_AT:
        return Suggestion("skill", f"it is a procedure that {runs} followed")
    if lesson.kind in ("recovery", "correction") and check_helps and lesson.support >= SETTLED_AT:
        return Suggestion("check", f"{runs} needed it, and the mistake can be told from the call")
    needed = SETTLED_AT if lesson.kind in ("procedure", "preference") else INSTRUCT_AT
    if lesson.support >= needed:
        return Suggestion("agents", f"{runs} bear it out, which is enough for a standing instruction")
    if lesson.approved_by:
        return Suggestion("agents", f"{lesson.approved_by} has approved it")
    return Suggestion(None, f"it rests on {runs}, and a lesson of its kind should have {needed}")
