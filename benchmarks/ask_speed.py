"""What tiers 0 to 2 of `ask` add to the search of a library, in milliseconds.

    python benchmarks/ask_speed.py [--entries 10000] [--runs 0]

Each question is searched for and asked in turn, in either order, and the difference is taken.
"""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import quantiles

from clew import Memory
from clew.store.refs import new_id

QUESTIONS = 200


def timed(work: Callable[[str], object], question: str) -> float:
    began = time.perf_counter()
    work(question)
    return 1000 * (time.perf_counter() - began)


def added(memory: Memory, question: str, search_first: bool) -> float:
    pair = [memory.entries.search, memory.ask][:: 1 if search_first else -1]
    first, second = (timed(work, question) for work in pair)
    return second - first if search_first else first - second


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--entries", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=0)
    args = parser.parse_args()
    services = [new_id() for _ in range(args.entries)]
    with tempfile.TemporaryDirectory() as home, Memory(home, llm="none") as memory:
        for number, name in enumerate(services):
            path = Path(home, "library", f"d{number % 10}", f"t{number % 100}", f"{name}.md")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"The {name} service listens on port {10_000 + number}.")
        for name in services[: args.runs]:
            steps = [f"I restarted the {name} service, attempt {n}." for n in range(20)]
            memory.add_run([{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(steps)])
        time.sleep(2)  # until files have settled, each read looks at them again
        for question in ("Which service is first?", "Who restarted the first service?"):
            memory.ask(question)
        known = [f"Which port does the {name} service listen on?" for name in random.sample(services, QUESTIONS)]
        unknown = [f"Who painted the {new_id()} bridge?" for _ in range(QUESTIONS)]
        near = [f"Who restarted the {name} service?" for name in services[:QUESTIONS]]
        times = {
            f"added, {name}": [added(memory, question, number % 2 == 0) for number, question in enumerate(questions)]
            for name, questions in {"answered": known, "unrelated": unknown, "near": near}.items()
        }
        times["tier 0"] = [timed(memory.ask, question) for question in known]
        times["tier 1"] = [timed(memory.ask, question.replace("Which", "what")) for question in known]
    for name, taken in times.items():
        cuts = quantiles(taken, n=20)
        print(json.dumps({"case": name, "p50": round(cuts[9], 2), "p95": round(cuts[18], 2)}))


if __name__ == "__main__":
    main()
