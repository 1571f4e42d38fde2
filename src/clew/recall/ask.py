"""Answer a question by the cheapest tier that can: the cache, the evidence alone, or a model (`inquiry.py`)."""

import hashlib
import re
from collections.abc import Callable
from copy import copy
from datetime import date
from typing import Annotated, NamedTuple, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

from clew.errors import BadOutput, ClewError, ModelUnavailable, OverBudget
from clew.ledger.supersession import are_siblings
from clew.library.entry import Entry
from clew.library.refs import names_entry
from clew.models.llm import Llm, read_prompt
from clew.models.toolbox import Tool
from clew.recall.answer_cache import AnswerCache, CachedAnswer
from clew.recall.entries.search import joined
from clew.recall.entries.verdict import Verdict
from clew.recall.hits import DIRECT, ENTRY, EQUIVALENT, EXACT, NOT_IN_MEMORY, Answer, Hit, as_hits
from clew.recall.ranking import Query, RankedStep, rank, seen_by
from clew.recall.search import Search
from clew.store.index import Filter, Passage
from clew.store.secrets.masking import mask
from clew.store.users import Scope
from clew.times import period_in
from clew.words import clip, encodable, quote, sentences, squeeze, terms

QUESTION_LENGTH = 2000  # characters
ANSWER_LENGTH = 2400  # characters that the tool gives; the refs open the rest
RIVAL = 0.25  # of the best entry's score, at which a new or edited one may change a model's answer
READ = 4  # hits that a model reads: under a thousand tokens, which is what a small one on a CPU reads in time
WORTH_READING = 0.1  # of the best hit's score
ENTRIES = 10
STEPS_READ, STEPS = 20, 3
STATED = 0.5  # of a question's weight, that a step must state; below it, `benchmarks/ask_runs.py` finds chance matches
NEAR_BEST = 0.5  # of the best score of its kind, that a further hit needs to be offered as evidence
OFFERED = 3  # passages, where no model sifts them
# A question leans on these words, and its answer may not: "uses port 80", "listens on port 80". The library's longer
# list lets in twice as many chance matches here.
_LIGHT = frozenset(terms("use need get make take go run happen call mean say tell know remember many much long"))
_QUESTION = re.compile(r"[?？]\W*$")


class Evidence(NamedTuple):
    verdict: Verdict
    hits: list[Hit]  # best first
    entries: dict[str, Entry]  # of the hits, by ref

    def version(self, hit: Hit) -> str:
        """Return a value that differs once the hit says something else."""
        return f"{self.entries[hit.ref].version if hit.kind == ENTRY else ''} {hit.superseded_by or ''}"


