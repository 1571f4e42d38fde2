"""Every sentence that the user or the agent has asserted, found by its words."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple

from clew.ledger.cues import cues
from clew.ledger.latest import LatestByTerm
from clew.ledger.prose import SENTENCE_LIMIT
from clew.words import sentences, terms

PER_TERM = 48  # the latest; rare terms find a remark, and the cap keeps the cost of a search flat
PER_STEP = 40  # a longer message is a deliberation or a document
_WONDERS = cues(
    r"^(?:if|when|unless|suppose)|whether|maybe|perhaps|might|(?:let me|let's|I'll|need to) (?:check|look|see|verify)",
    "[?？]$",
)
_REQUESTS = cues(r"(?:can|could|would) (?:you|we) (?!tell|remind|check|confirm)\w+")  # a question in form alone


class Remark(NamedTuple):
    ref: str
    position: int
    by_user: bool
    text: str
    before: str = ""  # its neighbours in the paragraph, which may name its subject or give the new value
    after: str = ""

    @property
    def in_context(self) -> str:
        return " ".join(filter(None, (self.before, self.text, self.after)))


class Remarks:
    def __init__(self) -> None:
        self.said_in: defaultdict[str, list[Remark]] = defaultdict(list)
        self._holders: LatestByTerm[Remark] = LatestByTerm(PER_TERM)

    def add(self, prose: str, ref: str, position: int, *, by_user: bool) -> None:
        paragraphs = (["", *sentences(line), ""] for line in prose.splitlines())
        in_turn = (trio for said in paragraphs for trio in zip(said, said[1:], said[2:], strict=False))
        for before, text, after in islice(in_turn, PER_STEP):
            if len(text) <= SENTENCE_LIMIT and (not _WONDERS.search(text) or (by_user and _REQUESTS.search(text))):
                before, after = (side if len(side) <= SENTENCE_LIMIT else "" for side in (before, after))
                self.said_in[ref].append(remark := Remark(ref, position, by_user, text, before, after))
                self._holders.add(remark, {*terms(text), *terms(before)})

    def steps_with(self, term: str) -> int:
        return len({remark.position for remark in self._holders[term]})

    def nearest(self, words: Iterable[str], rarity: Callable[[str], float], steps: range, count: int) -> list[Remark]:
        """The remarks of these steps that share the most with the words, rare ones counting more."""
        shared: defaultdict[Remark, float] = defaultdict(float)
        for term in sorted(words):
            weight = rarity(term)
            for remark in self._holders[term]:
                if remark.position in steps:
                    shared[remark] += weight
        return heapq.nlargest(count, shared, key=lambda remark: (shared[remark], remark.position))
