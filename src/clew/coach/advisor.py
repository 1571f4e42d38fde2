"""The cue that asks a language model, and keeps its bank in the background."""

import logging
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import count
from time import monotonic

from msgspec.structs import replace

from clew.coach.advisor_prompt import (
    ROLE,
    CoachCall,
    Moment,
    Question,
    claim_in,
    consultation,
    event_after,
    judged,
    moment_of,
    prompt,
    records_of,
    refs_of,
)
from clew.coach.cue import REMINDER_LENGTH, Advice, Cue, Intent, Situation
from clew.errors import BadOutput, ClewError
from clew.models.llm import Llm
from clew.store.records import Item
from clew.store.secrets.masking import mask
from clew.store.trace import Trace, standing
from clew.threads import Backlog, Health
from clew.words import quote

SECONDS = 5.0  # that a request may wait for a reminder; a hosted model needs one or two
MOST_SECONDS = 25.0  # the run is held meanwhile, and another process gives up on it after 30
UPKEEP_SECONDS = 60.0  # nobody waits for the bank
REPLY_TOKENS = {"remind": 120, "bank": 300}  # for one line, and for three
BABBLES = 3  # unreadable replies in a row, which count as a failure
WAITING = 16  # moments; a model that is further behind would only write what is out of date
logger = logging.getLogger("clew")


def deadline() -> float:
    """Return the seconds for which a request waits for the model."""
    text = os.environ.get("CLEW_COACH_SECONDS", "").strip()
    with suppress(ValueError):
        if 0 < (seconds := float(text or SECONDS)) <= MOST_SECONDS:
            return seconds
    raise ClewError(f"$CLEW_COACH_SECONDS is {text!r}; set it to a number over 0 and up to {MOST_SECONDS:g}")


def ask(llm: Llm, moment: Moment, question: Question, seconds: float, until: Future[None] | None = None) -> str:
    """Return the model's reply; empty if it had none, or ran on."""
    phase, llm = _phase(question), llm.on_behalf(moment.user)
    try:
        return llm.say(f"coach {phase}", ROLE, prompt(moment, question), seconds, REPLY_TOKENS[phase], until)
    except BadOutput:
        return ""


class Consultant:
    """Asks the model for all of a store's runs, so that a slow, dead or babbling one costs little and means silence."""

    def __init__(self, llm: Llm, seconds: float, clock: Callable[[], float] = monotonic) -> None:
        self.name = llm.name
        self._llm, self._seconds, self._clock = llm, seconds, clock
        # By phase: a model that is too slow to remind may still keep the bank.
        self._health: defaultdict[str, Health] = defaultdict(Health)
        self._warned = False
        self._backlog = Backlog("clew-bank", WAITING)
        self._lock = threading.Lock()
        self._closed = self._backlog.closed

    def consult(self, moment: Moment, question: Question) -> tuple[list[CoachCall], str]:
        """Return the calls that stand, and the outcome."""
        phase = _phase(question)
        if self._closed.done() or not self._health[phase].is_up(self._clock()):
            return [], "skipped"
        seconds = UPKEEP_SECONDS if phase == "bank" else self._seconds
        try:
            calls, outcome = judged(ask(self._llm, moment, question, seconds, self._closed), moment, phase)
        except ClewError as error:
            self._failed(phase, str(error), BABBLES)
            return [], "unavailable"
        if outcome == "invalid":
            self._failed(phase, f"{self.name} did not reply in the form asked; try a tuned or stronger one", 1)
        else:
            self._health[phase] = Health()
        return calls, outcome

    def edit_bank(self, trace: Trace, moment: Moment) -> None:
        """Have a run's bank edited in the background. The caller holds the trace for writing."""
        if not self._backlog.add(partial(self._work, trace, moment)):
            trace.append(consultation([], moment, "bank", self.name, "skipped"))

    def close(self) -> None:
        """Give the waiting edits as long as a reminder would have, and then give them up."""
        self._backlog.close(self._seconds)

    def _failed(self, phase: str, reason: str, weight: int) -> None:
        with self._lock:
            self._health[phase].fail(self._clock(), weight, BABBLES)
            if not self._warned and not self._closed.done():
                self._warned = True
                logger.warning("the coach stays silent whenever its model fails, as it just did: %s", reason)

    def _work(self, trace: Trace, moment: Moment) -> None:
        try:
            self._edit(trace, moment)
        except Exception as error:  # memory never breaks its host
            logger.warning("the bank of run %s was not updated: %s", trace.id, mask(str(error)))

    def _edit(self, trace: Trace, moment: Moment) -> None:
        with trace.reading():
            if trace.deleted:  # the moment may hold what has been forgotten since
                return
        calls, outcome = self.consult(moment, "bank")
        with trace.writing():
            if not (lost := trace.deleted):
                refs = (trace.next_ref("item", ahead) for ahead in count())
                trace.append(*records_of(calls, moment, refs, self.name, outcome))
        if lost:
            self._llm.retract(prompt(moment, "bank"))


