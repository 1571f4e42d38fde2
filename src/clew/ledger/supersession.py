"""Does this replace that? The one judge of whether a later statement supersedes an earlier one.

`compare` goes by wording, and errs towards seeing no change. Each caller chooses the confidence that it acts on.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import dropwhile, pairwise
from typing import NamedTuple

from clew.ledger import english
from clew.ledger.english import CHANGES, FRAMING, NEGATES, RETRACTS, ValueKind, any_of, mentions, subject_of, values
from clew.ledger.rules import read_rule
from clew.ledger.statements import Remark
from clew.words import terms

# Shares of the subject that the later statement holds.
NEAR = 0.3  # enough beside both a word of change and another value
SAME = 0.6  # enough beside one of them
WHOLE = 0.9  # enough for another value that is simply stated
LONGEST = 600  # characters of a statement that are read
LONGEST_TOPIC = 12  # terms; a longer sentence says too many things to be replaced by one
OPENING = 3  # terms at the start of a statement, which may stand for its whole subject
MOST_VALUES = 2  # that a restatement swaps; sentences that differ in more are about different things
SHARED = 0.5  # of the shorter's terms, that two rules must share to contradict each other

_WORD = re.compile(r"\w+(?:['’]s)?")
_ASSIGNS = any_of(r"is|are|uses?|runs on|listens on|lives in|will be|equals", "=|: ")
_VERB = any_of(r"(?<=\S )(?<!\bthe )(?<!\b(?:of|my|at|to|in|on) )(?<!\b(?:all|our|for) )(?:must|should|go|[a-z]+s)")
_LABEL = re.compile(r"^(?:correction|update|change of plans?): ", re.IGNORECASE)
_OF_SEVERAL = any_of(r"allows?|supports?|includes?|accepts?|contains?|speaks?|exposes?|offers?|can")
_WHOSE = any_of(r"^(?:my|our|your|his|her|their|its)")
_WISHES = any_of(r"^please|^let's|^name|^call|^store|should|I (?:want|need)|(?:can|could|would) (?:you|we)")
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
_TURNS_DOWN = any_of(r"instead of|rather than|no longer|dropp?(?:ing)?|replac\w+|from \S+ to", ", not ")
_MANNER = re.compile(r"(.+) (?:with|in|as|using) (?:\S+ )?\S+")
_EMPHASIS = frozenset(terms("always remember prefer must make sure future going forward"))
_LIGHT = frozenset(terms("use go get long many much remind tell decide end"))  # they fit any subject


class Confidence(IntEnum):
    UNRELATED = 0
    RELATED = 1  # on the same subject, and both may hold
    PROBABLE = 2
    SURE = 3


@dataclass(frozen=True)
class Inquiry:
    """A question, which says which words of a statement are its subject and which its answer."""

    question: str
    rarity: Callable[[str], float] = lambda _: 1.0
    is_rare: Callable[[str], bool] = lambda _: True  # so seldom said that it alone ties two remarks

    @cached_property
    def asked(self) -> frozenset[str]:
        return _terms(self.question)

    def share(self, wanted: Set[str], held: Set[str]) -> float:
        """Return the share of the wanted terms that are held, rare ones counting more."""
        return math.fsum(map(self.rarity, wanted & held)) / (math.fsum(map(self.rarity, wanted)) or 1)

    def kinship(self, old: Remark, new: Remark) -> float:
        """Return the weight of what the later remark shares with the earlier and with the question."""
        return math.fsum(map(self.rarity, (self.asked | _terms(old.text)) & _terms(new.before, new.text)))

    def answers(self, sentence: str) -> dict[str, ValueKind]:
        return {value: kind for value, kind in values(sentence).items() if not _terms(value) <= self.asked}


def compare(
    old: Remark | str, new: Remark | str, inquiry: Inquiry | None = None, *, only_sure: bool = False
) -> Confidence:
    """Return how sure it is that `new` replaces `old`. A bare text is taken as the user's.

    With no inquiry, the subject is all of `old` but its values, and the two must be worded more alike.
    With `only_sure`, any lesser confidence may come back as UNRELATED, which is quicker.
    """
    old, new = (Remark("", 0, True, one[:LONGEST]) if isinstance(one, str) else one for one in (old, new))
    closeness = _overlap(old, new) if inquiry is None else _closeness(old, new, inquiry)
    if closeness is None or (only_sure and closeness < SAME):
        return Confidence.UNRELATED
    return _Pair(old, new, inquiry, closeness).confidence()


def replaces(old: Remark | str, new: Remark | str) -> bool:
    """Return whether it is sure, with no question to go by, that `new` replaces `old`."""
    return compare(old, new, only_sure=True) is Confidence.SURE


def announces_change(remark: Remark) -> bool:
    """Return whether a remark is worded as a change, whatever it changes."""
    corrects = remark.by_user and english.CORRECTS.search(remark.text)
    return bool(_retracts(remark) or corrects or CHANGES.search(remark.text))


def contradicts(one: str, other: str) -> bool:
    """Return whether two rules cannot both hold, whichever came first."""
    fewer, more = sorted((frozenset(terms(one)), frozenset(terms(other))), key=len)
    if len(fewer & more) < SHARED * len(fewer) or gist(one) == gist(other):
        return False
    about = subject_of(one)
    if about and subject_of(other) and terms(about) != terms(subject_of(other)):
        return False
    if fewer == more or replaces(one, other) or replaces(other, one):
        return True
    if fewer < more:
        return False
    if about:
        return compare(one, other, Inquiry(about)) >= Confidence.PROBABLE
    # "Indent with tabs" rules out "indent with spaces", but two bans can both hold.
    first, second = (None if NEGATES.search(rule) else _MANNER.fullmatch(rule) for rule in (one, other))
    return first is not None and second is not None and gist(first[1]) == gist(second[1])


@lru_cache(maxsize=8192)
def gist(rule: str) -> tuple[str, ...]:
    """Return a key that is equal for two rules that say the same. "Tabs, not spaces" is not "spaces, not tabs"."""
    said = english.SORT_OF.sub("", rule) if subject_of(rule) else rule
    return tuple(" ".join(term for term in terms(part) if term not in _EMPHASIS) for part in NEGATES.split(said))


def topic_of(sentence: str) -> frozenset[str]:
    """Return the terms that say what a sentence is about, which two have in common if only a value differs."""
    return frozenset(terms(_claim(sentence[:LONGEST]).inquiry.question))


def are_siblings(one: Set[str], other: Set[str], *, are_labels: bool = False) -> bool:
    """Return whether two texts' terms name different things of one kind, such as staging and production."""
    groups = english.LABEL_SIBLINGS if are_labels else english.SIBLINGS
    named = ([{thing for thing in group if thing & held} for held in (one, other)] for group in groups)
    return any(own and others and own.isdisjoint(others) for own, others in named)


