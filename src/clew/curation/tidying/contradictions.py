"""Finding facts that two entries state differently. It goes by wording, and errs towards silence."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from clew.curation.tidying.subjects import Subject
from clew.ledger.cues import NEGATES
from clew.library.facts import Fact
from clew.words import terms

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
    return not settled and (old.fact.is_changed_by(new.fact) or new.fact.is_changed_by(old.fact))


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
