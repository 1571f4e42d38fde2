"""Load a spec's tasks, split them, and sample them."""

import pkgutil
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec import structs

from clew.errors import ClewError
from clew.formats.messages import Message
from clew.store.store import Store
from clew.words import clip, squeeze
from clew.workshop.spec.schema import Spec, Split, Task, per_history
from clew.workshop.trials.agents import resolve
from clew.workshop.trials.trial import fingerprint

# A reader is `read(spec, path, store) -> Iterable[Task]`. The path is None if the spec names no file.
READERS = {
    "jsonl": "clew.workshop.spec.tables:read_json",
    "csv": "clew.workshop.spec.tables:read_csv",
    "lines": "clew.workshop.spec.tables:read_lines",
    "locomo": "clew.workshop.spec.datasets:read_locomo",
    "longmemeval": "clew.workshop.spec.datasets:read_longmemeval",
    "xbench": "clew.workshop.spec.datasets:read_xbench",
    "runs": "clew.workshop.replay:read",
    "long-horizon": "clew.workshop.spec.long_horizon:read",
}
_BY_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv", ".tsv": "csv", ".txt": "lines"}


def load_tasks(store: Store, spec: Spec, split: Split) -> list[Task]:
    """If each split has its file, the other's is not opened."""
    given = spec.tasks
    if not (given.search or given.held_out):
        return load_splits(store, spec)[split]
    if given.file:
        raise ClewError("tasks has both `file` and a split's own file; give `file` alone, or `search` and `held_out`")
    name = given.search if split == "search" else given.held_out
    return _read(store, spec, name) if name else []


def load_splits(store: Store, spec: Spec) -> dict[Split, list[Task]]:
    splits: dict[Split, list[Task]] = {"search": [], "held-out": []}
    if spec.tasks.search or spec.tasks.held_out:
        return {split: load_tasks(store, spec, split) for split in splits}
    for task in _read(store, spec, spec.tasks.file):
        splits[split_of(task.cluster, spec)].append(task)
    return splits


def split_of(source: str, spec: Spec) -> Split:
    """Each source draws its own lot, so no task moves when others come or go."""
    lot = int(fingerprint("split", spec.seed, source), 16) / 2**64
    return "held-out" if lot < spec.tasks.held_out_share else "search"


def conversation(history: list[Message]) -> list[Message]:
    """A history less its instructions, which unrelated tasks may well share."""
    return [message for message in history if message.get("role") not in ("system", "developer")]


def _read(store: Store, spec: Spec, name: str) -> list[Task]:
    path = spec.path(name) if name else None
    reader = spec.tasks.reader or _reader_for(path)
    if path and not path.exists():
        raise ClewError(f"there is no file {path}; the paths under [tasks] start at the spec's folder")
    if reader in READERS:
        found = pkgutil.resolve_name(READERS[reader])(spec, path, store)
    elif ":" in reader:
        found = _users_own(reader, spec, path, store)
    else:
        raise ClewError(f"there is no reader {reader}; give module:function, or one of {', '.join(READERS)}")
    skipped = set(spec.tasks.skip)
    tasks = _sharing(task for task in found if task.id not in skipped)
    if len(ids := Counter(task.id for task in tasks)) < len(tasks):
        place = next(place for place, task in enumerate(tasks, 1) if ids[task.id] > 1)
        raise ClewError(f"{name or reader}: task {place} has the id of a later one; give each its own")
    return tasks


def _reader_for(path: Path | None) -> str:
    if path is None:
        raise ClewError("the spec has no tasks; set tasks.file, or tasks.search and tasks.held_out")
    if reader := _BY_SUFFIX.get(Path(path.name.lower().removesuffix(".gz")).suffix):
        return reader
    raise ClewError(f"{path}: its name does not say how to read it; save it as .csv or .jsonl, or set tasks.reader")


def _users_own(name: str, spec: Spec, path: Path | None, store: Store) -> list[Task]:
    try:
        found = resolve(name, spec)(spec, path, store)
        return [task if isinstance(task, Task) else msgspec.convert(task, Task) for task in found]
    except ClewError:
        raise
    except Exception as error:
        raise ClewError(
            f"the reader {name} failed with {type(error).__name__}: {squeeze(str(error))}; "
            "it takes (spec, path, store), and yields a Task or a dict for each task"
        ) from error


def _sharing(tasks: Iterable[Task]) -> list[Task]:
    """Equal histories become one object, and the source of those tasks that name none."""
    listed = list(tasks)
    digest_of = per_history(listed, fingerprint)
    histories = {digest_of(task): task.history for task in listed}
    sources = {digest: f"history-{digest}" if conversation(history) else "" for digest, history in histories.items()}
    return [
        structs.replace(task, history=histories[digest_of(task)], source=task.source or sources[digest_of(task)])
        for task in listed
    ]


def sample(tasks: Sequence[Task], seed: int, kinds: Collection[str] = (), limit: int | None = None) -> list[Task]:
    """At random, with each kind in proportion. A larger limit keeps a smaller one's tasks, and so reuses its trials."""
    sizes = Counter(task.kind for task in tasks)
    if unknown := sorted(set(kinds) - sizes.keys()):
        known = clip(", ".join(sorted(filter(None, sizes))), 200)
        mend = f"choose from {known}" if known else "give the tasks a `kind`, or leave out --kinds"
        raise ClewError(f"no task of this split is of the kind {unknown[0]!r}; {mend}")
    drawn: Counter[str] = Counter()
    places = {}
    for task in sorted(tasks, key=lambda task: fingerprint("sample", seed, task.id)):
        if not kinds or task.kind in kinds:
            places[task.id] = (drawn[task.kind] + 0.5) / sizes[task.kind]
            drawn[task.kind] += 1
    chosen = set(sorted(places, key=places.__getitem__)[:limit])
    return [task for task in tasks if task.id in chosen]