class _Claim(NamedTuple):
    """A sentence read by itself, as "subject, verb, values"."""

    inquiry: Inquiry  # the question that it answers: all its words but the values
    values: Mapping[str, ValueKind]
    named: tuple[str, ...]  # values before the verb, which say what it is about: the 2 of "Server 2 is slow"
    has_verb: bool
    owner: str  # the "my" of "My sister lives in Paris"
    supposes: bool
    opening: list[str]  # the first terms of its topic


@lru_cache(maxsize=4096)  # each is compared with many
def _claim(sentence: str) -> _Claim:
    text = _LABEL.sub("", sentence)
    verb = _ASSIGNS.search(text)
    if not verb and not english.ORDERS.search(text) and (found := _VERB.search(text)):
        verb = found if values(text[: found.end()]) != values(text) else None  # or else it is more likely a plural
    named = values(text[: verb.end()]) if verb else {}
    given = {value: kind for value, kind in values(text).items() if value not in named}

    def unless_topic(word: re.Match[str]) -> str:
        return "" if word[0].casefold() in given or FRAMING.issuperset(terms(word[0])) else word[0]

    topic = english.TOKEN.sub(unless_topic, NEGATES.sub("", text))
    owner, supposes = "".join(_WHOSE.findall(text[:6])).casefold(), bool(english.SUPPOSES.search(text))
    return _Claim(Inquiry(topic), given, tuple(named), verb is not None, owner, supposes, terms(topic)[:OPENING])


