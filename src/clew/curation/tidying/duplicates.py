"""Finding the entries that say the same. It goes by wording, and errs towards leaving both."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from clew.curation.tidying.subjects import Subject, Wording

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
