"""What the coaches of a store's runs have in common, and which cues each is given."""

import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from clew.coach.checks.enforcing import Enforcer
from clew.coach.coach import Coach
from clew.coach.conduct.circling import Circling
from clew.coach.conduct.conduct import Conduct
from clew.coach.conduct.standing import StandingAsk
from clew.coach.conduct.superseded import Superseded
from clew.coach.conduct.unfinished import Unfinished
from clew.coach.cue import Cue
from clew.coach.lessons import LessonCue
from clew.coach.mode import Mode
from clew.coach.pitfalls.cues import KnownSlip, MissingFile
from clew.coach.pitfalls.experience import Experience
from clew.coach.pitfalls.watch import Watch
from clew.errors import ClewError
from clew.lessons.stock import Stock
from clew.trace.store import Store
from clew.trace.trace import Trace
from clew.trace.traces import Traces

if TYPE_CHECKING:
    from clew.coach.model.consultant import Consultant
    from clew.coach.model.upkeep import Upkeep
    from clew.llm.model import Llm


class Coaching:
    def __init__(self, traces: Traces, llm: "Callable[[], Llm | None]", enforcer: Enforcer, stock: Stock) -> None:
        self._traces = traces
        self._llm = llm
        self._stock = stock
        self.enforcer = enforcer
        self.experience = Experience(traces)
        self._coaches: WeakKeyDictionary[Trace, dict[tuple[Mode, int], Coach]] = WeakKeyDictionary()
        self._model: tuple[Consultant, Upkeep] | None = None
        self._connecting = threading.Lock()

    def prepare(self, mode: Mode) -> None:
        """Refuse a coach that cannot be had, and load what its first request would otherwise wait for."""
        if mode.model:
            self._connected()

    def of(self, trace: Trace, mode: Mode) -> Coach:
        """The caller holds the trace. Cues cannot forget, so they begin again when a step is edited or deleted."""
        coaches = {key: coach for key, coach in self._coaches.get(trace, {}).items() if key[1] == trace.removals}
        if (key := (mode, trace.removals)) not in coaches:
            coaches[key] = Coach(self._cues(mode), self._traces.catalogue)
            self._coaches[trace] = coaches
        return coaches[key]

    def close(self) -> None:
        model, self._model = self._model, None
        if model:
            model[1].close()
        self._coaches.clear()
        self.experience.close()

    def _cues(self, mode: Mode) -> list[Cue]:
        """The most pressing first."""
        cues: list[Cue] = [self.enforcer]
        if mode.cues:
            conduct, watch = Conduct(), Watch()
            known_slip = KnownSlip(watch, self.experience)
            cues += [StandingAsk(conduct), Superseded(conduct), Unfinished(conduct), Circling(conduct)]
            cues += [MissingFile(watch), known_slip, LessonCue(self._stock, known_slip)]
        if mode.model:
            from clew.coach.model.advisor import Advisor

            cues.append(Advisor(*self._connected(), mode.variants))
        return cues

    def _connected(self) -> "tuple[Consultant, Upkeep]":
        from clew.coach.model.consultant import Consultant, deadline
        from clew.coach.model.upkeep import Upkeep

        with self._connecting:
            if self._model is None:
                seconds = deadline()
                consultant = Consultant(coach_llm(self._traces.store, self._llm), seconds)
                self._model = consultant, Upkeep(consultant)
            return self._model


def coach_llm(store: Store, otherwise: "Callable[[], Llm | None]") -> "Llm":
    from clew.llm.model import load_llm

    own = os.environ.get("CLEW_COACH_LLM", "").strip()
    llm = load_llm(store, own) if own else otherwise()
    if llm is None:
        raise ClewError("this coach needs a language model; set $CLEW_COACH_LLM or $CLEW_LLM, or use the coach `cues`")
    llm.load()
    return llm