class Asker:
    """Safe to share between threads. `llm` is called only when there is something for a model to do."""

    def __init__(self, search: Search, llm: Callable[[], Llm | None]) -> None:
        self._search, self._llm = search, llm
        self._runs: dict[Scope, tuple[object, str]] = {}  # the catalogue's version and the runs', for the latest caller

    def within(self, scope: Scope) -> Self:
        """Return a view that answers from what a caller may see, and from answers that were given to that caller."""
        view = copy(self)
        view._search = self._search.within(scope)
        return view

    def ask(self, question: str) -> Answer:
        question = _checked(question)
        if not (self._search.store.has_library() or self._search.has_runs()):
            return without_model(Evidence("absent", [], {}))
        # Versions are taken before searching, so that a write which comes meanwhile is noticed the next time.
        library = self._search.entries.version() if self._search.store.has_library() else ""
        cache = AnswerCache(self._search.store, self._search.scope)
        earlier = [kept for kept in cache.get(question) if self._is_usable(kept)]
        for kept in earlier:
            if kept.library == library and (kept.runs is None or kept.runs == self._runs_version()):
                return self._served(kept, question)
        before, evidence = self._runs_version(), gather(self._search, question)
        runs = None if evidence.verdict == "sure" else before
        for kept in earlier:
            if self._still_holds(kept, question, evidence):
                cache.put(replace(kept, library=library, runs=runs))
                return self._served(kept, question)
        day = date.today().isoformat() if period_in(question, date.today(), date.today()) else ""
        kept = CachedAnswer(question, without_model(evidence), library, runs, day)
        if evidence.verdict == "unsure":
            try:
                kept = self._with_model(kept, evidence)
            except (ModelUnavailable, BadOutput, OverBudget) as error:
                return replace(kept.answer, notice=str(error))
        cache.put(kept)
        self._note_use(kept.answer)
        return kept.answer

    def _with_model(self, kept: CachedAnswer, evidence: Evidence) -> CachedAnswer:
        if (llm := self._llm()) is None:
            return kept
        from clew.recall.inquiry import ModelInquiry

        hits = leading(evidence.hits, READ, WORTH_READING)
        inquiry = ModelInquiry(
            llm.on_behalf(self._search.scope.user), self._search, kept.question, hits, evidence.entries
        )
        answer = inquiry.answer()
        searches = {query: gather(self._search, query) for query in inquiry.queries} | {kept.question: evidence}
        seen = {query: {hit.ref: found.version(hit) for hit in found.hits} for query, found in searches.items()}
        cited = {ref: inquiry.entries[ref].version for ref in answer.refs if ref in inquiry.entries}
        return replace(kept, answer=answer, model=llm.name, cited=cited, seen=seen)

    def _is_usable(self, kept: CachedAnswer) -> bool:
        """Refuse one whose step has gone, and mere evidence or another model's answer if a model can be asked."""
        if kept.day not in ("", date.today().isoformat()):
            return False
        if not all(names_entry(ref) or self._search.is_seen(ref) for ref in kept.answer.refs):
            return False
        if kept.answer.confident and not kept.model:
            return True
        try:
            llm = self._llm()
        except ModelUnavailable:
            return bool(kept.model)  # or else the question is put afresh, and the trouble reported
        return llm is None or llm.name == kept.model

    def _still_holds(self, kept: CachedAnswer, question: str, evidence: Evidence) -> bool:
        """Check an answer after a write. A model's holds if what it cites is the same, and it would find no news."""
        if not kept.model:
            return kept.answer == without_model(evidence)
        if evidence.verdict == "sure":
            return False
        if {entry.ref: entry.version for entry in self._entries(kept.answer)} != kept.cited:
            return False
        return not any(
            _has_news(evidence if query == question else gather(self._search, query), seen)
            for query, seen in kept.seen.items()
        )

    def _served(self, kept: CachedAnswer, question: str) -> Answer:
        self._note_use(kept.answer)
        return replace(kept.answer, tier=EXACT if kept.question == question else EQUIVALENT)

    def _note_use(self, answer: Answer) -> None:
        if answer.confident:
            self._search.entries.library.note_use(self._entries(answer))

    def _entries(self, answer: Answer) -> list[Entry]:
        return self._search.entries.among(list(filter(names_entry, answer.refs)))

    def _runs_version(self) -> str:
        """Return a version that is the same in every process. The catalogue's own is one connection's alone."""
        if not self._search.has_runs():
            return ""
        catalogue, scope = self._search.store.catalogue, self._search.scope
        version, known = catalogue.version(), self._runs.get(scope)
        if known is None or known[0] != version:
            heads = sorted(head[:2] for head in catalogue.heads(scope.users or None))
            known = version, hashlib.blake2b(repr(heads).encode()).hexdigest()[:16]
            self._runs.clear()
            self._runs[scope] = known
        return known[1]


def _checked(question: object) -> str:
    """Return the question with its secrets masked, before it reaches the cache or a model."""
    if not isinstance(question, str) or not question.strip():
        raise ClewError("the question is empty; ask one in a sentence")
    if len(question) > QUESTION_LENGTH:
        raise ClewError(f"the question is over {QUESTION_LENGTH:,} characters; shorten it, or use `recall`")
    return squeeze(mask(encodable(question)))


def _has_news(evidence: Evidence, seen: dict[str, str]) -> bool:
    """Return whether a hit is new. Any step speaks to the question, but an entry may merely share a word."""
    best = max((hit.score for hit in evidence.hits if hit.kind == ENTRY), default=0)
    rivals = (hit for hit in evidence.hits if hit.kind != ENTRY or hit.score >= RIVAL * best)
    return any(seen.get(hit.ref) != evidence.version(hit) for hit in rivals)


