"""Scoring an answer."""

from pathlib import Path

from clew.workshop.spec import Spec
from clew.workshop.task import Task


def judge(spec: Spec, task: Task, answer: str, folder: Path) -> float:
    """From 0 to 1. `folder` is where the agent worked. It raises if the oracle itself fails."""
    return float(any(right.casefold() in answer.casefold() for right in task.answers))
