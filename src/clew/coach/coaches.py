"""Choose a run's coach, and give it its cues."""

import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary

from clew.coach.coach import Coach
from clew.coach.cue import Cue, Intent
from clew.coach.cues.broken_rules import StandingAsk
from clew.coach.cues.checks import Enforcer
from clew.coach.cues.circling import Circling
from clew.coach.cues.lessons import LessonCue
from clew.coach.cues.missing import MissingFile
from clew.coach.cues.pitfalls import KnownSlip
from clew.coach.cues.stale_values import StaleValue
from clew.coach.cues.unfinished import Unfinished
from clew.coach.experience import Experience
from clew.errors import ClewError
from clew.formats.dialects.prompt import as_reply
from clew.formats.messages import as_dict, read_message
from clew.ledger.reading import actions_in
from clew.ledger.speakers import block, evidence
from clew.library.lesson_search import LessonCache
from clew.store import records
from clew.store.secrets.masking import mask
from clew.store.store import Store
from clew.store.trace import Trace
from clew.store.traces import Traces

if TYPE_CHECKING:
    from clew.coach.model.advisor import Consultant
    from clew.models.llm import Llm


VARIANTS = ("every-step", "always-remind", "whole-bank", "no-bank")  # those of arXiv 2607.08716, for comparison


@dataclass(frozen=True)
class CoachMode:
    cues: bool = True  # those that need no model
    model: bool = False
    variants: frozenset[str] = frozenset()
    more: tuple[Callable[[], Cue], ...] = ()  # each makes a further cue for a run


def chosen_mode(choice: CoachMode | bool | str | None, setting: bool | str = True) -> CoachMode | None:
    """Return the caller's choice of coach, else the environment's, else the store's; None if that is off.

    A variant stands for the model alone, as in the paper, unless `cues` is named too.
    """
    choice = (os.environ.get("CLEW_COACH") or setting) if choice is None else choice
    if isinstance(choice, CoachMode):
        return choice
    if isinstance(choice, bool):
        return CoachMode() if choice else None
    words = set(str(choice).lower().replace(",", " ").split())
    if words in ({"off"}, {"false"}, {"none"}):
        return None
    variants = frozenset(words.intersection(VARIANTS))
    if not words or words - variants - {"cues", "model"} or {"whole-bank", "no-bank"} <= words:
        raise ClewError(
            f"there is no coach {choice!r}; use off, cues, model, or any of {', '.join(VARIANTS)} that agree"
        )
    return CoachMode("cues" in words or not variants, bool(variants) or "model" in words, variants)


class Reminder(str):
    """A warning, as text that can go to the model in place of the call's result. Clew never takes it for evidence."""

    text: str  # without the tags around it
    cue: str
    refs: list[str]

    @classmethod
    def of(cls, record: records.Reminder) -> Self:
        made = cls(block("warning", record.text))
        made.text, made.cue, made.refs = record.text, record.cue, list(record.cites)
        return made


def read_intent(chosen: Any) -> Intent:
    """Return what the agent means to do, from a tool call or a whole reply."""
    chosen = as_dict(chosen)
    if not isinstance(chosen, Mapping | list) or chosen == []:
        raise ClewError(f"check takes a tool call or the assistant's message, not {type(chosen).__name__}")
    try:
        step = read_message(as_reply(chosen)).step
    except (ClewError, RecursionError) as error:
        raise ClewError(f"check takes a tool call or the assistant's message: {error}") from None
    return Intent(evidence(step.text), actions_in(step))


class Coaches:
    """The coaches of a store's runs, and what they have in common."""

    def __init__(self, traces: Traces, llm: "Callable[[], Llm | None]", enforcer: Enforcer, stock: LessonCache) -> None:
        self._traces = traces
        self._llm = llm
        self._stock = stock
        self._enforcer = enforcer
        self.experience = Experience(traces.store)
        self._coaches: WeakKeyDictionary[Trace, dict[tuple[CoachMode, int], Coach]] = WeakKeyDictionary()
        self._consultant: Consultant | None = None
        self._connecting = threading.Lock()

    def prepare(self, mode: CoachMode) -> None:
        """Refuse a coach that cannot be had, and load what its first request would otherwise wait for."""
        if mode.model:
            self._advisor(mode)

    def of(self, trace: Trace, mode: CoachMode) -> Coach:
        """Return a run's coach; the caller holds the trace. Cues cannot forget, so an edited run gets a new one."""
        coaches = {key: coach for key, coach in self._coaches.get(trace, {}).items() if key[1] == trace.removals}
        if (key := (mode, trace.removals)) not in coaches:
            coaches[key] = Coach(self._cues(mode), self._traces.store.catalogue)
            self._coaches[trace] = coaches
        return coaches[key]

    def objection(self, call: Any) -> str:
        """Return why an adopted check stops a call, if one does. It needs no trace, so it works when that fails."""
        advice = self._enforcer.objection(read_intent(call))
        return block("warning", mask(advice.text)) if advice else ""

    def close(self) -> None:
        consultant, self._consultant = self._consultant, None
        if consultant:
            consultant.close()
        self._coaches.clear()
        self.experience.close()

    def _cues(self, mode: CoachMode) -> list[Cue]:
        """Return a run's cues, the most pressing first."""
        cues = [self._enforcer, *(make() for make in mode.more)]
        if mode.cues:
            known_slip = KnownSlip(self.experience)
            cues += [StandingAsk(), StaleValue(), Unfinished(), Circling(), MissingFile()]
            cues += [known_slip, LessonCue(self._stock, known_slip)]
        return [*cues, self._advisor(mode)] if mode.model else cues

    def _advisor(self, mode: CoachMode) -> Cue:
        from clew.coach.model.advisor import Advisor, Consultant, deadline

        with self._connecting:
            if self._consultant is None:
                seconds = deadline()
                self._consultant = Consultant(coach_llm(self._traces.store, self._llm), seconds)
            return Advisor(self._consultant, mode.variants)


def coach_llm(store: Store, otherwise: "Callable[[], Llm | None]") -> "Llm":
    """Return the coach's own language model if one is set, and else the store's."""
    from clew.models.llm import load_llm

    own = os.environ.get("CLEW_COACH_LLM", "").strip()
    llm = load_llm(store, own) if own else otherwise()
    if llm is None:
        raise ClewError("this coach needs a language model; set $CLEW_COACH_LLM or $CLEW_LLM, or use the coach `cues`")
    llm.load()
    return llm
