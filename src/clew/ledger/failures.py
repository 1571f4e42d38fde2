"""Failures, and what put each right."""

import re
from collections import deque
from typing import NamedTuple

from clew.ledger.actions import Action
from clew.ledger.observation import Observation
from clew.words import terms

FAILURES_KEPT = 40  # the latest; older ones are still found by recall
RETRY_DISTANCE = 6  # steps within which a similar action counts as another try
CHANGES_KEPT = 12  # the latest, among which the one that put a failure right is looked for
SIMILAR = 0.6  # share of terms that makes two actions tries at one thing
_ALL_TESTS = re.compile(r"(.*(?:pytest|unittest|(?:npm|yarn|cargo|make) test))(?: -[bqvx]+)*")


class Fix(NamedTuple):
    passed: Observation  # the action that then worked
    change: Observation | None  # the last change between them that bears on the failure, unless `passed` made it itself


class Failures:
    """When one thing fails again, the new failure takes the place of the old."""

    def __init__(self) -> None:
        self.fixed: dict[Observation, Fix] = {}
        self._open: dict[str, tuple[Observation, Action, set[str]]] = {}  # by the action's purpose
        self._changes: deque[tuple[Observation, Action]] = deque(maxlen=CHANGES_KEPT)

    @property
    def open(self) -> list[Observation]:
        return [failure for failure, _, _ in self._open.values()]

    def failed(self, failure: Observation, action: Action, named: frozenset[str]) -> None:
        """`named` are the names in the call and in its output."""
        self._open.pop(action.purpose, None)
        self._open[action.purpose] = failure, action, _file_names(named)
        if len(self._open) > FAILURES_KEPT:
            del self._open[next(iter(self._open))]

    def succeeded(self, call: Observation, action: Action) -> None:
        for failure, tried, named in list(self._open.values()):
            distance = call.position - failure.position
            again = tried.purpose == action.purpose or any(_covers(part, tried.purpose) for part in action.chain)
            if distance > 0 and (again or (distance <= RETRY_DISTANCE and _alike(tried, action))):
                prepared = action.files or action.installs
                self.fixed[failure] = Fix(call, None if prepared else self._change_for(failure, named))
                del self._open[tried.purpose]
        while len(self.fixed) > FAILURES_KEPT:
            del self.fixed[next(iter(self.fixed))]
        if action.changes:
            self._changes.append((call, action))

    def _change_for(self, failure: Observation, named: set[str]) -> Observation | None:
        since = ((call, action) for call, action in reversed(self._changes) if call.position > failure.position)
        return next((call for call, action in since if action.installs or named & _file_names(call.names)), None)


def _file_names(found: frozenset[str]) -> set[str]:
    """A traceback gives a file's whole path, and an edit often only its end."""
    return {name.rpartition("/")[2] for name in found}


def _covers(passed: str, failed: str) -> bool:
    """The same command, or a run of all the tests where it was of some."""
    runner = _ALL_TESTS.fullmatch(passed)
    return passed == failed or (runner is not None and f"{failed} ".startswith(f"{runner[1]} "))


def _alike(one: Action, other: Action) -> bool:
    """The same tool on much the same things. An edit of the script that failed is not a try at running it."""
    if one.purpose.split()[0] != other.purpose.split()[0] or one.changes != other.changes:
        return False
    a, b = set(terms(one.purpose)), set(terms(other.purpose))
    return len(a & b) >= SIMILAR * len(a | b)
