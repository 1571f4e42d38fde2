"""Does this replace that? The one judge of whether a later statement supersedes an earlier one."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import dropwhile, pairwise
from typing import NamedTuple

from clew.bounded import LatestByTerm
from clew.ledger.english import CORRECTS, FORBIDS, NEGATES, RETRACTS, SUPPOSES, ValueKind, any_of, values
from clew.ledger.observation import Observation
from clew.ledger.statements import Remark, is_rule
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


# Whether a later remark gives another answer to a question than an earlier one.
#
# The question says which words are the subject and which the answer, so this can be bolder than `revisions`.

# Shares of the subject, by rarity, that the later remark holds.
NEAR = 0.3  # enough beside both a word of change and another value
SAME = 0.6  # enough beside one of them
WHOLE = 0.9  # enough for another value that is simply stated, or for a rule

_ANNOUNCES_CHANGE = any_of(
    r"no longer|any ?more|(?<=\w )now|actually|really|real|in fact|these days|from here on|going forward|as of|new"
    r"|make (?:it|that)|ended up"
    r"|I meant|typo|oops|mis(?:read|spoke|typed|diagnosed)|red herring|instead|rather than"
    r"|(?:go|going|went) (?:back to|with)|t(?:ake|akes|aking|ook|aken) over|(?:up|down|back|forward|over) to"
    r"|(?:switch|swapp?|chang|mov|migrat|renam|relocat|replac|rotat|reschedul|postpon|slipp?|extend|shorten|revert"
    r"|reassign|upgrad|downgrad|ditch|abandon|doubl|halv|bump|rais|lower|increas|decreas|reduc|tighten|relax)"
    r"(?:e|es|s|ed|ing)?|(?:cut|dropp?|push|pull|upp|set|sett|updat|hand|dial|trimm?|shift|br(?:ing|ought)|pinn?|capp?)"
    r"(?:e|es|s|ed|ing)?\b[^.]{0,60}\b(?:to|at)",
    "改为|改成|改用|改到|换成|调到|调整为|现在|其实",
)
_CONFIRMS = any_of(
    r"still|as (?:I said|before|agreed|planned)|unchanged|stays?|remains?|was right|also|too(?=\W*$)|as well"
)
_PERMITS = any_of(
    r"fine|ok|okay|allowed|(?:you|we) (?:can|may)|go ahead|feel free|lift(?:ed|ing)?|no longer applies", "可以"
)
_COMMANDS = any_of(
    r"^(?:please|use|keep|put|send|write|make|set|run|name|call|store|deploy|let's)|should|I (?:want|need)"
)
_ONCE = any_of(r"again|this time|for now|today")
_NARRATES = any_of(r"let me", ":$")
_EXPLAINS = any_of(r"because|cause[sd]?|due to|comes? from|culprit|reason|down to|blame", "因为")
_BEFORE_REJECTED = (
    r"\b(?:instead of|rather than|not|from|off|no more|no longer|stop|forget|said|left|leaving|rejected"
    r"|(?:dropp?|ditch|replac|renam|swapp?|scrapp?)\w*)(?: \S+){0,2} \W?"
)
_AFTER_REJECTED = (
    r"\W?(?: \S+){0,3} (?:\w+n['’]t|not|no longer|too \w+|taken|out|gone|wrong|typo|left|leaving|replaced)\b"
)
_WORD = re.compile(r"\w+(?:['’]s)?")
_LIGHT = frozenset(terms("use go get long many much remind tell decide end"))
_QUALIFIES = {"for", "of", "in", "on"}


class Confidence(IntEnum):
    UNRELATED = 0
    RELATED = 1  # on the same subject, and both may hold
    PROBABLE = 2
    SURE = 3


@dataclass(frozen=True)
class Inquiry:
    question: str
    rarity: Callable[[str], float]
    is_rare: Callable[[str], bool]  # so seldom said that it alone ties two remarks

    @cached_property
    def asked(self) -> frozenset[str]:
        return _terms(self.question)

    def share(self, wanted: frozenset[str], held: frozenset[str]) -> float:
        return math.fsum(map(self.rarity, wanted & held)) / (math.fsum(map(self.rarity, wanted)) or 1)

    def kinship(self, old: Remark, new: Remark) -> float:
        """The weight of what the later shares with the earlier and with the question."""
        return math.fsum(map(self.rarity, (self.asked | _terms(old.text)) & _terms(new.before, new.text)))

    def judge(self, old: Remark, new: Remark) -> Confidence:
        closeness = self._closeness(old, new)
        if closeness is None or self._is_sibling(old, new):
            return Confidence.UNRELATED
        verdict = self._conflict(old, new, closeness) if _may_overrule(old, new, self) else Confidence.UNRELATED
        cited = any(map(self.is_rare, _terms(*self._answers(old.text)) & _terms(new.text)))
        return verdict or (Confidence.RELATED if cited or closeness >= NEAR else Confidence.UNRELATED)

    def _closeness(self, old: Remark, new: Remark) -> float | None:
        """How much of the subject the later holds, as the question or the earlier puts it; None with no tie."""
        said, held = _terms(old.text), _terms(new.before, new.text)
        subject, named = self.asked & _terms(old.before, old.text), _terms(*values(old.text))
        if not (subject | named) & held:
            return None
        closeness = max(self.share(words, held) for words in (subject, said - named, self.asked))
        spelt = (value for value, shape in values(old.text).items() if shape == "name" and not value.isalpha())
        if any(map(self.is_rare, (subject | named) & said & held)) or any(_mentions(new.text, name) for name in spelt):
            return closeness
        # Common words meet by chance, so they must be several: the whole question, or much of both sentences.
        rest = _terms(new.text) - _terms(*values(new.text))
        alike = min(self.share(said - named, held), self.share(rest, said | self.asked))
        several = len(said & held) > 1 or RETRACTS.search(f"{new.before} {new.text}")
        return closeness if several and (alike >= NEAR or self.asked <= said & held) else None

    def _conflict(self, old: Remark, new: Remark, closeness: float) -> Confidence:
        was, now = self._answers(old.text), self._answers(new.text)
        repeated = [word for word in was or self._plain_answer(old) if _mentions(new.text, word)]
        announced, confirms = _announces(new), _CONFIRMS.search(new.text)
        if any(_rejects(new.text, word) and not _rejects(old.text, word) for word in repeated):
            if announced and closeness >= SAME:
                return Confidence.SURE
            offered = {shape for value, shape in (now | self._answers(new.after)).items() if value not in was}
            if announced or closeness >= SAME or not offered.isdisjoint(was.values()):
                return Confidence.PROBABLE
        if closeness >= SAME and _lifts(old, new):
            return Confidence.SURE
        if (
            confirms
            or (not was and _terms(old.text) <= _terms(new.text))
            or (FORBIDS.search(new.text) and not NEGATES.search(old.text))
        ):
            return Confidence.UNRELATED
        lost = {shape for value, shape in was.items() if value not in repeated}
        if was and not lost:
            overtaken = announced and closeness >= SAME and any(_gives_way(word, was, now) for word in repeated)
            return Confidence.PROBABLE if overtaken else Confidence.UNRELATED
        if any(shape in lost and value not in was for value, shape in now.items()):
            if announced and closeness >= NEAR:
                return Confidence.SURE if closeness >= SAME else Confidence.PROBABLE
            if self._restates(old, new):
                return Confidence.PROBABLE
        return (
            Confidence.PROBABLE
            if closeness >= SAME and self._differs_in_words(old, new, lost)
            else Confidence.UNRELATED
        )

    def _differs_in_words(self, old: Remark, new: Remark, lost: set[ValueKind]) -> bool:
        """With no two values to compare, the wording must tell."""
        if _EXPLAINS.search(old.text):
            return bool(_EXPLAINS.search(new.text)) or _announces(new)
        if not lost:
            return _announces(new) or (self._restates(old, new) and self._shares_slot(old, new))
        if "name" not in lost:  # little but a figure answers for a figure
            return _announces(new) and self.share(self.asked, _terms(new.text)) >= WHOLE
        return bool(RETRACTS.search(f"{new.before} {new.text}")) or (_announces(new) and self._restates(old, new))

    def _answers(self, sentence: str) -> dict[str, ValueKind]:
        return {value: shape for value, shape in values(sentence).items() if not _terms(value) <= self.asked}

    def _plain_answer(self, remark: Remark) -> list[str]:
        return [word for word in _WORD.findall(remark.text.casefold()) if _terms(word) - self.asked]

    def _restates(self, old: Remark, new: Remark) -> bool:
        """The later answers the question as fully as the earlier, or much of it with a value in the same place."""
        subject = self.asked & _terms(old.text)
        return self.share(subject, _terms(new.text)) >= (SAME if self._shares_slot(old, new) else WHOLE)

    def _shares_slot(self, old: Remark, new: Remark) -> bool:
        """Each has a word of its own beside a word that they share: "with tabs" and "with spaces"."""

        def slots(one: Remark, other: Remark) -> set[tuple[str, int]]:
            known = self.asked | _terms(other.text)
            pairs = list(pairwise(_WORD.findall(one.text.casefold())))
            after = {(a, 1) for a, b in pairs if _terms(b) - known and a not in ("the", "a")}
            return after | {(b, -1) for a, b in pairs if _terms(a) - known and _terms(b)}

        return bool(slots(old, new) & slots(new, old))

    def _is_sibling(self, old: Remark, new: Remark) -> bool:
        """Another word stands where the question's did: "the production port" is not "the staging port"."""
        missing = self.asked - _terms(new.before, new.text)
        known = self.asked | _terms(old.text)
        qualified = {(head, word.isdigit()) for word, head in _qualifiers(old.text) if _terms(word) & missing}
        return any(
            (head, word.isdigit()) in qualified and _terms(word) - known and not _ANNOUNCES_CHANGE.search(word)
            for word, head in _qualifiers(new.text)
        )


