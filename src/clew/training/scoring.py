"""Scoring a coach against hindsight. Every coach is scored at the same decision points."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from clew.coach.model.moment import error_of
from clew.errors import ClewError
from clew.trace.history import digest
from clew.trace.store import Store
from clew.training.hindsight import Point, points
from clew.training.runs import recorded_runs
from clew.words import terms

Z = 1.96  # for 95% intervals
NAMED = 0.5  # share of an error's terms that a reminder has, if it is about that error


class Answer(NamedTuple):
    valid: bool = True
    said: str = ""  # what would have reached the agent
    dropped: bool = False
    valid_edit: bool | None = None  # None if it was not asked to edit the bank


class Share(Struct, frozen=True):
    count: int
    of: int
    low: float
    high: float


class Score(Struct, frozen=True):
    coach: str
    runs: int
    due: Share  # the precision of a coach that always speaks
    valid: Share
    valid_edits: Share
    dropped: Share  # of the reminders that it tried to give
    spoke: Share
    precision: Share
    recall: Share
    named: Share  # of the reminders given when one was due, those about the error in question


def sample(store: Store, *, every_run: bool, limit: int | None) -> list[Point]:
    """The same points at every call; a larger limit only adds to them."""
    runs = [run.id for run in recorded_runs(store) if every_run or run.held_out]
    found = [point for run in runs for point in points(store, run)]
    if not found:
        mend = "record longer runs" if every_run else "record more runs, or use --all"
        raise ClewError(f"no {'' if every_run else 'held-out '}run has an event that a coach is asked about; {mend}")
    return sorted(found, key=lambda point: digest(point.moment.step))[:limit]


def score(coach: str, chosen: Sequence[Point], answers: Sequence[Answer]) -> Score:
    pairs = list(zip(chosen, answers, strict=True))
    spoken = [(point, answer.said) for point, answer in pairs if answer.said]
    return Score(
        coach=coach,
        runs=len({point.run for point in chosen}),
        due=share([bool(point.due) for point in chosen]),
        valid=share([answer.valid for answer in answers]),
        valid_edits=share([answer.valid_edit for answer in answers if answer.valid_edit is not None]),
        dropped=share([answer.dropped for answer in answers if answer.dropped or answer.said]),
        spoke=share([bool(answer.said) for answer in answers]),
        precision=share([bool(point.due) for point, _ in spoken]),
        recall=share([bool(answer.said) for point, answer in pairs if point.due]),
        named=share([any(_names(said, error) for error in point.due) for point, said in spoken if point.due]),
    )


def share(outcomes: Sequence[bool]) -> Share:
    """With Wilson's interval."""
    count, of = sum(outcomes), len(outcomes)
    spread = Z * math.sqrt(count * (of - count) / max(of, 1) + Z**2 / 4)
    low, high = ((count + Z**2 / 2 + side * spread) / (of + Z**2) for side in (-1, 1))
    return Share(count, of, round(max(low, 0), 3), round(min(high, 1), 3))


def _names(said: str, error: str) -> bool:
    wanted, found = set(terms(error)), {term for word in said.split() for term in terms(error_of(word))}
    return len(wanted & found) >= NAMED * len(wanted)
