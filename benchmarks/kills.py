"""Send `kill -9` to a process at a random moment of its work, and check the store that it leaves.

Each round forks a process that has the imports loaded, so that no kill lands in Python's start-up. It does one job of
store_work.py on a copy of a small store, and acknowledges each step. At a random moment of a random step it is stopped,
which makes it write down its stack, and killed where it stands. Then a new process checks that every acknowledged step
is there, that the library is as it was before or after the batch in hand, that finishing the job gives the undisturbed
store, and that searches answer as they do with a rebuilt cache. A round whose job ends first is drawn again.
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
from itertools import cycle, islice
from pathlib import Path

import store_work as work

from clew import Memory

PATIENCE = 300  # seconds for a check, after which it counts as hung
_FRAME = re.compile(r'File ".*/clew/(\S+)\.py", line \d+ in (\S+)')
_FORKING = multiprocessing.get_context("fork")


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


def victim(job: list[work.Action], acknowledgements: int, stack: Path) -> None:
    os.setpgid(0, 0)  # the system does not stop a process whose group has no parent outside it
    with stack.open("w") as file, Memory() as memory:
        faulthandler.register(signal.SIGTSTP, file, chain=True)
        for action in job:
            os.write(acknowledgements, b".")  # it begins this step, so all before it are done
            action(memory)
        os._exit(0)


def kill(folder: Path, job: list[work.Action], step: int, delay: float | None) -> tuple[int, str] | list[float]:
    """How many steps were acknowledged, and where the kill landed. If the job ends first, how long each step took."""
    work.copy(folder / "seed", folder / "store")
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        try:
            victim(job, writing, folder / "stack")
        finally:
            traceback.print_exc()
            os._exit(1)
    os.close(writing)
    with os.fdopen(reading, "rb", buffering=0) as begun:
        times = []
        while (delay is None or len(times) <= step) and begun.read(1):
            times.append(time.monotonic())
        if delay is not None:
            time.sleep(delay)
            os.kill(pid, signal.SIGTSTP)
        status = os.waitpid(pid, os.WUNTRACED)[1]
        if not os.WIFSTOPPED(status):
            assert not status, "the job failed by itself"
            return [later - earlier for earlier, later in zip(times, [*times[1:], time.monotonic()], strict=True)]
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        done = len(times) + len(begun.read()) - 1
    frames = _FRAME.findall((folder / "stack").read_text().rpartition("\n\n")[2])  # the main thread comes last
    return (done, ":".join(frames[0])) if frames else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--jobs", nargs="*", help="by default, all in turn")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    logging.getLogger("clew").addHandler(logging.NullHandler())
    chance, landed, failures, known = random.Random(args.seed), Counter(), [], {}
    with tempfile.TemporaryDirectory() as scratch:
        work.prepare(folder := Path(scratch))
        jobs = work.jobs(folder)
        for name in islice(cycle(args.jobs or jobs), args.rounds):
            if name not in known:
                known[name] = rehearse(folder, name), kill(folder, jobs[name], 0, None)
            (states, seconds), outcome = known[name], []
            while isinstance(outcome, list):
                step = chance.choice([i for i, action in enumerate(jobs[name]) if work.is_aimed_at(name, action)])
                outcome = kill(folder, jobs[name], step, chance.uniform(0, seconds[step]))
                seconds[:] = outcome if isinstance(outcome, list) and len(outcome) == len(seconds) else seconds
            done, place = outcome
            landed[name, place] += 1
            found = apart(check, folder, name, states, done)
            failures += [f"{name}, step {done}, {place}: {fault}" for fault in found]
            print(name, done, place, *found, sep="\t", file=sys.stderr)
    places = {name: {place: n for (job, place), n in landed.most_common() if job == name} for name in known}
    print(json.dumps({"kills": landed.total(), "landed": places, "faults": failures}, indent=1))
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
