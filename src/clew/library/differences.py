"""What a rewrite does to the facts of a text: which it keeps, changes or drops."""

import re
from functools import partial
from typing import NamedTuple

from clew.library.facts import Fact, Facts, facts_of
from clew.words import squeeze, terms

SAME_SUBJECT = 0.6  # of a removed fact's terms, that an added one must hold to be its new form
_ASIDE = re.compile(r"^\s*(?:#+ .*|<!--.*-->|\d+)\s*$", re.MULTILINE)  # headings, comments and bare numbers


class Difference(NamedTuple):
    changed: list[tuple[Fact, Fact]]  # each old fact, with the one that takes its place
    dropped: list[Fact]


def difference(old: str, new: str) -> Difference:
    """A fact that the rewrite adds can stand for one that it removes, and for one alone."""
    before, after = facts_of(old), facts_of(new)
    earlier, later = ({(fact.wording, fact.section) for fact in facts} for facts in (before, after))
    lasting = {section for _, section in earlier} & {section for _, section in later}
    added = Facts([fact for fact in after if (fact.wording, fact.section) not in earlier])
    taken: set[Fact] = set()

    def may_stand_for(fact: Fact, other: Fact) -> bool:
        """Headings may be renamed, but a fact that goes from staging's section to production's is not the same."""
        return fact.section == other.section or not {fact.section, other.section} <= lasting

    def keeps(fact: Fact, other: Fact) -> bool:
        return may_stand_for(fact, other) and fact.is_extended_by(other)

    def succeeds(fact: Fact, other: Fact) -> bool:
        return other not in taken and may_stand_for(fact, other) and _is_new_form(fact, other)

    result = Difference([], [])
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
