"""Whether a later remark gives another answer to a question than an earlier one.

The question says which words are the subject and which the answer, so this can be bolder than `revisions`.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import dropwhile, pairwise

from clew.ledger.cues import CORRECTS, FORBIDS, NEGATES, RETRACTS, cues
from clew.ledger.prose import is_rule
from clew.ledger.remarks import Remark
from clew.ledger.values import Shape, values
from clew.words import terms

# Shares of the subject, by rarity, that the later remark holds.
NEAR = 0.3  # enough beside both a word of change and another value
SAME = 0.6  # enough beside one of them
WHOLE = 0.9  # enough for another value that is simply stated, or for a rule

_CHANGES = cues(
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
_CONFIRMS = cues(
    r"still|as (?:I said|before|agreed|planned)|unchanged|stays?|remains?|was right|also|too(?=\W*$)|as well"
)
_PERMITS = cues(
    r"fine|ok|okay|allowed|(?:you|we) (?:can|may)|go ahead|feel free|lift(?:ed|ing)?|no longer applies", "可以"
)
_ORDERS = cues(r"^(?:please|use|keep|put|send|write|make|set|run|name|call|store|deploy|let's)|should|I (?:want|need)")
_ONCE = cues(r"again|this time|for now|today")
_NARRATES = cues(r"let me", ":$")
_EXPLAINS = cues(r"because|cause[sd]?|due to|comes? from|culprit|reason|down to|blame", "因为")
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


class Verdict(IntEnum):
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

    def judge(self, old: Remark, new: Remark) -> Verdict:
        closeness = self._closeness(old, new)
        if closeness is None or self._is_sibling(old, new):
            return Verdict.UNRELATED
        verdict = self._conflict(old, new, closeness) if _may_overrule(old, new, self) else Verdict.UNRELATED
        cited = any(map(self.is_rare, _terms(*self._answers(old.text)) & _terms(new.text)))
        return verdict or (Verdict.RELATED if cited or closeness >= NEAR else Verdict.UNRELATED)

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

    def _conflict(self, old: Remark, new: Remark, closeness: float) -> Verdict:
        was, now = self._answers(old.text), self._answers(new.text)
        repeated = [word for word in was or self._plain_answer(old) if _mentions(new.text, word)]
        announced, confirms = _announces(new), _CONFIRMS.search(new.text)
        if any(_rejects(new.text, word) and not _rejects(old.text, word) for word in repeated):
            if announced and closeness >= SAME:
                return Verdict.SURE
            offered = {shape for value, shape in (now | self._answers(new.after)).items() if value not in was}
            if announced or closeness >= SAME or not offered.isdisjoint(was.values()):
                return Verdict.PROBABLE
        if closeness >= SAME and _lifts(old, new):
            return Verdict.SURE
        if (
            confirms
            or (not was and _terms(old.text) <= _terms(new.text))
            or (FORBIDS.search(new.text) and not NEGATES.search(old.text))
        ):
            return Verdict.UNRELATED
        lost = {shape for value, shape in was.items() if value not in repeated}
        if was and not lost:
            overtaken = announced and closeness >= SAME and any(_gives_way(word, was, now) for word in repeated)
            return Verdict.PROBABLE if overtaken else Verdict.UNRELATED
        if any(shape in lost and value not in was for value, shape in now.items()):
            if announced and closeness >= NEAR:
                return Verdict.SURE if closeness >= SAME else Verdict.PROBABLE
            if self._restates(old, new):
                return Verdict.PROBABLE
        return Verdict.PROBABLE if closeness >= SAME and self._differs_in_words(old, new, lost) else Verdict.UNRELATED

    def _differs_in_words(self, old: Remark, new: Remark, lost: set[Shape]) -> bool:
        """With no two values to compare, the wording must tell."""
        if _EXPLAINS.search(old.text):
            return bool(_EXPLAINS.search(new.text)) or _announces(new)
        if not lost:
            return _announces(new) or (self._restates(old, new) and self._shares_slot(old, new))
        if "name" not in lost:  # little but a figure answers for a figure
            return _announces(new) and self.share(self.asked, _terms(new.text)) >= WHOLE
        return bool(RETRACTS.search(f"{new.before} {new.text}")) or (_announces(new) and self._restates(old, new))

    def _answers(self, sentence: str) -> dict[str, Shape]:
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
            (head, word.isdigit()) in qualified and _terms(word) - known and not _CHANGES.search(word)
            for word, head in _qualifiers(new.text)
        )


def _announces(new: Remark) -> bool:
    """Whether it is worded as a change."""
    corrects = new.by_user and CORRECTS.search(new.text)
    return bool(corrects or RETRACTS.search(f"{new.before} {new.text}") or _CHANGES.search(new.text))


def _may_overrule(old: Remark, new: Remark, inquiry: Inquiry) -> bool:
    """The agent may report that a fact has changed. Only the user lifts a rule, and only by speaking of that rule."""
    if not old.by_user:
        return not _NARRATES.search(old.text)
    if not new.by_user:
        return not (is_rule(old.text) or _ORDERS.search(old.text)) and bool(_CHANGES.search(new.text))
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


def _gives_way(word: str, was: dict[str, Shape], now: dict[str, Shape]) -> bool:
    """The old value is named, and then a new one of its shape."""
    after = list(dropwhile(lambda value: value != word, now))
    return any(value not in was and now[value] == was.get(word) for value in after)


def _gist(rule: str) -> frozenset[str]:
    return _terms(rule) - _terms("always never must avoid make sure remember only")


@lru_cache(maxsize=4096)  # each remark is compared with many
def _terms(*texts: str) -> frozenset[str]:
    """Without the words that fit any subject."""
    return frozenset(terms(" ".join(texts))) - _LIGHT
