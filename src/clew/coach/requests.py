"""A user's message as the cues read it: its own sentences, and the things that it lists."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from clew.ledger.english import ORDERS, WORK_VERBS, any_of
from clew.ledger.rules import LONG_MESSAGE
from clew.ledger.speakers import asked_in, is_preamble
from clew.ledger.statements import SENTENCE_LIMIT
from clew.store.step import Step
from clew.words import ends, sentences, terms

MESSAGE_READ = 60_000  # characters at each end of a message; what lies between is a document
SENTENCES_READ = 600
MOST_ITEMS = 12  # a longer list is a document's

_TAG = re.compile(r"</?[\w-]{1,40}>")
_MARKUP = re.compile(r"^(?:[-*•#]+ |\d{1,2}[.)] |\[[ x]\] )+|\*\*")
_LIST_ITEM = re.compile(r"(?:[-*•]|\d{1,2}[.)]) (.+)")
_NEXT_ORDER = re.compile(
    rf"(?:[,;]| and| then|:) (?:and |then |also )*(?=(?:{WORK_VERBS})\b)|\(?\b\d\) ", re.IGNORECASE
)
_OPTIONAL = any_of(r"if|unless|optional\w*|maybe|later|could|might|either|or|sure|don't|not|never")
# Two orders in prose are often one job in loose words, unless one is added to the other or names its file.
_STANDS_APART = any_of(r"also|\w\.[a-z]{1,4}|readme|changelog")
_SAYS_LITTLE = frozenset(terms(f"{WORK_VERBS} new file code entry note section line case one thing everything finally"))


class UserRequest(NamedTuple):
    step: Step
    position: int
    said: list[str]  # its own sentences
    items: list[str]  # of its lists
    before: Sequence[Step]  # the steps that it may answer or point at
    is_document: bool  # a brief, a plan or a ticket, which is less surely the user's own word


def read_request(step: Step, position: int, before: Sequence[Step]) -> UserRequest:
    text = ends(asked_in(step), MESSAGE_READ)
    own = list(filter(None, map(str.strip, _TAG.sub("\n", text).splitlines())))[:SENTENCES_READ]
    said = [part for line in own for part in sentences(_MARKUP.sub("", line)) if len(part) <= SENTENCE_LIMIT]
    items = [item[1] for line in own if (item := _LIST_ITEM.match(line)) and len(line) <= SENTENCE_LIMIT]
    is_document = sum(map(len, own)) > LONG_MESSAGE and not is_preamble(step.text[:200])
    return UserRequest(step, position, said[:SENTENCES_READ], items, before, is_document)


class Requirement(NamedTuple):
    ref: str
    text: str
    marks: frozenset[str]  # the terms that set it apart from the rest of its list


def requirements(request: UserRequest) -> list[Requirement]:
    """Return the separate jobs that a message lists, if it lists several."""
    if request.is_document:
        return []
    clauses = request.items or [part for sentence in request.said for part in _NEXT_ORDER.split(sentence)]
    items = [clause.strip(" ,;.") for clause in clauses if ORDERS.match(clause)]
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
    """Return those of which the text has no word, nor the start of one: "docs" will do for "documentation"."""
    starts = set(map(_start, terms(text))) if wanted else set()
    return [one for one in wanted if starts.isdisjoint(map(_start, one.marks))]


def _start(term: str) -> str:
    return term[: 3 if term.startswith("doc") else 6]
