"""A run's observations, kept up step by step."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

from clew.ledger import statements as prose
from clew.ledger.english import AGREES, any_of
from clew.ledger.observation import Kind, Observation
from clew.ledger.progress import Plans, Progress
from clew.ledger.reading import Reading, RunReader
from clew.ledger.revisions import Revisions
from clew.ledger.rules import LONG_MESSAGE, is_rule
from clew.ledger.speakers import asked_in, is_preamble, stretches
from clew.ledger.statements import Remarks
from clew.ledger.story import Story
from clew.ledger.uses import Uses
from clew.store.records import Item
from clew.store.step import Step
from clew.words import names, sentences, squeeze, terms

# The latest of each kind are ranked at every cut. Older ones return when they bear on the work at hand.
ASKS_KEPT = 200
STATEMENTS_KEPT = 120
QUESTIONS_KEPT = 2  # that went unanswered; an older one has lapsed
SHORT_ASK = 24  # characters; "yes" and "the second one" mean nothing without their question
GAP = "[…]"  # in an ask, where the user pasted something
_YES_OR_NO = any_of(rf"{AGREES.pattern}|^no(?:pe)?")
BANKED_WEIGHT = 2.0  # about that of a firm finding: a model chose to keep it
_SHOWN: dict[str, Kind] = {"knowledge": "knowledge", "procedure": "procedure"}  # a status is the coach's alone


class Ledger:
    def __init__(self) -> None:
        self.asks: deque[Observation] = deque(maxlen=ASKS_KEPT)
        self.rules: deque[Observation] = deque(maxlen=ASKS_KEPT)  # the asks that are meant to stand
        self.pastes: deque[Observation] = deque(maxlen=ASKS_KEPT)  # whole messages that hold others' words
        self.statements: defaultdict[Kind, deque[Observation]] = defaultdict(lambda: deque(maxlen=STATEMENTS_KEPT))
        self.said_in: defaultdict[str, list[Observation]] = defaultdict(list)  # asks and statements, by ref
        self.reader = RunReader()
        self.attempts = self.reader.attempts  # the latest
        self.progress, self.plans = Progress(self.reader), Plans()
        self.failures = self.progress.failures
        self.revisions = Revisions()
        self.remarks = Remarks()
        self.uses, self.story = Uses(), Story()  # as of the last `mine`
        self.outcomes: dict[Observation, str] = {}  # how each call ended, in a word or two; none for a plain read
        self.through_tools: deque[Observation] = deque(maxlen=ASKS_KEPT)  # the user's answers, and reasons for refusing
        self.declined: dict[Observation, Observation] = {}  # the call, for each of those reasons
        self.unanswered: deque[Observation] = deque(maxlen=QUESTIONS_KEPT)  # the agent's questions
        self.intent: Observation | None = None  # what the agent last said it would do, in this turn
        self.position = self.turn_ended = -1  # of the latest step, and of the latest reply without a call
        self.answered: dict[Observation, str] = {}  # the agent's question, for an ask too short to stand alone
        self.banked: dict[str, Observation] = {}  # the bank's knowledge and procedures, by the item's ref
        self._unmined: deque[tuple[Reading, list[str]]] = deque()
        self._untold: deque[tuple[str, str, int, str | None, Observation | None]] = deque()
        self._last_words = ""  # of the agent's
        self._offer: Observation | None = None  # with which it ended its turn
        self._prompt: set[str] = set()

    @property
    def changed_files(self) -> dict[str, str]:
        """The ref of each file's latest change, oldest first, without those that were removed or restored."""
        return {path: change.call.ref for path, change in self.progress.files.present.items()}

    def add(self, step: Step, position: int) -> None:
        reading = self.reader.read(step, position)
        text, self.position = reading.text, position
        match reading.speaker:
            case "user" if text.strip() and (step.role == "user" or not self._is_system_prompt(text)):
                self._add_message(step, position, text)
            case "agent":
                self._add_reply(reading)
            case "tool":
                self._add_result(reading)
            case _:
                return
        self._unmined.append((reading, self.progress.files.by(reading.attempt.call) if reading.attempt else []))

    def mine(self) -> None:
        """Read every line for its names. That is most of a ledger's cost, and only a cut needs it."""
        while self._untold:
            text, ref, position, answering, call = self._untold.popleft()
            self.story.add(text, ref, position, answering=answering, report_of=call)
        while self._unmined:
            self.uses.add(*self._unmined.popleft())

    def take_bank(self, items: Iterable[Item], positions: Mapping[str, int]) -> None:
        """Take these as the bank's items now. None joins the asks or revises a statement, whatever it says."""
        self.banked = {
            item.ref: self.banked.get(item.ref) or _banked(item, positions) for item in items if item.kind in _SHOWN
        }

    def statements_in(self, passage: Observation) -> list[Observation]:
        """Return the agent's statements that a passage of its prose holds."""
        said = self.said_in.get(passage.ref, ())
        return [one for one in said if not one.by_user and one.terms and one.terms <= passage.terms]

    def current(self, items: Iterable[Observation]) -> Iterator[Observation]:
        """Yield the items that still hold. A passage comes without those of its sentences that were revised."""
        revised = self.revisions.successor
        for item in items:
            refs = item.cites or ([item.ref] if item.action is None and item.kind != "action" else [])
            old = [one for ref in refs for one in self.said_in.get(ref, ()) if one in revised]
            if not old:
                yield item
            elif item.cites or item.kind == "excerpt":
                repeats = (one.terms & item.terms if item.cites else one.overlaps(item.text) for one in old)
                yield from [] if any(repeats) else [item]
            elif kept := [s for s in sentences(item.text) if not any(one.terms <= set(terms(s)) for one in old)]:
                lead = next(self.current([item.lead]), None) if item.lead else None
                same = lead is item.lead and " ".join(kept) == item.text
                yield item if same else replace(item, text=" ".join(kept), lead=lead)

    def _is_system_prompt(self, text: str) -> bool:
        """Return whether this is the opening prompt, which is always in view, even if rewritten with the time."""
        words = set(terms(text))
        if self.asks and len(words & self._prompt) < len(words) / 2:
            return False
        self._prompt = words
        return True

    def _add_message(self, step: Step, position: int, text: str) -> None:
        if asked := asked_in(step, GAP):
            self.asks.append(ask := self._add_ask(step, position, squeeze(asked), asked_in(step)))
            if (len(ask.text) <= SHORT_ASK or _YES_OR_NO.match(ask.text)) and (
                question := prose.question_put(self._last_words)
            ):
                self.answered[ask] = question
            self._settle_questions(ask)
        whole = squeeze(text)
        if any(one.source == "pasted" for one in stretches(step)) and not is_preamble(text):
            self.pastes.append(Observation("paste", whole, step.ref, position, frozenset()))
        self._last_words = ""

    def _settle_questions(self, ask: Observation) -> None:
        """Keep the agent's offer if the user passes over it, and drop any earlier one that they come back to."""
        left = [one for one in self.unanswered if not prose.takes_up(ask.text, one.terms)]
        if self._offer and not prose.is_reply(ask.text) and not prose.takes_up(ask.text, self._offer.terms):
            left.append(self._offer)
        self.unanswered = deque(
            (one for one in left if one.position > self.asks[-min(3, len(self.asks))].position), QUESTIONS_KEPT
        )
        self._offer = self.intent = None

    def _add_ask(self, step: Step, position: int, said: str, text: str, line: int = 0) -> Observation:
        ask = _prose(prose.Statement(prose.ask_kind(said), said, 1.0), step, position, line)
        self.said_in[step.ref].append(ask)
        if ask.kind == "correction" or is_rule(said):
            self.rules.append(ask)
        if len(said) <= LONG_MESSAGE:
            self.remarks.add(text, step.ref, position, by_user=True)
            for before, sentence in pairwise(["", *prose.plain_sentences(text)]):
                self.revisions.add(ask, sentence, before)
        return ask

    def _add_reply(self, reading: Reading) -> None:
        step, position, text = reading.step, reading.position, reading.text
        words_and_headings = prose.split_code(text)[0]
        self._last_words = words = prose.without_headings(words_and_headings)
        self.remarks.add(words, step.ref, position, by_user=False)
        answering = None if reading.calls else self.asks[-1].ref if self.asks else ""
        told = prose.split_code(text)[0] if reading.calls and not step.calls else text  # without a written call
        self._untold.append((told, step.ref, position, answering, None))
        self.plans.add_reply(words_and_headings, step.ref, position)
        said = list(prose.plain_sentences(words))
        if not reading.calls:
            self.turn_ended, self.intent = position, None
            offer = prose.offer_in(said)
            self._offer = _prose(prose.Statement("fact", offer, 1.0), step, position) if offer else None
        elif intent := prose.intent_in(said):
            self.intent = Observation("fact", intent, step.ref, position, frozenset())
        for number, statement in prose.statements(said):
            item = _prose(statement, step, position, number)
            self.statements[item.kind].append(item)
            self.said_in[step.ref].append(item)
            self.revisions.add(item, item.text, said[number - 1] if number else "")
        for _, call in reading.calls:
            self.outcomes[call] = "no result"

    def _add_result(self, reading: Reading) -> None:
        attempt = reading.attempt
        if attempt is None:
            return
        step, position = reading.step, reading.position
        self.outcomes[attempt.call] = attempt.ending
        self.progress.add(attempt, position)
        self.plans.add_result(attempt)
        for line, (question, words) in enumerate(attempt.said):
            self.through_tools.append(ask := self._add_ask(step, position, squeeze(words), words, line))
            if question:
                self.answered[ask] = squeeze(question)
            else:
                self.declined[ask], self.intent = attempt.call, None
        if attempt.action.asks and attempt.said:
            self.unanswered.clear()
        elif (
            attempt.action.asks
            and not attempt.outcome.worked
            and (asked := dict(attempt.action.arguments).get("question"))
        ):
            self.unanswered.append(_prose(prose.Statement("fact", squeeze(asked), 1.0), attempt.reply, position))
        if attempt.is_report:
            self._untold.append((attempt.output, step.ref, position, None, attempt.call))


def _prose(statement: prose.Statement, step: Step, position: int, line: int = 0) -> Observation:
    kind, text, weight = statement
    return Observation(
        kind, text, step.ref, position, frozenset(names(text)), frozenset(terms(text)), weight, None, line
    )


def _banked(item: Item, positions: Mapping[str, int]) -> Observation:
    ref, text = max(item.cites, key=positions.__getitem__), item.text
    named, about = frozenset(names(text)), frozenset(terms(text))
    return Observation(_SHOWN[item.kind], text, ref, positions[ref], named, about, BANKED_WEIGHT, cites=(*item.cites,))