def _announces(new: Remark) -> bool:
    """Whether it is worded as a change."""
    corrects = new.by_user and CORRECTS.search(new.text)
    return bool(corrects or RETRACTS.search(f"{new.before} {new.text}") or _ANNOUNCES_CHANGE.search(new.text))


def _may_overrule(old: Remark, new: Remark, inquiry: Inquiry) -> bool:
    """The agent may report that a fact has changed. Only the user lifts a rule, and only by speaking of that rule."""
    if not old.by_user:
        return not _NARRATES.search(old.text)
    if not new.by_user:
        return not (is_rule(old.text) or _COMMANDS.search(old.text)) and bool(_ANNOUNCES_CHANGE.search(new.text))
    if not is_rule(old.text):
        return True
    covered = inquiry.share(_gist(old.text), _terms(new.before, new.text))
    if NEGATES.search(old.text) and not NEGATES.search(new.text):  # doing something else does not lift a ban
        return covered >= SAME and _lifts(old, new)
    return not _ONCE.search(new.text) and (
        covered >= SAME or bool(values(old.text)) or (covered >= NEAR and not NEGATES.search(new.text))
    )


def _lifts(old: Remark, new: Remark) -> bool:
    """One denies or forbids what the other says."""
    if not _gist(old.text) <= _terms(new.before, new.text):
        return False
    if NEGATES.search(old.text):
        return not NEGATES.search(new.text) and bool(_PERMITS.search(new.text) or RETRACTS.search(new.in_context))
    return bool(NEGATES.search(new.text))


