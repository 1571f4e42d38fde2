"""The facts of a text, and whether one repeats or changes another. It goes by wording, and errs towards neither."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property

from clew.ledger.cues import NEGATES, cues
from clew.ledger.revisions import revises
from clew.ledger.values import Shape, values
from clew.words import sentences, squeeze, terms

COMPARED = 8  # facts that one is compared with in full: those that share most of its terms
PER_TERM = 200  # the latest facts that hold a term; the cap keeps a long text's cost in step with its length
LONGEST = 600  # characters of a fact that are read for its meaning
_MARKUP = re.compile(r"^(?:[-*+>] |\d+[.)] |\[[ x]\] |\s)+|\*\*")
_HEADING = re.compile(r"\s*(#+) (.*)")
_NOT_A_FACT = re.compile(r"\s*(?:#+ |```|<!--.*-->\s*$|[\W_]*$)")
_WORD = re.compile(r"\w+(?:[-./:@,']\w+)*")
_IDLE = {"", "a", "an", "the", "is", "are", "does", "do", "please", "-", "|"}  # no fact turns on one of these
_OF_SEVERAL = cues(r"allows?|supports?|includes?|accepts?|contains?|speaks?|exposes?|offers?|can")
_REPLACES = cues(r"now|instead|only|no longer|any ?more|actually")
_WHOSE = cues(r"^(?:my|our|your|his|her|their|its)")


@dataclass(frozen=True)
class Fact:
    text: str  # as it stands, without a bullet
    section: str = ""  # the headings above it, but for the text's title

    @cached_property
    def wording(self) -> tuple[str, ...]:
        """Equal for two that say the same. Unlike search terms, it keeps small words, tense, signs and code's case."""
        words = (word.strip("\"'`“”‘’()").rstrip(".,;:!。！\"'`”’)") for word in self.text.split())
        return tuple(plain for word in words if (plain := _plain(word)) not in _IDLE)

    @cached_property
    def words(self) -> list[str]:
        return _WORD.findall(self.text.casefold())

    @cached_property
    def terms(self) -> frozenset[str]:
        return frozenset(terms(self.text))

    @cached_property
    def values(self) -> Mapping[str, Shape]:
        return values(self.text[:LONGEST])

    @cached_property
    def denies(self) -> bool:
        return NEGATES.search(self.text) is not None

    def is_extended_by(self, other: "Fact") -> bool:
        """The other has all its words in their order, and perhaps more."""
        remaining = iter(other.wording)
        return self.denies == other.denies and all(word in remaining for word in self.wording)

    def is_changed_by(self, other: "Fact") -> bool:
        """The other gives a new value to the same thing, or denies it."""
        if self.wording == other.wording or (_WHOSE.match(self.text) and self.words[:1] != other.words[:1]):
            return False
        if self.denies != other.denies and len(self.terms) > 1 and self._affirmed() == other._affirmed():
            return True
        if _OF_SEVERAL.search(self.text) and not _REPLACES.search(other.text):
            return False  # a firewall that allows one port may allow another
        return self._differs_in_a_figure(other) or revises(self.text[:LONGEST], other.text[:LONGEST])

    def _affirmed(self) -> list[str]:
        return [term for term in terms(NEGATES.sub("", self.text)) if term != "alway"]

    def _differs_in_a_figure(self, other: "Fact") -> bool:
        """As "the build takes 5 minutes" does from 9; not "server 1 is slow" from 2, nor "fixed bug 7" from 8."""
        edits = [edit for edit in SequenceMatcher(None, self.words, other.words).get_opcodes() if edit[0] != "equal"]
        if len(edits) != 1 or edits[0][0] != "replace":
            return False
        _, start, end, other_start, other_end = edits[0]
        shapes = {self.values.get(word) for word in self.words[start:end]}
        shapes |= {other.values.get(word) for word in other.words[other_start:other_end]}
        before = self.words[:start]
        states = len(before) > 1 and any(word.endswith("s") or word in ("are", "must", "should") for word in before)
        return shapes in ({"number"}, {"day"}) and states and not any(word.endswith("ed") for word in before[:2])


class Facts:
    """The facts of one text, findable by their terms."""

    def __init__(self, facts: list[Fact]) -> None:
        self._facts = facts
        self._said = {(fact.wording, section) for fact in facts for section in ("", fact.section.casefold())}
        self._holders: defaultdict[str, list[int]] = defaultdict(list)
        for number, fact in enumerate(facts):
            for term in fact.terms or fact.wording:
                self._holders[term].append(number)

    def says(self, fact: Fact) -> bool:
        """One that stands under a heading is said only under that heading."""
        return (fact.wording, fact.section.casefold()) in self._said

    def near(self, fact: Fact) -> list[Fact]:
        """Those that share most with it, the nearest first."""
        holders = (self._holders.get(term, [])[-PER_TERM:] for term in fact.terms or fact.wording)
        shared = Counter(number for numbers in holders for number in numbers)
        return [self._facts[number] for number in sorted(shared, key=lambda one: (-shared[one], one))[:COMPARED]]

    def first(self, fact: Fact, fits: Callable[[Fact], bool]) -> Fact | None:
        return next(filter(fits, self.near(fact)), None)


def facts_of(text: str) -> list[Fact]:
    """Its sentences, items and lines of code. Headings state nothing."""
    said = ((section, sentence) for section, line in _unwrapped(text) for sentence in sentences(line))
    found = dict.fromkeys(Fact(squeeze(_MARKUP.sub("", sentence)), section) for section, sentence in said)
    return [fact for fact in found if _WORD.search(fact.text) and not fact.text.rstrip(".").isdigit()]


def _plain(word: str) -> str:
    if not word.isalpha():
        return word
    low = word.casefold()
    return low if low.endswith("ed") or len(stems := terms(low)) != 1 else stems[0]


def _unwrapped(text: str) -> Iterator[tuple[str, str]]:
    """Each line with its section. Those that an editor folded are joined again."""
    line: list[str] = []
    headings: dict[int, str] = {}
    fenced = False
    for number, row in enumerate([*text.lstrip().splitlines(), ""]):
        fenced ^= row.lstrip().startswith("```")
        skipped = _NOT_A_FACT.match(row) and not (fenced and row.lstrip().startswith("#"))
        if line and (skipped or fenced or not row.lstrip()[:1].islower() or len(line[-1]) < 40):
            yield " / ".join(headings.values()), " ".join(line)
            line = []
        if not skipped:
            line.append(row.strip())
        elif (heading := _HEADING.match(row)) and (number or heading[1] != "#"):
            depth = len(heading[1])
            headings = {above: words for above, words in headings.items() if above < depth} | {
                depth: squeeze(heading[2])
            }
