"""What the run at hand has itself seen, which outranks what earlier runs did."""

from collections import deque
from collections.abc import Iterator
from itertools import takewhile

from clew.coach.cue import Situation
from clew.coach.latest import keep_latest
from clew.coach.pitfalls.course import Course, Outcome
from clew.coach.pitfalls.fixes import bears_on
from clew.coach.pitfalls.missing import Missing
from clew.coach.pitfalls.shapes import Shape, read_shape
from clew.coach.pitfalls.slips import Slip
from clew.ledger.attempts import Attempt, Move, Pairing, moves
from clew.ledger.voices import evidence, is_from_user, voice

OUTCOMES_KEPT = 60
SLIPS_KEPT = 40
KEYS_KEPT = 4000
CHANGES_KEPT = 40


class Watch:
    def __init__(self) -> None:
        self.course = Course()
        self.missing = Missing()
        self.outcomes: deque[Outcome] = deque(maxlen=OUTCOMES_KEPT)
        self.slips: dict[str, Slip] = {}  # by ref, oldest first
        self.standing: dict[str, Slip] = {}  # by key, those whose cause nothing since can have removed
        self.sound: dict[str, None] = {}  # the keys that proved in order
        self.changes: deque[Shape] = deque(maxlen=CHANGES_KEPT)
        self._last: Attempt | None = None
        self._early = ""  # the ref of a result that was taken before the ledger had it
        self._read = 0  # steps, that were searched for the user's turns

    def catch_up(self, situation: Situation) -> None:
        new = list(takewhile(lambda attempt: attempt is not self._last, reversed(situation.ledger.attempts)))
        turn = self._new_turn(situation)
        for attempt in reversed(new):
            if turn is not None and turn < attempt.move.item.position:
                turn = None
                self._doubt()
            self._last = attempt
            if attempt.result.ref != self._early:
                self._take(attempt)
        if turn is not None:
            self._doubt()
        for attempt in _relayed(situation):
            if attempt.result.ref != self._early:
                self._early = attempt.result.ref
                self._take(attempt)

    def shape(self, move: Move) -> Shape:
        return read_shape(move, self.course.scripts)

    def since(self, position: int) -> list[Outcome]:
        """The outcomes of the calls that were made at a place in the run, or later."""
        return [outcome for outcome in self.outcomes if outcome.attempt.move.item.position >= position]

    def _new_turn(self, situation: Situation) -> int | None:
        """Where the user last spoke, if that is news."""
        order = situation.trace.order
        unread, self._read = range(self._read, len(order)), len(order)
        return next((i for i in reversed(unread) if is_from_user(order[i]) and evidence(order[i].text).strip()), None)

    def _doubt(self) -> None:
        """Between two turns, the user may have put anything right."""
        self.standing.clear()
        self.missing.clear()

    def _take(self, attempt: Attempt) -> None:
        outcome = self.course.take(attempt)
        shape, slip = outcome.shape, outcome.slip
        self.outcomes.append(outcome)
        self.missing.take(outcome)
        if not slip or len(shape.commands) > 1:
            self.standing = {key: old for key, old in self.standing.items() if _stands(old, shape)}
            if not shape.is_inquiry and (shape.action.changes or shape.writes or shape.enters or shape.subcommand):
                self.changes.append(shape)
        for key in outcome.sound_keys:
            self.standing.pop(key, None)
            keep_latest(self.sound, key, None, KEYS_KEPT)
        for one in filter(None, [slip, *outcome.fixed]):
            keep_latest(self.slips, one.ref, one, SLIPS_KEPT)
        if slip and slip.keys and slip.kind != "crashed":  # a script may be meant to crash
            keep_latest(self.standing, slip.keys[0], slip, SLIPS_KEPT)


def _stands(slip: Slip, shape: Shape) -> bool:
    """Any work may give a program the option or the target that it lacked. Little makes a program appear."""
    same_tool = not shape.shell and shape.main.program == slip.program
    return not bears_on(shape, slip) and (slip.never_started or shape.is_inquiry or same_tool)


def _relayed(situation: Situation) -> Iterator[Attempt]:
    """A result that comes as the user's message is not in the ledger while it is the newest step."""
    steps = situation.steps
    if len(steps) > 1 and steps[-1].role == "user" and voice(steps[-1]) == "tool" and voice(steps[-2]) == "agent":
        pairing = Pairing()
        for move in moves(steps[-2], len(situation.trace.order) - 2):
            pairing.called(move)
        yield from filter(None, [pairing.answered(steps[-1])])