class Advisor(Cue):
    """Unlike the other cues it records its own decisions, as most are to say nothing. Its words get no verdicts."""

    name = "model"

    def __init__(self, consultant: Consultant, variants: frozenset[str]) -> None:
        self._consultant = consultant
        self._variants = variants
        self._claim: tuple[int, str, Advice | None] = 0, "", None  # the latest that was checked, and what came of it

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        claim, position = claim_in(intent.words), len(situation.trace.order)
        if not claim or not situation.trace.saved:
            return None
        if self._claim[:2] != (position, claim):
            self._claim = position, claim, self._advise(situation, "done", claim)
        return self._claim[2]

    def after(self, situation: Situation) -> Iterable[Advice]:
        trace = situation.trace
        since = trace.consulted.position if trace.consulted else 0
        event = event_after(situation, since)
        if event is None and "every-step" in self._variants and since < len(trace.order):
            event = "step"
        advice = self._advise(situation, event) if event and trace.saved else None
        return [advice] if advice else []

    def _advise(self, situation: Situation, event: str, about: str = "") -> Advice | None:
        trace, variants = situation.trace, self._variants
        bank = [] if "no-bank" in variants else standing(trace.bank, trace.steps, trace.abandoned)
        moment, calls = moment_of(situation, event, bank, about), list[CoachCall]()
        if "whole-bank" in variants:
            advice = _whole(bank)
            outcome = "spoke" if advice else "silent"
        else:
            forced = "always-remind" in variants
            calls, outcome = self._consultant.consult(moment, "always" if forced else "remind")
            advice = _advice(calls[0], moment, forced) if calls else None
        record = consultation(calls, moment, "remind", self._consultant.name, outcome)
        trace.append(replace(record, variants=tuple(sorted(variants - {"every-step"}))))
        if "no-bank" not in variants:  # only now, or a server with one slot would keep the reminder waiting
            self._consultant.edit_bank(trace, moment)
        return advice


def _phase(question: Question) -> str:
    return "bank" if question == "bank" else "remind"


def _advice(call: CoachCall, moment: Moment, forced: bool) -> Advice:
    """Return a reminder. It is quoted, as the model may have taken its words from a tool."""
    refs = refs_of(call, moment)
    shown = refs if len(_said(refs, call.text)) <= REMINDER_LENGTH else refs[:1]
    return Advice(" ".join(sorted(refs)), _said(shown, call.text), refs, forced=forced)


def _whole(bank: Sequence[Item]) -> Advice | None:
    items = [item for item in bank if item.kind != "status"]
    text = "\n".join(_said(item.cites, item.text) for item in items)
    return Advice("the bank", text, [ref for item in items for ref in item.cites], forced=True) if items else None


def _said(refs: Sequence[str], text: str) -> str:
    return f"The coach recalls, from {' '.join(f'[{ref}]' for ref in refs)}:\n{quote(text)}"
