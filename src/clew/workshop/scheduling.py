"""Which trials a comparison has, in what order, and where each is kept."""

import random
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

from msgspec import structs

from clew.errors import ClewError
from clew.trace.store import Store
from clew.workshop.spec import Spec, Split
from clew.workshop.task import Task, per_history
from clew.workshop.trial import ORACLE, Arm, Job, fingerprint

BLOCK = 8  # tasks of one source that an arm runs in a row, so that a server can reuse their common prefix
MOST_TRIALS = 1_000_000  # each is a process and a folder; more is a slip of the hand


def split_folder(store: Store, spec: Spec, split: Split) -> Path:
    """Where a spec's trials and reports on one split are kept."""
    return store.private_folder("workshop") / spec.name / split


def require_schedulable(spec: Spec, split: Split, tasks: Sequence[Task], arms: int, repeats: int) -> None:
    if not tasks:
        raise ClewError(f"{spec.name} has no {split} tasks; `clew spec check` shows how they are split")
    if (count := len(tasks) * arms * repeats) > MOST_TRIALS:
        raise ClewError(f"that is {count:,} trials, and {MOST_TRIALS:,} is the most; lower --repeats or --limit")


def schedule(
    store: Store, spec: Spec, split: Split, tasks: Sequence[Task], arms: Sequence[Arm], repeats: int = 1
) -> list[Job]:
    """Every arm on every task, in an order that favours no arm, and leaves few pairs open wherever it stops.

    A trial's folder is named by all that decides its outcome, so the same trial is never paid for twice.
    """
    if tasks and any(arm.policy == ORACLE for arm in arms) and not any(task.evidence for task in tasks):
        raise ClewError(f"the arm `oracle` hands over a task's evidence, and {spec.name} has none; leave it out")
    folder, setting, dice = split_folder(store, spec, split), _setting(store, spec), random.Random(spec.seed)
    past_of = per_history(tasks, lambda history: fingerprint(history, store.settings.encoder))
    jobs = []
    for repeat in range(repeats):
        for block in _blocks(tasks, dice):
            for arm in dice.sample(arms, len(arms)):
                for task in block:
                    past, seed = past_of(task), int(fingerprint(spec.seed, task.id, repeat), 16) % 2**31
                    name = fingerprint(setting, _own(spec, arm), structs.replace(task, history=[]), past, seed)
                    places = folder / "trials" / name, store.cache / "workshop" / past, store.home
                    jobs.append(Job(spec, arm, task, repeat, seed, *map(str, places)))
    return jobs


def _blocks(tasks: Sequence[Task], dice: random.Random) -> Iterator[list[Task]]:
    ordered = sorted(tasks, key=lambda task: (task.cluster, task.id))
    sources = [list(group) for _, group in groupby(ordered, lambda task: task.cluster)]
    blocks = [source[i : i + BLOCK] for source in sources for i in range(0, len(source), BLOCK)]
    yield from dice.sample(blocks, len(blocks))


def _setting(store: Store, spec: Spec) -> str:
    """What all arms share. The text of the user's own files may change an outcome."""
    agent = spec.agent.wherever_served()
    names = [*agent.command, agent.callable, *spec.oracle.command, spec.oracle.callable]
    library = sorted(spec.path(agent.library).rglob("*.md")) if agent.library else []
    texts = [source_of(spec, name) for name in names] + [file.read_bytes() for file in library]
    return fingerprint(agent, spec.oracle, store.settings.encoder, texts, version("clew-memory"))


def _own(spec: Spec, arm: Arm) -> object:
    limits = (spec.candidates.seconds, spec.candidates.megabytes) if arm.harness.code else ()
    return arm.harness, arm.policy, source_of(spec, arm.policy), *limits, arm.dose, arm.lessons


def source_of(spec: Spec, name: str) -> bytes:
    """The script or the module that a name stands for, if it lies beside the spec."""
    module = name.partition(":")[0] if ":" in name else name.rpartition(".")[0]
    file = name.removeprefix("{spec}/") if name.startswith("{spec}/") else f"{module.replace('.', '/')}.py"
    try:
        path = spec.path(file)
        return path.read_bytes() if path.is_file() else b""
    except (OSError, ValueError, RuntimeError):  # any argument of a command comes here
        return b""
