"""Load a spec's tasks, split and sample them, and find those that leak from one split to the other."""

import pkgutil
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import structs

from clew.errors import ClewError, described
from clew.store.store import Store
from clew.words import clip, squeeze
from clew.workshop.spec.oracles import load_function, plain_words
from clew.workshop.spec.schema import Spec, Split, Task, errors_at, fingerprint, per_history

# A reader is `read(spec, path, store) -> Iterable[Task]`. The path is None if the spec names no file.
READERS = {
    "jsonl": "clew.workshop.spec.readers:read_json",
    "csv": "clew.workshop.spec.readers:read_csv",
    "lines": "clew.workshop.spec.readers:read_lines",
    "locomo": "clew.workshop.spec.readers:read_locomo",
    "longmemeval": "clew.workshop.spec.readers:read_longmemeval",
    "xbench": "clew.workshop.spec.readers:read_xbench",
    "runs": "clew.workshop.replay:read_runs",
    "long-horizon": "clew.workshop.spec.long_horizon:read_cases",
}
_BY_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv", ".tsv": "csv", ".txt": "lines"}

NEAR = 0.7  # a question of ten words stays this close when one word is changed
LEAST_SHARED = 3  # pieces; two prompts share fewer by chance
# A piece is a template's if over a tenth of the texts have it, within these bounds. The upper one bounds the work.
TEMPLATE_SHARE, TEMPLATE_LEAST, TEMPLATE_MOST = 0.1, 3, 20
_SKIP = "remove one of each, or put the ids that --json lists in tasks.skip"
FindingLevel = Literal["error", "warning"]
_TaskPair = tuple[Task, Task]  # held out, and searched
_Overlap = tuple[FindingLevel, str, Collection[_TaskPair]]  # the message has a place for the pairs
T = TypeVar("T")


def load_tasks(store: Store, spec: Spec, split: Split) -> list[Task]:
    return load_splits(store, spec, [split])[split]


def load_splits(store: Store, spec: Spec, splits: Sequence[Split] = ("search", "held-out")) -> dict[Split, list[Task]]:
    """Return the tasks of these splits. If each split has its own file, no other is opened."""
    files = {"search": spec.tasks.search, "held-out": spec.tasks.held_out}
    if not any(files.values()):
        tasks = _read(store, spec, spec.tasks.file)
        return {split: [task for task in tasks if _split_of(task, spec) == split] for split in splits}
    if spec.tasks.file:
        raise ClewError("tasks has both `file` and a split's own file; give `file` alone, or `search` and `held_out`")
    return {split: _read(store, spec, files[split]) if files[split] else [] for split in splits}


def sample_tasks(tasks: Sequence[Task], seed: int, kinds: Collection[str] = (), limit: int | None = None) -> list[Task]:
    """Draw tasks with each kind in proportion. A larger limit keeps a smaller one's tasks, and so reuses its trials."""
    sizes = Counter(task.kind for task in tasks)
    if unknown := sorted(set(kinds) - sizes.keys()):
        known = clip(", ".join(sorted(filter(None, sizes))), 200)
        fix = f"choose from {known}" if known else "give the tasks a `kind`, or leave out --kinds"
        raise ClewError(f"no task of this split is of the kind {unknown[0]!r}; {fix}")
    drawn: Counter[str] = Counter()
    places = {}
    for task in sorted(tasks, key=lambda task: fingerprint("sample", seed, task.id)):
        if not kinds or task.kind in kinds:
            places[task.id] = (drawn[task.kind] + 0.5) / sizes[task.kind]
            drawn[task.kind] += 1
    chosen = set(sorted(places, key=places.__getitem__)[:limit])
    return [task for task in tasks if task.id in chosen]


def _split_of(task: Task, spec: Spec) -> Split:
    """Draw a lot for the task's source, so that no task moves when others come or go."""
    lot = int(fingerprint("split", spec.seed, task.cluster), 16) / 2**64
    return "held-out" if lot < spec.tasks.held_out_share else "search"


def _read(store: Store, spec: Spec, name: str) -> list[Task]:
    path = spec.path(name) if name else None
    if not (path or spec.tasks.reader):
        raise ClewError("the spec has no tasks; set tasks.file, or tasks.search and tasks.held_out")
    if not (reader := spec.tasks.reader or _BY_SUFFIX.get(Path(name.lower().removesuffix(".gz")).suffix)):
        raise ClewError(f"{path}: its name does not say how to read it; save it as .csv or .jsonl, or set tasks.reader")
    if path and not path.exists():
        raise ClewError(f"there is no file {path}; the paths under [tasks] start at the spec's folder")
    if reader not in READERS and ":" not in reader:
        raise ClewError(f"there is no reader {reader}; give module:function, or one of {', '.join(READERS)}")
    try:
        read = pkgutil.resolve_name(READERS[reader]) if reader in READERS else load_function(reader, spec)
        tasks = [task if isinstance(task, Task) else msgspec.convert(task, Task) for task in read(spec, path, store)]
    except Exception as error:
        if reader in READERS or isinstance(error, ClewError):
            raise
        fix = "it takes (spec, path, store), and yields a Task or a dict for each task"
        raise ClewError(f"the reader {reader} failed with {squeeze(described(error))}; {fix}") from error
    skipped = set(spec.tasks.skip)
    tasks = [task for task in tasks if task.id not in skipped]
    ids = Counter(task.id for task in tasks)
    if place := next((place for place, task in enumerate(tasks, 1) if ids[task.id] > 1), None):
        raise ClewError(f"{name or reader}: task {place} has the id of a later one; give each its own")
    with errors_at(name or reader, "take out that character"):  # half of a surrogate pair cannot be sent to a trial
        fingerprint([structs.replace(task, history=[]) for task in tasks])
        return list(_sharing_histories(tasks))


def _sharing_histories(tasks: Sequence[Task]) -> Iterator[Task]:
    """Make equal histories one object, and the source of those tasks that name none."""
    digest_of = per_history(tasks, fingerprint)
    firsts: dict[str, Task] = {}
    for task in tasks:
        first = firsts.setdefault(digest_of(task), task)
        source = task.source or (f"history-{digest_of(task)}" if first.conversation else "")
        yield structs.replace(task, history=first.history, source=source)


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
