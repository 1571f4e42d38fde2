"""What the coaches of a store's runs have in common, and which cues each is given."""

from collections.abc import Callable
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from clew.coach.coach import Coach
from clew.coach.conduct.cues import conduct_cues
from clew.coach.cue import Cue
from clew.coach.mode import Mode
from clew.coach.pitfalls.experience import Experience
from clew.trace.trace import Trace
from clew.trace.traces import Traces

if TYPE_CHECKING:
    from clew.llm.model import Llm


class Coaching:
    def __init__(self, traces: Traces, llm: "Callable[[], Llm | None]") -> None:
        self._traces = traces
        self._llm = llm
        self.experience = Experience(traces)
        self._coaches: WeakKeyDictionary[Trace, dict[Mode, Coach]] = WeakKeyDictionary()

    def of(self, trace: Trace, mode: Mode) -> Coach:
        """The caller holds the trace."""
        coaches = self._coaches.setdefault(trace, {})
        if mode not in coaches:
            coaches[mode] = Coach(self._cues(mode), self._traces.catalogue)
        return coaches[mode]

    def close(self) -> None:
        self._coaches.clear()
        self.experience.close()

    def _cues(self, mode: Mode) -> list[Cue]:
        """The most pressing first."""
        return [*conduct_cues(), *self.experience.cues()] if mode.cues else []
