"""Choosing some of a split's tasks."""

from collections import Counter
from collections.abc import Collection, Sequence

from clew.errors import ClewError
from clew.words import clip
from clew.workshop.task import Task
from clew.workshop.trial import fingerprint


def sample(tasks: Sequence[Task], seed: int, kinds: Collection[str] = (), limit: int | None = None) -> list[Task]:
    """At random, with each kind in proportion. A larger limit keeps a smaller one's tasks, and so reuses its trials."""
    sizes = Counter(task.kind for task in tasks)
    if unknown := sorted(set(kinds) - sizes.keys()):
        known = clip(", ".join(sorted(filter(None, sizes))), 200)
        mend = f"choose from {known}" if known else "give the tasks a `kind`, or leave out --kinds"
        raise ClewError(f"no task of this split is of the kind {unknown[0]!r}; {mend}")
    drawn: Counter[str] = Counter()
    places = {}
    for task in sorted(tasks, key=lambda task: fingerprint("sample", seed, task.id)):
        if not kinds or task.kind in kinds:
            places[task.id] = (drawn[task.kind] + 0.5) / sizes[task.kind]
            drawn[task.kind] += 1
    chosen = set(sorted(places, key=places.__getitem__)[:limit])
    return [task for task in tasks if task.id in chosen]
