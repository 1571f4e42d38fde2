"""What a check finds. It names tasks by id and never quotes one, so a proposer may read a report."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from clew.words import counted
from clew.workshop.task import Task
from clew.workshop.trial import fingerprint

Level = Literal["error", "warning"]
EXAMPLES = 3
LONGEST_ID = 100  # characters; a longer one is a text


class Finding(Struct, frozen=True):
    level: Level
    key: str  # the part of the spec
    message: str  # the cause and the mend
    tasks: Sequence[str] = ()  # all that it concerns; of a pair, the held-out one


def error(key: str, message: str, tasks: Sequence[str] = ()) -> Finding:
    return Finding("error", key, message, tasks)


def warning(key: str, message: str, tasks: Sequence[str] = ()) -> Finding:
    return Finding("warning", key, message, tasks)


def label(task: Task) -> str:
    """An id that may be the task's own words is not shown."""
    is_name = re.fullmatch(r"[\w.:/#-]+", task.id, re.ASCII) or task.id not in task.prompt
    return task.id if is_name and len(task.id) <= LONGEST_ID else f"#{fingerprint(task.id)[:8]}"


def some(noun: str, names: Sequence[str]) -> str:
    """As "5 tasks (a, b, c, …)"."""
    shown = ", ".join([*names[:EXAMPLES], *(["…"] if len(names) > EXAMPLES else [])])
    return f"{counted(len(names), noun)} ({shown})"
