"""Find what the newest messages ask, and the passages that answer it, in this run's cut steps and in earlier runs."""

import heapq
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from itertools import chain, islice, zip_longest
from typing import NamedTuple, TypeVar

from clew.ledger.speakers import evidence_in, voice
from clew.ledger.statements import plain_sentences, split_code
from clew.recall.ranking import Matches, Query, rank
from clew.recall.step_index import RunIndex
from clew.store.index import Passage, Scored
from clew.store.step import Step
from clew.times import local
from clew.window.layout import InView
from clew.window.quotations import Quotation, Revised, quotation
from clew.window.run_state import RunState, Sources
from clew.words import sentences, terms

QUESTIONS = 3  # the last ones of an exchange, that are answered
SHORT_MESSAGE = 400  # characters; such a message of the user's is a query as it stands
# A question is about something that was cut if a passage holds this share of it, or the ranker is this sure.
COVERAGE = {True: 0.34, False: 0.55}  # by whether it is direct
SURE = 0.2
NEAR_BEST = {True: 0.01, False: 0.3}  # of the best passage's chance, that the others must reach
MOST = {True: 16, False: 3}
BY_WORDS = 2  # the best by words alone, which the ranker can bury under the neighbours of a common word
# If one of the ranker's first passages holds this much of the question, a paraphrase is unlikely, and gets few turns.
FIRST, IN_ITS_WORDS, BY_MEANING = 5, 0.5, 3
FOLLOWED = 2  # sentences that answer in part, whose names are looked up
IN_PART = 0.3  # of the question, that a sentence holds if it bears on it
BRIDGE_HOLDERS = 6  # passages; a term that more of them hold names no one thing
SECOND_STEPS = 2  # passages that are reached from each such sentence
ON_POINT = 0.4  # of the question, that a passage holds if it is worth showing beside one like it
ALIKE = 0.6  # share of a passage's terms that another holds, if it says much the same
_LOOKS_BACK = re.compile(
    r"\b(earlier|previously|recall|remember|remind( me)?|forg[eo]t|what (was|were|did)|which(?= \w+ (was|did))"
    r"|(I|we|you) (decided?|chose|found|noted|agreed?|said|settled?))\b|之前|记得",
    re.IGNORECASE,
)
_ASKS_FACT = re.compile(r"\b(what|which|why|where|when|who|how (many|much|did|was))\b|什么|哪|多少|谁", re.IGNORECASE)
_ASKS_HELP = re.compile(
    r"\b(should|would|will|(can|could|do) I|(can|could) you(?! (recall|remind|remember)))\b", re.IGNORECASE
)
T = TypeVar("T")


class MemoryQuestion(NamedTuple):
    text: str
    direct: bool  # the user put it as a question; the rest are requests, and the agent thinking aloud

    @property
    def subject(self) -> str:
        """Its words without those that only say that it looks back."""
        return _LOOKS_BACK.sub(" ", self.text)

    @property
    def factual(self) -> bool:
        """Whether the user asks what is or was so, and not for help or advice."""
        asks = _ASKS_FACT.search(self.text) or _LOOKS_BACK.search(self.text)
        return self.direct and bool(asks) and not _ASKS_HELP.search(self.text)


def questions(exchange: Sequence[Step]) -> list[MemoryQuestion]:
    """Return what the newest steps ask of memory, the latest first."""
    found: list[MemoryQuestion] = []
    for step in exchange:
        speaker = voice(step)
        # A reply that hands over to the user asks them, and not memory.
        if speaker == "tool" or (speaker == "agent" and voice(exchange[-1]) != "tool"):
            continue
        prose = split_code(evidence_in(step))[0].strip()
        said = list(plain_sentences(prose))
        open_ended = said if speaker == "user" else said[-2:]  # the agent went on to answer its earlier ones
        asked = [one for one in said if _LOOKS_BACK.search(one) or (_is_question(one) and one in open_ended)]
        if speaker == "user" and len(asked) < len(said) and (len(prose) <= SHORT_MESSAGE or not asked):
            found.append(MemoryQuestion(prose if len(prose) <= SHORT_MESSAGE else said[0], False))
        found += [MemoryQuestion(text, speaker == "user") for text in asked]
    usable = [one for one in dict.fromkeys(found) if len(terms(one.subject)) >= (1 if one.direct else 2)]
    return usable[::-1][:QUESTIONS]


