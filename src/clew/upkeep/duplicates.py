"""Finding entries that state the same facts, or contradict each other."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

from clew.ledger.english import NEGATES
from clew.ledger.supersession import replaces
from clew.library.entry import Entry
from clew.library.facts import Fact, facts_of
from clew.library.refs import ANY_TOPIC
from clew.words import terms

# Notes are often kept once for each of these. So they are for each number, such as a date or a version.
_VARIANTS = frozenset(
    terms("staging production prod development dev test qa sandbox local linux windows macos mac ios android")
)
_NO_TOPIC = {ANY_TOPIC, "unsorted"}
_HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)
_NUMBERS = re.compile(r"\d+(?:[-._]\d+)+")
_COPY = re.compile(r"(?:[-_ ]copy)?(?:[-_ ]\(?\d{1,3}\)?)?")
Wording = tuple[str, ...]


class Subject:
    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        *self.folders, self.name = entry.ref[:-3].lower().split("/")
        self.facts = {fact.wording: fact for fact in facts_of(entry.text) if fact.terms}

    @cached_property
    def labels(self) -> set[str]:
        return _words(" ".join([self.name, self.entry.title, *_HEADING.findall(self.entry.text)]))

    @cached_property
    def place(self) -> set[str]:
        return _words(" ".join([*self.folders, *self.entry.tags]))

    @cached_property
    def known(self) -> set[str]:
        return self.labels | self.place | set(terms(self.entry.text))

    @cached_property
    def variant(self) -> set[str]:
        stated = _words(self.name + " " + self.entry.title) | self.place
        return {word for word in stated if word[0].isdigit()} | (self.labels | self.place) & _VARIANTS

    def beyond(self, other: "Subject") -> set[str]:
        """What its name, title and headings say that the other entry nowhere does. A copy's number says nothing."""
        added = self.name.removeprefix(other.name)
        return self.labels - other.known - (_words(added) if added != self.name and _COPY.fullmatch(added) else set())

    def is_variant_of(self, other: "Subject") -> bool:
        return bool(self.variant - other.variant and other.variant - self.variant)

    def is_parallel_to(self, other: "Subject") -> bool:
        """As `services/billing/deploy` is to `services/search/deploy`."""
        differing = [pair for pair in zip(self.folders, other.folders, strict=False) if pair[0] != pair[1]]
        if len(differing) != 1 or self.name != other.name or _NO_TOPIC.intersection(differing[0]):
            return False
        own, others = map(_words, differing[0])
        return bool(own - other.known and others - self.known)

    def is_related_to(self, other: "Subject", kinds: tuple[str, ...]) -> bool:
        ends = (self.entry, other.entry), (other.entry, self.entry)
        return any(
            link.kind in kinds and f"/{to.ref}".endswith(f"/{link.ref}") for one, to in ends for link in one.relations
        )


def _words(text: str) -> set[str]:
    """Search passes over the letter that tells plan A from plan B, and takes a date or a version apart."""
    plain = re.sub(r"[-_]", " ", text)
    letters = (word for word in plain.lower().split()[1:] if len(word) == 1 and word.isalpha())
    return {*terms(plain), *letters, *(re.sub(r"\D", " ", number) for number in _NUMBERS.findall(text))}


SAME = 0.8  # of the shorter entry's facts, that the other must state
COUNTERPART = 0.5  # of a fact's terms; sharing these, two facts fill one blank of a template, or disagree
NEIGHBOURS = 4  # that an entry is compared with for each of its rarest facts, so that boilerplate costs no more


def alike(subjects: Sequence[Subject]) -> Iterator[tuple[Subject, Subject]]:
    """Pairs that state the same facts. One of any such pair's rarest facts is in both, so few are compared."""
    holders: defaultdict[tuple[bool, Wording], list[Subject]] = defaultdict(list)
    positions = []
    for subject in sorted(subjects, key=lambda subject: (subject.entry.title.lower(), subject.entry.ref)):
        lists = [holders[subject.entry.private, fact] for fact in subject.facts]
        positions.append((subject, [(held, len(held)) for held in lists]))
        for held in lists:
            held.append(subject)
    compared = set()
    for subject, places in positions:
        rarest = sorted(places, key=lambda place: len(place[0]))[: int(len(places) * (1 - SAME) + 1.01)]
        for held, at in rarest:
            for other in held[max(at - NEIGHBOURS, 0) : at + NEIGHBOURS + 1]:
                pair = frozenset((subject.entry.ref, other.entry.ref))
                if other is not subject and pair not in compared:
                    compared.add(pair)
                    if _say_the_same(subject, other) and not subject.is_variant_of(other):
                        yield subject, other


