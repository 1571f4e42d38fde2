"""Find what the newest messages ask, and the passages that answer it, in this run's cut steps and in earlier runs."""

import heapq
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from itertools import chain, count, islice, zip_longest
from typing import NamedTuple, TypeVar

from clew.ledger.english import CONFIRMS, SMALL_TALK
from clew.ledger.speakers import evidence_in, voice
from clew.ledger.statements import Remark, plain_sentences, split_code
from clew.ledger.supersession import announces_change
from clew.recall.ranking import Matches, Query, rank
from clew.recall.step_index import RunIndex
from clew.store.index import Passage, Scored
from clew.store.step import Step
from clew.store.trace import Trace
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
# Where a passage holds this much of the question, the answer is about found, and any other must be a strong lead:
ANSWERED = 0.75
# by its share of the question, its chance against the best one's, or its standard score by meaning.
STRONG_WORDS, STRONG_CHANCE, STRONG_MEANING = 0.2, 0.2, 2.5
FAINT_MEANING = 1.5  # the least standard score of output that holds no word of the question
OUTPUTS = (
    2  # of the ranker's calls and results; beyond those, they are mostly code that shares a word with the question
)
WHOLLY = 0.95  # of the question; where one passage holds that much, it answers alone
ON_LINE = 0.5  # of the best line's share of the question, that another must hold to be quoted with it
ASKS_WITHIN = 16  # characters after "can you" in which a question starts, as in "can you tell me what"
_OUTPUT = ("call", "tool")
_LOOKS_BACK = re.compile(
    r"\b(earlier|previously|recall|remember|remind( me)?|forg[eo]t|what (was|were|did)|which(?= \w+ (was|did))"
    r"|(I|we|you) (decided?|chose|found|noted|agreed?|said|settled?))\b|之前|记得",
    re.IGNORECASE,
)
_ASKS_FACT = re.compile(r"\b(what|which|why|where|when|who|how (many|much|did|was))\b|什么|哪|多少|谁", re.IGNORECASE)
_ASKS_HELP = re.compile(
    r"\b(should|would|will|(can|could|do) I|(can|could) you(?! (recall|remind|remember)))\b", re.IGNORECASE
)
_ASKS_WORK = re.compile(r"\b(can|could|would|will|shall|should) (you|we)\b", re.IGNORECASE)
_GOES_ON = re.compile(r"(It|This|That|They|These|So|Because|But)\b|[-*\d]")  # a line that needs the one before it
T = TypeVar("T")


class MemoryQuestion(NamedTuple):
    text: str
    direct: bool  # the user put it as a question; the rest are requests, and the agent thinking aloud
    ref: str  # of the step that asks

    @property
    def subject(self) -> str:
        """Its words without those that only say that it looks back."""
        return _LOOKS_BACK.sub(" ", self.text)

    @property
    def factual(self) -> bool:
        """Whether the user asks what is or was so, and not for help or advice."""
        asks = _ASKS_FACT.search(self.text) or _LOOKS_BACK.search(self.text)
        return self.direct and bool(asks) and not _ASKS_HELP.search(self.text)

    @property
    def seeks_answer(self) -> bool:
        """Whether the user wants to be told something. "Can you add a test?" is a request, whatever its mark."""
        work = _ASKS_WORK.search(self.text)
        lead = self.text[: work.end() + ASKS_WITHIN] if work else ""
        return self.direct and bool(not work or _ASKS_FACT.search(lead) or _LOOKS_BACK.search(self.text))

    @property
    def has_subject(self) -> bool:
        """Whether it says what it is about. "Are you sure?" is about the latest steps, which are in view."""
        said = terms(self.subject)
        return len(said) >= (1 if self.direct else 2) and not SMALL_TALK.issuperset(said)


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
            found.append(MemoryQuestion(prose if len(prose) <= SHORT_MESSAGE else said[0], False, step.ref))
        found += [MemoryQuestion(text, speaker == "user", step.ref) for text in asked]
    usable = [one for one in dict.fromkeys(found) if one.has_subject]
    return usable[::-1][:QUESTIONS]


