"""The facts of a text, and which of them a rewrite keeps, changes or drops."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from clew.ledger.english import NEGATES
from clew.ledger.supersession import Confidence, compare
from clew.library.document import blocks
from clew.words import sentences, squeeze, terms

COMPARED = 8  # facts that one is compared with in full: those that share most of its terms
PER_TERM = 200  # the latest facts that hold a term; the cap keeps a long text's cost in step with its length
FOLDED = 40  # characters; a shorter line was not broken by an editor
_MARKUP = re.compile(r"^(?:[-*+>] |\d+[.)] |\[[ x]\] |\s)+|\*\*")
_COMMENT = re.compile(r"\s*<!--.*-->\s*")
_ASIDE = re.compile(r"^\s*(?:<!--.*-->|\d+)\s*$", re.MULTILINE)  # comments and bare numbers
_WORD = re.compile(r"\w")
_IDLE = {"", "a", "an", "the", "is", "are", "does", "do", "please", "-", "|"}  # no fact turns on one of these


@dataclass(frozen=True)
class Fact:
    text: str  # as it stands, without a bullet
    section: str = ""  # the headings above it, but for the text's title

    @cached_property
    def wording(self) -> tuple[str, ...]:
        """A key for what it says. Unlike search terms, it keeps small words, tense, signs and code's case."""
        words = (word.strip("\"'`“”‘’()").rstrip(".,;:!。！\"'`”’)") for word in self.text.split())
        return tuple(plain for word in words if (plain := _plain(word)) not in _IDLE)

    @cached_property
    def terms(self) -> frozenset[str]:
        return frozenset(terms(self.text))

    @cached_property
    def denies(self) -> bool:
        return NEGATES.search(self.text) is not None

    def is_extended_by(self, other: "Fact") -> bool:
        """Return whether the other has all its words in their order, and perhaps more."""
        remaining = iter(other.wording)
        return self.denies == other.denies and all(word in remaining for word in self.wording)


class FactIndex:
    """The facts of one text, findable by their terms."""

    def __init__(self, facts: list[Fact]) -> None:
        self._facts = facts
        self._said = {(fact.wording, section) for fact in facts for section in ("", fact.section.casefold())}
        self._holders: defaultdict[str, list[int]] = defaultdict(list)
        for number, fact in enumerate(facts):
            for term in fact.terms or fact.wording:
                self._holders[term].append(number)

    def says(self, fact: Fact) -> bool:
        """Return whether the text states a fact. One that stands under a heading counts only under that heading."""
        return (fact.wording, fact.section.casefold()) in self._said

    def near(self, fact: Fact) -> list[Fact]:
        """Return the facts that share most with this one, the nearest first."""
        holders = (self._holders.get(term, [])[-PER_TERM:] for term in fact.terms or fact.wording)
        shared = Counter(number for numbers in holders for number in numbers)
        return [self._facts[number] for number in sorted(shared, key=lambda one: (-shared[one], one))[:COMPARED]]

    def first(self, fact: Fact, fits: Callable[[Fact], bool]) -> Fact | None:
        return next(filter(fits, self.near(fact)), None)


def facts_of(text: str) -> list[Fact]:
    """Return a text's sentences, items and lines of code. Headings state nothing."""
    said = ((section, sentence) for section, line in _unwrapped(text) for sentence in sentences(line))
    found = dict.fromkeys(Fact(squeeze(_MARKUP.sub("", sentence)), section) for section, sentence in said)
    return [fact for fact in found if _WORD.search(fact.text) and not fact.text.rstrip(".").isdigit()]


def _plain(word: str) -> str:
    if not word.isalpha():
        return word
    low = word.casefold()
    return low if low.endswith("ed") or len(stems := terms(low)) != 1 else stems[0]


def _unwrapped(text: str) -> Iterator[tuple[str, str]]:
    """Yield each line with its section. Lines that an editor folded are joined again."""
    headings: dict[int, str] = {}
    for block in blocks(text.lstrip()):
        if block.kind == "heading":
            if block.start or block.level > 1:
                above = {level: words for level, words in headings.items() if level < block.level}
                headings = above | {block.level: squeeze(block.lines[0])}
            continue
        joined: list[list[str]] = []
        for row in (row.strip() for row in block.lines if not _COMMENT.fullmatch(row)):
            if joined and block.kind == "prose" and row[:1].islower() and len(joined[-1][-1]) >= FOLDED:
                joined[-1].append(row)
            else:
                joined.append([row])
        yield from ((" / ".join(headings.values()), " ".join(rows)) for rows in joined)


class FactChanges(NamedTuple):
    changed: list[tuple[Fact, Fact]]  # each old fact, with the one that takes its place
    dropped: list[Fact]


def difference(old: str, new: str) -> FactChanges:
    """Return what a rewrite changes and drops. A fact that it adds can stand for one that it removes, and no more."""
    before, after = facts_of(old), facts_of(new)
    earlier, later = ({(fact.wording, fact.section) for fact in facts} for facts in (before, after))
    lasting = {section for _, section in earlier} & {section for _, section in later}
    added = FactIndex([fact for fact in after if (fact.wording, fact.section) not in earlier])
    taken: set[Fact] = set()

    def may_stand_for(fact: Fact, other: Fact) -> bool:
        """Allow a heading to be renamed, but not a fact to go from staging's section to production's."""
        return fact.section == other.section or not {fact.section, other.section} <= lasting

    def keeps(fact: Fact, other: Fact) -> bool:
        return may_stand_for(fact, other) and fact.is_extended_by(other)

    def is_new_form(fact: Fact, other: Fact) -> bool:
        """Accept a probable replacement, since the writer has taken the one out and put the other in."""
        return compare(fact.text, other.text) >= Confidence.PROBABLE

    def succeeds(fact: Fact, other: Fact) -> bool:
        return other not in taken and may_stand_for(fact, other) and is_new_form(fact, other)

    result = FactChanges([], [])
    for fact in before:
        if (fact.wording, fact.section) in later or added.first(fact, partial(keeps, fact)):
            continue
        if successor := added.first(fact, partial(succeeds, fact)):
            taken.add(successor)
            result.changed.append((fact, successor))
        else:
            result.dropped.append(fact)
    held = set(terms(new))
    headings = (f"{'#' * block.level} {block.lines[0]}" for block in blocks(old) if block.kind == "heading")
    asides = (line for line in [*headings, *_ASIDE.findall(old)] if not held.issuperset(terms(line)))
    result.dropped.extend(Fact(squeeze(line)) for line in asides)
    return result
