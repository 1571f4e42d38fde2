"""A task: one unit of evaluation."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from msgspec import Struct, structs

from clew.formats.openai import Message

T = TypeVar("T")


class Task(Struct, frozen=True, omit_defaults=True):
    id: str
    prompt: str
    history: list[Message] = []  # what came before the prompt, in Chat Completions messages
    data: dict[str, Any] = {}  # whatever else the agent is given
    source: str = ""  # shared by tasks that are not independent, as questions on one conversation are
    kind: str = ""  # a label, by which results are broken down
    answers: list[str] = []  # any of which is right
    evidence: list[str] = []  # passages of the history, all of which the answer needs
    hidden: dict[str, Any] = {}  # whatever else the oracle is given

    @property
    def cluster(self) -> str:
        return self.source or self.id

    def for_agent(self) -> "Task":
        return structs.replace(self, answers=[], evidence=[], hidden={})


def per_history(tasks: Iterable[Task], work: Callable[[list[Message]], T]) -> Callable[[Task], T]:
    """Does the work once for each history, since hundreds of tasks may share a long one. It gives a task's result."""
    histories = {id(task.history): task.history for task in tasks}
    results = {key: work(history) for key, history in histories.items()}
    return lambda task: results[id(task.history)]
