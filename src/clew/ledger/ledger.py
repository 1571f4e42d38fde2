"""A run's observations, kept up step by step."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import chain, islice, pairwise
from typing import NamedTuple

from clew.bounded import BoundedMap
from clew.ledger import statements as prose
from clew.ledger.calls import Action
from clew.ledger.observation import How, Kind, Observation, Uses
from clew.ledger.reading import Attempt, Reading, RunReader
from clew.ledger.results import ENDS_READ
from clew.ledger.revisions import Revisions
from clew.ledger.rules import LONG_MESSAGE, is_rule
from clew.ledger.speakers import asked_in, is_preamble, stretches
from clew.ledger.statements import Remarks
from clew.store.records import Item
from clew.store.step import Step
from clew.words import lines, names, squeeze, terms

FAILURES_KEPT = 40  # the latest; older ones are still found by recall
RETRY_DISTANCE = 6  # steps within which a similar action counts as another try
CHANGES_KEPT = 12  # the latest, among which the one that fixed a failure is looked for
SIMILAR = 0.6  # share of terms that makes two actions tries at one thing
# The latest of each kind are ranked at every cut. Older ones return when they bear on the work at hand.
ASKS_KEPT = 200
STATEMENTS_KEPT = 120
DEEDS_KEPT = 40  # the latest; more than a status has room for
FILES_REMOVABLE = 200  # the latest changed, which a removal is compared with; scratch files are short-lived
SHORT_ASK = 24  # characters; "yes" and "the second one" mean nothing without their question
GAP = "[…]"  # in an ask, where the user pasted something
BANKED_WEIGHT = 2.0  # about that of a firm finding: a model chose to keep it
_SHOWN: dict[str, Kind] = {"knowledge": "knowledge", "procedure": "procedure"}  # a status is the coach's alone
_LINE_NUMBER = re.compile(r"^\s*\d{1,6}(?:[\t→|:-]|\s*$)")


class Recovery(NamedTuple):
    passed: Observation  # the action that then worked
    change: Observation | None  # the last change between them that bears on the failure, unless `passed` made it itself
    result: str  # the ref of the result of `passed`


class Failures:
    """Failures, and what fixed each. When one thing fails again, the new failure takes the place of the old."""

    def __init__(self) -> None:
        self.fixed = BoundedMap[Observation, Recovery](FAILURES_KEPT)
        self._open = BoundedMap[str, tuple[Observation, Action, set[str]]](FAILURES_KEPT)  # by the action's purpose
        self._changes: deque[tuple[Observation, Action]] = deque(maxlen=CHANGES_KEPT)

    @property
    def open(self) -> list[Observation]:
        return [failure for failure, _, _ in self._open.values()]

    def failed(self, attempt: Attempt, position: int) -> None:
        call, reason, ref = attempt.call, attempt.outcome.reason, attempt.result.ref
        named, about = frozenset(names(reason)) | call.names, frozenset(terms(f"{call.text} {reason}"))
        failure = Observation("failure", reason, ref, position, named, about, action=call)
        files = _file_names(named | names(attempt.output[-ENDS_READ:]))
        self._open[attempt.action.purpose] = failure, attempt.action, files

    def succeeded(self, attempt: Attempt) -> None:
        call, action = attempt.call, attempt.action
        for failure, tried, files in list(self._open.values()):
            distance = call.position - failure.position
            if distance > 0 and (_covers(action, tried) or (distance <= RETRY_DISTANCE and _alike(tried, action))):
                since = (pair for pair in reversed(self._changes) if pair[0].position > failure.position)
                changes = (seen for seen, change in since if change.installs or files & _file_names(seen.names))
                prepared = action.edits or action.writes or action.installs
                self.fixed[failure] = Recovery(call, None if prepared else next(changes, None), attempt.result.ref)
                del self._open[tried.purpose]
        if action.changes:
            self._changes.append((call, action))


class Deed(NamedTuple):
    """A call that acted on the world and worked."""

    call: Observation  # the latest
    times: int


class Ledger:
    def __init__(self) -> None:
        self.asks: deque[Observation] = deque(maxlen=ASKS_KEPT)
        self.rules: deque[Observation] = deque(maxlen=ASKS_KEPT)  # the asks that are meant to stand
        self.pastes: deque[Observation] = deque(maxlen=ASKS_KEPT)  # whole messages that hold others' words
        self.statements: defaultdict[Kind, deque[Observation]] = defaultdict(lambda: deque(maxlen=STATEMENTS_KEPT))
        self.said_in: defaultdict[str, list[Observation]] = defaultdict(list)  # asks and statements, by ref
        self.changed_files: dict[str, str] = {}  # the ref of each one's latest change, oldest first
        self.reader = RunReader()
        self.attempts = self.reader.attempts  # the latest
        self.failures = Failures()
        self.revisions = Revisions()
        self.remarks = Remarks()
        self.uses = Uses()  # as of the last `mine`
        self.deeds = BoundedMap[str, Deed](DEEDS_KEPT)  # by the call's description, oldest first
        self.answered: dict[Observation, str] = {}  # the agent's question, for an ask too short to stand alone
        self.banked: dict[str, Observation] = {}  # the bank's knowledge and procedures, by the item's ref
        self._unmined: deque[tuple[Iterable[Observation], How]] = deque()
        self._last_words = ""  # of the agent's
        self._prompt: set[str] = set()

    def add(self, step: Step, position: int) -> None:
        reading = self.reader.read(step, position)
        text = reading.text
        match reading.speaker:
            case "user" if text.strip() and (step.role == "user" or not self._is_system_prompt(text)):
                self._add_message(step, position, text)
            case "agent":
                self._add_reply(reading)
            case "tool":
                self._add_result(reading)

    def mine(self) -> None:
        """Read every line for its names. That is most of a ledger's cost, and only a cut needs it."""
        while self._unmined:
            self.uses.add(*self._unmined.popleft())

    def take_bank(self, items: Iterable[Item], positions: Mapping[str, int]) -> None:
        """Take these as the bank's items now. None joins the asks or revises a statement, whatever it says."""
        self.banked = {
            item.ref: self.banked.get(item.ref) or _banked(item, positions) for item in items if item.kind in _SHOWN
        }

    def is_superseded(self, item: Observation) -> bool:
        """Return whether a statement was revised, or a line repeats one that was, or a bank item rests on one."""
        revised = self.revisions.successor
        if item.cites:
            cited = (old for ref in item.cites for old in self.said_in.get(ref, ()))
            return any(old in revised and not old.terms.isdisjoint(item.terms) for old in cited)
        said = self.said_in.get(item.ref, ()) if item.kind == "excerpt" and item.action is None else ()
        return item in revised or any(old in revised and old.overlaps(item.text) for old in said)

    def _later(self, items: Iterable[Observation], how: How) -> None:
        self._unmined.append((items, how))

    def _is_system_prompt(self, text: str) -> bool:
        """Return whether this is the opening prompt, which is always in view, even if rewritten with the time."""
        words = set(terms(text))
        if self.asks and len(words & self._prompt) < len(words) / 2:
            return False
        self._prompt = words
        return True

    def _add_message(self, step: Step, position: int, text: str) -> None:
        if asked := asked_in(step, GAP):
            self._add_ask(step, position, squeeze(asked), asked_in(step))
        whole = squeeze(text)
        if any(one.source == "pasted" for one in stretches(step)) and not is_preamble(text):
            self.pastes.append(Observation("paste", whole, step.ref, position, frozenset()))
        self._last_words = ""
        self._later(_excerpts(text, step, position), "said" if len(whole) > LONG_MESSAGE else "called")

    def _add_ask(self, step: Step, position: int, said: str, text: str) -> None:
        ask = _prose(prose.Statement(prose.ask_kind(said), said, 1.0), step, position)
        self.asks.append(ask)
        self.said_in[step.ref].append(ask)
        if ask.kind == "correction" or is_rule(said):
            self.rules.append(ask)
        if len(said) <= SHORT_ASK and (question := prose.question_put(self._last_words)):
            self.answered[ask] = question
        if len(said) <= LONG_MESSAGE:
            self.remarks.add(text, step.ref, position, by_user=True)
            for before, sentence in pairwise(["", *prose.plain_sentences(text)]):
                self.revisions.add(ask, sentence, before)

    def _add_reply(self, reading: Reading) -> None:
        step, position, text = reading.step, reading.position, reading.text
        self._last_words = words = prose.without_headings(prose.split_code(text)[0])
        self.remarks.add(words, step.ref, position, by_user=False)
        said = list(prose.plain_sentences(words))
        made = []
        for number, statement in prose.statements(said):
            made.append(item := _prose(statement, step, position, number))
            self.statements[item.kind].append(item)
            self.said_in[step.ref].append(item)
            self.revisions.add(item, item.text, said[number - 1] if number else "")
        self._later(chain(made, _excerpts(text, step, position)), "said")
        for action, call in reading.calls:
            arguments = "\n".join(value for _, value in action.call.values())
            self._later(chain([call], _excerpts(arguments, step, position, call)), "called")

    def _add_result(self, reading: Reading) -> None:
        attempt = reading.attempt
        self._later(_excerpts(reading.text, reading.step, reading.position, attempt.call if attempt else None), "seen")
        if attempt is None or attempt.outcome.status == "refused":  # which is not a failure to be fixed
            return
        if attempt.outcome.reason:  # with none, a failure is a search that found nothing
            self.failures.failed(attempt, reading.position)
        elif attempt.outcome.worked:
            self.failures.succeeded(attempt)
        if not attempt.outcome.failed:
            self._add_effects(attempt.call, attempt.action)

    def _add_effects(self, call: Observation, action: Action) -> None:
        for file in (*action.writes, *action.edits):
            if "$" not in file:
                self.changed_files.pop(file, None)
                self.changed_files[file] = call.ref
        for pattern in action.removes:
            for file in list(islice(reversed(self.changed_files), FILES_REMOVABLE)):
                # One call gives a file's whole path, and the next only its end.
                if fnmatchcase(f"/{file}/", f"*/{pattern.lstrip('/')}/*") or pattern.endswith(f"/{file}"):
                    del self.changed_files[file]
        if action.acts:
            self.deeds[call.text] = Deed(call, self.deeds[call.text].times + 1 if call.text in self.deeds else 1)


