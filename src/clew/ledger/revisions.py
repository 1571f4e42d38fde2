"""Noticing that a statement gives a new value to an earlier one. It errs towards seeing no revision."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from clew.ledger.observation import Observation
from clew.words import names, terms

CLAIMS_PER_TERM = 24  # the latest; a common term says little, and the cap keeps the cost of a step flat
COMPARED = 12  # earlier claims that a new one is compared with in full
OVERLAP = 0.6  # of the shorter claim's topic, that an announced revision must share
LONGEST_TOPIC = 16  # terms; a longer sentence says too many things to be replaced by one

_CHANGE = re.compile(
    r"\b(?:no longer|any ?more|(?:is|are) now|now (?:is|uses|runs|lives|listens)|from now on|turns out"
    r"|(?:switch(?:ed|ing)?|changed|moved|renamed|revised|raised|lowered)\b[^.]{0,60}\bto|has (?:changed|moved)"
    r"|correction|update(?=:)|revis(?:ed|ion)|change of plans?|second thought|scra(?:tch|p) that|was wrong"
    r"|instead(?! of))\b|改为|改成|改用",
    re.IGNORECASE,
)
# From the user these are revisions too; from the agent they mostly describe an edit or a second look.
_USER_CHANGE = re.compile(
    r"\b(?:actually|instead|make (?:it|that)|(?:change|move|rename|raise|lower|tighten|set)\b[^.]{0,60}\bto)\b", re.I
)
_DISPLACED = re.compile(
    r"(?:\b(?:instead of|rather than|no longer us(?:e|ing)|drop(?:ping)?|replac(?:e|es|ing)|from(?= \S+ to ))|, not)"
    r" (?:the |an? )?(\S+)",
    re.IGNORECASE,
)
_LINK = re.compile(r"\b(?:is|are|uses?|runs on|listens on|lives in|will be|equals|moved to|changed to)\b|[=:]")
_VALUE = re.compile(r"(?<![\w.])\d[\d.,:]*\w*|(?<=[\w,] )[A-Z]\w+|`[^`]+`")
_CUE_TERMS = frozenset(
    terms(
        "actually instead longer change switch move update revised revision correction plan scratch scrap wrong "
        "turns use go decided decision rather second thought make"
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


class Revisions:
    def __init__(self) -> None:
        self.successor: dict[Observation, Observation] = {}
        self.predecessor: dict[Observation, Observation] = {}
        self._claims: defaultdict[str, deque[_Claim]] = defaultdict(lambda: deque(maxlen=CLAIMS_PER_TERM))

    def add(self, observation: Observation, sentence: str, before: str) -> None:
        """Take in one sentence of an observation. The sentence `before` it may announce a change: "Scrap that."."""
        if sentence.endswith(("?", "？")):
            return
        new = _claim(observation, sentence)
        context = f"{before if len(before) < 80 else ''}. {sentence}"
        announced = bool(_CHANGE.search(context) or (observation.by_user and _USER_CHANGE.search(context)))
        shared = Counter(old for term in dict.fromkeys(new.order) for old in self._claims.get(term, ()))
        for old, _ in sorted(shared.items(), key=lambda item: (-item[1], -item[0].observation.position))[:COMPARED]:
            earlier = old.observation
            if earlier.position < observation.position and _supersedes(new, old, announced):
                self.successor.setdefault(earlier, observation)
                self.predecessor.setdefault(observation, earlier)
        for term in new.topic | new.values:
            self._claims[term].append(new)

    def current(self, observation: Observation) -> Observation:
        while observation in self.successor:
            observation = self.successor[observation]
        return observation

    def about(self, topic: Iterable[str]) -> Counter[Observation]:
        """Observations of any age, by how many of these terms they hold."""
        return Counter(claim.observation for term in topic for claim in self._claims.get(term, ()))


def _claim(observation: Observation, sentence: str) -> _Claim:
    link = _LINK.search(sentence)
    subject, predicate = (sentence[: link.start()], sentence[link.start() :]) if link else ("", sentence)
    order = tuple(term for term in terms(sentence) if term not in _CUE_TERMS)
    about = set(terms(subject)) - _CUE_TERMS
    values = frozenset(terms(" ".join([*_VALUE.findall(predicate), *names(predicate)]))) - about
    displaced = frozenset(terms(" ".join(_DISPLACED.findall(sentence))))
    return _Claim(observation, order, frozenset(order) - values, values, displaced, bool(about and values))


def _supersedes(new: _Claim, old: _Claim, announced: bool) -> bool:
    if len(old.topic) > LONGEST_TOPIC or set(new.order) <= set(old.order):
        return False
    differs = bool(old.values - (new.values - new.displaced)) and bool(new.values - old.values)
    if old.observation.by_user and not new.observation.by_user and not (announced and differs and old.assigns):
        return False  # the agent may report that a value has changed, but it cannot lift what the user asked
    if differs and new.assigns and old.assigns and new.topic == old.topic and len(new.topic) > 1:
        return True
    shared = (old.topic & new.topic) - new.displaced
    chooses = announced or new.observation.kind != "fact"
    if chooses and new.displaced and new.displaced <= set(old.order) - old.displaced:
        was_chosen = old.observation.kind != "fact" or old.assigns
        return was_chosen and len(shared) >= max(OVERLAP / 2 * min(len(old.topic), len(new.topic)), 1)
    if not announced or (old.values and new.values and not differs) or _siblings(new, old):
        return False
    return len(shared) > 1 and len(shared) >= OVERLAP * min(len(old.topic), len(new.topic))


def _siblings(new: _Claim, old: _Claim) -> bool:
    """Two things of one kind, such as the staging port and the production port, which do not revise each other."""
    if not (old.assigns and new.assigns):
        return False
    first = next((term for term in old.order if term in new.topic), None)
    before = [{a for a, b in pairwise(claim.order) if b == first and a in claim.topic} for claim in (old, new)]
    return bool(before[0] - new.topic) and bool(before[1] - old.topic)
