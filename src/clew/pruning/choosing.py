"""Which runs go, and in what order. Nothing is read or changed here."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

IN_USE = timedelta(hours=1)  # since the last step of an unfinished run; its lock is held only during a request
Why = Literal["in use", "inherited", "forgotten", "unreadable"]


class Stored(Struct, frozen=True):
    id: str
    last: datetime  # of its latest step, which for an imported run is the source's
    size: int  # of its trace, in bytes
    parent: str | None = None  # the run that it was forked from
    finished: bool = False
    forgotten: bool = False  # some of it, and only its tombstones keep a second import from bringing that back
    unreadable: bool = False  # so its age is unknown, and its id is its file's name
    user: str = ""  # empty unless it is a named user's
    steps: int = 0  # the number of its last


def choose(
    runs: Sequence[Stored], now: datetime, older_than: timedelta | None, max_size: int | None
) -> tuple[list[Stored], dict[str, Why]]:
    """Those that go, each fork ahead of its ancestors; and why the others that a limit asked for stay."""
    by_id = {run.id: run for run in runs}
    lines = {run.id: list(ancestors(run.id, by_id)) for run in runs}
    spared: dict[str, Why] = {run.id: "forgotten" for run in runs if run.forgotten}
    spared |= {run.id: "in use" for run in runs if not run.finished and now - run.last < IN_USE}
    spared |= {run.id: "unreadable" for run in runs if run.unreadable}
    spared |= {ancestor: "inherited" for id in spared for ancestor in lines[id] if ancestor not in spared}
    wanted = {run.id: run.last for run in runs}  # a run is as young as its youngest fork
    for run in runs:
        wanted |= {ancestor: max(wanted[ancestor], run.last) for ancestor in lines[run.id]}

    def is_old(time: datetime) -> bool:
        return older_than is not None and now - time > older_than

    going, kept, left = [], dict[str, Why](), sum(run.size for run in runs)
    for run in sorted(runs, key=lambda run: (wanted[run.id], -len(lines[run.id]), run.id)):
        is_due = is_old(wanted[run.id]) or (max_size is not None and left > max_size)
        if is_due and run.id not in spared:
            going.append(run)
            left -= run.size
        elif is_due or is_old(run.last) or run.unreadable:
            kept[run.id] = spared.get(run.id, "inherited")
    return going, kept


def ancestors(id: str, runs: Mapping[str, Stored]) -> Iterator[str]:
    seen = {id}
    while (parent := runs[id].parent) and parent in runs and parent not in seen:
        seen.add(id := parent)
        yield parent
