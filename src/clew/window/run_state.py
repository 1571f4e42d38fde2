"""A run's ledger, index and meters, which are derived from its trace when they are needed."""

import sys
from collections import deque
from typing import NamedTuple

from clew.ledger.ledger import Ledger
from clew.recall.earlier import Earlier
from clew.recall.step_index import RunIndex
from clew.store.changes import RETRIES_REMEMBERED
from clew.store.step import Step
from clew.store.trace import Trace, standing
from clew.window.meter import Meter
from clew.window.policy import Harnessed

WITHDRAWN = sys.maxsize  # the position of an abandoned step: before no other, so that it is never recalled


class RunState:
    """What is derived from one trace. It lives in memory only, and is built no sooner than it is needed."""

    def __init__(self) -> None:
        self._meters: dict[str | None, Meter] = {}
        self._begin(0)

    def _begin(self, removals: int) -> None:
        self._removals, self._removed = removals, 0
        self.ledger = Ledger()
        self.index = RunIndex()
        self.positions: dict[str, int] = {}  # in the trace's order, by ref
        self._unsettled: list[int] = []  # positions of the steps that the ledger has yet to take in
        self._indexed_early: set[int] = set()
        self._unindexed: deque[tuple[Step, int]] = deque()
        self.length = 0

    def catch_up(self, trace: Trace, *, final: bool = False) -> None:
        """Take in the new steps, for a cut or a recall. `final` says that not even the newest can be taken back."""
        self.keep_up(trace, final=final)
        self.ledger.mine()
        while self._unindexed:
            self.index.add(*self._unindexed.popleft())

    def keep_up(self, trace: Trace, *, final: bool = False) -> None:
        """Do the quick part, which the coach needs. The ledger cannot forget, so it waits for a step that may go."""
        if trace.removals != self._removals:
            self._begin(trace.removals)
        if len(trace.removed) != self._removed:  # a system prompt that was replaced, which no ledger holds
            self._removed = len(trace.removed)
            self.positions |= dict.fromkeys(trace.removed, WITHDRAWN)
        waiting = [position for position in self._unsettled if position >= self.length - RETRIES_REMEMBERED]
        self._indexed_early.intersection_update(waiting)
        waiting += range(self.length, len(trace.order))
        self._unsettled, self.length = [], len(trace.order)
        for position in waiting:
            step = trace.order[position]
            abandoned = step.ref in trace.abandoned  # the caller may yet take it up
            settled = not abandoned and (final or step is not trace.path[-1] or step.role == "tool")
            self.positions[step.ref] = WITHDRAWN if abandoned else position
            if (settled or (not abandoned and step.role != "assistant")) and position not in self._indexed_early:
                self._unindexed.append((step, position))
                self._indexed_early.update(() if settled else [position])
            if settled:
                self.ledger.add(step, position)
            else:
                self._unsettled.append(position)
        self.ledger.take_bank(standing(trace.bank, trace.steps, trace.abandoned), self.positions)

    def meter(self, trace: Trace, model: str | None) -> Meter:
        if model not in self._meters:
            self._meters[model] = Meter(report for report in trace.usage if report.model == model)
        return self._meters[model]


class Sources(NamedTuple):
    """All that a decision about one run may read."""

    trace: Trace
    state: RunState
    earlier: Earlier  # other runs and the library, as far as this run may see them
    policy: Harnessed
    archive: bool  # whether `earlier` may add to the window
