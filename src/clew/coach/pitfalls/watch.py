"""What the run at hand has itself seen, which outranks what earlier runs did."""

from collections import deque
from collections.abc import Iterator
from itertools import takewhile

from clew.coach.cue import Situation
from clew.coach.pitfalls.course import Course, Outcome, remember
from clew.coach.pitfalls.fixes import bears_on
from clew.coach.pitfalls.missing import Missing
from clew.coach.pitfalls.shapes import Shape, read_shape
from clew.coach.pitfalls.slips import Slip
from clew.ledger.attempts import Attempt, Move, Pairing, moves
from clew.ledger.voices import voice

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

    def catch_up(self, situation: Situation) -> None:
        new = list(takewhile(lambda attempt: attempt is not self._last, reversed(situation.ledger.attempts)))
        for attempt in reversed(new):
            self._last = attempt
            if attempt.result.ref != self._early:
                self._take(attempt)
        for attempt in _relayed(situation):
            if attempt.result.ref != self._early:
                self._early = attempt.result.ref
                self._take(attempt)

    def shape(self, move: Move) -> Shape:
        return read_shape(move, self.course.scripts)

    def since(self, position: int) -> list[Outcome]:
        """The outcomes of the calls that were made at a place in the run, or later."""
        return [outcome for outcome in self.outcomes if outcome.attempt.move.item.position >= position]

    def _take(self, attempt: Attempt) -> None:
        outcome = self.course.take(attempt)
        shape, slip = outcome.shape, outcome.slip
        self.outcomes.append(outcome)
        self.missing.take(outcome)
        if not slip or len(shape.commands) > 1:
            self.standing = {key: old for key, old in self.standing.items() if _stands(old, shape)}
            if not shape.only_looks and (shape.action.changes or shape.writes or shape.enters):
                self.changes.append(shape)
        for key in outcome.sound_keys:
            self.standing.pop(key, None)
            remember(self.sound, key, None, KEYS_KEPT)
        for one in filter(None, [slip, *outcome.fixed]):
            remember(self.slips, one.ref, one, SLIPS_KEPT)
        if slip and slip.keys and slip.kind != "crashed":  # a script may be meant to crash
            remember(self.standing, slip.keys[0], slip, SLIPS_KEPT)


def _stands(slip: Slip, shape: Shape) -> bool:
    """Any edit may give a program the option or the target that it lacked. None makes a program appear."""
    return not bears_on(shape, slip) and (slip.never_started or not (shape.action.changes or shape.writes))


def _relayed(situation: Situation) -> Iterator[Attempt]:
    """A result that comes as the user's message is not in the ledger while it is the newest step."""
    steps = situation.steps
    if len(steps) > 1 and steps[-1].role == "user" and voice(steps[-1]) == "tool" and voice(steps[-2]) == "agent":
        pairing = Pairing()
        for move in moves(steps[-2], len(situation.trace.order) - 2):
            pairing.called(move)
        yield from filter(None, [pairing.answered(steps[-1])])