def from_run(sources: Sources, view: InView, question: MemoryQuestion) -> Iterator[list[Quotation]]:
    """Yield the cut passages that answer a question, best first, each after the statements that replaced it."""
    state, direct, before = sources.state, question.seeks_answer, _end_of_cut(sources, view)
    query = state.index.read(question.text, before)
    meaning = _by_meaning(sources, question.text, before)
    closest: list[Passage] = []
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
        found = (
            leads(query, best, scores, matches, state.index, before)
            if direct
            else _unseen(best, query, question.ref, state, view)
        )
        scores = {_focused(one, query): scores.get(one, 0) for one in islice(found, MOST[direct])}
        closest = _closest(list(scores), query, state) if direct else []
        passages = list(dict.fromkeys([*closest, *scores]))
    latest = max((state.positions[one.ref] for one in closest), default=0)
    revised = Revised(passages, question.text, state, direct=direct, latest=latest)
    for passage in passages:
        is_aside = closest and passage not in closest and scores[passage] < STRONG_CHANCE * max(scores.values())
        # Of several lines, the one that is stale may not be the one that was found.
        if is_aside and "\n" not in passage.text and revised.is_superseded(passage):
            continue
        quoted = _quoted(state, passage, revised.revision(passage.ref, passage.text))
        newer = (one.because("it revises a recalled statement") for one in revised.beside(passage))
        group = [*newer, quoted.because("it was cut, and bears on the latest question", scores.get(passage) or None)]
        yield [one._replace(closest=passage in closest) for one in group]


def from_archive(sources: Sources, question: MemoryQuestion) -> Iterator[list[Quotation]]:
    for passage in sources.earlier.answers(question.subject, sources.trace.lineage) if question.factual else ():
        quoted = _quoted(sources.state, passage, ", in another run")
        yield [quoted.because("another run states nearly all that is asked")]


def nearest(sources: Sources, view: InView, text: str) -> Scored:
    """Return the cut passages that are nearest to a text in meaning. With no vectors, words stand in for `rag`."""
    index, before = sources.state.index, _end_of_cut(sources, view)
    found = _by_meaning(sources, text, before)
    return index.search(index.read(text, before), before) if sources.policy.by_meaning_alone and not found else found


def leads(
    query: Query,
    ranked: Sequence[Passage],
    chances: Mapping[Passage, float],
    matches: Matches,
    index: RunIndex,
    before: int,
) -> Iterator[Passage]:
    """Yield the ranker's best in turn with those of other ways of looking, which cover its blind spots."""
    held = max((query.coverage(one.text) for one in ranked[:FIRST] if _is_statement(one)), default=0)
    nearness = dict(matches.meaning)

    def is_strong(passage: Passage) -> bool:
        share, near = query.coverage(passage.text), nearness.get(passage, 0)
        if (
            share >= STRONG_WORDS
            or near >= STRONG_MEANING
            or chances.get(passage, 0) >= STRONG_CHANCE * chances[ranked[0]]
        ):
            return True
        return held < ANSWERED and (passage.kind not in _OUTPUT or near >= FAINT_MEANING)

    by_words = [passage for passage, _ in matches.words if _is_statement(passage)][:BY_WORDS]
    by_meaning = (passage for passage, _ in matches.meaning if _is_statement(passage))
    onward = filter(_is_statement, _second_steps(query, [*ranked[:FOLLOWED], *by_words], index, before))
    taken: list[set[str]] = []
    if held >= WHOLLY:  # no second step is needed, but a revision may name nothing except the old value
        onward = filter(_tells_change, onward)
    outputs = count(1)
    best = (one for one in filter(is_strong, ranked) if one.kind not in _OUTPUT or next(outputs) <= OUTPUTS)
    found = best, filter(is_strong, by_meaning), onward, filter(is_strong, by_words)
    ways = [_unlike(way, taken, query) for way in found]
    if held >= IN_ITS_WORDS:
        ways[1] = islice(ways[1], BY_MEANING)
    return in_turn(ways)


