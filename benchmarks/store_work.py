"""Work for a store, in steps that can be cut short, and what a store must then be. For kills.py and broken_stores.py.

A job is first done undisturbed, and the store's state is kept after each step. That is what a disturbed job is held to.
"""

import io
import json
import os
import re
import shutil
import sys
from collections.abc import Callable
from contextlib import closing, redirect_stdout
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from breaking import errand, furnish

from clew import ClewError, Memory
from clew.library.library import Library
from clew.library.operations import Author
from clew.store.files.runs import read_trace_file
from clew.store.records import Finish
from clew.store.step import Step
from clew.store.store import find_store
from clew.ui.cli.runs import import_

Action = Callable[[Memory], object]
State = dict[str, object]  # each run's steps, each entry's text, and what waits for review
QUERIES = ("billing database port", "deploy staging --env", "quota of the ledger service", "Releases")
VARYING = re.compile(r"^id: .*|\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-][\d:]+)?", re.MULTILINE)


def prepare(folder: Path) -> Path:
    """Sets this process up for scratch stores, with a scripted encoder, and returns a store to begin from."""
    os.environ.update(CLEW_ENCODER="toy_models:UntiedEncoder", CLEW_RERANKER="none", CLEW_HOME=str(folder / "seed"))
    for number in range(3):
        (source := folder / f"source-{number}").mkdir()
        for name in (f"queue{number}", f"relay{number}"):
            (source / f"{name}.json").write_text(json.dumps({"messages": errand(name, 12)}))
            (source / f"{name}.md").write_text(f"# The {name} host\n\nIt is rebooted on day {number} by {name}d.\n")
    return furnish(folder / "seed")


def jobs(folder: Path) -> dict[str, list[Action]]:
    history = errand("ledger", 8)
    return {
        "recording": [
            *(partial(_compose, history[:end]) for end in range(1, len(history), 4)),
            partial(_compose, [*history[:1], *history[-5:-1], {"role": "user", "content": "Now check the quota."}]),
            lambda memory: memory.run(id="live").finish(True),
        ],
        "import": [partial(_import, source) for source in sorted(folder.glob("source-*"))],
        "batches": [_adding("quota"), _changing, _adding("limit")],
        "review": [_propose, _approve],
        "undo": [_adding("quota"), _changing, Memory.undo, Memory.undo],
        "learn": [partial(_add_run, "queue"), Memory.learn, partial(_add_run, "relay"), Memory.learn],
        "tidying": [_write_twins, Memory.tidy],
        "indexing": [partial(_add_run, "queue"), Memory.sync, _adding("quota"), Memory.sync],
        "forgetting": [partial(_forget, "mail:3"), partial(_forget, "infra/database/billing.md")],
    }


def is_aimed_at(job: str, action: Action) -> bool:
    """Whether a step is what its job is named for, and does not only set the scene."""
    aims = {"undo": Memory.undo, "learn": Memory.learn, "tidying": Memory.tidy, "indexing": Memory.sync}
    return aims.get(job, action) is action


def states_along(job: list[Action], home: Path) -> list[State]:
    """The store is closed after each step, so whatever a step might hold back has been written."""
    states = [state(home)]
    for action in job:
        with Memory(home) as memory:
            action(memory)
        states.append(state(home))
    return states


def copy(seed: Path, home: Path) -> Path:
    shutil.rmtree(home, ignore_errors=True)
    os.environ["CLEW_HOME"] = str(home)
    return shutil.copytree(seed, home)


def state(home: Path) -> State:
    """As a new process finds it. Times and random ids are left out."""
    with closing(Library(find_store(home))) as library:
        listed = [entry.ref for entry in library.listing().under()]
        found: State = {"listed": listed, "waiting": [proposal.id for proposal in library.queue.all()]}
    for file in (*home.glob("library/**/*"), *home.glob("local/**/*")):
        if file.is_file() and file.name != ".gitignore":
            found[str(file.relative_to(home))] = VARYING.sub("", file.read_text())
    for file in home.glob("runs/*.jsonl"):
        records = (record for record in read_trace_file(file) if isinstance(record, Step | Finish))
        if steps := [(one.ref, one.full_text) if isinstance(one, Step) else one.success for one in records]:
            found[file.name] = steps
    return found


