"""The tasks that lessons came from. On those, a lesson may simply hold the answer."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from clew.formats.openai import read_message
from clew.learning.record import readings
from clew.ledger.voices import evidence, is_preamble
from clew.lessons.lesson import Lesson
from clew.trace.masking import mask
from clew.trace.traces import Traces
from clew.workshop.matching import normal
from clew.workshop.task import Task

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
