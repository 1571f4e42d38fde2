"""A run's observations, kept up step by step."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import chain, islice, pairwise
from typing import NamedTuple

from clew.ledger import statements as prose
from clew.ledger.calls import Action
from clew.ledger.observation import How, Kind, Observation, Uses
from clew.ledger.reading import Attempt, Pairing, moves
from clew.ledger.results import ENDS_READ
from clew.ledger.revisions import Revisions
from clew.ledger.rules import is_rule
from clew.ledger.speakers import asked_in, evidence_in, is_preamble, stretches, voice
from clew.ledger.statements import Remarks
from clew.store.records import Item
from clew.store.step import Step
from clew.words import lines, names, squeeze, terms

FAILURES_KEPT = 40  # the latest; older ones are still found by recall
RETRY_DISTANCE = 6  # steps within which a similar action counts as another try
CHANGES_KEPT = 12  # the latest, among which the one that put a failure right is looked for
SIMILAR = 0.6  # share of terms that makes two actions tries at one thing
_ALL_TESTS = re.compile(r"(.*(?:pytest|unittest|(?:npm|yarn|cargo|make) test))(?: -[bqvx]+)*")


class Recovery(NamedTuple):
    passed: Observation  # the action that then worked
    change: Observation | None  # the last change between them that bears on the failure, unless `passed` made it itself


class Failures:
    """When one thing fails again, the new failure takes the place of the old."""

    def __init__(self) -> None:
        self.fixed: dict[Observation, Recovery] = {}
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
                self.fixed[failure] = Recovery(call, None if prepared else self._change_for(failure, named))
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


# The latest of each kind are ranked at every cut. Older ones return when they bear on the work at hand.
ASKS_KEPT = 200
STATEMENTS_KEPT = 120
ATTEMPTS_KEPT = 200
DEEDS_KEPT = 40  # the latest; more than a status has room for
FILES_REMOVABLE = 200  # the latest changed, which a removal is compared with; scratch files are short-lived
SHORT_ASK = 24  # characters; "yes" and "the second one" mean nothing without their question
PASTED_LENGTH = 1200  # characters; a longer ask is mostly a document, whose sentences are not the user's own word
GAP = "[…]"  # in an ask, where the user pasted something
BANKED_WEIGHT = 2.0  # about that of a firm finding: a model chose to keep it
_SHOWN: dict[str, Kind] = {"knowledge": "knowledge", "procedure": "procedure"}  # a status is the coach's alone
_LINE_NUMBER = re.compile(r"^\s*\d{1,6}(?:[\t→|:-]|\s*$)")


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
        self.attempts: deque[Attempt] = deque(maxlen=ATTEMPTS_KEPT)
        self.failures = Failures()
        self.revisions = Revisions()
        self.remarks = Remarks()
        self.uses = Uses()  # as of the last `mine`
        self.deeds: dict[str, Deed] = {}  # by the call's description, oldest first
        self.answered: dict[Observation, str] = {}  # the agent's question, for an ask too short to stand alone
        self.banked: dict[str, Observation] = {}  # the bank's knowledge and procedures, by the item's ref
        self._unmined: deque[tuple[Iterable[Observation], How]] = deque()
        self._last_words = ""  # of the agent's
        self._prompt: set[str] = set()
        self._pairing = Pairing()

    def add(self, step: Step, position: int) -> None:
        text = evidence_in(step)
        match voice(step):
            case "user" if text.strip() and (step.role == "user" or not self._is_system_prompt(text)):
                self._add_message(step, position, text)
            case "agent":
                self._add_reply(step, position, text)
            case "tool":
                self._add_result(step, position, text)

    def mine(self) -> None:
        """Read every line for its names. That is most of a ledger's cost, and only a cut needs it."""
        while self._unmined:
            self.uses.add(*self._unmined.popleft())

    def take_bank(self, items: Iterable[Item], positions: Mapping[str, int]) -> None:
        """These are the bank's items now. None joins the asks or revises a statement, whatever it says."""
        self.banked = {
            item.ref: self.banked.get(item.ref) or _banked(item, positions) for item in items if item.kind in _SHOWN
        }

    def is_superseded(self, item: Observation) -> bool:
        """Whether a statement was revised, or a line repeats one that was, or an item of the bank rests on one."""
        revised = self.revisions.successor
        if item.cites:
            cited = (old for ref in item.cites for old in self.said_in.get(ref, ()))
            return any(old in revised and not old.terms.isdisjoint(item.terms) for old in cited)
        said = self.said_in.get(item.ref, ()) if item.kind == "excerpt" and item.action is None else ()
        return item in revised or any(old in revised and old.overlaps(item.text) for old in said)

    def _later(self, items: Iterable[Observation], how: How) -> None:
        self._unmined.append((items, how))

    def _is_system_prompt(self, text: str) -> bool:
        """The opening prompt is always in view, also when the caller rewrites it, say with the time of day."""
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
        self._later(_excerpts(text, step, position), "said" if len(whole) > PASTED_LENGTH else "called")

    def _add_ask(self, step: Step, position: int, said: str, text: str) -> None:
        ask = _prose(prose.Statement(prose.ask_kind(said), said, 1.0), step, position)
        self.asks.append(ask)
        self.said_in[step.ref].append(ask)
        if ask.kind == "correction" or is_rule(said):
            self.rules.append(ask)
        if len(said) <= SHORT_ASK and (question := prose.question_put(self._last_words)):
            self.answered[ask] = question
        if len(said) <= PASTED_LENGTH:
            self.remarks.add(text, step.ref, position, by_user=True)
            for before, sentence in pairwise(["", *prose.plain_sentences(text)]):
                self.revisions.add(ask, sentence, before)

    def _add_reply(self, step: Step, position: int, text: str) -> None:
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
        for move in moves(step, position):
            self._pairing.called(move)
            arguments = "\n".join(value for _, value in move.call.values())
            self._later(chain([move.item], _excerpts(arguments, step, position, move.item)), "called")

    def _add_result(self, step: Step, position: int, text: str) -> None:
        attempt = self._pairing.answered(step)
        self._later(_excerpts(text, step, position, attempt.move.item if attempt else None), "seen")
        if attempt is None:
            return
        self.attempts.append(attempt)
        call, action, reason = attempt.move.item, attempt.move.action, attempt.reason
        if reason is None:
            self.failures.succeeded(call, action)
            self._add_effects(call, action)
        elif reason:  # with none, it is a search that found nothing
            named, about = frozenset(names(reason)) | call.names, frozenset(terms(f"{call.text} {reason}"))
            failure = Observation("failure", reason, step.ref, position, named, about, action=call)
            self.failures.failed(failure, action, named | names(text[-ENDS_READ:]))

    def _add_effects(self, call: Observation, action: Action) -> None:
        for pattern in action.removes:
            for file in list(islice(reversed(self.changed_files), FILES_REMOVABLE)):
                if fnmatchcase(file, pattern) or file.startswith(f"{pattern}/") or file.endswith(f"/{pattern}"):
                    del self.changed_files[file]
        for file in action.files:
            self.changed_files.pop(file, None)
            self.changed_files[file] = call.ref
        if action.acts:
            before = self.deeds.pop(call.text, None)
            self.deeds[call.text] = Deed(call, before.times + 1 if before else 1)
            if len(self.deeds) > DEEDS_KEPT:
                del self.deeds[next(iter(self.deeds))]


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
