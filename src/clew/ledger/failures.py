"""Failures, and what put each right."""

from typing import NamedTuple

from clew.ledger.actions import Action
from clew.ledger.observation import Observation
from clew.words import terms

FAILURES_KEPT = 40  # the latest; older ones are still found by recall
RETRY_DISTANCE = 6  # steps within which a similar action counts as another try
SIMILAR = 0.6  # share of terms that makes two actions tries at one thing


class Fix(NamedTuple):
    passed: Observation  # the action that then worked
    change: Observation | None  # the last change before it


class Failures:
    """When one thing fails again, the new failure takes the place of the old."""

    def __init__(self) -> None:
        self.fixed: dict[Observation, Fix] = {}
        self._open: dict[str, tuple[Observation, Action]] = {}  # by the action's purpose
        self._last_change: Observation | None = None

    @property
    def open(self) -> list[Observation]:
        return [failure for failure, _ in self._open.values()]

    def failed(self, failure: Observation, action: Action) -> None:
        self._open.pop(action.purpose, None)
        self._open[action.purpose] = failure, action
        if len(self._open) > FAILURES_KEPT:
            del self._open[next(iter(self._open))]

    def succeeded(self, call: Observation, action: Action) -> None:
        for failure, tried in list(self._open.values()):
            distance = call.position - failure.position
            if distance > 0 and (
                tried.purpose == action.purpose or (distance <= RETRY_DISTANCE and _alike(tried, action))
            ):
                change = self._last_change
                self.fixed[failure] = Fix(call, change if change and change.position > failure.position else None)
                del self._open[tried.purpose]
        while len(self.fixed) > FAILURES_KEPT:
            del self.fixed[next(iter(self.fixed))]
        if action.changes:
            self._last_change = call


def _alike(one: Action, other: Action) -> bool:
    """The same tool on much the same things. An edit of the script that failed is not a try at running it."""
    if one.purpose.split()[0] != other.purpose.split()[0] or one.changes != other.changes:
        return False
    a, b = set(terms(one.purpose)), set(terms(other.purpose))
    return len(a & b) >= SIMILAR * len(a | b)
