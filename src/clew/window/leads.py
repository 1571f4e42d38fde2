"""The passages to try for a user's question. The ranker leads, and other ways of looking cover its blind spots."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest

from clew.recall.passages import Passage
from clew.recall.query import Query
from clew.recall.ranking import Matches
from clew.recall.run_index import RunIndex
from clew.words import sentences, terms

BY_WORDS = 2  # the best by words alone, which the ranker can bury under the neighbours of a common word
# If one of the ranker's first passages holds this much of the question, a paraphrase is unlikely, and gets few turns.
FIRST, IN_ITS_WORDS, BY_MEANING = 5, 0.5, 3
FOLLOWED = 2  # sentences that answer in part, whose names are looked up
IN_PART = 0.3  # of the question, that a sentence holds if it bears on it
BRIDGE_HOLDERS = 6  # passages; a term that more of them hold names no one thing
SECOND_STEPS = 2  # passages that are reached from each such sentence
ON_POINT = 0.4  # of the question, that a passage holds if it is worth showing beside one like it
ALIKE = 0.6  # share of a passage's terms that another holds, if it says much the same


def leads(query: Query, ranked: Sequence[Passage], matches: Matches, index: RunIndex, before: int) -> Iterator[Passage]:
    """Each way's best in turn. Meaning alone finds a paraphrase, which loses to any passage with the asker's words."""
    by_words = [passage for passage, _ in matches.words if _tells(passage)][:BY_WORDS]
    by_meaning = (passage for passage, _ in matches.meaning if _tells(passage))
    onward = filter(_tells, _second_steps(query, [*ranked[:FOLLOWED], *by_words], index, before))
    taken: list[set[str]] = []
    ways = [_unlike(way, taken, query) for way in (ranked, by_meaning, onward, by_words)]
    if any(_tells(passage) and query.coverage(passage.text) >= IN_ITS_WORDS for passage in ranked[:FIRST]):
        ways[1] = islice(ways[1], BY_MEANING)
    return _in_turn(ways)


def _tells(passage: Passage) -> bool:
    """What is most like a question is often another question, which answers nothing."""
    return not all(sentence.endswith(("?", "？")) for sentence in sentences(passage.text))


def _unlike(passages: Iterable[Passage], taken: list[set[str]], query: Query) -> Iterator[Passage]:
    """Routine repeats itself. But among passages that bear on the question, a small difference may be the answer."""
    for passage in passages:
        held = set(terms(passage.text))
        repeats = any(len(held & old) >= ALIKE * len(held) for old in taken)
        if held not in taken and (not repeats or query.coverage(passage.text, strict=True) >= ON_POINT):
            taken.append(held)
            yield passage


def _second_steps(query: Query, firsts: Sequence[Passage], index: RunIndex, before: int) -> Iterator[Passage]:
    """Asked where the owner of a service sits, and told that Ada owns it, look for what else was said of Ada."""

    def onward(sentence: str) -> list[Passage]:
        new = (term for term in terms(sentence) if term not in query.weights)
        bridges = replace(query, weights={t: index.rarity(t) for t in new if index.holders(t) <= BRIDGE_HOLDERS})
        worth = {
            passage: score * (1 + query.coverage(passage.text)) for passage, score in index.search(bridges, before)
        }
        others = (passage for passage in worth if passage not in firsts and passage.kind != "call")
        return heapq.nlargest(SECOND_STEPS, others, key=worth.__getitem__)

    said = dict.fromkeys(sentence for passage in firsts for sentence in sentences(passage.text))
    best = heapq.nlargest(FOLLOWED, said, key=query.coverage)
    return _in_turn(onward(sentence) for sentence in best if query.coverage(sentence) >= IN_PART)


def _in_turn(ways: Iterable[Iterable[Passage]]) -> Iterator[Passage]:
    return filter(None, chain.from_iterable(zip_longest(*ways)))
