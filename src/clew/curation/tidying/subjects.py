"""What an entry is about, which tells a copy from a sibling: staging's note from production's."""

import re
from functools import cached_property

from clew.library.entry import Entry
from clew.library.facts import facts_of
from clew.library.paths import ANY_TOPIC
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
