"""BM25 over the passages of one run, held in memory."""

import heapq
import math
from array import array
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from clew.ledger.voices import voice
from clew.recall.passages import passages
from clew.trace.step import Step
from clew.words import terms

POSTINGS_READ = 400  # of one term, the latest: rare terms find the passage, so a search costs the same in any run
RESCORED = 60  # passages scored in full, common terms included
TYPICAL_TERMS = 35  # in a passage
SATURATION, LENGTH_EFFECT = 1.2, 0.5  # BM25's k1 and b
OUTPUT_WEIGHT = 0.75  # against prose: output repeats words by the hundred without saying anything about them
UNKNOWN_TERM_WEIGHT = 0.3  # a term that the run never used is more often a paraphrase than a new subject


class Hit(NamedTuple):
    step: Step
    position: int
    text: str
    score: float
    coverage: float  # the share of the query that the passage holds, with rare terms counting more


class WordIndex:
    def __init__(self) -> None:
        self._passages: list[tuple[Step, int, str]] = []
        self._postings: defaultdict[str, array[int]] = defaultdict(lambda: array("I"))

    def add(self, step: Step, position: int) -> None:
        for text in passages(step):
            number = len(self._passages)
            self._passages.append((step, position, text))
            for term in set(terms(f"{step.name or ''} {text}")):
                self._postings[term].append(number)

    def rarity(self, term: str) -> float:
        count = len(self._postings.get(term, ()))
        return math.log(1 + (len(self._passages) - count + 0.5) / (count + 0.5))

    def search(self, query: Iterable[str], before: int) -> list[Hit]:
        """Passages of the steps before a position, best first, each text once."""
        weights, whole = {}, 0.0
        rough: defaultdict[int, float] = defaultdict(float)
        for term in dict.fromkeys(query):
            postings = self._postings.get(term, array("I"))[-POSTINGS_READ:]
            earlier = [number for number in postings if self._passages[number][1] < before]
            weights[term] = self.rarity(term)
            whole += weights[term] * (1 if earlier else UNKNOWN_TERM_WEIGHT)
            for number in earlier:
                rough[number] += weights[term]
        best = heapq.nlargest(RESCORED, rough, key=lambda number: (rough[number], number))
        hits = {self._passages[number][2]: self._hit(number, weights, whole) for number in sorted(best)}
        return sorted(hits.values(), key=lambda hit: (-hit.score, -hit.position))

    def _hit(self, number: int, weights: dict[str, float], whole: float) -> Hit:
        step, position, text = self._passages[number]
        held = terms(f"{step.name or ''} {text}")
        damping = SATURATION * (1 - LENGTH_EFFECT + LENGTH_EFFECT * len(held) / TYPICAL_TERMS)
        counts = {term: count for term in weights if (count := held.count(term))}
        score = sum(weights[term] * count * (SATURATION + 1) / (count + damping) for term, count in counts.items())
        # Scaled by coverage, or one word said ten times would beat the passage that has all of the question.
        coverage = sum(weights[term] for term in counts) / whole
        return Hit(step, position, text, score * coverage * (OUTPUT_WEIGHT if voice(step) == "tool" else 1), coverage)
