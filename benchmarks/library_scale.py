"""The time of `ask` with no language model in a large library, of indexing it, and of taking in one edit.

Entries are made of sentences from the runs in RUNS. Half of the questions are a stretch of one such sentence, and the
rest are from `notes-fit`; none is asked twice. The passages' vectors are random, since real ones would take hours and
are scanned in the same time. Each question goes through the store's real models, unless they are `none`.
"""

import argparse
import gzip
import json
import random
import resource
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import quantiles

from notes import read_lines
from scale import add_vectors

from clew import Memory
from clew.store.interfaces import Cache
from clew.words import sentences

QUESTIONS = read_lines(Path(__file__).parent / "questions" / "notes-fit.jsonl")
EDITS = 20


def prose(runs: Path) -> list[list[str]]:
    """The sentences of each run that has enough of them."""
    found = []
    for path in sorted(runs.glob("*.jsonl.gz")):
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            for run in map(json.loads, lines):
                texts = (m["content"] for m in run["messages"] if m["role"] in ("user", "assistant") and m["content"])
                said = (s for text in texts if isinstance(text, str) for s in sentences(text))
                found.append([s for s in dict.fromkeys(said) if 40 < len(s) < 300 and s[0].isupper()])
    return [said for said in found if len(said) >= 20]


def write_entries(root: Path, count: int, runs: list[list[str]], chance: random.Random) -> list[Path]:
    paths = [
        root / f"domain-{n % 20}" / f"topic-{n // 20 % max(count // 400, 1)}" / f"note-{n}.md" for n in range(count)
    ]
    for number, path in enumerate(paths):
        first, second, *rest = chance.sample(chance.choice(runs), chance.randint(3, 12))
        title = json.dumps(f"{' '.join(first.split()[1:6])} ({number})")
        matter = f"title: {title}\nupdated: 2026-01-{number % 28 + 1:02}\nrelated: [{chance.choice(paths).name}]"
        path.parent.mkdir(parents=True, exist_ok=True)
        items = "".join(f"- {sentence}\n" for sentence in rest)
        path.write_text(f"---\n{matter}\n---\n{first} {second}\n\n## Details\n{items}", encoding="utf-8")
    return paths


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock, and of processor time."""
    began = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - began[0], time.process_time() - began[1]


def report(name: str, times: list[tuple[float, float]]) -> None:
    clock, processor = (quantiles([1000 * pair[n] for pair in times], n=20, method="inclusive") for n in (0, 1))
    print(f"{name}: p50 {clock[9]:.1f} ms, p95 {clock[18]:.1f} ms (processor {processor[9]:.1f}, {processor[18]:.1f})")


def build(home: Path) -> None:
    with Memory(home) as memory:
        entries = memory.search.entry_index
        print("reading the files: {:.1f} s (processor {:.1f})".format(*timed(memory.library.listing)))
        print(
            "indexing: {:.1f} s (processor {:.1f})".format(*timed(entries.sync)),
            entries.index.coverage("")[0],
            "passages",
        )
        if encoded := memory.search.models.encode("a question", quietly=False):
            add_vectors(entries.index, encoded.encoder, len(encoded.vector))
        print(f"cache: {sum(path.stat().st_size for path in memory.store.cache.rglob('*')) / 1e6:.0f} MB")
        shutil.rmtree(memory.store.cache_folder(Cache.ANSWERS), ignore_errors=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--entries", type=int, default=10_000)
    parser.add_argument("--store", type=Path, help="keep the store here, and use it again if it is there")
    args = parser.parse_args()

    runs, chance = prose(args.runs), random.Random(1)
    stretches = (chance.choice(chance.choice(runs)).split()[1 : chance.randint(5, 14)] for _ in QUESTIONS)
    questions = [f"What {' '.join(words)}?" for words in stretches] + [label["question"] for label in QUESTIONS]
    with tempfile.TemporaryDirectory() as scratch:
        home = args.store or Path(scratch)
        if not (home / "library").exists():
            write_entries(home / "library", args.entries, runs, random.Random(0))
        build(home)
        with Memory(home) as memory:
            print("first ask: {:.1f} s (processor {:.1f})".format(*timed(lambda: memory.ask("Is anything known?"))))
            tiers: Counter[int] = Counter()
            ask = lambda question: tiers.update([memory.ask(question).tier])  # noqa: E731
            report("ask", [timed(partial(ask, question)) for question in dict.fromkeys(questions)])
            print("  by tier:", dict(tiers))
            report("ask again", [timed(partial(ask, question)) for question in questions])
            edits = []
            for path in chance.sample(sorted((home / "library").rglob("*.md")), EDITS):
                locker = f"k{time.time_ns()}"
                path.write_text(f"{path.read_text(encoding='utf-8')}- Locker {locker} is teal.\n", encoding="utf-8")
                edits.append(timed(partial(memory.ask, f"What is locker {locker}?")))
                assert "teal" in memory.ask(f"What is locker {locker}?").text
            report("ask after an edit", edits)
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000:.0f} MB")


if __name__ == "__main__":
    main()