def faults(memory: Memory, home: Path, job: list[Action], states: list[State], done: int) -> list[str]:
    """What is wrong with a store on which `done` steps of a job were acknowledged, and the next was cut short."""
    before, after, now = states[done], states[min(done + 1, len(job))], state(home)
    runs = {name for name in {*now, *after} if name.endswith(".jsonl")}
    found = [f"{run} has lost a step, or has a wrong one" for run in runs if not _lies_between(run, before, now, after)]
    parts = [{name: value for name, value in one.items() if name not in runs} for one in (before, now, after)]
    if parts[1] not in (parts[0], parts[2]) and not (home / "forgetting" / "plan.json").exists():
        found.append("the library is neither as it was before the batch nor as after it")
    if not (home / "forgetting" / "plan.json").exists():
        found += [f"recall gives {ref}, which is not there" for ref in _unfounded(memory, now)]
        done += now == after != before
    for action in job[done:]:
        action(memory)
    if differing := [name for name, _ in _hashable(state(home)) ^ _hashable(states[-1])]:
        found.append(f"after going on, {min(differing)} differs from an undisturbed store's")
    if answers(memory) != rebuilt_answers(home):
        found.append("it answers otherwise than when its cache is rebuilt")
    return found


def answers(memory: Memory) -> list[object]:
    memory.sync()
    hits = [(hit.ref, hit.text, round(hit.score, 2)) for query in QUERIES for hit in memory.recall(query)]
    episodes = [hit.text for hit in memory.recall(QUERIES[1], kind="episode")]
    return [hits, episodes, memory.ask("Which port does the billing database listen on?").text]


def rebuilt_answers(home: Path) -> list[object]:
    shutil.rmtree(twin := home.with_name("rebuilt"), ignore_errors=True)
    shutil.copytree(home, twin, ignore=shutil.ignore_patterns("cache"))
    with Memory(twin) as memory:
        return answers(memory)


def _unfounded(memory: Memory, now: State) -> set[str]:
    """Hits that the store does not hold, from a search that nothing has prepared for."""
    steps = {step[0] for name, run in now.items() if name.endswith(".jsonl") for step in run if isinstance(step, tuple)}
    refs = {hit.ref for query in QUERIES for hit in memory.recall(query)}
    return {ref for ref in refs - steps if not {f"library/{ref}", f"local/{ref}"} & now.keys()}


def _lies_between(run: str, *states: State) -> bool:
    before, now, after = (one.get(run, []) for one in states)
    return now == before or (len(now) >= len(before) and now == after[: len(now)])


def _hashable(state: State) -> set[tuple[str, str]]:
    return {(name, repr(value)) for name, value in state.items()}


def _compose(messages: list[dict], memory: Memory) -> None:
    memory.run(700, id="live").compose(messages)


def _add_run(name: str, memory: Memory) -> None:
    memory.add_run(errand(name, 30), id=name, success=True)


def _import(source: Path, _: Memory) -> None:
    with redirect_stdout(io.StringIO()):
        if import_(source):
            raise ClewError("the import has said what failed")


def _adding(word: str) -> Action:
    teams = ("ledger", "payroll", "shop", "forum", "wiki", "chat")
    batch = [
        {"op": "add", "path": f"{word}s/{team}/{word}.md", "text": f"The {team} {word} is {n}00.", "reason": "new"}
        for n, team in enumerate(teams, 1)
    ]
    return partial(_apply, batch)


def _changing(memory: Memory) -> None:
    batch = [
        {"op": "update", "path": "quotas/ledger/quota.md", "append": "It is raised each May.", "reason": "more"},
        {"op": "move", "path": "quotas/shop/quota.md", "to": "retail/shop/quota.md", "reason": "its place"},
        {"op": "delete", "path": "quotas/wiki/quota.md", "reason": "gone"},
        {"op": "update", "path": "infra/database/billing.md", "append": "It has a replica.", "reason": "more"},
    ]
    _apply(batch, memory)


def _apply(batch: list[dict], memory: Memory) -> None:
    if not (result := memory.apply(batch)).written:
        raise AssertionError(str(result))


def _propose(_: Memory) -> None:
    refs = "infra/database/billing.md", "process/shipping/releases.md"
    batch = [{"op": "update", "path": ref, "append": "Ana looks after it.", "reason": "said"} for ref in refs]
    with closing(Library(find_store())) as library:
        library.apply(batch, Author("scout", is_model=True, private=True))


def _approve(_: Memory) -> None:
    with closing(Library(find_store())) as library:
        library.approve(library.queue.all()[0].id)


def _write_twins(memory: Memory) -> None:
    text = "The {0} cluster is backed up every night to the vault in the {0} region.".format
    places = [
        (name, f"ops/{topic}/{name}.md") for name in ("north", "south", "west") for topic in ("backup", "nightly")
    ]
    _apply([{"op": "add", "path": path, "text": text(name), "reason": "new"} for name, path in places], memory)


def _forget(ref: str, memory: Memory) -> None:
    memory.forget(ref)
