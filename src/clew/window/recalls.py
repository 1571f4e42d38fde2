"""Find the passages that answer a question, in this run's cut steps and in earlier runs."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import chain, islice, zip_longest

from clew.ledger.episode import Cited
from clew.recall.earlier import Earlier
from clew.recall.passages import Passage, Scored
from clew.recall.query import Query
from clew.recall.ranking import Matches, rank
from clew.recall.run_index import RunIndex
from clew.store.trace import Trace
from clew.times import local
from clew.window.layout import Layout
from clew.window.questions import MemoryQuestion
from clew.window.quotations import Quotation, Revised, quotation, recounted
from clew.window.run_state import RunState
from clew.words import sentences, squeeze, terms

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


# A question is about something that was cut if a passage holds this share of it, or the ranker is this sure.
COVERAGE = {True: 0.34, False: 0.55}  # by whether it is direct
SURE = 0.2
NEAR_BEST = {True: 0.01, False: 0.3}  # of the best passage's chance, that the others must reach
MOST = {True: 16, False: 3}


@dataclass(frozen=True)
class Recaller:
    trace: Trace
    past: RunState
    earlier: Earlier
    by_meaning_alone: bool

    def from_run(self, question: MemoryQuestion, before: int) -> Iterator[list[Quotation]]:
        """The steps before a position that answer it, best first, each after the statements that replaced it."""
        index = self.past.index
        query = index.read(question.text, before)
        meaning, is_embedded = self._meaning(question.text, before)
        if self.by_meaning_alone and meaning:
            passages, scores = [passage for passage, _ in meaning], dict(meaning)
        else:
            matches = Matches(index.search(query, before), meaning, index.first_passages, is_embedded)
            ranked = [item for item in rank(query, matches) if self.past.positions[item.passage.ref] < before]
            scores = {item.passage: item.chance for item in ranked}
            covered = any(query.coverage(item.passage.text) >= COVERAGE[question.direct] for item in ranked[:5])
            if not covered and not (question.direct and ranked and ranked[0].chance >= SURE):
                return
            passages = [item.passage for item in ranked if item.chance >= NEAR_BEST[question.direct] * ranked[0].chance]
            if question.direct:
                passages = list(islice(leads(query, passages, matches, index, before), MOST[True]))
        passages = passages[: MOST[question.direct]]
        revised = Revised(passages, question, self.past)
        for passage in passages:
            quoted = self._quoted(passage, revised.revision(passage.ref, passage.text))
            newer = (one.because("it revises a recalled statement") for one in revised.beside(passage))
            yield [*newer, quoted.because("it was cut, and bears on the latest question", scores.get(passage))]

    def nearest(self, text: str, before: int) -> Scored:
        """The passages before a position that have vectors, nearest in meaning first. Words stand in for `rag`."""
        found, index = self._meaning(text, before)[0], self.past.index
        return index.search(index.read(text, before), before) if self.by_meaning_alone and not found else found

    def oldest_in(self, layout: Layout) -> int:
        """The position of the oldest of the recent steps."""
        recent = layout.steps[layout.first :]
        return min(self.past.positions[step.ref] for step in recent) if recent else self.past.length

    def from_archive(self, question: MemoryQuestion) -> Iterator[list[Quotation]]:
        for passage in self.earlier.answers(question.subject, self.trace.lineage) if question.factual else ():
            yield [self._quoted(passage, ", in another run").because("another run states nearly all that is asked")]

    def brief(self, task: str) -> Iterator[tuple[str, str]]:
        """The refs and lines of a brief from the earlier runs that are strongly related, the most telling first."""
        for episode, passage in self.earlier.related(task, self.trace.lineage):
            lines = episode.lines() if episode.result else []
            if lines and passage and all(line.ref != passage.ref for _, line in lines):
                lines.insert(1, ("Said", Cited(passage.ref, squeeze(passage.text))))
            yield from recounted(episode, lines)

    def _meaning(self, text: str, before: int) -> tuple[Scored, Callable[[Passage], bool]]:
        matches = self.earlier.by_meaning(text, self.trace.lineage, needed=self.by_meaning_alone)
        if matches is None:
            return [], bool
        cut = [pair for pair in matches.meaning if self.past.positions.get(pair[0].ref, before) < before]
        return cut, matches.is_embedded

    def _quoted(self, passage: Passage, remark: str) -> Quotation:
        day = local(max(passage.time, 0)).date()
        dated = "" if day == date.today() else f", {day}"
        position = self.past.positions.get(passage.ref)
        order = (0, passage.time) if position is None else (1, position)
        return quotation(passage.ref, order, passage.speaker or passage.kind, passage.text, dated + remark)