def _unseen(passages: Iterable[Passage], query: Query, asker: str, state: RunState, view: InView) -> Iterator[Passage]:
    """For a request or a thought, yield the passages that hold much of it, and more than any in view does."""
    in_view = (one for one, _ in state.index.search(query, state.positions[asker]) if one.ref in view.whole)
    seen = max((query.coverage(one.text, strict=True) for one in in_view), default=0)
    shares = ((one, query.coverage(one.text, strict=True)) for one in passages)
    return (one for one, share in shares if share >= COVERAGE[False] and share > seen)


def _closest(passages: Sequence[Passage], query: Query, state: RunState) -> list[Passage]:
    """Return the passage that holds most of the question, and the later ones on its subject that tell of a change.

    If a later one is on the point, and may or may not have changed it, none is singled out.
    """
    shares = {one: query.coverage(one.text) for one in passages if _is_statement(one)}
    best = max(shares, key=shares.__getitem__, default=None)
    if best is None or shares[best] < IN_ITS_WORDS:
        return []
    subject = {term for term in terms(best.text) if state.index.holders(term) <= BRIDGE_HOLDERS}
    later = [one for one in shares if state.positions[one.ref] > state.positions[best.ref]]
    changes = [
        one
        for one in later
        if shares[one] >= STRONG_WORDS and subject.intersection(terms(one.text)) and not CONFIRMS.search(one.text)
        if _tells_change(one)
    ]
    return [best, *changes] if changes or all(shares[one] < ON_POINT for one in later) else []


def _focused(passage: Passage, query: Query) -> Passage:
    """Return the lines of a passage that bear on the question, with those that they need. In doubt, return it whole."""
    rows = passage.text.splitlines()
    shares = [query.coverage(row) for row in rows]
    if max(shares, default=0) < STRONG_WORDS:
        return passage
    kept = {i for i, share in enumerate(shares) if share >= ON_LINE * max(shares)}
    for i in sorted(kept):
        if rows[i].endswith((":", "?", "**")) or rows[i].startswith(("#", "|")):  # the answer is in what follows
            kept.update(range(0 if rows[i].startswith("|") else i, len(rows)))
        kept.update(
            j + side
            for j, side in ((i - 1, 0), (i, 1))
            if 0 <= j < len(rows) - 1 and (not rows[j].endswith((".", "!", "。")) or _GOES_ON.match(rows[j + 1]))
        )
    parts = (
        row if i in kept else "…" for i, row in enumerate(rows) if min(kept) <= i <= max(kept) and kept & {i, i - 1}
    )
    return passage._replace(text="\n".join(parts))


def _is_statement(passage: Passage) -> bool:
    """Return whether a passage states anything. What is most like a question is often another question."""
    return not all(map(_is_question, sentences(passage.text)))


def _tells_change(passage: Passage) -> bool:
    return announces_change(Remark(passage.ref, 0, passage.kind == "user", passage.text))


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


def _end_of_cut(sources: Sources, view: InView) -> int:
    """Return the position after the last step that is out of view, whether Clew cut it or the caller dropped it."""
    trace, state = sources.trace, sources.state
    end = min((state.positions[step.ref] for step in view.steps[view.first :]), default=state.length)
    if is_trimmed(trace):
        kept = {step.ref for step in trace.path} | trace.abandoned
        return next((i + 1 for i in reversed(range(end, state.length)) if trace.order[i].ref not in kept), end)
    return end


def is_trimmed(trace: Trace) -> bool:
    """Return whether the caller has dropped steps from its history to save room, and not taken them back."""
    return len(trace.order) > len(trace.path) + len(trace.abandoned)


def _by_meaning(sources: Sources, text: str, before: int) -> Scored:
    nearest = sources.earlier.by_meaning(text, sources.trace.lineage, needed=sources.policy.by_meaning_alone)
    return [pair for pair in nearest if sources.state.positions.get(pair[0].ref, before) < before]


def _quoted(state: RunState, passage: Passage, remark: str) -> Quotation:
    day = local(max(passage.time, 0)).date()
    dated = "" if day == date.today() else f", {day}"
    position = state.positions.get(passage.ref)
    order = (0, passage.time) if position is None else (1, position)
    return quotation(passage.ref, order, passage.speaker or passage.kind, passage.text, dated + remark)
