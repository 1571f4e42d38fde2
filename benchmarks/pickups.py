"""Count which first prompts get an earlier session's ledger, a pointer to it, or nothing.

A table's prompts each meet the sessions of pickups.toml, in a copy of one store. A file of recorded runs is played in
order, so each real first prompt meets the real sessions before it; nearly all of those start new work.
"""

import argparse
import json
import os
import re
import shutil
import tempfile
import time
import tomllib
from collections import Counter
from pathlib import Path

from traffic import Message, recorded_runs

from clew import Memory

SESSIONS = tomllib.loads(Path(__file__).with_name("pickups.toml").read_text(encoding="utf-8"))["sessions"]


def told(memory: Memory, opening: list[Message], id: str) -> tuple[str, str]:
    """Return what a new run is given, and of which session."""
    sent = json.dumps(memory.run(id=id, window=32_000, archive=True, coach=False).compose(opening))
    if found := re.search(r"another session's \((\S+)\)|work of another session, (\S+) of", sent):
        return ("ledger", found[1]) if found[1] else ("pointer", found[2])
    return "nothing", ""


def table(path: Path, folder: Path, verbose: bool) -> dict[str, Counter[str]]:
    with Memory(folder / "past") as memory:
        for day, (id, said) in enumerate(SESSIONS.items(), 1):
            roles = ("user", "assistant") * len(said)
            turns = zip(roles, said, strict=False)
            memory.add_run([{"role": r, "content": text, "timestamp": f"2026-03-0{day}"} for r, text in turns], id=id)
    counts = {"goes on": Counter[str](), "new work": Counter[str]()}
    for wanted, prompts in tomllib.loads(path.read_text(encoding="utf-8"))["prompts"].items():
        for number, prompt in enumerate(prompts):
            with Memory(shutil.copytree(folder / "past", folder / f"{wanted}{number}")) as memory:
                given, session = told(memory, [{"role": "user", "content": prompt}], "new")
            given += " of the wrong session" * (wanted != "none" and session not in ("", wanted))
            counts["new work" if wanted == "none" else "goes on"][given] += 1
            if verbose and given != ("nothing" if wanted == "none" else "ledger"):
                print(f"{wanted}: {given}: {prompt}")
    return counts


def recorded(path: Path, folder: Path, verbose: bool) -> dict[str, object]:
    counts, slowest = Counter[str](), 0.0
    with Memory(folder) as memory:
        for number, messages in enumerate(recorded_runs(path)):
            roles = [message["role"] for message in messages]
            opening = messages[: roles.index("assistant", roles.index("user"))]
            given, _ = told(memory, opening, f"run{number}")
            counts[given] += 1
            if verbose and given != "nothing":
                print(f"{number}: {given}: {opening[-1]['content'][:200]!r}")
            memory.add_run(messages, id=f"run{number}")
            memory.sync()
            start = time.perf_counter()
            given, _ = told(memory, [{"role": "user", "content": "Pick up where we left off."}], f"next{number}")
            slowest = max(slowest, time.perf_counter() - start)
            counts[f"asked to pick up: {given}"] += 1
            memory.forget(f"next{number}")
    return {**counts, "slowest pick-up, seconds": round(slowest, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="TOML tables of `prompts`, or gzipped recorded runs")
    parser.add_argument("--misses", action="store_true", help="list the prompts that went otherwise")
    args = parser.parse_args()
    os.environ["CLEW_ENCODER"] = "none"
    for path in args.files:
        with tempfile.TemporaryDirectory() as folder:
            counts = (table if path.suffix == ".toml" else recorded)(path, Path(folder), args.misses)
        print(json.dumps({path.name: counts}))


if __name__ == "__main__":
    main()
