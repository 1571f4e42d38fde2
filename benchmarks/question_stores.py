"""Join the questions in benchmarks/questions with the runs that they ask about.

The questions and their evidence are model-labelled: a model read steps sampled at random and wrote
what someone might ask about them weeks later, without seeing any search ranking. Tune on `fit`
alone. Within a set, no run has questions in both splits.

Evidence is `RUN:N`, counting the store's messages from 1, and `a|b` means that either step will do.
The `-chat` stores keep only the user and assistant messages that have text, renumbered.
"""

import argparse
import gzip
import json
from itertools import islice
from pathlib import Path
from typing import Any

Message = dict[str, Any]

QUESTIONS = Path(__file__).parent / "questions"
# Name: source file, how many of its first runs (None for all), whether to keep only the chat.
SETS: dict[str, tuple[str, int | None, bool]] = {
    "swe": ("swe", 30, False),
    "coding": ("coding", 24, False),
    "coding-chat": ("coding", None, True),
    "support-chat": ("support", 90, True),
}


def steps(messages: list[Message], chat: bool) -> list[Message]:
    if not chat:
        return [{key: value for key, value in message.items() if key != "failed"} for message in messages]
    return [
        {"role": message["role"], "content": message["content"]}
        for message in messages
        if message["role"] in ("user", "assistant") and (message.get("content") or "").strip()
    ]


def store(data: Path, name: str) -> dict[str, list[Message]]:
    source, count, chat = SETS[name]
    with gzip.open(data / "runs" / f"{source}.jsonl.gz", "rt", encoding="utf-8") as lines:
        return {run["id"]: steps(run["messages"], chat) for run in map(json.loads, islice(lines, count))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds runs/{swe,coding,support}.jsonl.gz")
    parser.add_argument("out", type=Path, help="where to write NAME-fit.jsonl.gz and NAME-test.jsonl.gz")
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    for name in SETS:
        runs = store(args.data, name)
        known = {f"{run}:{n}" for run, messages in runs.items() for n in range(1, len(messages) + 1)}
        splits: dict[str, list[dict[str, Any]]] = {"fit": [], "test": []}
        for line in (QUESTIONS / f"{name}.jsonl").read_text(encoding="utf-8").splitlines():
            question = json.loads(line)
            if missing := {ref for item in question["evidence"] for ref in item.split("|")} - known:
                raise SystemExit(f"{name}: no step {', '.join(sorted(missing))} for {question['query']!r}")
            splits[question.pop("split")].append(question)
        for split, questions in splits.items():
            path = args.out / f"{name}-{split}.jsonl.gz"
            with gzip.open(path, "wt", encoding="utf-8") as out:
                out.write(json.dumps({"runs": runs, "questions": questions}) + "\n")
            print(f"{path}: {len(runs)} runs, {len(questions)} questions")


if __name__ == "__main__":
    main()
