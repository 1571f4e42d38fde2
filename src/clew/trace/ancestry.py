"""Every run of a store, with the steps that it inherits. It goes by the traces' first lines, and by no cache."""

from typing import NamedTuple

from clew.trace.log import Log
from clew.trace.records import FORMAT, Start
from clew.trace.refs import number_of, run_of
from clew.trace.step import Step
from clew.trace.store import Store


class Ancestry(NamedTuple):
    start: Start
    inherits: dict[str, int]  # from each ancestor, the steps up to this number

    def has_inherited(self, ref: str) -> bool:
        return number_of(ref) <= self.inherits.get(run_of(ref), 0)


def all_runs(store: Store) -> list[Ancestry]:
    """Each after its ancestors."""
    starts = {}
    for file in sorted(store.runs.glob("*.jsonl")):
        first = next((record for record in Log(file).read() if isinstance(record, Start | Step)), None)
        if isinstance(first, Step):  # the first line is broken
            first = Start(FORMAT, run_of(first.ref), first.time)
        if first and (first.id not in starts or file == store.trace_file(first.id)):  # a copy does not speak for it
            starts[first.id] = first
    runs = [Ancestry(start, _inherited(start, starts)) for start in starts.values()]
    return sorted(runs, key=lambda run: len(run.inherits))


def _inherited(start: Start, starts: dict[str, Start]) -> dict[str, int]:
    inherits: dict[str, int] = {}
    parent = start.parent
    while parent and (run := run_of(parent)) not in inherits:
        inherits[run] = number_of(parent)
        parent = starts[run].parent if run in starts else None
    return inherits
