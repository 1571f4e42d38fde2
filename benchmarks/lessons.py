"""Learn from recorded runs with no model, and report the time, the best lessons, and what they would have done.

The lessons of the earlier half of the runs are then held against the later half. A lesson fits a failure if it was
learnt from the same slip or crash, or if it is a procedure that gives the command by which the run got past a slip.
With --seed, the runs are shuffled first; a file that is sorted by project otherwise has little in both halves.
"""

import argparse
import json
import random
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

from traffic import Message, recorded_runs

from clew import Memory
from clew.coach.cues.lessons import remedies
from clew.coach.experience import Experience
from clew.coach.slips import Slip
from clew.ledger.reading import attempts_in
from clew.library.lessons import Lesson
from clew.store.store import find_store
from clew.store.trace import Trace
from clew.upkeep.lessons.findings import make_subject
from clew.upkeep.lessons.recoveries import crash_of
from clew.window.meter import Meter
from clew.words import squeeze

TOP = 20


def stored(home: Path, runs: dict[str, list[Message]]) -> None:
    with Memory(home) as memory:
        for id, messages in runs.items():
            memory.add_run(messages, id=id)
    for file in home.glob("cache/experience-*"):  # the background may have begun on it, and that is part of the time
        file.unlink()


def timed(home: Path) -> dict[str, Any]:
    with Memory(home) as memory:
        began, cpu = time.perf_counter(), time.process_time()
        memory.learn()
        times = {"seconds": round(time.perf_counter() - began, 1), "cpu_seconds": round(time.process_time() - cpu, 1)}
        lessons = memory.lessons()
    top = [f"{one.kind}, {one.status}, {one.support}: {squeeze(one.told)}" for one in lessons[:TOP]]
    return {**times, **Counter(lesson.status for lesson in lessons), "top": top}


def fits(lesson: Lesson, slip: Slip, subjects: dict[str, str]) -> bool:
    if lesson.kind == "recovery":
        return any(subjects.get(source.ref) == slip.subject for source in lesson.sources)
    advised = {" ".join([one.program.removeprefix("./"), *one.words]) for one in remedies(lesson.advice)}
    return slip.fix is not None and any(one in slip.fix.text and one not in slip.action for one in advised)


def foresight(whole: Path, half: Path, later: dict[str, list[Message]]) -> dict[str, Any]:
    with closing(Experience(store := find_store(whole))) as experience:
        slips = {slip.ref: slip for pitfall in experience.pitfalls(least=1) for slip in pitfall.slips}
    subjects, count = {ref: slip.subject for ref, slip in slips.items()}, Meter().count
    tally: Counter[str] = Counter()
    with Memory(half) as memory:
        memory.learn()
        lessons = memory.lessons()
        for id, messages in later.items():
            task = next((message["content"] for message in messages if message["role"] == "user"), "")
            dose, sent = memory.guidance(task, dose="curated"), 0.0
            with (trace := Trace(store, id)).reading():
                steps = trace.order
            for step in steps:
                if step.role == "assistant":
                    tally.update(input_tokens=round(sent), dose_tokens=round(count(dose)) if dose else 0)
                sent += count(step.full_text)
            for attempt in attempts_in(steps):
                slip = slips.get(attempt.result.ref)
                crash = make_subject("script", crash_of(attempt), "")
                fitting = [
                    one for one in lessons if one.subject.startswith(crash) or (slip and fits(one, slip, subjects))
                ]
                tally.update(
                    failed_actions=int(attempt.outcome.failed),
                    slips=int(slip is not None),
                    with_a_lesson=int(bool(fitting)),
                    with_an_active_one=int(any(lesson.status == "active" for lesson in fitting)),
                    with_one_in_the_dose=int(any(squeeze(lesson.told) in squeeze(dose) for lesson in fitting)),
                )
    return {**tally, "curated_adds": round(tally["dose_tokens"] / tally["input_tokens"], 4)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path, help="gzipped JSON Lines of {messages}")
    parser.add_argument("--seed", type=int, help="shuffle the runs")
    args = parser.parse_args()

    runs = [(f"run{number}", messages) for number, messages in enumerate(recorded_runs(args.runs))]
    if args.seed is not None:
        random.Random(args.seed).shuffle(runs)
    with tempfile.TemporaryDirectory() as folder:
        whole, half = Path(folder, "whole"), Path(folder, "half")
        stored(whole, dict(runs))
        stored(half, dict(runs[: len(runs) // 2]))
        report = timed(whole) | {"later_half": foresight(whole, half, dict(runs[len(runs) // 2 :]))}
    print(json.dumps(report, indent=2, ensure_ascii=False))


if __name__ == "__main__":
    main()
