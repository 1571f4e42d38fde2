"""Send `kill -9` to a process at a random moment of its work, and check the store that it leaves.

Each round forks a process that has the imports loaded, so that no kill lands in Python's start-up. It does one job of
store_work.py on a copy of a small store, and acknowledges each step. At a random moment of a random step it is stopped,
which makes it write down its stack, and killed where it stands. Then a new process checks that every acknowledged step
is there, that the library is as it was before or after the batch in hand, that finishing the job gives the undisturbed
store, and that searches answer as they do with a rebuilt cache. A round whose job ends first is drawn again.

The moment is drawn in two ways. By `time`, it may lie anywhere, in SQLite and tantivy too. But a batch is written in a
small part of its time, so by `change` it lies just before one of the step's changes to a file or a folder.
"""

import argparse
import faulthandler
import gc
import json
import logging
import multiprocessing
import os
import random
import re
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable
from itertools import cycle, islice, pairwise, product
from pathlib import Path
from typing import NamedTuple

import store_work as work

from clew import Memory

PATIENCE = 300  # seconds for a check, after which it counts as hung
CHANGES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir")  # audit events, beside opening a file to write
_FRAME = re.compile(r'File ".*/clew/(\S+)\.py", line \d+ in (\S+)')
_FORKING = multiprocessing.get_context("fork")


class Killed(NamedTuple):
    done: int  # steps that were acknowledged
    place: str


class Finished(NamedTuple):
    """Of each step."""

    seconds: list[float]
    changes: list[int]


def apart(function: Callable[..., object], *arguments: object) -> object:
    """In a process of its own, as after a restart."""
    with _FORKING.Pool(1) as pool:
        return pool.apply_async(function, arguments).get(PATIENCE)


def rehearse(folder: Path, name: str) -> list[work.State]:
    """It is done in this process, which loads all that the job and its check import."""
    states = work.states_along(work.jobs(folder)[name], work.copy(folder / "seed", folder / "store"))
    gc.freeze()  # or each fork would copy all of that as it collects
    return states


def check(folder: Path, name: str, states: list[work.State], done: int) -> list[str]:
    try:
        with Memory(home := folder / "store") as memory:
            return work.faults(memory, home, work.jobs(folder)[name], states, done)
    except Exception:
        return [traceback.format_exc(limit=-3)]


def victim(job: list[work.Action], line: int, stack: Path, stop: tuple[int, int] | None) -> None:
    """Writes "." as it begins a step, so all before are done, and "w" at each change. It may `stop` at one of them."""

    def notice(event: str, arguments: tuple) -> None:
        nonlocal changes
        if event in CHANGES or (event == "open" and arguments[2] & os.O_WRONLY):
            if (step, changes) == stop:
                signal.raise_signal(signal.SIGTSTP)
            changes += os.write(line, b"w")

    os.setpgid(0, 0)  # the system does not stop a process whose group has no parent outside it
    with stack.open("w") as file, Memory() as memory:
        faulthandler.register(signal.SIGTSTP, file, chain=True)
        sys.addaudithook(notice)
        for step, action in enumerate(job):  # noqa: B007 - `notice` reads it
            changes = 0
            os.write(line, b".")
            action(memory)
        os._exit(0)


def attempt(
    folder: Path, job: list[work.Action], step: int = 0, *, delay: float | None = None, change: int | None = None
) -> Killed | Finished:
    work.copy(folder / "seed", folder / "store")
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        try:
            victim(job, writing, folder / "stack", None if change is None else (step, change))
        finally:
            traceback.print_exc()
            os._exit(1)
    os.close(writing)
    with os.fdopen(reading, "rb", buffering=0) as line:
        heard, times = b"", []
        while change is None and (delay is None or len(times) <= step) and (sign := line.read(1)):
            heard += sign
            times += [time.monotonic()] * (sign == b".")
        if delay is not None:
            time.sleep(delay)
            os.kill(pid, signal.SIGTSTP)
        status = os.waitpid(pid, os.WUNTRACED)[1]
        if not os.WIFSTOPPED(status):
            assert not status, "the job failed by itself"
            seconds = [later - earlier for earlier, later in pairwise([*times, time.monotonic()])]
            return Finished(seconds, [len(changes) for changes in heard.split(b".")[1:]])
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        done = (heard + line.read()).count(b".") - 1
    frames = _FRAME.findall((folder / "stack").read_text().rpartition("\n\n")[2])  # the main thread comes last
    return Killed(done, ":".join(frames[0])) if frames else Finished([], [])


def kill(folder: Path, name: str, whole: Finished, aim: str, chance: random.Random) -> Killed:
    job = work.jobs(folder)[name]
    while True:
        step = chance.choice([i for i, action in enumerate(job) if work.is_aimed_at(name, action)])
        if aim == "time":
            outcome = attempt(folder, job, step, delay=chance.uniform(0, whole.seconds[step]))
        else:
            outcome = attempt(folder, job, step, change=chance.randrange(max(whole.changes[step], 1)))
        if isinstance(outcome, Killed):
            return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--jobs", nargs="*", help="by default, all in turn")
    parser.add_argument("--aims", nargs="*", choices=("time", "change"), default=["time", "change"])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    logging.getLogger("clew").addHandler(logging.NullHandler())
    chance, landed, failures, known = random.Random(args.seed), Counter(), [], {}
    with tempfile.TemporaryDirectory() as scratch:
        work.prepare(folder := Path(scratch))
        jobs = work.jobs(folder)
        for aim, name in islice(cycle(product(args.aims, args.jobs or jobs)), args.rounds):
            if name not in known:
                known[name] = rehearse(folder, name), attempt(folder, jobs[name])
            states, whole = known[name]
            done, place = kill(folder, name, whole, aim, chance)
            landed[name, place] += 1
            found = apart(check, folder, name, states, done)
            failures += [f"{name}, step {done}, {place}: {fault}" for fault in found]
            print(name, done, place, *found, sep="\t", file=sys.stderr)
    places = {name: {place: n for (job, place), n in landed.most_common() if job == name} for name in known}
    print(json.dumps({"kills": landed.total(), "landed": places, "faults": failures}, indent=1))
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
