"""The store's runs, each gone through as the live coach saw it."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from clew.coach.cue import Situation
from clew.errors import ClewError
from clew.trace.ancestry import all_runs
from clew.trace.history import digest
from clew.trace.log import Log
from clew.trace.records import OWNER, Record
from clew.trace.step import Step
from clew.trace.store import Store
from clew.trace.trace import Trace
from clew.window.past import Past

HELD_OUT = 5  # one run in this many


class Recorded(NamedTuple):
    id: str
    held_out: bool


def recorded_runs(store: Store) -> list[Recorded]:
    """Return the owner's runs, oldest first: a model would repeat one user's words to another.

    A fork goes with its first ancestor, whose steps it shares; no run ever changes sides.
    """
    owners = (run for run in all_runs(store) if run.start.user == OWNER)
    runs = sorted(owners, key=lambda run: (run.start.time, store.trace_file(run.start.id).stat().st_mtime))
    if not runs:
        raise ClewError(f"there are no runs of your own in {store.home}; record some, or use `clew import`")
    return [Recorded(run.start.id, int(digest([run.start.id, *run.inherits][-1]), 16) % HELD_OUT == 0) for run in runs]


class Walk:
    """One run, a record at a time. Nothing that comes later is in its situation."""

    def __init__(self, store: Store, id: str) -> None:
        self.trace = Trace(store, id)
        self._past = Past()

    def records(self) -> Iterator[Record]:
        return self.trace.replay()

    def requests(self) -> Iterator[Step]:
        """Stops wherever the agent was about to reply, and gives the reply."""
        steps = [record for record in Log(self.trace.log.path).read() if isinstance(record, Step)]
        replies = {one.ref: other for one, other in pairwise(steps) if one.role != "assistant" == other.role}
        return (replies[one.ref] for one in self.records() if isinstance(one, Step) and one.ref in replies)

    def situation(self) -> Situation:
        self._past.keep_up(self.trace)
        return Situation(self.trace, self._past.ledger, archive=False)
