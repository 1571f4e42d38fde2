"""Checking a spec before anything is spent on it."""

from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version

from msgspec import Struct, structs

from clew.errors import ClewError
from clew.trace.masking import mask
from clew.trace.store import Store
from clew.words import squeeze
from clew.workshop.checking.contents import faults, sizes
from clew.workshop.checking.finding import Finding, error
from clew.workshop.checking.gaps import gaps
from clew.workshop.checking.overlap import overlap
from clew.workshop.checking.probing import probe, tasks_to_probe
from clew.workshop.scheduling import source_of
from clew.workshop.spec import Spec, Split
from clew.workshop.task import Task, per_history
from clew.workshop.tasks import load_splits, load_tasks
from clew.workshop.trial import fingerprint, load, save


class Size(Struct, frozen=True):
    tasks: int
    sources: int


class Report(Struct, frozen=True):
    spec: str
    valid: bool
    splits: dict[Split, Size]
    errors: list[Finding]
    warnings: list[Finding]


def require_valid(store: Store, spec: Spec, *, searching: bool) -> None:
    """A plain comparison needs only tasks, an agent and a sound oracle."""
    if errors := check(store, spec, searching=searching).errors:
        more = f" ({len(errors) - 1} more: run `clew spec check`)" if errors[1:] else ""
        raise ClewError(f"the spec {spec.name} is not valid: {errors[0].key}: {errors[0].message}{more}")


def check(store: Store, spec: Spec, *, searching: bool = True, afresh: bool = False) -> Report:
    """What takes time or money is remembered by all that it depends on, unless `afresh`."""

    def remembered(find: Callable[[], Iterable[Finding]], *inputs: object) -> list[Finding]:
        path = store.cache / "checks" / f"{fingerprint(version('clew-memory'), *inputs)}.json"
        if afresh or (known := load(path, list[Finding])) is None:
            known = list(find())
            store.create()
            path.parent.mkdir(exist_ok=True)
            save(path, known)
        return known

    found = gaps(spec, searching=searching)
    try:
        splits = {} if _blocked(found, "tasks") else _splits(store, spec, searching)
    except ClewError as problem:
        splits, found = {}, [*found, error("tasks", str(problem))]
    if splits:
        search, held_out, oracle = splits["search"], splits.get("held-out", []), spec.oracle
        digests = _digest(search), _digest(held_out)
        found += sizes(spec, splits, searching=searching)
        found += remembered(lambda: faults(spec, [*search, *held_out]), "faults", digests, oracle, spec.agent)
        found += remembered(lambda: overlap(search, held_out), "overlap", digests) if held_out else []
        if not (oracle.match or _blocked(found, "oracle")):
            tried, code = tasks_to_probe(search), [source_of(spec, name) for name in (*oracle.command, oracle.callable)]
            try:
                found += remembered(lambda: probe(store, spec, tried), "probe", _digest(tried), oracle, code)
            except ClewError as problem:
                found.append(error("oracle", f"it fails to give a score: {problem}"))
    found = [structs.replace(finding, message=squeeze(mask(finding.message))) for finding in found]
    errors, warnings = ([finding for finding in found if finding.level == level] for level in ("error", "warning"))
    counts = {split: Size(len(tasks), len({task.cluster for task in tasks})) for split, tasks in splits.items()}
    return Report(spec.name, not errors, counts, errors, warnings)


def _splits(store: Store, spec: Spec, searching: bool) -> dict[Split, list[Task]]:
    return load_splits(store, spec) if searching else {"search": load_tasks(store, spec, "search")}


def _blocked(findings: Sequence[Finding], table: str) -> bool:
    return any(finding.level == "error" and finding.key.startswith(table) for finding in findings)


def _digest(tasks: Sequence[Task]) -> str:
    past_of = per_history(tasks, fingerprint)
    return fingerprint([(structs.replace(task, history=[]), past_of(task)) for task in tasks])
