"""Score the conduct cues on planted cases inside real traffic, or list what they say on recorded runs.

A case is a script with a step to a line: `user: WORDS`, `system: WORDS`, `agent: WORDS`, `$ COMMAND => RESULT` or
`Tool {"argument": ...} => RESULT`. A call may open with `WORDS @@ `, `\\n` is a line break, and `...` is a stretch of
real traffic, long enough to cut what came before out of the window. Each case is played twice: with `check` before
every reply, as a library's user would, and with `compose` alone, as the proxy does.
"""

import argparse
import json
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

from traffic import Message, recorded_runs

from clew import Memory
from clew.ledger.results import read_result

CUES = ("circling", "standing-ask", "superseded", "unfinished")
WINDOW = 6000
STRETCH = 24  # messages of real traffic


def planted(line: str, number: int) -> list[Message]:
    speaker, _, words = line.partition(": ")
    if speaker in ("user", "system", "agent"):
        return [{"role": speaker.replace("agent", "assistant"), "content": words.replace("\\n", "\n")}]
    words, _, rest = line.rpartition(" @@ ")
    action, _, result = rest.partition(" => ")
    tool, _, given = action.partition(" ")
    if tool == "$":
        tool, given = "bash", json.dumps({"command": given.replace("\\n", "\n")})
    call = {"id": f"planted{number}", "type": "function", "function": {"name": tool, "arguments": given}}
    return [
        {"role": "assistant", "content": words, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result.replace("\\n", "\n") or "ok"},
    ]


def staged(script: str, traffic: list[Message]) -> tuple[list[Message], int]:
    """The history, and where the steps after the last stretch of traffic begin."""
    history: list[Message] = [] if script.lstrip().startswith(("user", "system")) else planted("user: Carry on.", 0)
    start = 0
    for number, line in enumerate(script.strip().splitlines()):
        history += traffic if line == "..." else planted(line, number)
        start = len(history) if line == "..." else start
    return history + ([] if history[-1]["role"] == "tool" else planted("user: Hm.", 0)), start


def reminders(history: list[Message], window: int, *, checking: bool) -> Iterator[Message]:
    with tempfile.TemporaryDirectory() as home:
        with Memory(home) as memory, memory.run(window, archive=True) as run:
            for end, message in enumerate(history):
                if message["role"] == "assistant" and end:
                    run.compose(history[:end])
                    if checking:
                        run.check(message)
            run.compose(history)
        for file in Path(home).glob("runs/*.jsonl"):
            records = map(json.loads, file.read_bytes().splitlines())
            yield from (record for record in records if record["type"] == "reminder" and record["cue"] in CUES)


def stretches(runs: list[list[Message]]) -> list[list[Message]]:
    """Calls in a row from each run. None of them failed, or it would be right to speak of that in a silent case."""
    found = ([message for message in run if message["role"] in ("assistant", "tool")][:STRETCH] for run in runs)
    return [
        stretch
        for stretch in found
        if [message["role"] for message in stretch] == ["assistant", "tool"] * (STRETCH // 2)
        and all(not read_result(result["content"]).failed for result in stretch[1::2])
    ]


def score(cases: dict[str, dict[str, list[str]]], traffic: list[list[Message]]) -> dict[str, object]:
    tally, wrong, stretch = Counter[str](), [], cycle(traffic)
    for cue, labels in cases.items():
        for label, scripts in labels.items():
            for script in scripts:
                history, start = staged(script, next(stretch))
                for door in ("library", "proxy"):
                    told = reminders(history, WINDOW, checking=door == "library")
                    spoke = any(reminder["cue"] == cue and reminder["position"] >= start for reminder in told)
                    right = spoke == (label == "speak")
                    tally[f"{cue} {label} {door}"] += right
                    wrong += [] if right else [f"{cue}, {label}, {door}: {script.strip()[:160]}"]
                tally[f"{cue} {label} of"] += 1
    return {**tally, "wrong": wrong}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path, help="gzipped JSON Lines of {messages}")
    parser.add_argument("--cases", type=Path, help="planted cases; without them, the runs' reminders are listed")
    args = parser.parse_args()

    runs = recorded_runs(args.runs)
    if args.cases:
        cases = tomllib.loads(args.cases.read_text(encoding="utf-8"))
        print(json.dumps(score(cases, stretches(runs)), ensure_ascii=False, indent=1))
        return
    for number, history in enumerate(runs):
        for reminder in reminders(history, 1_000_000, checking=True):
            shown = {name: reminder.get(name) for name in ("position", "cue", "about", "text")}
            print(json.dumps({"run": number, **shown}, ensure_ascii=False))


if __name__ == "__main__":
    main()
