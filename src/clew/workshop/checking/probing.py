"""Trying an oracle on answers whose verdict is known. No agent runs, and no held-out task is used."""

import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from clew.trace.store import Store
from clew.workshop.checking.finding import Finding, error, label, some, warning
from clew.workshop.oracles import judge
from clew.workshop.spec import Spec
from clew.workshop.task import Task

# Up to 36 verdicts, which catch an oracle that flips one time in five in over 99 checks of 100. A judge is asked 24.
TASKS, REPEATS = 4, 3
PATIENCE = 30  # seconds, after which no further task is tried
PASS = 0.5
JITTER = 0.01  # between two scores of one answer
NONSENSE = "Seven marmalade lighthouses were knitting quietly."
_FAULTS = {
    "flaky": "it is flaky: one answer got different scores in {}; make it deterministic",
    "empty": "it passes an empty answer and an empty folder in {}; have it check the work",
    "known": "it fails the known answer of {}; mend it, or keep in `hidden` what is not an answer's text",
    "nonsense": "it passes a nonsensical answer to {}; have it check what the answer says",
}


def tasks_to_probe(tasks: Sequence[Task]) -> list[Task]:
    return random.Random(0).sample(tasks, min(TASKS, len(tasks)))


def probe(store: Store, spec: Spec, tasks: Sequence[Task]) -> list[Finding]:
    """It raises if the oracle itself fails."""
    faulty: dict[str, list[str]] = defaultdict(list)
    deadline, tried = time.monotonic() + PATIENCE, 0
    for task in tasks:
        answers = {"empty": "", "nonsense": NONSENSE} | ({"known": task.answers[0]} if task.answers else {})
        scores = {kind: [_score(store, spec, task, text) for _ in range(REPEATS)] for kind, text in answers.items()}
        tried += 1
        for fault in _faults(scores):
            faulty[fault].append(label(task))
        if time.monotonic() > deadline:
            break
    return [
        (warning if fault == "nonsense" and len(names) < tried else error)("oracle", text.format(some("task", names)))
        for fault, text in _FAULTS.items()
        if (names := faulty[fault])
    ]


def _faults(scores: dict[str, list[float]]) -> list[str]:
    if any(max(repeats) - min(repeats) > JITTER for repeats in scores.values()):
        return ["flaky"]
    return [kind for kind, (score, *_) in scores.items() if (score >= PASS) != (kind == "known")]


def _score(store: Store, spec: Spec, task: Task, answer: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return judge(spec, task, answer, Path(folder), store.home)
