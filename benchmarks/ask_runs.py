"""How often `ask`, with no library and no model, finds an answer in the runs, and how often it thinks that it has.

    python benchmarks/question_stores.py DATA OUT
    python benchmarks/ask_runs.py OUT/*-fit.jsonl.gz

`covered` is the share of a store's own questions that do not get "not in memory", and `evidence` the share whose refs
hold a labelled step. `foreign` is the share of the questions about imported notes, which no run answers, that pass for
covered. The labels are model-labelled.
"""

import argparse
import gzip
import json
import tempfile
from pathlib import Path
from statistics import fmean

from clew import Memory

FOREIGN = Path(__file__).parent / "questions" / "notes-fit.jsonl"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stores", type=Path, nargs="+")
    foreign = [json.loads(line)["question"] for line in FOREIGN.read_text(encoding="utf-8").splitlines()]
    for path in parser.parse_args().stores:
        store = json.loads(gzip.decompress(path.read_bytes()))
        with tempfile.TemporaryDirectory() as home, Memory(home, llm="none") as memory:
            for id, messages in store["runs"].items():
                memory.add_run(messages, id=id)
            own = [(memory.ask(one["query"]), "|".join(one["evidence"]).split("|")) for one in store["questions"]]
            shares = {
                "covered": fmean(answer.covered for answer, _ in own),
                "evidence": fmean(not set(answer.refs).isdisjoint(evidence) for answer, evidence in own),
                "foreign": fmean(memory.ask(question).covered for question in foreign),
            }
        print(json.dumps({"store": path.name, "questions": len(own)} | {k: round(v, 3) for k, v in shares.items()}))


if __name__ == "__main__":
    main()
