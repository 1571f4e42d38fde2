"""Choose a run's coach and its cues, and decide what is told.

Nothing is told that is in view, was just said, or comes from a cue that keeps misfiring.
"""

import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from typing import TYPE_CHECKING, Any, Self, TypeVar
from weakref import WeakKeyDictionary

from clew.coach.cue import REMINDER_LENGTH, Advice, Cue, Intent, Situation, read_request
from clew.coach.cues.broken_rules import StandingAsk
from clew.coach.cues.circling import Circling
from clew.coach.cues.lessons import Enforcer, LessonCue
from clew.coach.cues.pitfalls import KnownSlip
from clew.coach.cues.stale import MissingFile, StaleValue
from clew.coach.cues.unfinished import Unfinished
from clew.coach.experience import Experience
from clew.errors import ClewError
from clew.formats.history_reader import as_reply
from clew.formats.messages import as_dict, read_message
from clew.ledger.calls import Action
from clew.ledger.reading import actions_in
from clew.ledger.speakers import asked_in, block, evidence, voice
from clew.library.lessons import LessonCache
from clew.store import records
from clew.store.history import digest
from clew.store.interfaces import Catalogue
from clew.store.records import Sequel
from clew.store.refs import run_of, with_aliases
from clew.store.secrets.masking import mask
from clew.store.step import Step
from clew.store.store import Store
from clew.store.trace import Trace, now
from clew.store.traces import Traces
from clew.words import clip, squeeze

if TYPE_CHECKING:
    from clew.coach.advisor import Consultant
    from clew.models.llm import Llm


LOOKBACK = 6  # steps before a user's message, in which what it points at is looked for
COOLDOWN = 12  # steps, or about six actions, before the same thing is said again; it doubles each time
AT_ONCE = 2  # reminders with one request
REMEMBERED = 200  # of a run's reminders, the latest, which a new one is compared with
FOLLOWED = 8  # of a run's reminders, the latest, whose outcome is looked for
ACTION_LENGTH = 160  # characters of what the agent did next
SUBJECT_MISFIRES = 2  # after which a subject is retired, unless it was right more often
CUE_MISFIRES, CUE_VERDICTS = 8, 10  # a cue is retired when that many of its latest verdicts are misfires
RETIREMENT = timedelta(days=30)  # projects change, so a misfire is held against a cue for no longer
T = TypeVar("T")
logger = logging.getLogger("clew")

VARIANTS = ("every-step", "always-remind", "whole-bank", "no-bank")  # those of arXiv 2607.08716, for comparison


class Coach:
    """The coach of one run. It returns what should be recorded, and writes nothing to the trace."""

    def __init__(self, cues: Sequence[Cue], catalogue: Catalogue) -> None:
        self._cues = {cue.name: cue for cue in cues}
        self._catalogue = catalogue
        self._shown = 0  # how many of the run's steps the cues have been shown
        self._advised: tuple[str, list[tuple[str, Advice]]] = "", []  # for the newest step; a retry gets the same

    def warn(self, situation: Situation, intent: Intent) -> records.ReminderRecord | None:
        """Return a warning of what the agent is about to do. Asking twice at one step gives the same one."""
        self._catch_up(situation)
        about = _described(intent.actions, intent.words)
        for cue in self._cues.values():
            if advice := _safely(cue, cue.before, situation, intent):
                new = _reminder(situation, cue.name, advice, about=about)
                # Another action is another warning, unless a note has said it in these very words.
                same = [
                    old
                    for old in _earlier(situation, new)
                    if old.about == about or (not old.about and old.text == new.text)
                ]
                if same and same[0].about and same[0].step == new.step:
                    return same[0]
                if advice.forced or self._may_tell(situation, new, same):
                    return new
        return None

    def remind(self, situation: Situation) -> list[records.ReminderRecord]:
        """Return what should join the newest step."""
        self._catch_up(situation)
        newest = situation.steps[-1].ref
        if self._advised[0] != newest:
            offered = [(cue, _safely(cue, _after, cue, situation) or []) for cue in self._cues.values()]
            self._advised = newest, [(cue.name, advice) for cue, pieces in offered for advice in pieces]
        told: list[records.ReminderRecord] = []
        for name, advice in self._advised[1]:
            new = _reminder(situation, name, advice, ahead=len(told))
            same = list(_earlier(situation, new))
            has_turn = len(told) < AT_ONCE and not (advice.lasting and same)
            if advice.forced or (has_turn and self._may_tell(situation, new, same)):
                told.append(new)
        return told

    def follow_up(self, situation: Situation) -> Iterator[Sequel]:
        """Yield what the agent did after each reminder, as soon as it has; and again once that shows who was right."""
        self._catch_up(situation)
        trace = situation.trace
        for reminder in trace.reminders[-FOLLOWED:]:
            known, cue = trace.sequels.get(reminder.ref), self._cues.get(reminder.cue)
            if cue is None or (known and known.verdict):
                continue
            step = trace.steps.get(known.step) if known else _next_step(situation, reminder)
            verdict = step and _safely(cue, cue.judge, situation, reminder)
            if step and (verdict or not known):
                yield Sequel(reminder.ref, step.ref, _described(actions_in(step), step.text), now(), verdict or "")

    def _catch_up(self, situation: Situation) -> None:
        """Show the cues what is new: the user's messages, and the attempts that the ledger has read."""
        trace, ledger = situation.trace, situation.ledger
        unshown, self._shown = range(self._shown, len(trace.order)), len(trace.order)
        if unshown and trace.order[-1].role == "user" and voice(trace.order[-1]) == "tool":
            ledger.reader.read(trace.order[-1], unshown[-1], settled=False)  # a result that the ledger still waits for
        attempts = {one.result.ref: one for one in islice(reversed(ledger.attempts), len(unshown))}
        for position in unshown:
            step = trace.order[position]
            if attempt := attempts.get(step.ref):
                for cue in self._cues.values():
                    _safely(cue, cue.see, situation, attempt)
            elif step.role == "user" and step.ref not in trace.removed and asked_in(step):
                request = read_request(step, position, trace.order[max(position - LOOKBACK, 0) : position])
                for cue in self._cues.values():
                    _safely(cue, cue.hear, situation, request)

    def _may_tell(self, situation: Situation, new: records.ReminderRecord, same: list[records.ReminderRecord]) -> bool:
        if same and len(situation.trace.order) - same[0].position < COOLDOWN * 2 ** (len(same) - 1):
            return False
        if any(_is_in_view(situation, old) for old in same):
            return False
        return not is_retired(self._verdicts(situation, new.cue), new.subject)

    def _verdicts(self, situation: Situation, cue: str) -> list[tuple[str, str]]:
        if situation.archive:
            return self._catalogue.verdicts(cue, (datetime.now(UTC) - RETIREMENT).isoformat(timespec="seconds"))
        trace = situation.trace
        own = (
            (one, trace.sequels.get(one.ref)) for one in islice(reversed(trace.reminders), REMEMBERED) if one.cue == cue
        )
        return [(one.subject, sequel.verdict) for one, sequel in own if sequel and sequel.verdict]


