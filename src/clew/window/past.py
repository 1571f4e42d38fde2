"""What is derived from a trace. It is made again from the trace whenever it is needed, and not before."""

from clew.ledger.ledger import Ledger
from clew.recall.run_index import RunIndex
from clew.trace.trace import Trace
from clew.window.meter import Meter


class Past:
    def __init__(self) -> None:
        self.ledger = Ledger()
        self.index = RunIndex()
        self.positions: dict[str, int] = {}  # of the steps taken in, by ref
        self._meters: dict[str | None, Meter] = {}
        self._passed_over: list[int] = []
        self.length = 0

    def catch_up(self, trace: Trace) -> None:
        waiting = [*self._passed_over[-4:], *range(self.length, len(trace.order))]
        self._passed_over, self.length = [], len(trace.order)
        for position in waiting:
            step = trace.order[position]
            if step.ref in trace.abandoned:
                self._passed_over.append(position)  # the caller may yet take this reply up
            else:
                self.positions[step.ref] = position
                self.ledger.add(step, position)
                self.index.add(step, position)

    def meter(self, trace: Trace, model: str | None) -> Meter:
        if model not in self._meters:
            self._meters[model] = Meter(report for report in trace.usage if report.model == model)
        return self._meters[model]