def from_run(sources: Sources, view: InView, question: MemoryQuestion) -> Iterator[list[Quotation]]:
    """Yield the cut passages that answer a question, best first, each after the statements that replaced it."""
    state, direct, before = sources.state, question.direct, _oldest_recent(sources.state, view)
    query = state.index.read(question.text, before)
    meaning = _by_meaning(sources, question.text, before)
    if sources.policy.by_meaning_alone and meaning:
        passages, scores = [passage for passage, _ in meaning][: MOST[direct]], dict(meaning)
    else:
        matches = Matches(state.index.search(query, before), meaning, state.index.first_passages)
        ranked = [item for item in rank(query, matches) if state.positions[item.passage.ref] < before]
        covered = any(query.coverage(item.passage.text) >= COVERAGE[direct] for item in ranked[:FIRST])
        if not covered and not (direct and ranked and ranked[0].chance >= SURE):
            return
        scores = {item.passage: item.chance for item in ranked}
        best = [item.passage for item in ranked if item.chance >= NEAR_BEST[direct] * ranked[0].chance]
        passages = list(islice(leads(query, best, matches, state.index, before) if direct else best, MOST[direct]))
    revised = Revised(passages, question.text, state, direct=direct)
    for passage in passages:
        quoted = _quoted(state, passage, revised.revision(passage.ref, passage.text))
        newer = (one.because("it revises a recalled statement") for one in revised.beside(passage))
        yield [*newer, quoted.because("it was cut, and bears on the latest question", scores.get(passage))]


def from_archive(sources: Sources, question: MemoryQuestion) -> Iterator[list[Quotation]]:
    for passage in sources.earlier.answers(question.subject, sources.trace.lineage) if question.factual else ():
        quoted = _quoted(sources.state, passage, ", in another run")
        yield [quoted.because("another run states nearly all that is asked")]


def nearest(sources: Sources, view: InView, text: str) -> Scored:
    """Return the cut passages that are nearest to a text in meaning. With no vectors, words stand in for `rag`."""
    index, before = sources.state.index, _oldest_recent(sources.state, view)
    found = _by_meaning(sources, text, before)
    return index.search(index.read(text, before), before) if sources.policy.by_meaning_alone and not found else found


def leads(query: Query, ranked: Sequence[Passage], matches: Matches, index: RunIndex, before: int) -> Iterator[Passage]:
    """Yield the ranker's best in turn with those of other ways of looking, which cover its blind spots."""
    by_words = [passage for passage, _ in matches.words if _is_statement(passage)][:BY_WORDS]
    by_meaning = (passage for passage, _ in matches.meaning if _is_statement(passage))
    onward = filter(_is_statement, _second_steps(query, [*ranked[:FOLLOWED], *by_words], index, before))
    taken: list[set[str]] = []
    ways = [_unlike(way, taken, query) for way in (ranked, by_meaning, onward, by_words)]
    if any(_is_statement(passage) and query.coverage(passage.text) >= IN_ITS_WORDS for passage in ranked[:FIRST]):
        ways[1] = islice(ways[1], BY_MEANING)
    return in_turn(ways)


def _is_statement(passage: Passage) -> bool:
    """Return whether a passage states anything. What is most like a question is often another question."""
    return not all(map(_is_question, sentences(passage.text)))


def _unlike(passages: Iterable[Passage], taken: list[set[str]], query: Query) -> Iterator[Passage]:
    """Skip repetitions, unless they bear on the question: then a small difference may be the answer."""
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
    return in_turn(onward(sentence) for sentence in best if query.coverage(sentence) >= IN_PART)


def in_turn(ways: Iterable[Iterable[T]]) -> Iterator[T]:
    return filter(None, chain.from_iterable(zip_longest(*ways)))


def _is_question(sentence: str) -> bool:
    return sentence.endswith(("?", "？"))


def _oldest_recent(state: RunState, view: InView) -> int:
    return min((state.positions[step.ref] for step in view.steps[view.first :]), default=state.length)


def _by_meaning(sources: Sources, text: str, before: int) -> Scored:
    nearest = sources.earlier.by_meaning(text, sources.trace.lineage, needed=sources.policy.by_meaning_alone)
    return [pair for pair in nearest if sources.state.positions.get(pair[0].ref, before) < before]


def _quoted(state: RunState, passage: Passage, remark: str) -> Quotation:
    day = local(max(passage.time, 0)).date()
    dated = "" if day == date.today() else f", {day}"
    position = state.positions.get(passage.ref)
    order = (0, passage.time) if position is None else (1, position)
    return quotation(passage.ref, order, passage.speaker or passage.kind, passage.text, dated + remark)