def is_retired(verdicts: Sequence[tuple[str, str]], subject: str) -> bool:
    """Return whether a subject or its whole cue has misfired too often. `verdicts` have subjects, newest first."""
    own = [verdict for about, verdict in verdicts if about == subject]
    latest = list(dict(reversed(verdicts)).values())[-CUE_VERDICTS:]
    wrong = own.count("misfired")
    return (wrong >= SUBJECT_MISFIRES and 2 * wrong > len(own)) or latest.count("misfired") >= CUE_MISFIRES


def _reminder(
    situation: Situation, cue: str, advice: Advice, *, about: str = "", ahead: int = 0
) -> records.ReminderRecord:
    trace = situation.trace
    text = mask(with_aliases(advice.text, [*trace.lineage, *map(run_of, advice.cites)]))
    return records.ReminderRecord(
        ref=trace.next_ref("reminder", ahead),
        step=trace.path[-1].ref if trace.path else "",
        position=len(trace.order),
        cue=cue,
        subject=digest(advice.subject),
        text=text if advice.forced else clip(text, REMINDER_LENGTH),
        cites=list(dict.fromkeys(advice.cites)),
        about=about,
        lasting=advice.lasting,
    )


def _earlier(situation: Situation, new: records.ReminderRecord) -> Iterator[records.ReminderRecord]:
    """Yield the reminders that said the same, newest first."""
    latest = islice(reversed(situation.trace.reminders), REMEMBERED)
    return (old for old in latest if (old.cue, old.subject) == (new.cue, new.subject))


def _is_in_view(situation: Situation, reminder: records.ReminderRecord) -> bool:
    """Return whether a note is still sent, as it is until a cut, or the caller has put a warning in the history."""
    trace = situation.trace
    if not reminder.about:
        return reminder.step in trace.notes and any(step.ref == reminder.step for step in reversed(trace.path))
    opening = reminder.text.partition("\n")[0]
    for step in reversed(trace.path):
        if step.ref == reminder.step:
            break
        if opening in step.text:
            return True
        if trace.cut and step.ref == trace.cut.first:
            break
    return False


def _next_step(situation: Situation, reminder: records.ReminderRecord) -> Step | None:
    """Return the agent's first reply after a reminder."""
    trace = situation.trace
    later = list(takewhile(lambda step: step.ref != reminder.step, reversed(trace.order)))
    replies = (step for step in reversed(later) if voice(step) == "agent" and step.ref not in trace.abandoned)
    return next(replies, None) if len(later) < len(trace.order) else None


def _described(actions: Sequence[Action], words: str) -> str:
    return clip("; ".join(action.description for action in actions) or squeeze(words), ACTION_LENGTH)


def _after(cue: Cue, situation: Situation) -> Iterable[Advice]:
    return list(cue.after(situation))


def _safely(cue: Cue, work: Callable[..., T], *arguments: object) -> T | None:
    try:
        return work(*arguments)
    except Exception as error:  # memory never breaks its host
        logger.warning("the coach's %s cue failed, and says nothing: %s", cue.name, mask(repr(error)))
        return None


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
    def of(cls, record: records.ReminderRecord) -> Self:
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
        from clew.coach.advisor import Advisor, Consultant, deadline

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
