"""What a real model makes of the questions that the library's search is unsure of. Set $CLEW_LLM, then:

    python benchmarks/ask_with_model.py NOTES [--count 10] [--skip 0]

NOTES is the folder that benchmarks/questions/notes-fit.jsonl asks about. An answer is `right` if it holds a labelled
key, or says "not in memory" of a question that has none. The labels are model-labelled and a key can be reworded, so
the answers are printed for a reader. `unused` means that the model's answer failed a check or never came.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import islice
from os import environ
from pathlib import Path

from clew import Answer, Memory

QUESTIONS = Path(__file__).parent / "questions" / "notes-fit.jsonl"


def outcome(answer: Answer, keys: list[str]) -> str:
    if answer.notice:
        return "unused"
    if not answer.covered:
        return "refused" if keys else "right"
    return "right" if holds(answer, keys) else "wrong"


def holds(answer: Answer, keys: list[str]) -> bool:
    return any(key.replace("`", "").casefold() in answer.text.replace("`", "").casefold() for key in keys)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("notes", type=Path)
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--skip", type=int, default=0, help="unsure questions to pass over first")
    parser.add_argument("--store", help="keep the store here, with its record of calls")
    args = parser.parse_args()
    questions = map(json.loads, QUESTIONS.read_text(encoding="utf-8").splitlines())
    totals: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        home = args.store or scratch
        command = [sys.executable, "-m", "clew", "import", *sorted(args.notes.iterdir())]
        subprocess.run(command, env=environ | {"CLEW_HOME": home}, check=True, stdout=subprocess.DEVNULL)
        with Memory(home, llm="none") as plain, Memory(home) as advised:
            plain.sync()
            unsure = ((one, evidence) for one in questions if not (evidence := plain.ask(one["question"])).confident)
            for one, evidence in islice(unsure, args.skip, args.skip + args.count):
                began, answer = time.monotonic(), advised.ask(one["question"])
                totals[result := outcome(answer, one["answer"])] += 1
                row = {
                    "question": one["question"],
                    "keys": one["answer"],
                    "in_evidence": holds(evidence, one["answer"]),
                    "outcome": result,
                    "tier": answer.tier,
                    "seconds": round(time.monotonic() - began),
                    "said": answer.notice or answer.text,
                }
                print(json.dumps(row, ensure_ascii=False), flush=True)
    print(json.dumps(totals))


if __name__ == "__main__":
    main()
