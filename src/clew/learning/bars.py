"""How much evidence makes a lesson active without a person's word."""

from typing import NamedTuple

from clew.lessons.lesson import Kind, Lesson, Status
from clew.trace.tombstones import FORGOTTEN
from clew.words import counted

# Runs of different tasks.
RUNS: dict[Kind, int] = {
    "correction": 2,
    "preference": 3,
    "procedure": 3,
    "recovery": 2,  # each run saw the failure and then the fix work; one alone may have brought the failure about
    "strategy": 3,
    "optimisation": 3,
}
MODEL_RUNS = 3  # for a model's guideline of any kind, since no run put it to the test
GUIDELINE = "guideline "  # opens the subject of a lesson that a model worded
DECISIONS, ALIKE = 5, 0.8  # for a preference: how often the user spoke on the matter, and the share that agree


class Evidence(NamedTuple):
    decisions: int
    dissent: int = 0  # decisions that went another way
    by_model: bool = False  # nothing but a model found it


def runs_needed(lesson: Lesson) -> int:
    """Where its findings are not at hand."""
    return MODEL_RUNS if lesson.subject.startswith(GUIDELINE) else RUNS[lesson.kind]


def earned_status(lesson: Lesson, evidence: Evidence) -> tuple[Status, str]:
    """With the reason for it."""
    needed = MODEL_RUNS if evidence.by_model else RUNS[lesson.kind]
    what = "a model's guideline" if evidence.by_model else f"a {lesson.kind}".replace("a o", "an o")
    if lesson.from_tool:
        return "proposed", "it rests on a tool's words, so a person must approve it"
    if lesson.support < needed:
        return "proposed", f"{what} needs {needed} runs, or a person's approval"
    if lesson.kind != "preference":
        return "active", f"it met the bar for {what}: {needed} runs"
    bar = f"{DECISIONS} decisions over {needed} runs, {ALIKE:.0%} alike"
    total = evidence.decisions + evidence.dissent
    if total < DECISIONS or evidence.decisions < ALIKE * total:
        return "proposed", f"a preference needs {bar}, or a person's approval"
    return "active", f"it met the bar for a preference: {bar}"


def still_needs(lesson: Lesson) -> str:
    """To become active, in words. Empty if it is."""
    if lesson.status == "active":
        return ""
    if lesson.status == "retired" or lesson.from_tool or lesson.contradicts or FORGOTTEN in lesson.told:
        return "a person's approval"
    if (more := runs_needed(lesson) - lesson.support) > 0:
        return f"{counted(more, 'run')} more, of other tasks, or a person's approval"
    return "more evidence, or a person's approval"
