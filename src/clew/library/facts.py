"""The facts of a text, and which of them another text keeps, changes or drops. It goes by wording."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property, partial
from typing import NamedTuple

from clew.ledger.cues import NEGATES
from clew.ledger.revisions import revises
from clew.ledger.values import Shape, values
from clew.words import sentences, squeeze, terms

REWORDED = 0.8  # of a fact's terms, that another with all its values must hold to say the same
SAME_SUBJECT = 0.6  # of a removed fact's terms, that an added one must hold to be its new form
COMPARED = 8  # facts that one is compared with in full: those that share most of its rarer terms
COMMON = 200  # facts that hold a term, above which it says nothing of which to compare
LONGEST = 600  # characters of a fact that are read for its meaning
_MARKUP = re.compile(r"^(?:[-*+>] |\d+[.)] |\[[ x]\] |\s)+|\*\*")
_NOT_A_FACT = re.compile(r"\s*(?:#+ |```|<!--.*-->\s*$|[\W_]*$)")
_WORD = re.compile(r"(?:(?<!\S)-)?\w+(?:[-./:@,']\w+)*[+#%]*|[<>!]=?(?= ?\d)|[<>!=]=")
_SIGNED = re.compile(r"^\W|\W$")  # as C++, -5 and >= are, whose signs no search term keeps
# Search passes over these words, but a fact may turn on one.
_TELLING = {"before", "after", "over", "on", "off", "up", "all", "some", "yes", "or"}


@dataclass(frozen=True)
class Fact:
    text: str  # as it stands, without a bullet

    @cached_property
    def words(self) -> list[str]:
        return _WORD.findall(self.text.casefold())

    @cached_property
    def in_order(self) -> list[str]:
        whole = {word for word in self.words if word in _TELLING or _SIGNED.search(word)}
        return [term for word in self.words for term in ([word] if word in whole else terms(word))]

    @cached_property
    def terms(self) -> frozenset[str]:
        return frozenset(self.in_order)

    @cached_property
    def values(self) -> dict[str, Shape]:
        return values(self.text[:LONGEST])

    @cached_property
    def denies(self) -> bool:
        return NEGATES.search(self.text) is not None

    def is_said_by(self, other: "Fact") -> bool:
        """The other has all its terms, in a row. Nothing less is safe to call a duplicate."""
        wanted, held = (f" {' '.join(fact.in_order)} " for fact in (self, other))
        return self.denies == other.denies and bool(self.in_order) and wanted in held

    def is_reworded_by(self, other: "Fact") -> bool:
        lost, gained = self.terms - other.terms, other.terms - self.terms
        kept = self.denies == other.denies and lost.isdisjoint(terms(" ".join(self.values)))
        return kept and not (lost and gained) and len(lost) <= (1 - REWORDED) * len(self.terms)

    def is_changed_by(self, other: "Fact") -> bool:
        """The other gives a new value to the same thing, or denies it. It errs towards no."""
        if self.is_said_by(other):
            return False
        if self.denies != other.denies and len(self.terms) > 1 and self._affirmed() == other._affirmed():
            return True
        return self._differs_in_a_figure(other) or revises(self.text[:LONGEST], other.text[:LONGEST])

    def _affirmed(self) -> set[str]:
        return set(terms(NEGATES.sub("", self.text))) - {"alway"}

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


class Difference(NamedTuple):
    changed: list[tuple[Fact, Fact]]  # each old fact, with the one that takes its place
    dropped: list[Fact]


class Facts:
    """The facts of one text, findable by their terms."""

    def __init__(self, facts: list[Fact]) -> None:
        self._facts = facts
        self._wordings = {tuple(fact.words) for fact in facts}
        self._holders: defaultdict[str, list[int]] = defaultdict(list)
        for number, fact in enumerate(facts):
            for term in fact.terms:
                self._holders[term].append(number)

    def says(self, fact: Fact) -> bool:
        return tuple(fact.words) in self._wordings or self.first(fact, fact.is_said_by) is not None

    def changed_by(self, fact: Fact) -> Fact | None:
        return self.first(fact, lambda old: old.is_changed_by(fact))

    def first(self, fact: Fact, fits: Callable[[Fact], bool]) -> Fact | None:
        """The nearest in wording that fits."""
        shared = Counter(number for term in fact.terms for number in self._holders.get(term, [])[-COMMON:])
        nearest = sorted(shared, key=lambda number: (-shared[number], number))[:COMPARED]
        return next(filter(fits, (self._facts[number] for number in nearest)), None)


def facts_of(text: str) -> list[Fact]:
    """Its sentences, items and lines of code. Headings state nothing."""
    found = (squeeze(_MARKUP.sub("", sentence)) for line in _unwrapped(text) for sentence in sentences(line))
    return [Fact(fact) for fact in dict.fromkeys(found) if _WORD.search(fact) and not fact.rstrip(".").isdigit()]


def difference(old: str, new: str) -> Difference:
    """What a rewrite does to a text. A fact that it adds can stand for one that it removes, and for one alone."""
    before, after = facts_of(old), facts_of(new)
    earlier, later = {fact.text for fact in before}, Facts(after)
    added = Facts([fact for fact in after if fact.text not in earlier])
    taken: set[Fact] = set()
    result = Difference([], [])
    for fact in before:
        if later.says(fact) or added.first(fact, fact.is_reworded_by):
            continue
        if successor := added.first(fact, partial(_succeeds, fact, taken)):
            taken.add(successor)
            result.changed.append((fact, successor))
        else:
            result.dropped.append(fact)
    return result


def _succeeds(old: Fact, taken: set[Fact], new: Fact) -> bool:
    """Bolder than `is_changed_by`, since the writer has taken the one out and put the other in."""
    if new in taken or old.is_changed_by(new):
        return new not in taken
    lost, gained = old.terms - new.terms, new.terms - old.terms
    swapped = bool(gained) and len(gained) >= len(lost) - 1 and old.in_order[:1] == new.in_order[:1]
    subject = old.terms - set(terms(" ".join(old.values))) or old.terms
    return swapped and len(subject & new.terms) >= min(SAME_SUBJECT * len(subject), max(len(subject) - 1, 1))


def _unwrapped(text: str) -> Iterator[str]:
    """Lines, with those that an editor folded joined again."""
    line: list[str] = []
    fenced = False
    for row in text.splitlines():
        fenced ^= row.lstrip().startswith("```")
        skipped = _NOT_A_FACT.match(row) and not (fenced and row.lstrip().startswith("#"))
        if line and (skipped or fenced or not row.lstrip()[:1].islower() or len(line[-1]) < 40):
            yield " ".join(line)
            line = []
        if not skipped:
            line.append(row.strip())
    if line:
        yield " ".join(line)