def _prose(statement: prose.Statement, step: Step, position: int, line: int = 0) -> Observation:
    kind, text, weight = statement
    return Observation(
        kind, text, step.ref, position, frozenset(names(text)), frozenset(terms(text)), weight, None, line
    )


def _banked(item: Item, positions: Mapping[str, int]) -> Observation:
    ref, text = max(item.cites, key=positions.__getitem__), item.text
    named, about = frozenset(names(text)), frozenset(terms(text))
    return Observation(_SHOWN[item.kind], text, ref, positions[ref], named, about, BANKED_WEIGHT, cites=(*item.cites,))


def _excerpts(text: str, step: Step, position: int, action: Observation | None = None) -> Iterator[Observation]:
    for number, line in enumerate(lines(text)):
        if found := frozenset(names(_LINE_NUMBER.sub("", line))):
            yield Observation("excerpt", squeeze(line), step.ref, position, found, action=action, line=number)


def _file_names(found: Iterable[str]) -> set[str]:
    """Return paths without their folders: a traceback gives a whole path, and an edit often only its end."""
    return {name.rpartition("/")[2] for name in found}


def _covers(passed: Action, failed: Action) -> bool:
    """Return whether an action holds the command that failed, or runs all the tests where that ran some."""
    if failed.purpose in (passed.purpose, *passed.pipelines):
        return True
    whole = {job.runner for job in passed.jobs if job.kind == "test" and not (job.targets or job.filtered)}
    return bool(whole and failed.jobs) and failed.jobs[-1].runner in whole


def _alike(one: Action, other: Action) -> bool:
    """Return whether one tool works on much the same things. An edit of a script is not a try at running it."""
    if one.call.name != other.call.name or one.changes != other.changes:
        return False
    a, b = set(terms(one.purpose)), set(terms(other.purpose))
    return len(a & b) >= SIMILAR * len(a | b)
