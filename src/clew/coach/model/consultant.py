"""Asking the model, so that a slow, dead or babbling one costs little and means silence."""

import logging
import os
import threading
from collections import defaultdict
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from clew.coach.model.editing import judged
from clew.coach.model.moment import Moment
from clew.coach.model.prompts import ROLE, Question, prompt
from clew.coach.model.replies import Call
from clew.errors import BadOutput, ClewError
from clew.llm.model import Llm

SECONDS = 5.0  # that a request may wait for a reminder; a hosted model needs one or two
MOST_SECONDS = 25.0  # the run is held meanwhile, and another process gives up on it after 30
UPKEEP_SECONDS = 60.0  # nobody waits for the bank
REPLY_TOKENS = {"remind": 120, "bank": 300}  # for one line, and for three
FIRST_REST, LONGEST_REST = 30.0, 900.0  # seconds for which a failing model is left alone, doubled at each failure
BABBLES = 3  # unreadable replies in a row, which count as a failure
logger = logging.getLogger("clew")


def deadline() -> float:
    text = os.environ.get("CLEW_COACH_SECONDS", "").strip()
    with suppress(ValueError):
        if 0 < (seconds := float(text or SECONDS)) <= MOST_SECONDS:
            return seconds
    raise ClewError(f"$CLEW_COACH_SECONDS is {text!r}; set it to a number over 0 and up to {MOST_SECONDS:g}")


def ask(llm: Llm, moment: Moment, question: Question, seconds: float, until: Future[None] | None = None) -> str:
    """The model's reply; empty if it had none, or ran on."""
    phase, llm = _phase(question), llm.on_behalf(moment.user)
    try:
        return llm.say(f"coach {phase}", ROLE, prompt(moment, question), seconds, REPLY_TOKENS[phase], until)
    except BadOutput:
        return ""


@dataclass
class _Health:
    """Of one phase: a model that is too slow to remind may still keep the bank."""

    babbles: int = 0
    rest: float = FIRST_REST / 2
    back_at: float = 0.0


class Consultant:
    """One for all the runs of a Memory."""

    def __init__(self, llm: Llm, seconds: float) -> None:
        self.name = llm.name
        self.seconds = seconds
        self._llm = llm
        self._health: defaultdict[str, _Health] = defaultdict(_Health)
        self._warned = False
        self._lock = threading.Lock()
        self._closed: Future[None] = Future()

    def consult(self, moment: Moment, question: Question) -> tuple[list[Call], str]:
        """The calls that stand, and the outcome."""
        phase = _phase(question)
        if self._closed.done() or monotonic() < self._health[phase].back_at:
            return [], "skipped"
        seconds = UPKEEP_SECONDS if phase == "bank" else self.seconds
        try:
            calls, outcome = judged(ask(self._llm, moment, question, seconds, self._closed), moment, phase)
        except ClewError as error:
            self._failed(phase, str(error), rest=True)
            return [], "unavailable"
        if outcome == "invalid":
            self._failed(phase, f"{self.name} did not reply in the form asked; try a tuned or stronger one", rest=False)
        else:
            self._health[phase] = _Health()
        return calls, outcome

    def retract(self, moment: Moment, question: Question) -> None:
        self._llm.retract(prompt(moment, question))

    def hang_up(self) -> None:
        self._closed.set_result(None)

    def _failed(self, phase: str, reason: str, *, rest: bool) -> None:
        with self._lock:
            health = self._health[phase]
            health.babbles += not rest
            if (rest or health.babbles >= BABBLES) and monotonic() >= health.back_at:
                health.rest = min(2 * health.rest, LONGEST_REST)
                health.back_at = monotonic() + health.rest
            if not self._warned and not self._closed.done():
                self._warned = True
                logger.warning("the coach stays silent whenever its model fails, as it just did: %s", reason)


def _phase(question: Question) -> str:
    return "bank" if question == "bank" else "remind"