def _qualifiers(sentence: str) -> Iterator[tuple[str, tuple[frozenset[str], str]]]:
    """Each word with what it may narrow down: "staging" in "staging port" or "port for staging", 12 in "room 12"."""
    words = [word for word in _WORD.findall(sentence.casefold()) if word != "the"]
    yield from ((a, (_terms(b), "")) for a, b in pairwise(words) if _terms(b))
    yield from ((b, (_terms(a), "#")) for a, b in pairwise(words) if b.isdigit())
    yield from ((c, (_terms(a), b)) for a, b, c in zip(words, words[1:], words[2:], strict=False) if b in _QUALIFIES)


def _mentions(sentence: str, word: str) -> bool:
    return re.search(rf"(?<![a-z\d]){re.escape(word)}(?![a-z\d]|\.\d)", sentence, re.IGNORECASE) is not None


def _rejects(sentence: str, word: str) -> bool:
    word = rf"{re.escape(word)}\b"
    return (
        re.search(rf"{_BEFORE_REJECTED}(?<! to ){word}|\b{word}{_AFTER_REJECTED}", sentence, re.IGNORECASE) is not None
    )


def _gives_way(word: str, was: dict[str, ValueKind], now: dict[str, ValueKind]) -> bool:
    """The old value is named, and then a new one of its shape."""
    after = list(dropwhile(lambda value: value != word, now))
    return any(value not in was and now[value] == was.get(word) for value in after)


def _gist(rule: str) -> frozenset[str]:
    return _terms(rule) - _terms("always never must avoid make sure remember only")


@lru_cache(maxsize=4096)  # each remark is compared with many
def _terms(*texts: str) -> frozenset[str]:
    """Without the words that fit any subject."""
    return frozenset(terms(" ".join(texts))) - _LIGHT


