"""Time `clew hook` as an agent meets it: a whole process for each event, with the coach on and a full store.

The store is real runs, copied until it has enough steps. Then real Claude Code sessions are sent as events, with a
transcript that grows beside them: one from its start, and one that is resumed after thousands of steps.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path

from traffic import Message, joined, recorded_runs

from clew import Memory
from clew.decoding import from_json

CLEW = Path(sysconfig.get_path("scripts"), "clew")
COMPACTION_EVERY = 300  # steps
PAUSE_EVERY, PAUSE_SECONDS = 15, 0.7  # a model thinks between steps, and then the indexes are filled in
TOOL_EVENTS = ("PreToolUse", "PostToolUse")


def renamed(messages: Iterable[Message], mark: str) -> Iterator[Message]:
    """The same traffic under new call ids, without system prompts, which hooks never see."""
    ids: dict[str, str] = {}
    for number, message in enumerate(messages):
        if calls := message.get("tool_calls"):
            ids |= {call["id"]: f"{mark}_{number}_{i}" for i, call in enumerate(calls)}
            yield {**message, "tool_calls": [{**call, "id": ids[call["id"]]} for call in calls]}
        elif message["role"] == "tool":
            yield {**message, "tool_call_id": ids.get(message["tool_call_id"], "")}
        elif message["role"] != "system":
            yield message


def fill(home: Path, runs: list[list[Message]], steps: int) -> None:
    with Memory(home) as memory:
        for number, run in enumerate(cycle(runs)):
            if steps <= 0:
                break
            memory.add_run(messages := list(renamed(run, f"c{number}")), id=f"stored-{number}")
            steps -= len(messages)
        memory.sync()


class Session:
    def __init__(self, folder: Path, id: str) -> None:
        self.waits: defaultdict[str, list[float]] = defaultdict(list)
        self.spoke = 0
        self._transcript = folder / f"{id}.jsonl"
        self._common = {"session_id": id, "cwd": str(folder), "transcript_path": str(self._transcript)}

    def send(self, name: str, label: str = "", **fields: object) -> None:
        event = json.dumps({**self._common, "hook_event_name": name, **fields}).encode()
        began = time.perf_counter()
        done = subprocess.run([CLEW, "hook", "claude-code"], input=event, capture_output=True, check=True)
        self.waits[label or name].append(1000 * (time.perf_counter() - began))
        answer = json.loads(done.stdout)
        if "systemMessage" in answer:
            sys.exit(answer["systemMessage"])
        self.spoke += bool(answer)

    def play(self, messages: Iterable[Message]) -> None:
        calls: dict[str, dict[str, object]] = {}
        for number, message in enumerate(messages, 1):
            text = message.get("content") or ""
            if message["role"] == "user":
                self.send("UserPromptSubmit", prompt=text)
                self._write("user", text)
            elif message["role"] == "tool" and (call := calls.pop(message["tool_call_id"], None)):
                fields = {"tool_name": call["name"], "tool_input": call["input"], "tool_use_id": call["id"]}
                self.send("PreToolUse", **fields)
                self.send("PostToolUse", **fields, tool_response=text)
                self._write("user", [{"type": "tool_result", "tool_use_id": call["id"], "content": text}])
            elif message["role"] == "assistant":
                made = [_tool_use(call) for call in message.get("tool_calls", [])]
                calls |= {str(call["id"]): call for call in made}
                self._write("assistant", [{"type": "text", "text": text}, *made])
                if not made:
                    self.send("Stop", last_assistant_message=text)
            if number % PAUSE_EVERY == 0:
                time.sleep(PAUSE_SECONDS)
            if number % COMPACTION_EVERY == 0:
                self.send("SessionStart", "after a compaction", source="compact")

    def _write(self, role: str, content: object) -> None:
        record = {"type": role, "sessionId": self._common["session_id"], "message": {"role": role, "content": content}}
        with self._transcript.open("a", encoding="utf-8") as file:
            print(json.dumps(record), file=file)


def _tool_use(call: Message) -> dict[str, object]:
    function = call["function"]
    return {"type": "tool_use", "id": call["id"], "name": function["name"], "input": from_json(function["arguments"])}


def figures(waits: list[float]) -> dict[str, int]:
    ranked = sorted(waits)
    p95 = ranked[min(int(0.95 * len(ranked)), len(ranked) - 1)]
    return {"n": len(ranked), "p50": round(statistics.median(ranked)), "p95": round(p95), "max": round(ranked[-1])}


def measure(folder: Path, runs: list[list[Message]], before: int, steps: int) -> None:
    id = str(uuid.uuid4())
    traffic = renamed(joined(runs), id[:8])
    if before:
        with Memory() as memory:
            memory.add_run(list(islice(traffic, before)), id=id)
            memory.sync()
    session, load = Session(folder, id), os.getloadavg()[0]
    session.send("SessionStart", "first call", source="resume" if before else "startup")
    session.play(islice(traffic, steps))
    session.send("SessionEnd")
    tools = [wait for name in TOOL_EVENTS for wait in session.waits[name]]
    report = {"tool calls": figures(tools)} | {name: figures(waits) for name, waits in session.waits.items()}
    loads = f"{load:.1f} to {os.getloadavg()[0]:.1f}"
    print(f"After {before} steps of its own; spoke {session.spoke} times; load {loads}; milliseconds:")
    for name, row in report.items():
        print(f"  {name:20}", *(f"{key} {value:<6}" for key, value in row.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="a folder with coding.jsonl.gz and other recorded runs")
    parser.add_argument("--stored", type=int, default=100_000, help="steps in the store")
    parser.add_argument("--long", type=int, default=5000, help="steps that the long session has behind it")
    parser.add_argument("--steps", type=int, default=650, help="steps that are timed in each session")
    parser.add_argument("--keep", type=Path, help="a folder in which the store is kept for the next time")
    options = parser.parse_args()
    coding = recorded_runs(options.runs / "coding.jsonl.gz")
    with tempfile.TemporaryDirectory() as scratch:
        home = (options.keep or Path(scratch)) / ".clew"
        os.environ |= {"CLEW_HOME": str(home), "CLEW_COACH": "cues", "CLEW_RERANKER": "none"}
        os.environ.setdefault("CLEW_ENCODER", "none")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed Clew has its bytecode
        if not home.exists():
            fill(
                home, [run for file in sorted(options.runs.glob("*.gz")) for run in recorded_runs(file)], options.stored
            )
        bare = []
        for _ in range(20):
            began = time.perf_counter()
            subprocess.run([sys.executable, "-c", ""], check=True)
            bare.append(1000 * (time.perf_counter() - began))
        print(f"A bare Python takes {statistics.median(bare):.0f} ms.")
        for before in (0, options.long):
            measure(Path(scratch), coding, before, options.steps)


if __name__ == "__main__":
    main()