def _overlap(old: Remark, new: Remark) -> float | None:
    """Return how much two statements' topics overlap, or None if they are about different things."""
    was, now = _claim(old.text), _claim(new.text)
    one, other = was.inquiry.asked, now.inquiry.asked
    retracts = _retracts(new)
    if retracts and new.by_user and any(_are_numberings(a, b) for a in was.values for b in now.values):
        return 1.0
    if not (shared := one & other) or len(one) > LONGEST_TOPIC or now.supposes:
        return None
    if (was.owner and now.owner and was.owner != now.owner) or not all(_has(new, name) for name in was.named):
        return None
    if len(shared) == 1 and one != other:
        return NEAR if was.opening[0] in shared else None
    if not (new.by_user or retracts):  # the agent mostly tells of changes to the code, so all must be on the subject
        return len(shared) / max(len(one), len(other))
    holds_opening = len(was.opening) == OPENING and other.issuperset(was.opening)
    return 1.0 if holds_opening else len(shared) / min(len(one), len(other))


def _closeness(old: Remark, new: Remark, inquiry: Inquiry) -> float | None:
    """Return how much of the subject the later holds, as the question or the earlier puts it; None with no tie."""
    said, held = _terms(old.text), _terms(new.before, new.text)
    subject, named = inquiry.asked & _terms(old.before, old.text), _terms(*values(old.text))
    if not (subject | named) & held:
        return None
    closeness = max(inquiry.share(words, held) for words in (subject, said - named, inquiry.asked))
    spelt = (value for value, kind in values(old.text).items() if kind == "name" and not value.isalpha())
    if any(map(inquiry.is_rare, (subject | named) & said & held)) or any(_has(new, name) for name in spelt):
        return closeness
    # Common words meet by chance, so they must be several: the whole question, or much of both sentences.
    rest = _terms(new.text) - _terms(*values(new.text))
    alike = min(inquiry.share(said - named, held), inquiry.share(rest, said | inquiry.asked))
    several = len(said & held) > 1 or _retracts(new)
    return closeness if several and (alike >= NEAR or inquiry.asked <= said & held) else None


