"""Time `compose` at each step of one very long run of real traffic, and report the process's peak memory.

Reading the request, which must look at every message, is timed on its own and taken out of the other figures.
"""

import argparse
import json
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from traffic import Message, joined, recorded_runs

from clew import Memory
from clew.formats.reader import Reader

SPAN = 1000  # steps that each figure is taken over


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="gzipped JSON Lines of {messages}")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--window", type=int, default=8000)
    args = parser.parse_args()

    messages = list(islice(joined(recorded_runs(args.runs)), args.steps + SPAN // 2))
    ends = [end for end, message in enumerate(messages) if message["role"] == "assistant"]
    with tempfile.TemporaryDirectory() as home:
        with Memory(home) as memory, memory.run(args.window) as run:
            whole = {end: milliseconds(run.compose, messages[:end]) for end in ends[:-1]}
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        with Memory(home) as memory:
            restart = milliseconds(memory.run(args.window).compose, messages[: ends[-1]])
    reader = Reader()
    reading = {end: milliseconds(reader.read, messages[:end]) for end in whole}
    for step in (1000, args.steps // 2, args.steps):
        near = [end for end in whole if abs(end - step) <= SPAN / 2]
        own = [whole[end] - reading[end] for end in near]
        figures = {
            "p50_ms": statistics.median(own),
            "mean_ms": statistics.mean(own),
            "p95_ms": statistics.quantiles(own, n=20)[-1],
            "reading_p50_ms": statistics.median(reading[end] for end in near),
        }
        print(json.dumps({"step": step} | {name: round(value, 1) for name, value in figures.items()}))
    print(json.dumps({"peak_mb": round(peak), "first_after_restart_ms": round(restart)}))


def milliseconds(work: Callable[[list[Message]], object], history: list[Message]) -> float:
    began = time.perf_counter()
    work(history)
    return 1000 * (time.perf_counter() - began)


if __name__ == "__main__":
    main()
