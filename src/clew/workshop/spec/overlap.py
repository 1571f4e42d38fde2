"""Find the tasks of the held-out split that are the same as, or near to, those of the search split."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from statistics import fmean
from typing import Any, Literal, TypeVar

from clew.workshop.spec.oracles import plain_words
from clew.workshop.spec.schema import Task, fingerprint

NEAR = 0.7  # a question of ten words stays this close when one word is changed
LEAST_SHARED = 3  # pieces; two prompts share fewer by chance
# A piece is a template's if over a tenth of the texts have it, within these bounds. The upper one bounds the work.
TEMPLATE_SHARE, TEMPLATE_LEAST, TEMPLATE_MOST = 0.1, 3, 20
_SKIP = "remove one of each, or put the ids that --json lists in tasks.skip"
FindingLevel = Literal["error", "warning"]
_TaskPair = tuple[Task, Task]  # held out, and searched
_Overlap = tuple[FindingLevel, str, Collection[_TaskPair]]  # the message has a place for the pairs
T = TypeVar("T")


def _by_history(tasks: Sequence[Task]) -> dict[tuple[str, ...], Task]:
    distinct = {id(task.history): task for task in tasks}.values()
    return {messages: task for task in distinct if (messages := tuple(map(fingerprint, task.conversation)))}


def like_histories(search: Sequence[Task], held_out: Sequence[Task]) -> Iterator[_Overlap]:
    searched, held = _by_history(search), _by_history(held_out)
    same = [(task, searched[messages]) for messages, task in held.items() if messages in searched]
    if len(searched | held) == 1:
        yield "warning", "both have one and the same history; a gain may not hold on another", same
    else:
        yield "error", "both have the same history in {}; keep its tasks in one split, under one source", same
    alike = [(held[own], searched[other]) for own, other in _near(held, searched, set, min) if own != other]
    yield "warning", "histories are nearly the same in {}; give each pair one source", alike


def _by_prompt(tasks: Sequence[Task]) -> dict[str, dict[str, Task]]:
    """Group tasks by prompt, and then by what is given with it and expected of it."""
    found: dict[str, dict[str, Task]] = defaultdict(dict)
    for task in tasks:
        expected = fingerprint(sorted(map(plain_words, task.answers)), task.data)
        found[plain_words(task.prompt)].setdefault(expected, task)
    return found


def like_prompts(search: Sequence[Task], held_out: Sequence[Task]) -> Iterator[_Overlap]:
    """Find prompts that leak: like ones with the same answer. After another history, it is another question."""
    searched, held = _by_prompt(search), _by_prompt(held_out)
    near = _near(held, searched, lambda prompt: set(map(hash, pairwise(prompt.split()))), fmean)
    found: dict[str, dict[str, _TaskPair]] = defaultdict(dict)
    for own, other in sorted({(prompt, prompt) for prompt in held if prompt in searched}.union(near)):
        for key, task in held[own].items():
            twin = searched[other].get(key) or next(iter(searched[other].values()))
            if task.conversation or twin.conversation:
                kind = "repeated" if task.answers and key in searched[other] else ""
            elif key in searched[other]:
                kind = "same" if own == other else "near"
            else:
                kind = "alike" if task.data == twin.data else ""
            found[kind].setdefault(task.id, (task, twin))
    yield "error", "tasks are the same in {}; " + _SKIP, found["same"].values()
    yield "error", "tasks are near-duplicates in {}; " + _SKIP, found["near"].values()
    yield (
        "warning",
        "prompts are alike and their answers differ in {}; see that the tasks do too",
        found["alike"].values(),
    )
    yield "warning", "a question and its answer follow other histories in {}; " + _SKIP, found["repeated"].values()


def _near(
    ours: Iterable[T], theirs: Iterable[T], pieces_of: Callable[[T], set[Any]], distance: Callable[[list[int]], float]
) -> Iterator[tuple[T, T]]:
    """Yield pairs that are alike once a shared template is set aside. `distance` weighs the pieces that each lacks."""
    own, other = ({text: pieces_of(text) for text in side} for side in (ours, theirs))
    usual = min(max(TEMPLATE_SHARE * (len(own) + len(other)), TEMPLATE_LEAST), TEMPLATE_MOST)
    counts = Counter(chain(*own.values(), *other.values()))
    holders = defaultdict(list)
    for text, pieces in other.items():
        for piece in pieces:
            if 1 < counts[piece] <= usual:
                holders[piece].append(text)
    for text, pieces in own.items():
        for twin, shared in Counter(chain.from_iterable(holders.get(piece, ()) for piece in pieces)).items():
            if shared >= LEAST_SHARED:
                apart = distance([len(pieces - other[twin]), len(other[twin] - pieces)])
                if shared >= NEAR * (shared + apart):
                    yield text, twin
