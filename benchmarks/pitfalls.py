"""Play recorded runs through one empty store, and report what the coach learns of their tools' errors.

A repeat is a failure whose first line, ids and numbers aside, an earlier call had met. It is forewarned if that
line stood in a reminder that the run had been given, and warned of if `check` spoke of the call as a pitfall.
With --steps, the store is first filled with copies of the runs, to show that the times do not grow with it.
"""

import argparse
import json
import random
import re
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing
from itertools import cycle
from pathlib import Path
from typing import Any

from traffic import Message, recorded_runs

from clew import Memory
from clew.coach.cues.pitfalls import KnownSlip
from clew.coach.cues.stale import MissingFile
from clew.coach.experience import Experience
from clew.store.store import find_store
from clew.store.traces import Traces

PROBE = 30  # runs that are timed in a filled store


def plain(text: str) -> str:
    return re.sub(r"[\w#-]*\d[\w.-]*", "0", text).replace("errors", "error")


def play(memory: Memory, runs: list[list[Message]], *, coach: bool = True) -> dict[str, Any]:
    tally: Counter[str] = Counter()
    seconds: defaultdict[str, list[float]] = defaultdict(list)
    known = set()
    for messages in runs:
        run = memory.run(1_000_000, coach=coach, archive=True)
        for i in (i for i, message in enumerate(messages[:-1]) if message.get("tool_calls")):
            began = time.perf_counter()
            view = run.compose(messages[:i])
            composed = time.perf_counter()
            warning = run.check(messages[i]["tool_calls"][0])
            seconds["check"].append(time.perf_counter() - composed)
            seconds["compose"].append(composed - began)
            warned = warning is not None and warning.cue in (KnownSlip.name, MissingFile.name)
            tally["other_cues_warnings"] += warning is not None and not warned
            error = plain(messages[i + 1]["content"].partition("\n")[0])
            failed = error.startswith("Error")
            tally.update(calls=1, errors=failed, warnings=warned, warnings_right=warned and failed)
            if failed and error in known:
                notes = re.findall(r"<clew-note>.*?</clew-note>", "\n".join(m["content"] or "" for m in view), re.S)
                tally.update(repeats=1, warned_of=warned, forewarned=error in plain("\n".join(notes)))
            known.add(error)
        run.compose(messages)
    return {**tally, **{f"{name}_ms": milliseconds(times) for name, times in seconds.items()}}


def milliseconds(seconds: list[float]) -> dict[str, float]:
    cuts = statistics.quantiles(seconds, n=20)
    return {"p50": round(1000 * cuts[9], 2), "p95": round(1000 * cuts[18], 2)}


def fill(memory: Memory, runs: list[list[Message]], steps: int) -> None:
    for number, messages in enumerate(cycle(runs)):
        if steps <= 0:
            return
        memory.run(id=f"copy{number}", coach=False, archive=True).compose(
            [{"role": "system", "content": f"Copy {number}."}, *messages]
        )
        steps -= len(messages)


def learnt(home: str) -> tuple[float, list[str]]:
    """How long it took to read what was unread, and each error that is known."""
    with closing(Traces(find_store(home))) as traces, closing(Experience(traces.store)) as experience:
        began = time.perf_counter()
        pitfalls = experience.pitfalls(least=1)
        return round(time.perf_counter() - began, 2), [
            f"{len(one.runs)} runs, {'a' if one.fix else 'no'} fix: {one.slips[0].program}: {one.slips[0].line}"
            for one in pitfalls
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path, help="gzipped JSON Lines of {messages}")
    parser.add_argument("--steps", type=int, default=0, help="stored before the timing starts")
    parser.add_argument("--seed", type=int, help="shuffle the runs")
    args = parser.parse_args()

    runs = recorded_runs(args.runs)
    if args.seed is not None:
        random.Random(args.seed).shuffle(runs)
    report: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as home:
        if args.steps:
            runs, stored = runs[-PROBE:], runs[:-PROBE]
            with Memory(home) as memory:
                fill(memory, stored, args.steps)
            report["seconds_to_learn"] = learnt(home)[0]
            with closing(Traces(find_store(home))) as traces, closing(Experience(traces.store)) as experience:
                traces.store.catalogue.heads(None)  # every request opens that
                began = time.perf_counter()
                experience.catch_up()
                report["open_ms"] = round(1000 * (time.perf_counter() - began), 1)
        with Memory(home) as memory:
            report |= play(memory, runs)
        report["known"] = None if args.steps else learnt(home)[1]
    with tempfile.TemporaryDirectory() as home, Memory(home) as memory:
        report["compose_ms_without_coach"] = play(memory, runs, coach=False)["compose_ms"]
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
