"""What a check finds. It names tasks by id and never quotes one, so a proposer may read a report."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from clew.workshop.task import Task
from clew.workshop.trial import fingerprint

Level = Literal["error", "warning"]
EXAMPLES = 3


class Finding(Struct, frozen=True):
    level: Level
    key: str  # the part of the spec
    message: str  # the cause and the mend


def error(key: str, message: str) -> Finding:
    return Finding("error", key, message)


def warning(key: str, message: str) -> Finding:
    return Finding("warning", key, message)


def label(task: Task) -> str:
    """An id that may be the task's own words is not shown."""
    is_plain = re.fullmatch(r"[\w.:/#-]{1,64}", task.id, re.ASCII) and task.id not in task.answers
    return task.id if is_plain else f"#{fingerprint(task.id)[:8]}"


def some(noun: str, names: Sequence[str]) -> str:
    """As "5 tasks (a, b, c, …)"."""
    shown = ", ".join([*names[:EXAMPLES], *(["…"] if len(names) > EXAMPLES else [])])
    return f"{len(names):,} {noun}{'' if len(names) == 1 else 's'} ({shown})"
