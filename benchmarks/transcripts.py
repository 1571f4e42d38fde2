"""Import every transcript in a folder, and check that nothing is lost or doubled.

Each file goes into a store of its own, and what the store then holds is compared with a tally of the raw file that
shares no code with Clew's readers: the words of the user and of the agent, the tool calls and the tool results.
Then the whole folder goes into one store twice, and the second time must add nothing.
"""

import argparse
import contextlib
import gzip
import io
import json
import os
import re
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from clew.store.secrets.masking import mask
from clew.ui.cli.runs import import_

VOICES = {"user": "user", "assistant": "agent", "agent": "agent", "gemini": "agent", "model": "agent"}


@dataclass
class Tally:
    words: Counter[tuple[str, str]] = field(default_factory=Counter)  # by voice; lines may be joined, words may not
    calls: int = 0
    results: int = 0

    def say(self, role: str | None, content: Any) -> None:
        for piece in content if isinstance(content, list) else [content]:
            text = piece.get("text") if isinstance(piece, dict) else piece
            if text and role in VOICES:
                self.words.update((VOICES[role], word) for word in mask(text).split())


def stored(home: Path) -> Tally:
    tally = Tally()
    for step in (record for file in home.glob("runs/*.jsonl") for record in records(file) if record["type"] == "step"):
        texts = [part["text"] for part in step["parts"] if part["type"] == "text"]
        tally.words.update((VOICES[step["role"]], w) for text in texts if step["role"] in VOICES for w in text.split())
        tally.calls += sum(part["type"] == "call" for part in step["parts"])
        tally.results += step["role"] == "tool"
    return tally


def raw(file: Path) -> Tally:
    tally, rows = Tally(), records(file)
    if spans := [node for node in nodes(rows) if node.keys() & {"spanId", "spanID"} or "start_time" in node]:
        tally_spans(tally, spans)
    if not tally.words:
        for row in rows:
            tally_row(tally, row)
        tally_echoes(tally, [row["payload"] for row in rows if "payload" in row])
    return tally


def tally_row(tally: Tally, row: Any) -> None:
    for holder in ("simulations", "messages", "history", "steps", "subagent_trajectories"):
        for inner in row.get(holder) or []:
            tally_row(tally, inner)
    kind = row.get("type") or ""
    if kind == "response_item":
        tally_row(tally, row["payload"])
    elif kind == "compacted":
        tally.say("user", row["payload"]["message"])
    elif kind in ("user", "assistant") and isinstance(row.get("message"), dict):
        tally_row(tally, row["message"])
    content = row.get("content") or row.get("parts") or row.get("message")
    role = "user" if kind == "agent_message" else row.get("role") or row.get("source") or kind
    tally.say(role, None if isinstance(content, dict) else content)
    blocks = [block.get("type") for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    calls = row.get("tool_calls") or row.get("toolCalls") or []
    tally.calls += len(calls) + blocks.count("tool_use") + kind.endswith("_call")
    tally.results += blocks.count("tool_result") + kind.endswith(("_output", "_result")) + (role == "tool")
    tally.results += sum("result" in call for call in calls) + len((row.get("observation") or {}).get("results", []))


def tally_echoes(tally: Tally, payloads: list[Any]) -> None:
    """Codex says most things twice, as an item and as an event. An event counts where it stands alone."""
    items = [node["text"] for one in payloads if "content" in one for node in nodes(one["content"]) if "text" in node]
    for one in payloads:
        if "message" in one and one.get("type") in ("user_message", "agent_message"):
            alone = not any(one["message"].strip() in item for item in items)
            tally.say(one["type"].removesuffix("_message"), one["message"] if alone else None)


def tally_spans(tally: Tally, spans: list[Any]) -> None:
    """Every request repeats the history, so each distinct text counts once; so does each tool's span."""
    said = set()
    for span in spans:
        given = span.get("attributes") or span.get("tags") or {}
        if isinstance(given, list):
            given = {p["key"]: next(iter(v.values())) if isinstance(v := p["value"], dict) else v for p in given}
        if given.get("gen_ai.operation.name") == "execute_tool":
            tally.calls, tally.results = tally.calls + 1, tally.results + 1
        elif "tool.name" not in (reply := given.get("gen_ai.output", "tool.name")):
            said.add(("agent", span["start_time"], reply))
        said |= {(m["role"], 0, m["content"]) for m in json.loads(given.get("gen_ai.input.messages", "[]"))}
        for name, value in given.items():
            if re.fullmatch(r"gen_ai\.(prompt|completion)\.\d+\.content", name):
                said.add((given[name.replace(".content", ".role")], 0, value))
    for role, _, text in said:
        tally.say(role, text)


def records(file: Path) -> list[Any]:
    data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    with contextlib.suppress(ValueError):
        return whole if isinstance(whole := json.loads(data), list) else [whole]
    rows = []
    for line in data.splitlines():
        with contextlib.suppress(ValueError):
            rows.append(json.loads(line))
    return rows


def nodes(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else []:
        yield from nodes(inner)


def imported(path: Path, home: str) -> dict[str, Any]:
    os.environ["CLEW_HOME"] = home
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.redirect_stderr(io.StringIO()):
        import_(path, json=True)
    return json.loads(printed.getvalue()) | {"seconds": time.perf_counter() - start}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    files = sorted(file for file in folder.rglob("*.json*") if file.is_file())
    whole, wrong = Tally(), 0
    for file in files:
        with tempfile.TemporaryDirectory() as home:
            imported(file, home)
            want, got, again = raw(file), stored(Path(home)), imported(file, home)["new_steps"]
        faults = {
            "words lost": (want.words - got.words).total(),
            "words doubled": (got.words - want.words).total(),
            "calls off": got.calls - want.calls,
            "results off": got.results - want.results,
            "steps added again": again,
        }
        whole = Tally(whole.words + want.words, whole.calls + want.calls, whole.results + want.results)
        if any(faults.values()):
            wrong += 1
            print(file.relative_to(folder), {name: count for name, count in faults.items() if count})
    print(f"{len(files) - wrong} of {len(files)} files match their tally:", end=" ")
    print(f"{whole.words.total():,} words, {whole.calls:,} calls, {whole.results:,} results")
    with tempfile.TemporaryDirectory() as home:
        first, second = imported(folder, home), imported(folder, home)
    rate = first["new_steps"] / first["seconds"]
    print(f"One store: {len(first['runs'])} runs, {first['new_steps']:,} steps, {rate:,.0f} a second")
    print(f"Again: {second['new_steps']} new steps in {second['seconds']:.1f} s", *first["problems"], sep="\n")
    return int(bool(wrong or first["failed"] or second["new_steps"]))


if __name__ == "__main__":
    sys.exit(main())
