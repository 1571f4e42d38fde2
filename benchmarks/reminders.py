"""Count the coach's reminders on recorded runs, and draw a sample of them to be read and labelled.

    python benchmarks/reminders.py RUNS.jsonl.gz... [--sample 50] [--seed 0]

Each file's runs pass in order through a store of their own, with `compose` before each reply and `check` on each call.
The first line printed has the counts; each other is a reminder with the steps around it. The agents were recorded
without a coach, so the steps after a reminder show what happened in its absence.
"""

import argparse
import json
import random
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from traffic import Message, recorded_runs

from clew import Memory
from clew.store.step import Step
from clew.store.store import find_store
from clew.store.trace import Trace

BEFORE, AFTER = 4, 4  # steps shown around a reminder
EDGE = 200  # characters shown of each end of a long step


def play(memory: Memory, messages: list[Message]) -> str:
    with memory.run(window=1_000_000, archive=True) as run:
        for end, message in enumerate(messages):
            if message["role"] == "assistant" and end:
                run.compose(messages[:end])
                for call in message.get("tool_calls") or []:
                    run.check(call)
        run.compose(messages)
        return run.id


def shown(step: Step) -> str:
    text = " ".join([step.text, *(f"{call.name} {call.arguments}" for call in step.calls)]).strip()
    return f"{step.ref} {step.role}: " + (text if len(text) <= 2 * EDGE else f"{text[:EDGE]} … {text[-EDGE:]}")


def reminders(file: Path) -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as home:
        with Memory(home) as memory:
            ids = [play(memory, messages) for messages in recorded_runs(file)]
        for id in dict.fromkeys(ids):
            trace = Trace(find_store(home), id)
            with trace.reading():
                own = [reminder for reminder in trace.reminders if reminder.ref.startswith(f"{id}:")]
            for reminder in own:
                at = reminder.position
                yield {
                    "file": file.name.partition(".")[0],
                    "run": ids.index(id),
                    "position": at,
                    "cue": reminder.cue,
                    "kind": "warning" if reminder.about else "note",
                    "text": reminder.text,
                    "before": [shown(step) for step in trace.order[max(at - BEFORE, 0) : at]],
                    "after": [shown(step) for step in trace.order[at : at + AFTER]],
                }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+", help="gzipped JSON Lines of {messages}")
    parser.add_argument("--sample", type=int, default=50, help="a larger sample begins with the smaller one")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    told = [reminder for file in args.runs for reminder in reminders(file)]
    counts = Counter(f"{reminder['file']} {reminder['cue']} {reminder['kind']}" for reminder in told)
    print(json.dumps({"reminders": len(told), **dict(sorted(counts.items()))}))
    random.Random(args.seed).shuffle(told)
    for reminder in told[: args.sample]:
        print(json.dumps(reminder, ensure_ascii=False))


if __name__ == "__main__":
    main()
