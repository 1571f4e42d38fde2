"""Finding where the words of what goes still stand, and which of them stand nowhere else."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from clew.forgetting.report import Excerpt
from clew.words import clip, lines, squeeze, terms

LISTED = 100
# Places that have a word, up to which it may have been repeated from what goes. A password may be in many commands.
RARE, RARE_IF_TELLING = 20, 200
REPEATED = 0.6  # share of the words that makes a place a repetition, however many others have them too
LONG_WORD, LONG_CODE = 8, 4  # characters; shorter words and numbers turn up by chance
EXCERPT_LENGTH = 100


class Echoes(NamedTuple):
    found: tuple[Excerpt, ...]
    more: int
    own_terms: frozenset[str]
    lone_terms: frozenset[str]


def find_echoes(texts: Iterable[str], others: Iterable[Excerpt]) -> Echoes:
    """One pass over all that stays. A place counts for more the rarer the words that it shares."""
    wanted = {term for text in texts for term in terms(text)}
    rare = {term: RARE_IF_TELLING if _is_telling(term) else RARE for term in wanted}
    holders: Counter[str] = Counter()
    kept: list[tuple[Excerpt, set[str]]] = []

    def is_echo(shared: set[str]) -> bool:
        return len(shared) >= REPEATED * len(wanted) or any(holders[term] <= rare[term] for term in shared)

    for other in others:
        if shared := wanted.intersection(terms(other.text)):
            holders.update(shared)
            if is_echo(shared):  # so far: counts only rise
                kept.append((other, shared))

    def weight(shared: set[str]) -> float:
        return math.fsum(len(term) / holders[term] for term in shared)

    def excerpt(other: Excerpt) -> Excerpt:
        line = max(lines(other.text), key=lambda line: weight(wanted.intersection(terms(line)) & holders.keys()))
        return Excerpt(other.ref, clip(squeeze(line), EXCERPT_LENGTH))

    kept = [item for item in kept if is_echo(item[1])]
    best = heapq.nlargest(LISTED, kept, key=lambda item: weight(item[1]))
    lone = frozenset(wanted - holders.keys())
    own = frozenset(filter(_is_telling, lone))
    return Echoes(tuple(excerpt(other) for other, _ in best), len(kept) - len(best), own, lone)


def _is_telling(term: str) -> bool:
    return len(term) >= (LONG_WORD if term.isalpha() else LONG_CODE)