class _Pair:
    """Two statements on one subject, and the signs that the later replaces the earlier."""

    def __init__(self, old: Remark, new: Remark, inquiry: Inquiry | None, closeness: float) -> None:
        self.old, self.new, self.closeness, self.is_asked = old, new, closeness, inquiry is not None
        self.inquiry = inquiry or _claim(old.text).inquiry
        self.was = inquiry.answers(old.text) if inquiry else _claim(old.text).values
        self.now = inquiry.answers(new.text) if inquiry else _claim(new.text).values
        plain = (word for word in _WORD.findall(old.text.casefold()) if not inquiry or _terms(word) - inquiry.asked)
        self.repeated = [word for word in self.was or plain if _terms(word) and _has(new, word)]
        self.lost = [kind for value, kind in self.was.items() if value not in self.repeated]
        self.gained = [kind for value, kind in self.now.items() if value not in self.was]
        self.retracts, self.announced = _retracts(new), announces_change(new)

    def confidence(self) -> Confidence:
        if self._are_siblings():
            return Confidence.UNRELATED
        if self._may_overrule():
            if self.closeness >= SAME and self._is_sure():
                return Confidence.SURE
            if self._is_probable():
                return Confidence.PROBABLE
        cited = any(map(self.inquiry.is_rare, _terms(*self.was) & _terms(self.new.text)))
        return Confidence.RELATED if cited or self.closeness >= NEAR else Confidence.UNRELATED

    def _is_sure(self) -> bool:
        """Return whether it reverses the earlier, turns its value down, or plainly gives another."""
        if self._reverses() or (self.announced and self._rejects()):
            return True
        if self._only_adds():
            return False
        if self.is_asked:
            return self.announced and self._has_other_value()
        if self._has_other_value():
            return self.retracts or self._is_same_frame() or (self.announced and self._refills())
        said, held = (_terms(one.text) - FRAMING for one in (self.old, self.new))
        keeps_figures = all(value in self.repeated for value in self.was if value[0].isdigit())  # words replace none
        return self.retracts and keeps_figures and bool(said - held and held - said)

    def _is_probable(self) -> bool:
        if self._rejects():
            offered = {*self.gained, *self.inquiry.answers(self.new.after).values()}
            if self.announced or self.closeness >= SAME or not offered.isdisjoint(self.was.values()):
                return True
        if self._only_adds():
            return False
        if self._has_other_value() and ((self.announced and self.closeness >= NEAR) or self._restates()):
            return True
        return self.closeness >= SAME and self._differs_in_words()

    def _may_overrule(self) -> bool:
        """Return whether this speaker may. The agent may report a changed fact, but only the user lifts a rule."""
        old, new = self.old.text, self.new.text
        if not self.old.by_user:
            return not _NARRATES.search(old)
        is_rule = read_rule(old).binds
        if not self.new.by_user:
            return not (is_rule or english.ORDERS.search(old) or _WISHES.search(old)) and bool(CHANGES.search(new))
        if not is_rule:
            return True
        if NEGATES.search(old) and not NEGATES.search(new):  # doing something else does not lift a ban
            return self._reverses()
        covered = self.inquiry.share(_terms(old) - FRAMING, _terms(self.new.before, new))
        is_close = covered >= SAME or bool(values(old)) or (covered >= NEAR and not NEGATES.search(new))
        return is_close and not _ONCE.search(new)

    def _reverses(self) -> bool:
        """Return whether one denies or forbids what the other says."""
        denied, denies = (bool(NEGATES.search(one.text)) for one in (self.old, self.new))
        said, held = (_terms(NEGATES.sub("", one.text)) - FRAMING for one in (self.old, self.new))
        if denied == denies or not said <= held | _terms(self.new.before):
            return False
        if said == held and len(said) > 1 and self.new.by_user:
            return True
        if denied:
            return bool(english.PERMITS.search(self.new.text) or RETRACTS.search(self.new.in_context))
        return self.is_asked

    def _rejects(self) -> bool:
        """Return whether it names the old value, and turns it down."""
        if not (self.is_asked or _TURNS_DOWN.search(self.new.text)):
            return False
        return any(_turns_down(self.new.text, word) and not _turns_down(self.old.text, word) for word in self.repeated)

    def _only_adds(self) -> bool:
        """Return whether it confirms the earlier, repeats it, forbids a change, or names one more of several."""
        old, new = self.old.text, self.new.text
        return bool(
            english.CONFIRMS.search(new)
            or (not self.was and (_terms(old) <= _terms(new) or _terms(new) - FRAMING <= _terms(old)))
            or (english.FORBIDS.search(new) and not NEGATES.search(old))
            or (_OF_SEVERAL.search(old) and not (self.announced or self.is_asked))
        )

    def _has_other_value(self) -> bool:
        return not set(self.lost).isdisjoint(self.gained)

    def _is_same_frame(self) -> bool:
        """Return whether they differ only in a figure after any verb, or in a name after one such as "is"."""
        was, now = _claim(self.old.text), _claim(self.new.text)
        states = was.has_verb and (
            "name" not in self.lost or (_ASSIGNS.search(self.old.text) and len(was.inquiry.asked) > 1)
        )
        is_few = max(len(self.lost), len(self.gained)) <= MOST_VALUES
        return bool(states) and is_few and was.inquiry.asked == now.inquiry.asked

    def _refills(self) -> bool:
        """Return whether a new value stands beside the same word as the lost one did: "20 MB", then "50 MB"."""
        beside = []
        for remark, own, others in ((self.old, self.was, self.now), (self.new, self.now, self.was)):
            words = [word for word in english.TOKEN.findall(remark.text.casefold()) if _terms(word)]
            places = (at for at, word in enumerate(words) if word in own and word not in others)
            beside.append(_terms(*(word for at in places for word in words[max(at - 2, 0) : at + 2])))
        return len(self.inquiry.asked) > 1 and bool(beside[0] & beside[1] & self.inquiry.asked)

    def _differs_in_words(self) -> bool:
        """Return whether the wording shows a change, where there are no two values to compare."""
        if self.was and not self.lost:  # the old value is named, and then perhaps a new one of its kind
            after = list(dropwhile(lambda value: value not in self.was, self.now))
            return self.announced and any(one not in self.was and self.now[one] in self.was.values() for one in after)
        if _EXPLAINS.search(self.old.text):
            return self.announced or bool(_EXPLAINS.search(self.new.text))
        if not self.lost:
            return self.announced or (self._restates() and self._shares_slot())
        if "name" not in self.lost:  # little but a figure answers for a figure
            return self.announced and self.inquiry.share(self.inquiry.asked, _terms(self.new.text)) >= WHOLE
        return self.retracts or (self.announced and self._restates())

    def _restates(self) -> bool:
        """Return whether it answers as fully as the earlier, or in part with a value in the same place."""
        subject = self.inquiry.asked & _terms(self.old.text)
        return self.inquiry.share(subject, _terms(self.new.text)) >= (SAME if self._shares_slot() else WHOLE)

    def _shares_slot(self) -> bool:
        """Return whether each has a word of its own beside a shared one: "with tabs" and "with spaces"."""

        def slots(one: Remark, other: Remark) -> set[tuple[str, int]]:
            known = _terms(other.text).union(self.inquiry.asked if self.is_asked else ())
            pairs = list(pairwise(_WORD.findall(one.text.casefold())))
            after = {(a, 1) for a, b in pairs if _terms(b) - known and a not in ("the", "a")}
            return after | {(b, -1) for a, b in pairs if _terms(a) - known and _terms(b)}

        return bool(slots(self.old, self.new) & slots(self.new, self.old))

    def _are_siblings(self) -> bool:
        """Return whether another word narrows the subject: "the production port" is not "the staging port"."""
        missing = self.inquiry.asked - _terms(self.new.before, self.new.text)
        known = self.inquiry.asked | _terms(self.old.text)
        qualified = {(head, word.isdigit()) for word, head in _qualifiers(self.old.text) if _terms(word) & missing}
        return any(
            (head, word.isdigit()) in qualified and _terms(word) - known and not CHANGES.search(word)
            for word, head in _qualifiers(self.new.text)
        )


