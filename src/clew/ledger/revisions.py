"""Noticing that a statement gives a new value to an earlier one. It errs towards seeing no revision."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from clew.ledger.cues import CORRECTS, FORBIDS, NEGATES, RETRACTS, SUPPOSES
from clew.ledger.latest import LatestByTerm
from clew.ledger.observation import Observation
from clew.ledger.prose import is_rule
from clew.words import names, terms

CLAIMS_PER_TERM = 24  # the latest; a common term says little, and the cap keeps the cost of a step flat
COMPARED = 12  # earlier claims that a new one is compared with in full
OVERLAP = 0.5  # of the shorter claim's topic, that an announced revision must share
SUBJECT = 3  # terms at the start of a claim; sharing these will do as well
MOST_VALUES = 2  # that a revision swaps; sentences that differ in more are about different things
ANNOUNCEMENT = 60  # characters; a sentence this short may do nothing but announce the next
SLOT_REACH = 3  # terms before a value that may say what it is the value of
LONGEST_TOPIC = 12  # terms; a longer sentence says too many things to be replaced by one

# Words that speak of a change. Most changes are to the code and not to what was said, so a value must differ too.
_CHANGES = re.compile(
    r"\b(?:no longer|any ?more|(?<=\w )now|actually|make (?:it|that)|has (?:changed|moved)"
    r"|(?:switch|chang|mov|renam|rais|lower|tighten|bump|push|set)(?:e|ed|ing)?\b[^.]{0,60}\bto)\b|改为|改成|改用",
    re.IGNORECASE,
)
_DISPLACED = re.compile(
    r"(?:\b(?:instead of|rather than|no longer us(?:e|ing)|drop(?:ping)?|replac(?:e|es|ing)|from(?= \S+ to ))|, not)"
    r" (?:the |an? )?(\S+)",
    re.IGNORECASE,
)
_LINK = re.compile(r"\b(?:is|are|uses?|runs on|listens on|lives in|will be|equals|moved to|changed to)\b|[=:]")
_VALUE = re.compile(r"(?<![\w.])\d[\d.,:]*\w*|(?<=[\w,] )[A-Z]\w+|`[^` ]+`")
_JOINT = re.compile(r"(?<=\w)[_./]+(?=\w)")
_CUE_TERMS = frozenset(
    terms(
        "actually instead longer change switch move update revised revision correction plan scratch scrap wrong "
        "turns use go decided decision rather second thought make sorry always never must"
    )
)


@dataclass(frozen=True, eq=False, slots=True)
class _Claim:
    observation: Observation
    order: tuple[str, ...]
    topic: frozenset[str]  # what it is about
    values: frozenset[str]  # what it says of that: numbers, names and proper nouns
    displaced: frozenset[str]  # what it turns down: the X of "instead of X"
    assigns: bool  # it has the form "subject is value"
    denies: bool
    binds: bool  # it is a rule of the user's


class Revisions:
    def __init__(self) -> None:
        self.successor: dict[Observation, Observation] = {}
        self.predecessor: dict[Observation, Observation] = {}
        self._claims: LatestByTerm[_Claim] = LatestByTerm(CLAIMS_PER_TERM)

    def add(self, observation: Observation, sentence: str, before: str) -> None:
        """Take in one sentence of an observation. The sentence `before` it may announce a change: "Scrap that."."""
        if SUPPOSES.search(sentence):
            return
        new = _claim(observation, sentence)
        context = f"{before if len(before) < ANNOUNCEMENT else ''}. {sentence}"
        retracts = bool(RETRACTS.search(context))
        corrects = observation.by_user and CORRECTS.search(context)
        changes = retracts or bool(corrects or (_CHANGES.search(sentence) and not FORBIDS.search(sentence)))
        shared = Counter(old for term in dict.fromkeys(new.order) for old in self._claims[term])
        for old, _ in sorted(shared.items(), key=lambda item: (-item[1], -item[0].observation.position))[:COMPARED]:
            earlier = old.observation
            if earlier.position < observation.position and _supersedes(new, old, retracts, changes):
                self.successor.setdefault(earlier, observation)
                self.predecessor.setdefault(observation, earlier)
        self._claims.add(new, new.topic | new.values)

    def current(self, observation: Observation) -> Observation:
        while observation in self.successor:
            observation = self.successor[observation]
        return observation

    def about(self, topic: Iterable[str]) -> Counter[Observation]:
        """Observations of any age, by how many of these terms they hold."""
        return Counter(claim.observation for term in topic for claim in self._claims[term])


def revises(old: str, new: str) -> bool:
    """Whether one sentence gives a new value to an earlier one, when nothing else is known of them."""
    revisions = Revisions()
    for position, sentence in enumerate((old, new)):
        revisions.add(Observation("ask", sentence, "", position, frozenset()), sentence, "")
    return bool(revisions.successor)


def _claim(observation: Observation, sentence: str) -> _Claim:
    link = _LINK.search(sentence)
    subject, predicate = (sentence[: link.start()], sentence[link.start() :]) if link else ("", sentence)
    order, about = tuple(_words(sentence)), set(_words(subject))
    values = frozenset(_words(" ".join([*_VALUE.findall(predicate), *names(predicate)]))) - about
    displaced = frozenset(_words(" ".join(_DISPLACED.findall(sentence))))
    denies, binds = bool(NEGATES.search(sentence)), observation.by_user and is_rule(sentence)
    return _Claim(
        observation, order, frozenset(order) - values, values, displaced, bool(about and values), denies, binds
    )


def _words(text: str) -> list[str]:
    """Terms, but with a path or an identifier as one: two sentences that share a name do not share its every part."""
    return [term for term in terms(_JOINT.sub("", text.lower())) if term not in _CUE_TERMS]


def _supersedes(new: _Claim, old: _Claim, retracts: bool, changes: bool) -> bool:
    if len(old.topic) > LONGEST_TOPIC:
        return False
    if changes and new.observation.by_user and new.denies != old.denies and set(new.order) == set(old.order):
        return len(old.order) > 1  # the same words, now denied or allowed
    if set(new.order) <= set(old.order) or (old.binds and old.denies and not (retracts or new.denies)):
        return False
    lost, gained = old.values - (new.values - new.displaced), new.values - old.values
    refills = max(len(lost), len(gained)) <= MOST_VALUES and bool(_slots(old, lost) & _slots(new, gained))
    if old.observation.by_user and not new.observation.by_user and not (changes and refills and old.assigns):
        return False  # the agent may report that a value has changed, but it cannot lift what the user asked
    if refills and new.assigns and old.assigns and new.topic == old.topic and len(new.topic) > 1:
        return True
    shared, shorter = (old.topic & new.topic) - new.displaced, min(len(old.topic), len(new.topic))
    turns_down = bool(new.displaced) and new.displaced <= set(old.order) - old.displaced
    if turns_down and (
        retracts or new.observation.by_user or new.observation.kind == old.observation.kind == "decision"
    ):
        return len(shared) >= max(OVERLAP / 2 * shorter, 1)
    if not (retracts or (changes and refills)) or _siblings(new, old):
        return False
    if not gained and lost and all(value[0].isdigit() for value in lost):
        return False  # only a figure takes the place of a figure
    if old.binds and not (refills and new.denies == old.denies):
        return new.topic >= old.topic  # a rule is lifted only by words about all of it
    if not (retracts or new.observation.by_user):  # the agent mostly tells of changes to the code
        return len(shared) > 1 and len(shared) >= OVERLAP * max(len(old.topic), len(new.topic))
    subject = [word for word in old.order if word in old.topic][:SUBJECT]
    same_subject = len(subject) == SUBJECT and new.topic.issuperset(subject)
    return same_subject or (len(shared) > 1 and len(shared) >= OVERLAP * shorter)


def _slots(claim: _Claim, values: frozenset[str]) -> set[tuple[str, bool]]:
    """The words next to these values, such as the "port" of "port 5433", and whether each value is a number."""
    return {
        (word, value[0].isdigit())
        for i, value in enumerate(claim.order)
        if value in values
        for word in claim.order[max(i - SLOT_REACH, 0) : i + 2]
        if word in claim.topic
    }


def _siblings(new: _Claim, old: _Claim) -> bool:
    """Two things of one kind, such as the staging port and the production port, which do not revise each other."""
    if not (old.assigns and new.assigns):
        return False
    first = next((term for term in old.order if term in new.topic), None)
    before = [{a for a, b in pairwise(claim.order) if b == first and a in claim.topic} for claim in (old, new)]
    return bool(before[0] - new.topic) and bool(before[1] - old.topic)
