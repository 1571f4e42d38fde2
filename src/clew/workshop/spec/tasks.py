"""Load a spec's tasks, split them, and sample them."""

import pkgutil
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec import structs

from clew.errors import ClewError, described
from clew.store.store import Store
from clew.words import clip, squeeze
from clew.workshop.spec.commands import load_function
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