class _Ask(Struct):
    question: Annotated[str, Meta(description="One question, in a sentence that makes sense on its own.")]


def asking_tool(ask: Callable[[str], Answer]) -> Tool:
    return Tool("memory_ask", read_prompt(__package__, "ask_tool"), _Ask, lambda given: _told(ask(given.question)))


def _told(answer: Answer) -> str:
    if not answer.covered:
        return answer.text
    rows = [
        answer.notice and f"No model's answer was used: {answer.notice}",
        "" if answer.confident else "Nothing in memory surely answers that. The best evidence:",
        quote(clip(answer.text, ANSWER_LENGTH)),
        "From " + ", ".join(f"[{ref}]" for ref in answer.refs) if answer.refs else "",
    ]
    return "\n".join(filter(None, rows))


def gather(search: Search, question: str) -> Evidence:
    """Return what memory holds on a question. The runs are searched only if the library is not sure."""
    found, verdict = search.entries.search(question, ENTRIES)
    steps = _stating(search, question) if verdict != "sure" and search.has_runs() else []
    if verdict == "absent":
        found, verdict = [], "unsure" if steps else "absent"
    hits = joined(found, steps)
    if verdict == "sure":
        hits.sort(key=lambda hit: hit.ref != found[0].entry.ref)
    return Evidence(verdict, hits, {item.entry.ref: item.entry for item in found})


def without_model(evidence: Evidence) -> Answer:
    if evidence.verdict == "absent":
        return Answer(NOT_IN_MEMORY, DIRECT, covered=False)
    if evidence.verdict == "sure":
        return Answer(evidence.hits[0].text, DIRECT, (evidence.hits[0].ref,))
    hits = leading(evidence.hits, OFFERED)
    text = hits[0].text if len(hits) == 1 else "\n\n".join(f"[{hit.ref}] {hit.text}" for hit in hits)
    return Answer(text, DIRECT, tuple(hit.ref for hit in hits), confident=False)


def leading(hits: list[Hit], count: int, near: float = NEAR_BEST) -> list[Hit]:
    """Return the first hits that still hold, with both the best entry and the best step: their scores differ."""
    current = [hit for hit in hits if not hit.superseded_by] or hits
    best = {hit.kind == ENTRY: hit for hit in reversed(current)}
    others = [hit for hit in current if hit not in best.values() and hit.score >= near * best[hit.kind == ENTRY].score]
    chosen = [*best.values(), *others][:count]
    return [hit for hit in current if hit in chosen]


def _stating(search: Search, question: str) -> list[Hit]:
    """Return the steps that hold most of a question's words."""
    if not (within := seen_by(search.scope, Filter(()))):
        return []

    def work() -> list[RankedStep]:
        query = search.step_index.read(" ".join(word for word in question.split() if not _is_light(word)), within)
        if query.coverage(query.text, strict=True) < STATED:  # no run has so much as the words
            return []
        matches = search.step_index.match(query, within)
        asked = {one.place: one.text for one, _ in matches.words if one.kind == "user" and _QUESTION.search(one.text)}
        return [
            item
            for item in rank(query, matches)[:STEPS_READ]
            if _states(item.passage, asked.get((item.passage.source, item.passage.step - 1), ""), query, question)
        ]

    ranked = [item for item in search.step_index.search(work) if search.is_seen(item.passage.ref)]
    return as_hits(ranked)[:STEPS]


def _states(passage: Passage, asked: str, query: Query, question: str) -> bool:
    """Return whether it does. A reply holds the words of what it replies to; a call that asks the same, nothing."""
    if passage.kind == "system" or (passage.kind == "call" and question.casefold() in passage.text.casefold()):
        return False
    stated = [sentence for sentence in sentences(passage.text) if not _QUESTION.search(sentence)]
    text = " ".join([asked if passage.kind == "agent" else "", *stated])
    held, share = set(terms(text)), query.coverage(text, strict=True)
    enough = share >= (STATED if len(query.weights.keys() & held) > 1 else 1)
    return bool(stated) and enough and not are_siblings(set(terms(question)), held)


def _is_light(word: str) -> bool:
    return bool(found := terms(word)) and _LIGHT.issuperset(found)
