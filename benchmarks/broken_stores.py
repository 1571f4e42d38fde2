"""Break a store in the ways that disks do, and check what is said, what the agent gets, and what is left.

caches  Each file under cache/ is emptied, halved, replaced by garbage, or has its second half garbled. A request and a
        batch must go through, and searches must answer as from a rebuilt cache.
jobs    Each step of each job of store_work.py meets a disk with 0 to 40 pages free, or a read-only one. It must succeed
        or raise a ClewError that names the cause. Then the disk is mended, the same process goes on, and the store is
        held to all that kills.py asks.
doors   An agent works through the proxy, hooks, an adapter and MCP, before, during and after each fault.

The disk is a small tmpfs in a mount namespace of the script's own, so `jobs` and `doors` need Linux and root.
"""

import argparse
import io
import json
import logging
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stderr
from pathlib import Path

import store_work as work

# isort: split
import breaking
import doors

from clew import ClewError, Memory

PAGE = 4096
MOST_PAGES = 40  # that are left free; most steps need fewer
Found = tuple[str, list[str]]  # what happened, and what was wrong with it


@contextmanager
def said() -> Iterator[io.StringIO]:
    handler = logging.StreamHandler(heard := io.StringIO())
    logging.getLogger("clew").handlers = [handler]
    with redirect_stderr(heard):
        yield heard


def caches(folder: Path, disk: Path, sample: int | None) -> Iterator[Found]:
    def use(home: Path) -> list[object]:
        with Memory(home) as memory:
            memory.run(id="new").compose(breaking.errand("billing")[:1])
            memory.learn(dry_run=True)
            memory.recall("billing")  # corrupt vectors are met by a search, and made again by the next `sync`
            found = [*work.answers(memory), len(memory.apply([{"op": "delete", **entry}]).written)]
            return json.loads(work.VARYING.sub("", json.dumps(found)))

    seed, entry = folder / "seed", {"path": "process/shipping/releases.md", "reason": "old"}
    expected = use(work.copy(seed, disk / "store"))
    files = [file.relative_to(seed) for file in breaking.cache_files(seed) if file.stat().st_size]
    cases = [(file, damage) for file in files for damage in breaking.DAMAGE]
    for file, damage in random.Random(0).sample(cases, sample or len(cases)):
        breaking.spoil(work.copy(seed, disk / "store") / file, damage)
        with said() as heard:
            try:
                wrong = [] if use(disk / "store") == expected else ["the answers differ"]
            except Exception as error:
                wrong = [repr(error)]
        yield "told" if "is corrupt" in heard.getvalue() else "silent", [f"{file} {damage}: {one}" for one in wrong]


def jobs(folder: Path, disk: Path, sample: int | None) -> Iterator[Found]:
    chance, all_jobs, home, states = random.Random(0), work.jobs(folder), disk / "store", {}
    steps = [(name, step) for name, job in all_jobs.items() for step in range(len(job))]
    cases = [(*step, pages) for step in steps for pages in (None, 0, chance.randint(1, MOST_PAGES))]
    for name, step, pages in chance.sample(cases, sample or len(cases)):
        job, wrong, outcome = all_jobs[name], [], "done"
        states[name] = states.get(name) or work.states_along(job, work.copy(folder / "seed", home))
        with Memory(work.copy(folder / "seed", home)) as memory, said() as heard:
            for action in job[:step]:
                action(memory)
            fault, cause = _fault(disk, pages)
            try:
                with fault:
                    job[step](memory)
            except Exception as error:
                outcome = "refused"
                if not isinstance(error, ClewError) or cause not in f"{error}{heard.getvalue()}":
                    wrong.append(f"unclear: {error!r}")
            wrong += work.faults(memory, home, job, states[name], step + (outcome == "done"))
            wrong += ["a sound cache was called corrupt"] * ("is corrupt" in heard.getvalue())
        yield outcome, [f"{name}, step {step}, {pages} pages: {one}" for one in wrong]


def through_doors(folder: Path, disk: Path, sample: int | None) -> Iterator[Found]:
    cases = [(door, fault) for door in doors.DOORS for fault in ("full", "read-only", "torn", "corrupt")]
    for door, fault in random.Random(0).sample(cases, sample or len(cases)):
        home = work.copy(folder / "seed", disk / "store")
        with said() as heard:
            wrong = doors.trial(door, home, *_door_fault(disk, home, fault), heard.getvalue)
        yield "went wrong" if wrong else "went through", [f"{door}, {fault}: {one}" for one in wrong]


def _fault(disk: Path, pages: int | None) -> tuple[AbstractContextManager[None], str]:
    if pages is None:
        return breaking.read_only(disk), "is read-only"
    return breaking.full(disk, pages * PAGE), "the disk is full"


def _door_fault(disk: Path, home: Path, fault: str) -> tuple[AbstractContextManager[None], str]:
    if fault in ("torn", "corrupt"):
        return (doors.torn(home), "half a record") if fault == "torn" else (doors.corrupt(home), "is corrupt")
    return _fault(disk, 0 if fault == "full" else None)


def main() -> None:
    parts = {"caches": caches, "jobs": jobs, "doors": through_doors}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parts", nargs="*", choices=parts, default=list(parts))
    parser.add_argument("--sample", type=int, help="so many cases of each part")
    parser.add_argument("--disk", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not args.disk and args.parts != ["caches"]:
            sys.exit(breaking.on_own_disk(scratch, [sys.executable, *sys.argv, "--disk", scratch]).returncode)
        work.prepare(folder := Path(scratch))
        report, failures = {}, []
        for part in args.parts:
            found = list(parts[part](folder, args.disk or folder, args.sample))
            report[part] = Counter(outcome for outcome, _ in found)
            failures += [fault for _, faults in found for fault in faults]
    print(json.dumps(report | {"faults": failures}, indent=1))
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
