"""Noticing that a passage is about something other than what was asked: production's port, and not staging's."""

from functools import cache
from itertools import pairwise

from clew.recall.entries.question import Question, light_terms, listed
from clew.recall.entries.ranking import Candidate, statement
from clew.words import terms

TERSE = 12  # terms; a passage this short states one thing, so it has no room for a second subject
SHORT_QUESTION = 4  # terms; a longer one nearly always has some that its answer lacks
MOST_MISSING = 2  # terms in which a question may name another thing


def is_sibling(question: Question, candidate: Candidate) -> bool:
    """It errs towards yes, since words cannot tell "billing" for "search" from "deadline" for "timeout"."""
    best = statement(question, candidate)
    own, labels = set(best.order), best.match.labels
    absent = {term for term in question.firm if not _synonyms(term) & own}
    missing = {term for term in absent if not _synonyms(term) & labels}
    rivals = {rival for term in absent for rival in _rivals(term)} - question.firm
    if rivals & own or (rivals & labels and any(map(_rivals, missing))) or question.names - best.match.in_entry:
        return True
    missing -= question.kind
    if not missing or len(missing) > min(len(best.held | question.kind), MOST_MISSING):
        return False  # the question is in other words altogether, and no one of them stands out
    replaced = _is_replaced(missing, question.order, best.order)
    if question.is_english and len(question.firm) > SHORT_QUESTION:
        return replaced and len(missing) == 1
    return replaced or len(own) <= TERSE


def names_a_sibling(asked: set[str], held: set[str]) -> bool:
    """By the listed things alone: whether a text's terms tell of production, say, and not of staging."""
    named = (({one for one in group if one & asked}, {one for one in group if one & held}) for group in _groups())
    return any(wanted and told and not wanted & told for wanted, told in named)


def _is_replaced(missing: set[str], asked: tuple[str, ...], stated: list[str]) -> bool:
    """Whether the passage has another word in a missing one's place, beside the same neighbour."""
    for step in (1, -1):
        neighbours = {then for first, then in pairwise(asked[::step]) if first in missing}
        others = {first for first, then in pairwise(stated[::step]) if then in neighbours}
        if others.difference(asked, light_terms()):
            return True
    return False


def _synonyms(term: str) -> set[str]:
    return _listed().get(term, ({term}, set()))[0]


def _rivals(term: str) -> set[str]:
    return _listed().get(term, ({term}, set()))[1]


@cache
def _listed() -> dict[str, tuple[set[str], set[str]]]:
    things = ((set(own), set[str]().union(*group)) for group in _groups() for own in group)
    return {term: (own, group - own) for own, group in things for term in own}


@cache
def _groups() -> list[list[frozenset[str]]]:
    return [[frozenset(terms(thing)) for thing in line.split()] for line in listed("siblings.txt")]