_TOKEN = re.compile(r"(?<![\w/.~#-])[\w/.~#](?:[\w/.:@~-]{0,160}\w)?")
_EXACT = re.compile(r"\w[_./:@-]\w|^/\w|[a-z][A-Z]|\d\d\d|[A-Za-z]\d|\d[A-Z]|^[A-Z]{6}$")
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
_CHANGED = any_of(
    r"now|moved|changed|switched|renamed|rotated|migrated|new|actually|I meant|make (?:it|that)|no longer"
)
_UNSETTLED = any_of(
    r"if|unless|when|once|will|would|should|might|maybe|could|also|too|another|second|both|as well|next|tomorrow"
    r"|^(?:please )?(?:rename|change(?! of)|replace|move|update|add|create|fix|now)",
    r"\?$",
)
_SAYS_NOTHING = frozenset(
    terms("use moved changed switched renamed new actually meant sorry correction make instead longer run live wrong")
)


class Swap(NamedTuple):
    old: str
    new: str
    topic: frozenset[str]


def exact_values(sentence: str) -> list[str]:
    """A plain word is one only where it is marked as a name."""
    marked = {word for words in _NAMED.findall(sentence) for word in words if len(word) > 2} - {"the", "from"}
    return [token for token in _TOKEN.findall(sentence) if token in marked or _is_exact(token)]


def stated(sentence: str) -> Iterator[Swap]:
    """Where one sentence gives both values."""
    found = exact_values(sentence)
    if len(found) < 2 or _UNSETTLED.search(sentence):
        return
    marked = _TOKEN.sub(lambda token: f"§{found.index(token[0])}" if token[0] in found else token[0], _bare(sentence))
    for form in _FORMS:
        if (match := form.search(marked)) and max(int(match["old"]), int(match["new"])) < len(found):
            old, new = found[int(match["old"])], found[int(match["new"])]
            if old != new and old.isdigit() == new.isdigit():
                yield Swap(old, new, topic(sentence))
                return


def announces_change(sentence: str, before: str) -> bool:
    said = f"{before}. {sentence}"
    return bool(_CHANGED.search(sentence) or RETRACTS.search(said) or CORRECTS.search(said)) and not _UNSETTLED.search(
        sentence
    )


def implied(earlier: str, later: str) -> Swap | None:
    """Where a sentence that announces a change has another value, of the same form, for the same thing."""
    was, now = exact_values(earlier), exact_values(later)
    pairs = [(old, new) for old in was for new in now if old not in now and new not in was and _form(old) == _form(new)]
    about, anew = topic(earlier), topic(later)
    if len(pairs) == 1 and RETRACTS.search(later) and _are_numberings(*pairs[0]):
        return Swap(*pairs[0], about | anew)
    if len(pairs) != 1 or not about & anew or _are_siblings(earlier, later, about, anew):
        return None
    return Swap(*pairs[0], about | anew) if 2 * len(about & anew) >= min(len(about), len(anew)) else None


def topic(sentence: str) -> frozenset[str]:
    return frozenset(_topic_in_order(sentence))


def mentions(text: str, value: str) -> bool:
    edge = r"[\w.-]" if value.isdigit() else r"[\w-]"
    return value in text and re.search(rf"(?<!{edge}){re.escape(value)}(?![\w-]|\.\w)", text) is not None


def _topic_in_order(sentence: str) -> list[str]:
    words = _TOKEN.sub(lambda token: "" if _is_exact(token[0]) else token[0], sentence)
    return [term for term in terms(words) if term not in _SAYS_NOTHING]


def _are_siblings(earlier: str, later: str, about: frozenset[str], anew: frozenset[str]) -> bool:
    """Each narrows the shared subject by a word of its own, as "staging port" and "production port" do."""
    return (
        _topic_in_order(earlier)[0] not in anew
        and _topic_in_order(later)[0] not in about
        and len(about & anew) < len(anew)
    )


def _are_numberings(old: str, new: str) -> bool:
    """Of one name, as release-2.4 and release-2.5 are, so that they need no other subject in common."""
    return not (old.isdigit() or old.isupper()) and re.sub(r"\d+", "0", old) == re.sub(r"\d+", "0", new)


def _is_exact(token: str) -> bool:
    return len(token) > 2 and _EXACT.search(token) is not None and not _PLAIN.fullmatch(token)


def _bare(sentence: str) -> str:
    return re.sub(r"[`'\"“”§]", "", sentence)


def _form(value: str) -> str:
    if value.isdigit():
        return f"{len(value) // 3} digits"
    marks = (("://", "address"), ("@", "mail"), ("/", "path"), (".", "dotted"))
    return next((form for mark, form in marks if mark in value), "id" if value.isupper() else "name")