def _qualifiers(sentence: str) -> Iterator[tuple[str, tuple[frozenset[str], str]]]:
    """Yield each word with what it may narrow: "staging" in "staging port" or "port for staging", 12 in "room 12"."""
    words = [word for word in _WORD.findall(sentence.casefold()) if word != "the"]
    yield from ((a, (_terms(b), "")) for a, b in pairwise(words) if _terms(b))
    yield from ((b, (_terms(a), "#")) for a, b in pairwise(words) if b.isdigit())
    trios = zip(words, words[1:], words[2:], strict=False)
    yield from ((c, (_terms(a), b)) for a, b, c in trios if b in ("for", "of", "in", "on"))


def _turns_down(sentence: str, word: str) -> bool:
    word = rf"{re.escape(word)}\b"
    return bool(re.search(rf"{_BEFORE_REJECTED}(?<! to ){word}|\b{word}{_AFTER_REJECTED}", sentence, re.IGNORECASE))


def _are_numberings(old: str, new: str) -> bool:
    """Return whether they number one name, as release-2.4 and release-2.5 do, and so need no other subject."""
    return old != new and old[0].isalpha() and re.sub(r"\d+", "0", old) == re.sub(r"\d+", "0", new)


@lru_cache(maxsize=16)  # the latest is compared with many
def _retracts(remark: Remark) -> bool:
    return RETRACTS.search(f"{remark.before} {remark.text}") is not None


def _has(remark: Remark, value: str) -> bool:
    return mentions(remark.text.casefold(), value)


@lru_cache(maxsize=4096)  # each remark is compared with many
def _terms(*texts: str) -> frozenset[str]:
    return frozenset(terms(" ".join(texts))) - _LIGHT
