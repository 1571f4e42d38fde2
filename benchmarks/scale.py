"""Import real runs, copied until they make a given number of passages, and time recall on them.

Each copy has its own run ids, and its own spelling of every name with an underscore, so the vocabulary grows.
The passages' vectors are synthetic, as real ones would take hours; the query's is real. This measures time alone.
"""

import argparse
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from traffic import recorded_runs

from clew import Memory
from clew.models.encoders import load_encoder
from clew.store.index import Index
from clew.store.interfaces import Cache
from clew.store.store import find_store

CLEW = [sys.executable, "-m", "clew"]
QUESTIONS = [
    json.loads(line)["query"]
    for name in ("coding-chat", "coding", "support-chat", "swe")
    for line in (Path(__file__).parent / "questions" / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
]


def timed(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def add_vectors(index: Index, encoder: str, width: int) -> None:
    random = np.random.default_rng(0)
    for passages in index.unembedded(encoder, 2000):
        vectors = random.standard_normal((len(passages), width), np.float32)
        index.put_vectors(encoder, passages, vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def time_queries() -> None:
    with Memory() as memory:
        memory.recall("warm up")
        waits = []
        for question in QUESTIONS:
            began = time.perf_counter()
            memory.recall(question)
            waits.append(1000 * (time.perf_counter() - began))
    status = Path("/proc/self/status")  # getrusage would report the parent's peak on Linux
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    megabytes = int(peak[1]) / 2**10 if peak else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    figures = {
        "p50_ms": statistics.median(waits),
        "p95_ms": statistics.quantiles(waits, n=20)[-1],
        "peak_mb": megabytes,
    }
    print(json.dumps({name: round(value) for name, value in figures.items()}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="*", help="gzipped JSON Lines of {messages}")
    parser.add_argument("--passages", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--store", type=Path, help="keep the store here")
    args = parser.parse_args()
    if not args.runs:  # in a process of its own, for its memory
        return time_queries()

    runs = [run for path in args.runs for run in recorded_runs(path)]
    texts, steps, seconds, copies = [json.dumps(run) for run in runs], 0, 0.0, 0
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CLEW_HOME"] = str(args.store or Path(scratch, "store"))
        index, file = find_store().index(Cache.STEPS), Path(scratch, "copy.jsonl")
        encoder = load_encoder(find_store().settings.encoder, download=True)
        for target in args.passages:
            while (count := index.coverage(encoder.name).passages) < target:
                copies += 1
                spelt = (re.sub(r"(?<=[a-z]_)([a-z]+\b)(?!\")", rf"\g<1>{copies}", text) for text in texts)
                file.write_text("\n".join(f'{{"id": "c{copies}-{n}", "messages": {t}}}' for n, t in enumerate(spelt)))
                seconds += timed([*CLEW, "import", str(file)])
                steps += sum(map(len, runs))
            add_vectors(index, encoder.name, len(encoder.query("width")))
            warm = json.loads(subprocess.run([sys.executable, __file__], check=True, capture_output=True).stdout)
            cold = statistics.median(timed([*CLEW, "recall", question]) for question in QUESTIONS[::40])
            imported = {"passages": count, "steps": steps, "import_steps_per_s": seconds and round(steps / seconds)}
            print(json.dumps(imported | warm | {"cold_s": round(cold, 2)}), flush=True)
    return None


if __name__ == "__main__":
    main()
