"""BM25 over the passages of one run, held in memory."""

import heapq
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator

from clew.recall.passages import passages
from clew.recall.query import Query, read_query
from clew.recall.ranking import SHORTLIST
from clew.store.index import Passage, Scored, Statistics, StepPlace
from clew.store.step import Step
from clew.words import rarity, terms

POSTINGS_READ = 600  # of one term, the latest: rare terms find the passage, so a search costs the same in any run
SATURATION, LENGTH_EFFECT = 1.2, 0.75  # BM25's k1 and b, as in the store's index, so that one ranker serves both


class RunIndex:
    def __init__(self) -> None:
        self._passages: list[Passage] = []
        self._positions = array("I")  # of each passage's step
        self._lengths = array("I")
        self._length = 0
        self._firsts: dict[StepPlace, Passage] = {}
        self._postings: defaultdict[str, array[int]] = defaultdict(lambda: array("I"))
        self._speakers: set[str] = set()

    def add(self, step: Step, position: int) -> None:
        for passage in passages(step):
            held = terms(passage.text)
            for term in set(held):
                self._postings[term].append(len(self._passages))
            self._passages.append(passage)
            self._positions.append(position)
            self._lengths.append(len(held))
            self._length += len(held)
            self._firsts.setdefault(passage.place, passage)
            self._speakers.add(passage.speaker)

    def holders(self, term: str) -> int:
        return len(self._postings.get(term, ()))

    def rarity(self, term: str) -> float:
        return rarity(self.holders(term), len(self._passages))

    def read(self, text: str, before: int) -> Query:
        """Read a query about the steps before a position. A term that only later ones hold counts as unknown."""

        def statistics(wanted: Collection[str]) -> Statistics:
            said = (
                term for term in wanted if term in self._postings and self._positions[self._postings[term][0]] < before
            )
            latest = self._passages[-1].time if self._passages else 0
            return Statistics(len(self._passages), {term: self.holders(term) for term in said}, self._speakers, latest)

        return read_query(text, statistics)

    def search(self, query: Query, before: int) -> Scored:
        """Search by BM25. A term counts once in a passage, since output repeats words without saying more."""
        sums: defaultdict[int, float] = defaultdict(float)
        for term, weight in query.weights.items():
            for number in self._postings[term][-POSTINGS_READ:]:
                sums[number] += weight
        typical = self._length / max(len(self._passages), 1)
        scores = {
            number: weight
            * (SATURATION + 1)
            / (1 + SATURATION * (1 + LENGTH_EFFECT * (self._lengths[number] / typical - 1)))
            for number, weight in sums.items()
            if self._positions[number] < before
        }
        best = heapq.nlargest(SHORTLIST, scores, key=lambda number: (scores[number], number))
        return [(self._passages[number], scores[number]) for number in best]

    def first_passages(self, places: set[StepPlace]) -> Iterator[Passage]:
        return (self._firsts[place] for place in places if place in self._firsts)
