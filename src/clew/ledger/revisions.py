"""Following a run's statements, to know which have been superseded and which exact values have been swapped."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from clew.bounded import LatestByTerm
from clew.ledger.english import FRAMING, SUPPOSES, any_of
from clew.ledger.observation import Observation
from clew.ledger.statements import Remark
from clew.ledger.supersession import Confidence, announces_change, compare, replaces
from clew.words import terms

PER_TERM = 24  # the latest sentences; a common term says little, and the cap keeps the cost of a step flat
COMPARED = 12  # earlier sentences that a new one is compared with
ANNOUNCEMENT = 60  # characters; a sentence this short may do nothing but announce the next

_TOKEN = re.compile(r"(?<![\w/.~#-])[\w/.~#](?:[\w/.:@~-]{0,160}\w)?")
_EXACT = re.compile(r"\w[_./:@-]\w|^/\w|[a-z][A-Z]|\d\d\d|[A-Za-z]\d|\d[A-Z]")
_PLAIN = re.compile(r"e\.g|i\.e|[a-z]+-(?:up|in|out|on|off|only|based|run)|(?:re|non|pre|one)-[a-z]+")
_NAMED = re.compile(
    r"`(\w+)`|\brenamed (?:(?:\w+ ){0,3}from )?(\w+) to (\w+)|(\w+) (?:was|is|has been) renamed to (\w+)"
)
_GAP = r"(?: [a-z]+){0,3}"
# In these, § stands for a value. The old one is in the group `old`.
_OLD, _NEW = r"§(?P<old>\d+)", r"§(?P<new>\d+)"
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"\b(?:moved|changed|switched|renamed|migrated|rotated|went|relocated)\b[^§]{{0,50}}{_OLD} to{_GAP} {_NEW}",
        rf"{_OLD}{_GAP} (?:moved to|renamed(?: to)?|replaced (?:by|with)|superseded by|became|is now){_GAP} {_NEW}",
        rf"{_NEW}[^§]{{0,30}}[ ,(](?:not|instead of|rather than|no longer|replaces|formerly|previously){_GAP} {_OLD}",
        rf"\b(?:no longer|stop using|forget){_GAP} {_OLD}[^§]{{1,50}}{_NEW}",
        rf"{_OLD}{_GAP} (?:is|was) (?:gone|dead|retired|deprecated|wrong|obsolete|a typo|decommissioned)"
        rf"[^§]{{1,50}}{_NEW}",
    )
]
_UNSETTLED = any_of(
    r"if|unless|when|once|will|would|should|might|maybe|could|also|too|another|second|both|as well|next|tomorrow"
    r"|^(?:please )?(?:rename|change(?! of)|replace|move|update|add|create|fix|now)",
    r"\?$",
)


class Revisions:
    """The observations that supersede others, as far as that is sure with no question to go by."""

    def __init__(self) -> None:
        self.successor: dict[Observation, Observation] = {}
        self.predecessor: dict[Observation, Observation] = {}
        self._said: LatestByTerm[tuple[Observation, Remark]] = LatestByTerm(PER_TERM)

    def add(self, observation: Observation, sentence: str, before: str) -> None:
        """Take in one sentence of an observation. The sentence `before` it may announce a change: "Scrap that."."""
        if SUPPOSES.search(sentence):
            return
        lead = before if len(before) < ANNOUNCEMENT else ""
        new = Remark(observation.ref, observation.position, observation.by_user, sentence, lead)
        about = [term for term in dict.fromkeys(terms(sentence)) if term not in FRAMING]
        shared = Counter(earlier for term in about for earlier in self._said[term])
        for earlier, old in sorted(shared, key=lambda one: (-shared[one], -one[1].position))[:COMPARED]:
            if old.position < new.position and replaces(old, new):
                self.successor.setdefault(earlier, observation)
                self.predecessor.setdefault(observation, earlier)
        self._said.add((observation, new), about)

    def current(self, observation: Observation) -> Observation:
        while observation in self.successor:
            observation = self.successor[observation]
        return observation

    def about(self, topic: Iterable[str]) -> Counter[Observation]:
        """Return observations of any age, by how many of these terms they hold."""
        return Counter(observation for term in topic for observation, _ in self._said[term])


class Swap(NamedTuple):
    """An exact value, such as a port, a path, an id or a name, that has taken the place of another."""

    old: str
    new: str
    topic: frozenset[str]


def exact_values(sentence: str) -> list[str]:
    """Return the values that a call would spell out. A plain word is one only where it is marked as a name."""
    marked = {word for words in _NAMED.findall(sentence) for word in words if len(word) > 2} - {"the", "from"}
    found = _TOKEN.findall(sentence)
    return [
        one for one in found if one in marked or (len(one) > 2 and _EXACT.search(one) and not _PLAIN.fullmatch(one))
    ]


def swap_in(sentence: str) -> Swap | None:
    """Return the swap that one sentence states with both of its values."""
    found = exact_values(sentence)
    if len(found) < 2 or _UNSETTLED.search(sentence):
        return None
    bare = re.sub(r"[`'\"“”§]", "", sentence)
    marked = _TOKEN.sub(lambda token: f"§{found.index(token[0])}" if token[0] in found else token[0], bare)
    for match in filter(None, (form.search(marked) for form in _FORMS)):
        old, new = found[int(match["old"])], found[int(match["new"])]
        if old != new and old.isdigit() == new.isdigit():
            return _swap(old, new, sentence)
    return None


def swap_between(earlier: Remark, later: Remark) -> Swap | None:
    """Return the swap that a later remark makes, if it replaces the earlier and only one pair can be meant."""
    was, now = exact_values(earlier.text), exact_values(later.text)
    pairs = [(old, new) for old in was for new in now if old not in now and new not in was and _form(old) == _form(new)]
    needed = Confidence.PROBABLE if announces_change(later) else Confidence.SURE
    if len(pairs) != 1 or _UNSETTLED.search(later.text) or compare(earlier, later) < needed:
        return None
    return _swap(*pairs[0], f"{earlier.text} {later.text}")


def _swap(old: str, new: str, words: str) -> Swap:
    return Swap(old, new, frozenset(terms(words)) - FRAMING - set(terms(f"{old} {new}")))


def _form(value: str) -> str:
    if value.isdigit():
        return f"{len(value) // 3} digits"
    marks = (("://", "address"), ("@", "mail"), ("/", "path"), (".", "dotted"))
    return next((form for mark, form in marks if mark in value), "id" if value.isupper() else "name")
