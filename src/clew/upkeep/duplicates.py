"""Finding entries that state the same facts, or contradict each other. It goes by wording, and errs towards neither."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations, product
from typing import NamedTuple

from clew.ledger.english import FRAMING, LABEL_SIBLINGS
from clew.ledger.supersession import are_siblings, replaces, topic_of
from clew.library.entry import Entry
from clew.library.facts import Fact, facts_of
from clew.library.refs import ANY_TOPIC
from clew.words import clip, terms

SAME = 0.8  # of the shorter entry's facts, that the other must state
COUNTERPART = 0.5  # of a fact's terms; sharing these, two facts fill one blank of a template, or disagree
NEIGHBOURS = 4  # that an entry is compared with for each of its rarest facts, so that boilerplate costs no more
MOST_VALUES = 3  # that a frame takes across the library; with more it is a template's blank, such as "Owner: ..."
HOLDERS = 5  # entries that are compared for each value
SELF_CONTAINED = 2  # terms of a frame that can name its own subject; a shorter one leans on its entry's title
ONE_TEMPLATE = 0.5  # of the shorter entry's frames, that the other has too
FACT_SHOWN = 200  # characters
_VARIANTS = frozenset(term for group in LABEL_SIBLINGS for thing in group for term in thing)
_COPY = re.compile(r"(?:[-_ ]copy)?(?:[-_ ]\(?\d{1,3}\)?)?")
_LEANS = re.compile(r"(?:it|its|this|these|that|they|here|he|she)\b|[\w ]{1,30}[:=|]|\|", re.IGNORECASE)


class Subject:
    """What an entry is about, which tells a copy from a sibling: staging's note from production's."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        *self.folders, self.name = entry.ref[:-3].lower().split("/")
        self.facts = {fact.wording: fact for fact in facts_of(entry.text) if fact.terms}

    @cached_property
    def labels(self) -> set[str]:
        return _words(" ".join([self.name, self.entry.title, *re.findall(r"(?m)^#+ (.*)", self.entry.text)]))

    @cached_property
    def place(self) -> set[str]:
        return _words(" ".join([*self.folders, *self.entry.tags]))

    @cached_property
    def known(self) -> set[str]:
        return self.labels | self.place | set(terms(self.entry.text))

    @cached_property
    def numbers(self) -> set[str]:
        """The dates, versions and other numbers in its name, title and place."""
        return {word for word in _words(f"{self.name} {self.entry.title}") | self.place if word[0].isdigit()}

    def beyond(self, other: "Subject") -> set[str]:
        """Return what its name, title and headings say that the other nowhere does. A copy's number says nothing."""
        added = self.name.removeprefix(other.name)
        return self.labels - other.known - (_words(added) if added != self.name and _COPY.fullmatch(added) else set())

    def is_variant_of(self, other: "Subject", stated: frozenset[str] = frozenset()) -> bool:
        """Return whether they are for different environments, platforms or numbers, but for those `stated`."""
        numbered = self.numbers - other.numbers - stated and other.numbers - self.numbers - stated
        return bool(numbered) or are_siblings(
            *((one.labels | one.place) - stated for one in (self, other)), are_labels=True
        )

    def is_parallel_to(self, other: "Subject") -> bool:
        """Return whether it is to the other as `services/billing/deploy` is to `services/search/deploy`."""
        differing = [pair for pair in zip(self.folders, other.folders, strict=False) if pair[0] != pair[1]]
        if len(differing) != 1 or self.name != other.name or {ANY_TOPIC, "unsorted"}.intersection(differing[0]):
            return False
        own, others = map(_words, differing[0])
        return bool(own - other.known and others - self.known)

    def is_related_to(self, other: "Subject", kinds: tuple[str, ...]) -> bool:
        ends = (self.entry, other.entry), (other.entry, self.entry)
        links = ((link, to) for one, to in ends for link in one.relations if link.kind in kinds)
        return any(f"/{to.ref}".endswith(f"/{link.ref}") for link, to in links)

    def may_absorb(self, old: "Subject") -> bool:
        """Return whether nothing in the old one's name or place gives its facts a subject that this one lacks."""
        return not (old.beyond(self) or (old.place & _VARIANTS) - self.known or self.is_parallel_to(old))


class Claim(NamedTuple):
    subject: Subject
    fact: Fact

    def __str__(self) -> str:
        entry = self.subject.entry
        return f'"{clip(self.fact.text, FACT_SHOWN)}" ({entry.ref}, {entry.updated[:10] or "undated"})'


