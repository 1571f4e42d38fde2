"""Ordering entries once their passages are ranked: by standing, by their links, and by which has replaced which."""

import math
from collections.abc import Callable, Collection
from itertools import permutations
from typing import NamedTuple

from clew.library.entry import Entry
from clew.library.facts import Fact, facts_of
from clew.library.paths import folder_of
from clew.recall.entries.question import Question
from clew.recall.entries.ranking import Candidate, statement

LINKED = 0.3  # log odds that an entry gains for a link with a better one among the first
ARCHIVED = 0.3  # and loses for being archived; either settles a near-tie and no more
STANDING = 10  # log odds for each unit of relevance, which makes the lowest standing cost about as much
CONTESTED = 5  # first entries, whose facts are compared
WITHIN = 6.0  # log odds under an entry, within which its successor is relevant enough to take its place


class Contender(NamedTuple):
    entry: Entry
    ranked: list[Candidate]  # its passages, best first
    links: Collection[str]  # the refs that it names
    superseded_by: str | None
    odds: float
    disputed: bool = False  # another entry says otherwise, and neither is newer


def in_order(question: Question, contenders: list[Contender], weight: Callable[[Entry], float]) -> list[Contender]:
    """They come in order of their best passages."""
    strong = [one for one in contenders[:CONTESTED] if one.odds > contenders[0].odds - 1]

    def adjusted(one: Contender) -> Contender:
        linked = any(other.odds > one.odds and _are_linked(one, other) for other in strong)
        standing = STANDING * math.log(weight(one.entry)) - ARCHIVED * bool(one.entry.archived)
        lifted = min(one.odds + LINKED, contenders[0].odds - 0.01) if linked else one.odds
        return one._replace(odds=max(lifted, one.odds) + standing)

    ordered = sorted(map(adjusted, contenders), key=lambda one: (-one.odds, one.entry.ref))
    ordered[:CONTESTED] = _compared(question, ordered[:CONTESTED])
    by_ref = {one.entry.ref: one for one in ordered}

    def place(one: Contender, seen: frozenset[str] = frozenset()) -> float:
        """An entry that was superseded falls in just behind its successor."""
        successor = by_ref.get(one.superseded_by or "")
        if successor is None or one.entry.ref in seen or successor.odds < one.odds - WITHIN:
            return one.odds
        return min(one.odds, place(successor, seen | {one.entry.ref}) - 1)

    placed = ordered if question.asks_past else [one._replace(odds=place(one)) for one in ordered]
    return sorted(placed, key=lambda one: (-one.odds, question.asks_past and not one.superseded_by))


def _are_linked(one: Contender, other: Contender) -> bool:
    return one.entry.ref in other.links or other.entry.ref in one.links


def _compared(question: Question, contenders: list[Contender]) -> list[Contender]:
    stated = [(number, _fact(question, one.ranked[0])) for number, one in enumerate(contenders)]
    marked = list(contenders)
    for (first, old), (second, new) in permutations(stated, 2):
        one, other = marked[first], marked[second]
        if not (old and new and _share_a_subject(question, one.ranked[0], other.ranked[0], old)):
            continue
        if one.entry.updated <= other.entry.updated and other.superseded_by != one.entry.ref and old.is_changed_by(new):
            if one.entry.updated and one.entry.updated < other.entry.updated:
                marked[first] = one._replace(superseded_by=one.superseded_by or other.entry.ref)
            elif not one.superseded_by and not other.superseded_by:
                marked[first], marked[second] = one._replace(disputed=True), other._replace(disputed=True)
    return marked


def _fact(question: Question, candidate: Candidate) -> Fact | None:
    facts = [] if candidate.passage.former else facts_of(statement(question, candidate).passage.text)
    return facts[0] if facts else None


def _share_a_subject(question: Question, one: Candidate, other: Candidate, fact: Fact) -> bool:
    """ "The timeout is 30 s" under one title and "is 10 s" under another are two facts."""
    if one.held & question.firm != other.held & question.firm or one.features["held"] < 0.5:
        return False
    filed_alike = (one.passage.title, one.passage.heading) == (other.passage.title, other.passage.heading)
    same_folder = folder_of(one.passage.ref) == folder_of(other.passage.ref)
    return (filed_alike and same_folder) or len(question.firm & fact.terms) > 1
