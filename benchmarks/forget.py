"""Import real runs, copied until they make a given number of steps, and time `clew forget` on them.

The vectors are synthetic: this measures time, and that they survive.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from traffic import recorded_runs

from clew.recall.archive import Archive
from clew.recall.indexes import Indexes
from clew.store.store import find_store
from clew.store.traces import Traces

WIDTH = 384  # the default encoder's


def timed(*arguments: str) -> dict[str, float]:
    """Seconds on the clock, and of the processor, which a busy machine does not change."""
    began, used = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([sys.executable, "-m", "clew", *arguments], check=True, stdout=subprocess.DEVNULL)
    return {"s": round(time.perf_counter() - began, 1), "cpu_s": round(sum(os.times()[2:4]) - used, 1)}


def add_vectors(indexes: Indexes) -> None:
    random = np.random.default_rng(0)
    for rows in np.array_split(np.arange(len(indexes.table)), 100):
        indexes.vectors("synthetic").put(rows.tolist(), random.standard_normal((len(rows), WIDTH), np.float32))


def vectors(indexes: Indexes) -> tuple[int, int]:
    """How many passages there are, and how many vectors."""
    return len(indexes.table), int(np.count_nonzero(indexes.vectors("synthetic").scales(len(indexes.table))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+", help="gzipped JSON Lines of {messages}")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--store", type=Path, help="keep the store here")
    args = parser.parse_args()
    runs = [run for path in args.runs for run in recorded_runs(path)]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CLEW_HOME"] = str(args.store or Path(scratch, "store"))
        file, steps = Path(scratch, "copies.jsonl"), 0
        with file.open("w") as copies:
            for number in range(args.steps):
                if steps >= args.steps:
                    break
                copy, run = number // len(runs), runs[number % len(runs)]
                text = re.sub(r"(?<=[a-z]_)([a-z]+\b)(?!\")", rf"\g<1>{copy}", json.dumps(run))
                copies.write(f'{{"id": "r{number}", "messages": {text}}}\n')
                steps += len(run)
        timed("import", str(file))
        archive = Archive(Traces(find_store()))
        archive.use(add_vectors)
        print(json.dumps({"steps": steps, "passages_and_vectors": archive.use(vectors)}), flush=True)
        for ref in ("r1:4", "r2"):
            plan, whole = (timed("forget", ref, flag) for flag in ("--dry-run", "--yes"))
            figures = {"ref": ref, "plan": plan, "whole": whole, "passages_and_vectors": archive.use(vectors)}
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
