"""How often a lesson is retired for harm, in simulated stores; and how long judging 1,000 runs takes.

python benchmarks/retirement.py [STORE]: the runs of STORE, if one is given, are repeated to make the thousand.
"""

import random
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from msgspec.structs import replace

from clew import Memory
from clew.store.files.runs import read_trace_file
from clew.store.records import Note
from clew.store.store import find_store
from clew.upkeep.lessons.outcomes import RunEnding, harm_of, judged

TASKS, RUNS, LOOK_EVERY = 20, 400, 20


def retires(seed: int, loss: float) -> bool:
    """Tasks succeed 40 to 88% of the time, and the hardest get the lesson three times as often as the easiest."""
    chance, endings = random.Random(seed), []
    for _ in range(RUNS):
        task = chance.randrange(TASKS)
        given = chance.random() < 0.8 - 0.028 * task
        endings.append(RunEnding(task, frozenset("a" * given), chance.random() < 0.4 + 0.025 * task - loss * given))
    return any(harm_of("a", endings[:end]) for end in range(LOOK_EVERY, RUNS + 1, LOOK_EVERY))


def time_judging(source: str) -> None:
    """Every run is given every lesson."""
    with Memory(source) as memory, tempfile.TemporaryDirectory() as folder:
        lessons, store = memory.lessons(), find_store(folder)
        store.create()
        for number, file in enumerate(islice(cycle(sorted(Path(source, "runs").glob("*.jsonl"))), 1000)):
            start, *rest = read_trace_file(file)
            dose = Note(f"r{number}:note1", "", "", [lesson.ref for lesson in lessons], "lessons")
            store.runs.rewrite(f"r{number}", [replace(start, id=f"r{number}"), dose, *rest])
        size, began = sum(head.size for head in store.runs.heads(None)), time.process_time()
        judged(lessons, store)
        print(f"{len(lessons)} lessons, 1,000 runs, {size / 1e6:.0f} MB: {time.process_time() - began:.1f} s of CPU")


if __name__ == "__main__":
    for loss, repeats in ((0, 1000), (0.1, 200), (0.2, 200), (0.3, 200)):
        print(f"loses {loss:.0%}: retired in {sum(retires(seed, loss) for seed in range(repeats))} of {repeats}")
    if sys.argv[1:]:
        time_judging(sys.argv[1])