def may_absorb(kept: Subject, old: Subject) -> bool:
    """Nothing in the old one's name or place gives its facts a subject that the kept one lacks."""
    unstated = {word for word in old.variant - kept.known if not word[0].isdigit()}
    return not (old.beyond(kept) or unstated or kept.is_parallel_to(old))


def _say_the_same(one: Subject, other: Subject) -> bool:
    if len(one.facts.keys() & other.facts.keys()) < SAME * min(len(one.facts), len(other.facts)):
        return False
    own, others = (
        [a.facts[fact].terms for fact in a.facts.keys() - b.facts.keys()] for a, b in ((one, other), (other, one))
    )
    return not any(len(a & b) >= COUNTERPART * min(len(a), len(b)) for a in own for b in others)


MOST_VALUES = 3  # that a frame takes across the library; with more it is a template's blank, such as "Owner: ..."
HOLDERS = 5  # entries that are compared for each value
SELF_CONTAINED = 2  # terms of a frame that can name its own subject; a shorter one leans on its entry's title
ONE_TEMPLATE = 0.5  # of the shorter entry's frames, that the other has too
SUBJECT_WORDS = 2  # at the start of a fact, where a name is what it is about and not a value
_CUES = frozenset(terms("always now use run move change switch longer instead"))
_LEANS = re.compile(r"(?:it|its|this|these|that|they|here|he|she)\b|[\w ]{1,30}[:=|]|\|", re.IGNORECASE)
Frame = frozenset[str]


class Claim(NamedTuple):
    subject: Subject
    fact: Fact


def contradictions(subjects: Sequence[Subject]) -> Iterator[tuple[Claim, Claim]]:
    """Each pair, the older first. Only facts that read alike but for a value or a denial are compared."""
    claims: defaultdict[Frame, dict[object, list[Claim]]] = defaultdict(dict)
    frames: defaultdict[Subject, set[Frame]] = defaultdict(set)
    for subject in subjects:
        for key, fact in subject.facts.items():
            frames[subject].add(frame := _frame(fact))
            claims[frame].setdefault(key, []).append(Claim(subject, fact))
    for frame, stated in claims.items():
        for ones, others in combinations(stated.values(), 2) if frame and len(stated) <= MOST_VALUES else ():
            for pair in ((one, other) for one in ones[:HOLDERS] for other in others[:HOLDERS]):
                old, new = sorted(pair, key=lambda claim: (claim.subject.entry.updated, claim.subject.entry.ref))
                own, theirs = frames[old.subject], frames[new.subject]
                templated = len(own & theirs) >= max(ONE_TEMPLATE * min(len(own), len(theirs)), 2)
                if _disagree(old, new) and _share_a_subject(old, new, frame, templated):
                    yield old, new


def _frame(fact: Fact) -> Frame:
    """Its terms, without its values and denials."""
    values = {word for word, shape in fact.values.items() if shape != "name" or word not in fact.words[:SUBJECT_WORDS]}
    text = NEGATES.sub("", fact.text) if fact.denies else fact.text
    return frozenset(terms(text.casefold())).difference(terms(" ".join(values)), _CUES)


def _disagree(old: Claim, new: Claim) -> bool:
    """An entry that states both knows of both."""
    if old.fact.wording in new.subject.facts or new.fact.wording in old.subject.facts:
        return False
    fewer, more = sorted((old.fact.terms - _CUES, new.fact.terms - _CUES), key=len)
    if old.fact.denies == new.fact.denies and fewer <= more:  # one only says more, as a longer path does
        return False
    settled = old.subject.is_related_to(new.subject, ("supersedes", "contradicts"))
    return not settled and (replaces(old.fact.text, new.fact.text) or replaces(new.fact.text, old.fact.text))


def _share_a_subject(old: Claim, new: Claim, frame: Frame, templated: bool) -> bool:
    one, other = old.subject, new.subject
    if one.is_variant_of(other) and not (one.variant | other.variant) & frame:
        return False
    if one.is_parallel_to(other):
        return False
    stated = old.fact.terms | new.fact.terms
    if not (one.beyond(other) - stated and other.beyond(one) - stated):
        return True
    # Each has a subject of its own, as "Billing service" and "Search service" do, so the fact must name what it means.
    of_a_kind = terms(one.entry.title)[-1:] == terms(other.entry.title)[-1:]
    return len(frame) >= SELF_CONTAINED and not (templated or of_a_kind or _LEANS.match(old.fact.text))
