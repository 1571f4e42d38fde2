"""Find what the two splits have in common."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from clew.words import counted
from clew.workshop.spec.schema import Task
from clew.workshop.spec.tasks import conversation
from clew.workshop.trials.agents import normal
from clew.workshop.trials.trial import fingerprint

Level = Literal["error", "warning"]
EXAMPLES = 3
LONGEST_ID = 100  # characters; a longer one is a text


class SpecFinding(Struct, frozen=True):
    level: Level
    key: str  # the part of the spec
    message: str  # the cause and the mend
    tasks: Sequence[str] = ()  # all that it concerns; of a pair, the held-out one


def error(key: str, message: str, tasks: Sequence[str] = ()) -> SpecFinding:
    return SpecFinding("error", key, message, tasks)


def warning(key: str, message: str, tasks: Sequence[str] = ()) -> SpecFinding:
    return SpecFinding("warning", key, message, tasks)


def label(task: Task) -> str:
    """An id that may be the task's own words is not shown."""
    is_name = re.fullmatch(r"[\w.:/#-]+", task.id, re.ASCII) or task.id not in task.prompt
    return task.id if is_name and len(task.id) <= LONGEST_ID else f"#{fingerprint(task.id)[:8]}"


def some(noun: str, names: Sequence[str]) -> str:
    """As "5 tasks (a, b, c, …)"."""
    shown = ", ".join([*names[:EXAMPLES], *(["…"] if len(names) > EXAMPLES else [])])
    return f"{counted(len(names), noun)} ({shown})"


Pieces = NDArray[np.int64]  # the distinct hashes of a prompt's pairs of words, or of a history's messages
Pair = tuple[Task, Task]  # held out, and searched

NEAR = 0.7  # a question of ten words stays this close when one word is changed
LEAST_SHARED = 3  # pieces; two prompts share fewer by chance
# A piece is a template's if over a tenth of the texts have it, within these bounds. The upper one bounds the work.
TEMPLATE_SHARE, TEMPLATE_BOUNDS = 0.1, (3, 20)
_MEND = "remove one of each, or put the ids that --json lists in tasks.skip"


def overlap(search: Sequence[Task], held_out: Sequence[Task]) -> Iterator[SpecFinding]:
    ids, sources = {task.id for task in search}, {task.source for task in search if task.source}
    if shared := [label(task) for task in held_out if task.id in ids]:
        yield error("splits", f"both have {some('id', shared)}; give each task its own id and one split", shared)
    if shared := [label(task) for task in held_out if task.source in sources]:
        yield error("splits", f"the source of {some('held-out task', shared)} is in both; keep it in one", shared)
    yield from _histories(search, held_out)
    yield from _prompts(search, held_out)


def _histories(search: Sequence[Task], held_out: Sequence[Task]) -> Iterator[SpecFinding]:
    searched, held = _by_history(search), _by_history(held_out)
    if same := [(task, searched[messages]) for messages, task in held.items() if messages in searched]:
        if len(searched | held) == 1:
            yield warning("splits", "both have one and the same history; a gain may not hold on another")
        else:
            yield _about("error", "both have the same history", same, "keep its tasks in one split, under one source")
    ours, theirs = list(held.values()), list(searched.values())
    near = _near(list(map(_pieces, held)), list(map(_pieces, searched)), contained=True)
    if alike := [pair for i, j in near if (pair := (ours[i], theirs[j])) not in same]:
        yield _about("warning", "histories are nearly the same", alike, "give each pair one source")


def _by_history(tasks: Sequence[Task]) -> dict[tuple[str, ...], Task]:
    """One task for each conversation."""
    distinct = {id(task.history): task for task in tasks}.values()
    return {messages: task for task in distinct if (messages := tuple(map(fingerprint, conversation(task.history))))}


def _prompts(search: Sequence[Task], held_out: Sequence[Task]) -> Iterator[SpecFinding]:
    """A like prompt leaks where it has the same answer. After another history, it is another question."""
    searched, held = _by_prompt(search), _by_prompt(held_out)
    ours, theirs = list(held), list(searched)
    near = _near(*([_pieces(pairwise(prompt.split())) for prompt in side] for side in (ours, theirs)), contained=False)
    alike = {(prompt, prompt) for prompt in held if prompt in searched} | {(ours[i], theirs[j]) for i, j in near}
    found: dict[str, dict[str, Pair]] = defaultdict(dict)
    for own, other in sorted(alike):
        for key, task in held[own].items():
            twin = searched[other].get(key) or next(iter(searched[other].values()))
            if conversation(task.history) or conversation(twin.history):
                kind = "repeated" if task.answers and key in searched[other] else ""
            elif key in searched[other]:
                kind = "the same" if own == other else "near-duplicates"
            else:
                kind = "alike" if task.data == twin.data else ""
            found[kind].setdefault(task.id, (task, twin))
    for kind in ("the same", "near-duplicates"):
        if pairs := list(found[kind].values()):
            yield _about("error", f"tasks are {kind}", pairs, _MEND)
    if pairs := list(found["alike"].values()):
        yield _about("warning", "prompts are alike and their answers differ", pairs, "see that the tasks do too")
    if pairs := list(found["repeated"].values()):
        yield _about("warning", "a question and its answer follow other histories", pairs, _MEND)


def _by_prompt(tasks: Sequence[Task]) -> dict[str, dict[str, Task]]:
    """By prompt, and then by what is given with it and expected of it."""
    found: dict[str, dict[str, Task]] = defaultdict(dict)
    for task in tasks:
        found[normal(task.prompt)].setdefault(fingerprint(sorted(map(normal, task.answers)), task.data), task)
    return found


def _pieces(parts: Iterable[Hashable]) -> Pieces:
    return np.fromiter(set(map(hash, parts)), np.int64)


def _near(ours: list[Pieces], theirs: list[Pieces], *, contained: bool) -> Iterator[tuple[int, int]]:
    """Pairs that are alike once the template that they share is set aside. If `contained`, a part is like its whole."""
    if not (ours and theirs):
        return
    least, most = TEMPLATE_BOUNDS
    usual = min(max(TEMPLATE_SHARE * (len(ours) + len(theirs)), least), most)
    pieces, counts = np.unique(np.concatenate([*ours, *theirs]), return_counts=True)
    is_telling = (counts > 1) & (counts <= usual)

    def telling(text: Pieces) -> list[int]:
        return list(text[is_telling[np.searchsorted(pieces, text)]].tolist())

    holders = defaultdict(list)
    for j, text in enumerate(theirs):
        for piece in telling(text):
            holders[piece].append(j)
    for i, text in enumerate(ours):
        for j, shared in Counter(chain.from_iterable(holders.get(piece, ()) for piece in telling(text))).items():
            if shared >= LEAST_SHARED:
                common = len(np.intersect1d(text, theirs[j], assume_unique=True))
                own = len(text) - common, len(theirs[j]) - common
                if shared >= NEAR * (shared + (min(own) if contained else sum(own) / 2)):
                    yield i, j


def _about(level: Level, fault: str, pairs: Sequence[Pair], mend: str) -> SpecFinding:
    named = some("pair", [f"held-out {label(held)} and {label(searched)}" for held, searched in pairs])
    return SpecFinding(level, "splits", f"{fault} in {named}; {mend}", [label(held) for held, _ in pairs])
