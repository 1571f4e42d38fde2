"""A cue: one kind of reason to speak."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from clew.ledger.ledger import Ledger
from clew.ledger.reading import Move
from clew.store.records import Reminder
from clew.store.step import Step
from clew.store.trace import Trace
from clew.store.users import OWNERS, Scope

REMINDER_LENGTH = 400  # characters; a longer reminder is skimmed like the rest of the window
# The agent changed course; it went on, and what it was told came true; or it went on, and that was right.
Verdict = Literal["heeded", "borne out", "misfired"]


class Advice(NamedTuple):
    subject: str  # equal for two pieces of advice that say the same
    text: str  # facts with their refs, and no orders
    cites: Sequence[str]
    lasting: bool = False  # it is told once in a run; and if with the task, it stays through cuts
    forced: bool = False  # it is told whole, however lately it was; for the variants that the coach is compared with


class Intent(NamedTuple):
    """What the agent has chosen to do, and has not done yet."""

    words: str
    moves: Sequence[Move]


@dataclass(frozen=True)
class Situation:
    trace: Trace
    ledger: Ledger  # of all the steps but the newest, unless that is a tool's result: the caller may yet withdraw it
    archive: bool  # whether other runs may be drawn on
    scope: Scope = OWNERS  # and whose

    @property
    def has_others(self) -> bool:
        """Whether it may be told of other runs at all."""
        return self.archive and bool(self.scope.users)

    @property
    def steps(self) -> Sequence[Step]:
        """The caller's latest history."""
        return self.trace.path

    def since(self, reminder: Reminder) -> list[Step]:
        """The steps that came after a reminder."""
        order = self.trace.order
        at = next((i for i in reversed(range(len(order))) if order[i].ref == reminder.step), len(order))
        return [step for step in order[at + 1 :] if step.ref not in self.trace.abandoned]


class Cue(Protocol):
    """Each run has its own. It says what it sees every time, and the coach decides whether that is told."""

    name: str

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        """A warning of what the agent is about to do."""

    def after(self, situation: Situation) -> Iterable[Advice]:
        """What the agent should know as it chooses its next step, the most pressing first."""

    def judge(self, situation: Situation, reminder: Reminder) -> Verdict | None:
        """What came of one of its reminders; None while that cannot be told."""
