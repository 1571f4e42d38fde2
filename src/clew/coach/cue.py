"""A cue: one kind of reason to speak."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Literal, NamedTuple

from clew.ledger.calls import Action
from clew.ledger.ledger import Ledger
from clew.ledger.reading import Attempt, spoken
from clew.ledger.rules import LONG_MESSAGE
from clew.ledger.speakers import asked_in, is_preamble
from clew.ledger.statements import SENTENCE_LIMIT
from clew.store.records import ReminderRecord
from clew.store.secrets.masking import mask
from clew.store.step import Step
from clew.store.trace import Trace
from clew.store.users import OWNERS, Scope
from clew.words import clip, ends, sentences, squeeze

REMINDER_LENGTH = 400  # characters; a longer reminder is skimmed like the rest of the window
OPENING_STEPS = 6  # among which the task is
MESSAGE_READ = 60_000  # characters at each end of a message; what lies between is a document
SENTENCES_READ = 600
# The agent changed course; it went on, and what it was told came true; or it went on, and that was right.
Verdict = Literal["heeded", "borne out", "misfired"]
_TAG = re.compile(r"</?[\w-]{1,40}>")
_MARKUP = re.compile(r"^(?:[-*•#]+ |\d{1,2}[.)] |\[[ x]\] )+|\*\*")
_LIST_ITEM = re.compile(r"(?:[-*•]|\d{1,2}[.)]) (.+)")
_DECORATION = re.compile(r"\x1b\[[\d;]{0,20}m|_{4,}")


class Advice(NamedTuple):
    subject: str  # equal for two pieces of advice that say the same
    text: str  # facts with their refs, and no orders
    cites: Sequence[str]
    lasting: bool = False  # it is told once in a run; and if with the task, it stays through cuts
    forced: bool = False  # it is told whole, however lately it was; for checks, and the coach's variants


class UserRequest(NamedTuple):
    """A message of the user's, without what was pasted into it."""

    step: Step
    position: int
    said: list[str]  # its own sentences
    items: list[str]  # of its lists
    before: Sequence[Step]  # the steps that it may answer or point at
    is_document: bool  # a brief, a plan or a ticket, which is less surely the user's own word


class Intent(NamedTuple):
    """What the agent has chosen to do, and has not done yet."""

    words: str
    actions: Sequence[Action]


@dataclass(frozen=True)
class Situation:
    """A run at one request."""

    trace: Trace
    ledger: Ledger  # of all the steps but the newest, unless that is a tool's result: the caller may yet withdraw it
    archive: bool  # whether other runs may be drawn on
    scope: Scope = OWNERS  # and whose

    @property
    def has_others(self) -> bool:
        """Return whether it may be told of other runs at all."""
        return self.archive and bool(self.scope.users)

    @property
    def steps(self) -> Sequence[Step]:
        """Return the caller's latest history."""
        return self.trace.path

    @cached_property
    def reply(self) -> Step | None:
        """Return the agent's latest reply."""
        replies = (step for step in reversed(self.trace.order) if step.role == "assistant")
        return next((step for step in replies if step.ref not in self.trace.abandoned), None)

    @cached_property
    def words(self) -> str:
        """Return what the agent said in that reply."""
        return spoken(self.reply.text) if self.reply else ""

    def latest(self) -> list[Attempt]:
        """Return the attempts of that reply."""
        return list(takewhile(lambda one: one.reply is self.reply, reversed(self.ledger.attempts)))[::-1]

    def since(self, position: int) -> list[Attempt]:
        """Return the attempts that were made at a place in the run, or later."""
        return list(takewhile(lambda one: one.position >= position, reversed(self.ledger.attempts)))[::-1]


class Cue:
    """Each run has its own. It says what it sees every time, and the coach decides whether that is told.

    It is first shown what is new, in order, through `hear` and `see`. After a restart it hears all that the user said,
    and sees only the latest attempts.
    """

    name: str

    def hear(self, situation: Situation, request: UserRequest) -> None:
        """Take in a message of the user's."""

    def see(self, situation: Situation, attempt: Attempt) -> None:
        """Take in a call and its result."""

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        """Return a warning of what the agent is about to do."""
        return None

    def after(self, situation: Situation) -> Iterable[Advice]:
        """Return what the agent should know as it chooses its next step, the most pressing first."""
        return ()

    def judge(self, situation: Situation, reminder: ReminderRecord) -> Verdict | None:
        """Return what came of one of its reminders; None while that cannot be told."""
        return None


def read_request(step: Step, position: int, before: Sequence[Step]) -> UserRequest:
    text = ends(asked_in(step), MESSAGE_READ)
    own = list(filter(None, map(str.strip, _TAG.sub("\n", text).splitlines())))[:SENTENCES_READ]
    said = [part for line in own for part in sentences(_MARKUP.sub("", line)) if len(part) <= SENTENCE_LIMIT]
    items = [item[1] for line in own if (item := _LIST_ITEM.match(line)) and len(line) <= SENTENCE_LIMIT]
    is_document = sum(map(len, own)) > LONG_MESSAGE and not is_preamble(step.text[:200])
    return UserRequest(step, position, said[:SENTENCES_READ], items, before, is_document)


def quoted(text: str, limit: int) -> str:
    """Return others' words on one line, in quotation marks that they cannot close."""
    plain = re.sub("[“”]", '"', mask(_DECORATION.sub("", text[: 10 * limit])))  # a clipped secret would pass unmasked
    return f"“{clip(squeeze(plain), limit)}”"
