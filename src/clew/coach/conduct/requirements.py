"""The things that the user listed, and which of them no call has come near."""

import re
from collections import Counter
from typing import NamedTuple

from clew.coach.conduct.requests import Request
from clew.ledger.cues import cues
from clew.words import terms

MOST_ITEMS = 12  # a longer list is a document's
_VERBS = (
    "add|update|write|create|fix|remove|delete|rename|bump|document|implement|move|replace|change|migrate|refactor"
    "|cancel|book|refund|send|deploy|commit|push|run|set|enable|disable|upgrade|regenerate|convert|make|drop|mention"
)
_ORDERS = cues(rf"^(?:please |also |then |and )*(?:{_VERBS})")
_NEXT_ORDER = re.compile(rf"(?:[,;]| and| then|:) (?:and |then |also )*(?=(?:{_VERBS})\b)|\(?\b\d\) ", re.IGNORECASE)
_OPTIONAL = cues(r"if|unless|optional\w*|maybe|later|could|might|either|or|sure|don't|not|never")
# Two orders in prose are often one job in loose words, unless one is added to the other or names its file.
_STANDS_APART = cues(r"also|\w\.[a-z]{1,4}|readme|changelog")
_SAYS_LITTLE = frozenset(
    terms(f"{_VERBS.replace('|', ' ')} new file code entry note section change line case one thing everything finally")
)


class Requirement(NamedTuple):
    ref: str
    text: str
    marks: frozenset[str]  # the terms that set it apart from the rest of its list


def requirements(request: Request) -> list[Requirement]:
    if request.is_document or request.step.role != "user":
        return []
    clauses = request.items or [part for sentence in request.said for part in _NEXT_ORDER.split(sentence)]
    items = [clause.strip(" ,;.") for clause in clauses if _ORDERS.match(clause)]
    if not 2 <= len(items) <= MOST_ITEMS:
        return []
    is_list = bool(request.items) or len(items) > 2
    held = Counter(term for item in items for term in set(terms(item)))
    marked = (
        Requirement(request.step.ref, item, frozenset(term for term in terms(item) if held[term] == 1) - _SAYS_LITTLE)
        for item in items
        if not _OPTIONAL.search(item) and (is_list or _STANDS_APART.search(item))
    )
    return [requirement for requirement in marked if requirement.marks]


def untouched(wanted: list[Requirement], text: str) -> list[Requirement]:
    """Those of which the text has no word, nor the start of one: "docs" will do for "documentation"."""
    if not wanted:
        return wanted
    starts = {term[:3] if term.startswith("doc") else term[:6] for term in terms(text)}
    return [
        one
        for one in wanted
        if not any((mark[:3] if mark.startswith("doc") else mark[:6]) in starts for mark in one.marks)
    ]
