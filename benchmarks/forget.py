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

from scale import add_vectors
from traffic import recorded_runs

from clew.store.interfaces import Cache
from clew.store.store import find_store

WIDTH = 384  # the default encoder's


def timed(*arguments: str) -> dict[str, float]:
    """Seconds on the clock, and of the processor, which a busy machine does not change."""
    began, used = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([sys.executable, "-m", "clew", *arguments], check=True, stdout=subprocess.DEVNULL)
    return {"s": round(time.perf_counter() - began, 1), "cpu_s": round(sum(os.times()[2:4]) - used, 1)}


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
        add_vectors(index := find_store().index(Cache.STEPS), "synthetic", WIDTH)
        print(json.dumps({"steps": steps, "passages_and_vectors": index.coverage("synthetic")}), flush=True)
        for ref in ("r1:4", "r2"):
            plan, whole = (timed("forget", ref, flag) for flag in ("--dry-run", "--yes"))
            figures = {"ref": ref, "plan": plan, "whole": whole, "passages_and_vectors": index.coverage("synthetic")}
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
