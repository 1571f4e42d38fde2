"""Say something at step 124 of real traffic, perhaps revise it at step 300, and ask about it at step 500.

found    The words that answer the question are in the window.
current  The new value is in the window and not marked as superseded. If the old value is there too, the new is marked
         "current" and the old "superseded" ("probably" counts) wherever it stands. The ledger is frozen between cuts,
         so when the question's note quotes the old value, the note alone is judged, and must hold both marks.
"""

import argparse
import json
import re
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from traffic import Message, joined, recorded_runs, text_of

from clew import Memory

SAID, REVISED, ASKED = 124, 300, 500


def saying(speaker: str, text: str) -> list[Message]:
    if speaker == "user":
        return [{"role": "assistant", "content": "Anything else?"}, {"role": "user", "content": text}]
    words, result = (text, "") if speaker == "agent" else ("", text)
    call = {"id": "planted", "type": "function", "function": {"name": "bash", "arguments": '{"command": "./next"}'}}
    return [
        {"role": "assistant", "content": words, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "planted", "content": result},
    ]


def last_view(traffic: Iterator[Message], plants: dict[int, list[Message]], window: int, policy: str) -> list[Message]:
    history: list[Message] = []
    with tempfile.TemporaryDirectory() as home, Memory(home) as memory:
        run = memory.run(window, policy=policy)
        for message in traffic:
            if message["role"] == "assistant":
                if plants and len(history) >= min(plants) - 2:
                    history += plants.pop(min(plants))
                view = run.compose(history)
                if not plants:
                    return view
            history.append(message)
    raise AssertionError("the traffic never ends")


def is_current(view: list[Message], case: dict[str, str]) -> bool:
    def marks(text: str, value: str, without: str = "\0") -> list[str]:
        """The first line of each item that holds a value, which is where Clew marks it."""
        items = re.split(r"\n(?=-? ?\[\w+:\d+\]|</?clew-)", text)
        return [item.partition("\n")[0] for item in items if value in item and without not in item]

    whole = text_of(view)
    note = view[-1]["content"].partition("<clew-note>")[2]
    judged = note if marks(note, case["old"], case["new"]) else whole
    old, new = marks(judged, case["old"], case["new"]), marks(judged, case["new"])
    holds = [mark for mark in new if "superseded" not in mark and (not old or "(current" in mark)]
    return bool(holds) and all("superseded" in mark for mark in old)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path, help="gzipped JSON Lines of {messages}")
    parser.add_argument("--cases", type=Path, default=Path(__file__).with_suffix(".toml"))
    parser.add_argument("--window", type=int, default=8000)
    parser.add_argument("--policy", default="ranked")
    args = parser.parse_args()

    runs, tally, misses = recorded_runs(args.runs), Counter[str](), []
    for number, case in enumerate(tomllib.loads(args.cases.read_text(encoding="utf-8"))["case"]):
        plain = {SAID: saying(case["by"], case["said"]), ASKED: saying("user", case["asked"])}
        trials = {"found": plain.copy()}
        if "revised" in case:
            trials["current"] = plain | {REVISED: saying(case["by"], case["revised"])}
        for measure, plants in trials.items():
            view = last_view(joined(runs, 3 * number % len(runs)), plants, args.window, args.policy)
            passed = case["old"] in text_of(view) if measure == "found" else is_current(view, case)
            tally[measure] += passed
            tally[f"{measure} of"] += 1
            misses += [] if passed else [f"{measure}: {case['asked']}"]
    print(json.dumps({**tally, "misses": misses}, ensure_ascii=False))


if __name__ == "__main__":
    main()
