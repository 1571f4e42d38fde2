"""The facts of a text, and which of them a rewrite keeps, changes or drops."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property, partial
from typing import NamedTuple

from clew.ledger.english import NEGATES, ValueKind, any_of, values
from clew.ledger.supersession import revises
from clew.words import sentences, squeeze, terms

COMPARED = 8  # facts that one is compared with in full: those that share most of its terms
PER_TERM = 200  # the latest facts that hold a term; the cap keeps a long text's cost in step with its length
LONGEST = 600  # characters of a fact that are read for its meaning
_MARKUP = re.compile(r"^(?:[-*+>] |\d+[.)] |\[[ x]\] |\s)+|\*\*")
_HEADING = re.compile(r"\s*(#+) (.*)")
_NOT_A_FACT = re.compile(r"\s*(?:#+ |```|<!--.*-->\s*$|[\W_]*$)")
_WORD = re.compile(r"\w+(?:[-./:@,']\w+)*")
_IDLE = {"", "a", "an", "the", "is", "are", "does", "do", "please", "-", "|"}  # no fact turns on one of these
_OF_SEVERAL = any_of(r"allows?|supports?|includes?|accepts?|contains?|speaks?|exposes?|offers?|can")
_REPLACES = any_of(r"now|instead|only|no longer|any ?more|actually")
_WHOSE = any_of(r"^(?:my|our|your|his|her|their|its)")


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
    def values(self) -> Mapping[str, ValueKind]:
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


SAME_SUBJECT = 0.6  # of a removed fact's terms, that an added one must hold to be its new form
_ASIDE = re.compile(r"^\s*(?:#+ .*|<!--.*-->|\d+)\s*$", re.MULTILINE)  # headings, comments and bare numbers


class FactChanges(NamedTuple):
    changed: list[tuple[Fact, Fact]]  # each old fact, with the one that takes its place
    dropped: list[Fact]


def difference(old: str, new: str) -> FactChanges:
    """A fact that the rewrite adds can stand for one that it removes, and for one alone."""
    before, after = facts_of(old), facts_of(new)
    earlier, later = ({(fact.wording, fact.section) for fact in facts} for facts in (before, after))
    lasting = {section for _, section in earlier} & {section for _, section in later}
    added = FactIndex([fact for fact in after if (fact.wording, fact.section) not in earlier])
    taken: set[Fact] = set()

    def may_stand_for(fact: Fact, other: Fact) -> bool:
        """Headings may be renamed, but a fact that goes from staging's section to production's is not the same."""
        return fact.section == other.section or not {fact.section, other.section} <= lasting

    def keeps(fact: Fact, other: Fact) -> bool:
        return may_stand_for(fact, other) and fact.is_extended_by(other)

    def succeeds(fact: Fact, other: Fact) -> bool:
        return other not in taken and may_stand_for(fact, other) and _is_new_form(fact, other)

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
    result.dropped.extend(Fact(squeeze(line)) for line in _ASIDE.findall(old) if not held.issuperset(terms(line)))
    return result


def _is_new_form(old: Fact, new: Fact) -> bool:
    """Bolder than `is_changed_by`, since the writer has taken the one out and put the other in."""
    if old.is_changed_by(new):
        return True
    lost, gained = set(old.wording) - set(new.wording), set(new.wording) - set(old.wording)
    swapped = bool(gained) and len(gained) >= len(lost) - 1 and old.wording[:1] == new.wording[:1]
    subject = old.terms - set(terms(" ".join(old.values))) or old.terms
    return swapped and len(subject & new.terms) >= min(SAME_SUBJECT * len(subject), max(len(subject) - 1, 1))