def alike(subjects: Sequence[Subject]) -> Iterator[tuple[Subject, Subject]]:
    """Yield the pairs that state the same facts. One of such a pair's rarest facts is in both, so few are compared."""
    holders: defaultdict[object, list[Subject]] = defaultdict(list)
    positions = []
    for subject in sorted(subjects, key=lambda subject: (subject.entry.title.lower(), subject.entry.ref)):
        lists = [holders[subject.entry.private, fact] for fact in subject.facts]
        positions.append((subject, [(held, len(held)) for held in lists]))
        for held in lists:
            held.append(subject)
    compared = set()
    for subject, places in positions:
        rarest = sorted(places, key=lambda place: len(place[0]))[: int(len(places) * (1 - SAME) + 1.01)]
        for other in (one for held, at in rarest for one in held[max(at - NEIGHBOURS, 0) : at + NEIGHBOURS + 1]):
            if other is not subject and (pair := frozenset((subject, other))) not in compared:
                compared.add(pair)
                if _say_the_same(subject, other) and not subject.is_variant_of(other):
                    yield subject, other


def contradictions(subjects: Sequence[Subject]) -> Iterator[tuple[Claim, Claim]]:
    """Yield each pair, the older first. Only facts with one frame (all but values and denials) are compared."""
    claims: defaultdict[frozenset[str], dict[object, list[Claim]]] = defaultdict(dict)
    frames: defaultdict[Subject, set[frozenset[str]]] = defaultdict(set)
    for subject in subjects:
        for wording, fact in subject.facts.items():
            frames[subject].add(frame := topic_of(fact.text))
            claims[frame].setdefault(wording, []).append(Claim(subject, fact))
    for frame, stated in claims.items():
        for ones, others in combinations(stated.values(), 2) if frame and len(stated) <= MOST_VALUES else ():
            for pair in product(ones[:HOLDERS], others[:HOLDERS]):
                old, new = sorted(pair, key=lambda claim: (claim.subject.entry.updated, claim.subject.entry.ref))
                own, theirs = frames[old.subject], frames[new.subject]
                templated = len(own & theirs) >= max(ONE_TEMPLATE * min(len(own), len(theirs)), 2)
                if _disagree(old, new) and _share_a_subject(old, new, frame, templated):
                    yield old, new


def _say_the_same(one: Subject, other: Subject) -> bool:
    shared = one.facts.keys() & other.facts.keys()
    if len(shared) < SAME * min(len(one.facts), len(other.facts)):
        return False
    own, others = ([subject.facts[key].terms for key in subject.facts.keys() - shared] for subject in (one, other))
    return not any(len(a & b) >= COUNTERPART * min(len(a), len(b)) for a, b in product(own, others))


def _disagree(old: Claim, new: Claim) -> bool:
    if old.fact.wording in new.subject.facts or new.fact.wording in old.subject.facts:  # that entry knows of both
        return False
    fewer, more = sorted((old.fact.terms - FRAMING, new.fact.terms - FRAMING), key=len)
    if old.fact.denies == new.fact.denies and fewer <= more:  # one only says more, as a longer path does
        return False
    settled = old.subject.is_related_to(new.subject, ("supersedes", "contradicts"))
    return not settled and (replaces(old.fact.text, new.fact.text) or replaces(new.fact.text, old.fact.text))


def _share_a_subject(old: Claim, new: Claim, frame: frozenset[str], templated: bool) -> bool:
    one, other = old.subject, new.subject
    if one.is_variant_of(other, frame) or one.is_parallel_to(other):
        return False
    stated = old.fact.terms | new.fact.terms
    if not (one.beyond(other) - stated and other.beyond(one) - stated):
        return True
    # Each has a subject of its own, as "Billing service" and "Search service" do, so the fact must name what it means.
    of_a_kind = terms(one.entry.title)[-1:] == terms(other.entry.title)[-1:]
    return len(frame) >= SELF_CONTAINED and not (templated or of_a_kind or _LEANS.match(old.fact.text))


def _words(text: str) -> set[str]:
    """Return a label's terms, with the letter that tells plan A from plan B, and each date or version whole."""
    plain = re.sub(r"[-_]", " ", text)
    letters = (word for word in plain.lower().split()[1:] if len(word) == 1 and word.isalpha())
    return {*terms(plain), *letters, *(re.sub(r"\D", " ", one) for one in re.findall(r"\d+(?:[-._]\d+)+", text))}
