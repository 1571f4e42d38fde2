"""Probes: the tests, builds and linters that the agent has run, and which of them still fail."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from clew.coach.conduct.conduct import Turn, file_name
from clew.coach.conduct.effects import Effect
from clew.ledger.cues import cues
from clew.ledger.results import ENDS_READ
from clew.words import ends, terms

PROBES_KEPT = 12  # failing ones, the latest

MEANT_TO_FAIL = cues(
    r"(?:should|must|will|to|it|they) (?:\w+ )?fails?|expect\w* (?:\w+ ){0,4}fail\w*|fail\w* (?:\w+ ){0,3}as expected"
    r"|(?:write|add|writing|adding) a failing|(?:to|and|I'll|let me|let's) reproduce|red phase|without (?:the|my) fix"
)
_EXCUSES = cues(
    r"pre-?existing|unrelated|not (?:related|caused)|already (?:fail|broken)\w*|flaky|known (?:failure|issue)"
    r"|(?:is|are|was|were|as) expected|expected (?:failure|to fail)|(?:also|even) fail\w*|environment\w*"
    r"|identical|same (?:failures|errors)|baseline|did(?:n't| not) break"
    r"|compatib\w+|deprecat\w+|fail\w* (?:\w+ ){0,3}(?:before|without) (?:my|the|our)|outdated|old behaviou?r"
)
_KINDS = {
    "test": re.compile(r"py\.?test|unittest|(?:run_?)?tests?(?:[:.]\w+)?|jest|vitest|mocha|rspec|phpunit|tox|ctest"),
    "lint": re.compile(r"lint(?::\w+)?|ruff|eslint|flake8|pylint|golangci-lint|clippy|vet|rubocop|shellcheck"),
    "types": re.compile(r"mypy|pyright|tsc|type-?check"),
    "build": re.compile(r"build|compile"),
    "all": re.compile(r"check|ci|verify"),
    "script": re.compile(r"[\w-]*(?:test|repro|verify|check)[\w-]*\.(?:py|sh|js|ts|rb)"),
}
_NO_RUNNERS = {"git", "rm", "mv", "cp", "mkdir", "chmod", "touch", "cat", "sed", "tee", "echo", "pip", "gh"}
_FILTERS = {"-k", "-run", "-t", "--grep", "--filter", "-tags", "-n", "-p"}
_TALLY = re.compile(r"^(?:FAILED\b|--- FAIL|FAIL\b).{0,200}|\b[1-9]\d{0,5} (?:failed|failing)\b", re.MULTILINE)
_NEVER_RAN = cues(
    r"command not found|no module named|no such file|can't open file|unrecognized arguments|usage|timed out"
    r"|not found|permission denied|no tests ran|doesn't want to proceed|missing script|no rule to make|_FailedTest"
)


class Probe(NamedTuple):
    kind: str
    targets: frozenset[str]  # the terms of what it is narrowed to; none if it checks everything


class Failing(NamedTuple):
    probe: Probe
    turn: Turn
    error: str


def probes_in(effect: Effect) -> list[Probe]:
    found = []
    for words in effect.commands or ([] if effect.looks or effect.changed else [effect.tool]):
        if not words or words[0] in _NO_RUNNERS or "install" in words or words[:2] in (["test", "-f"], ["test", "-d"]):
            continue
        for at, word in enumerate(words[:5]):
            if kind := next((kind for kind, names in _KINDS.items() if names.fullmatch(file_name(word)[:80])), None):
                rest = ["", *words[at + (kind != "script") :]]
                narrowed = [word for flag, word in pairwise(rest) if word[:1] != "-" and flag not in _FILTERS]
                found.append(Probe(kind, frozenset(terms(" ".join(narrowed))) - {"test", "py", "run", "check"}))
                break
    return found


def failure_of(turn: Turn) -> str:
    """What went wrong, if anything did. A pipe hides the status of a test run, but not its tally."""
    if turn.attempt.reason or not probes_in(turn.effect):
        return turn.attempt.reason or ""
    return tally[0] if (tally := _TALLY.search(ends(turn.attempt.result.text, ENDS_READ // 4))) else ""


class Probes:
    def __init__(self, is_own: Callable[[str, Effect], bool]) -> None:
        self._is_own = is_own
        self.failing: list[Failing] = []
        self.changed_at = -1  # the position of the latest edit of a file that the agent did not make
        self._stashed = False

    def take(self, turn: Turn) -> None:
        effect = turn.effect
        if self.failing and _EXCUSES.search(turn.words):
            self.failing = []
        if effect.looks:
            return
        gone = {file_name(path) for path in effect.removes}
        self.failing = [old for old in self.failing if not any(name in old.turn.effect.given for name in gone)]
        stashes = [words[2:3] not in (["pop"], ["apply"]) for words in effect.commands if words[:2] == ["git", "stash"]]
        on_old_code, self._stashed = self._stashed or any(stashes), stashes[-1] if stashes else self._stashed
        if not turn.failed and not all(self._is_own(path, effect) for path in effect.changed):
            # A scratch script showed the fault that is now being fixed. The project's own checks must yet pass.
            self.failing = [old for old in self.failing if old.probe.kind != "script"]
            self.changed_at = turn.position
        if not (probes := probes_in(effect)) or on_old_code:
            return
        error = failure_of(turn)
        if turn.failed and (not error or _NEVER_RAN.search(error)):
            return
        self.failing = [old for old in self.failing if not any(_covers(probe, old) for probe in probes)]
        if error and not MEANT_TO_FAIL.search(turn.words):
            self.failing = [*self.failing, Failing(probes[-1], turn, error)][-PROBES_KEPT:]


def _covers(new: Probe, failing: Failing) -> bool:
    """The same probe, however it is run, or a wider one. A narrower one counts if it takes in what failed."""
    old, tests = failing.probe, {"test", "script"}
    if new.kind == "all" or (new.kind, old.kind) == ("test", "build"):
        return True
    if new.kind != old.kind and not {new.kind, old.kind} <= tests:
        return False
    return new.targets <= {*old.targets, *terms(failing.error)} or (bool(old.targets) and old.targets <= new.targets)
