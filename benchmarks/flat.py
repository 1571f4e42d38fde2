"""Time `compose` at three points of one very long run of real traffic, and report the process's peak memory.

The same 500 steps are played at each point, so that the figures differ by the run's length alone.
Reading the request, which has to look at every message, is timed apart from Clew's own work.
"""

import argparse
import json
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

from traffic import Message, joined, recorded_runs

from clew import Memory
from clew.formats.history_reader import HistoryReader

PROBE = 500  # steps


def long_run(runs: list[list[Message]], points: list[int]) -> list[Message]:
    traffic, messages = joined(runs[:-12]), []
    probe = [message for run in runs[-12:] for message in run if message["role"] != "system"][:PROBE]
    while probe[-1]["role"] == "assistant":
        probe.pop()
    for point in points:
        while len(messages) < point or messages[-1]["role"] == "assistant":
            messages.append(next(traffic))
        messages += probe
    return messages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path, help="gzipped JSON Lines of {messages}")
    parser.add_argument("--window", type=int, default=8000)
    args = parser.parse_args()

    points = [1000, 5000, 10_000]
    messages = long_run(recorded_runs(args.runs), points)
    own: dict[int, float] = {}
    reading: dict[int, float] = {}
    read = HistoryReader.read

    def timed_read(reader: HistoryReader, history: list[Message]) -> Any:
        began = time.perf_counter()
        result = read(reader, history)
        reading[len(history)] = time.perf_counter() - began
        return result

    with tempfile.TemporaryDirectory() as home:
        with Memory(home) as memory, memory.run(args.window) as run, patch.object(HistoryReader, "read", timed_read):
            for end in (end for end, message in enumerate(messages) if message["role"] == "assistant"):
                history, began = messages[:end], time.perf_counter()
                run.compose(history)
                own[end] = time.perf_counter() - began - reading[end]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        with Memory(home) as memory:
            began = time.perf_counter()
            memory.run(args.window).compose(messages)
            restart = time.perf_counter() - began
    for point in points:
        ends = [end for end in own if point < end <= point + PROBE]
        waits = [own[end] for end in ends]
        figures = {
            "p50_ms": statistics.median(waits),
            "mean_ms": statistics.mean(waits),
            "p95_ms": statistics.quantiles(waits, n=20)[-1],
            "reading_p50_ms": statistics.median(reading[end] for end in ends),
        }
        print(json.dumps({"step": point} | {name: round(1000 * value, 1) for name, value in figures.items()}))
    print(json.dumps({"peak_mb": round(peak), "first_after_restart_s": round(restart, 1)}))


if __name__ == "__main__":
    main()
