"""Answering a question by the cheapest tier that can, and knowing when a kept answer still holds."""

import hashlib
from collections.abc import Callable
from copy import copy
from datetime import date
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from clew.answers.answer import EQUIVALENT, EXACT, Answer
from clew.answers.cache import Cache, Kept
from clew.answers.evidence import Evidence, gather, without_model
from clew.errors import BadOutput, ClewError, ModelUnavailable, OverBudget
from clew.library.entry import Entry
from clew.library.paths import names_entry
from clew.recall.dates import period_in
from clew.recall.hits import ENTRY
from clew.recall.search import Search
from clew.trace.masking import mask
from clew.trace.users import Scope
from clew.words import encodable, squeeze

if TYPE_CHECKING:
    from clew.llm.model import Llm

QUESTION_LENGTH = 2000  # characters
RIVAL = 0.25  # of the best entry's score, at which a new or edited one may change a model's answer


class Asker:
    """Safe to share between threads. `llm` is called only when there is something for a model to do."""

    def __init__(self, search: Search, llm: "Callable[[], Llm | None]") -> None:
        self._search, self._llm = search, llm
        self._shelf, self._traces = search.shelf, search.archive.traces
        self._cache = Cache(self._traces.store, self._shelf.library.cache)
        self._runs: dict[Scope, tuple[object, str]] = {}  # of the latest caller

    def within(self, scope: Scope) -> Self:
        """Return a view that answers from what a caller may see, and from answers that were given to that caller."""
        view = copy(self)
        view._search = self._search.within(scope)
        view._shelf = view._search.shelf
        return view

    def ask(self, question: str) -> Answer:
        question = _checked(question)
        if not (self._shelf.exists() or self._search.has_runs()):
            return without_model(Evidence("absent", [], {}))
        # Versions are taken before searching, so that a write which comes meanwhile is noticed the next time.
        library = self._shelf.version()
        earlier = [kept for kept in self._cache.get(self._shelf.scope, question) if self._is_usable(kept)]
        for kept in earlier:
            if kept.library == library and (kept.runs is None or kept.runs == self._runs_version()):
                return self._served(kept, question)
        before, evidence = self._runs_version(), gather(self._search, question)
        runs = None if evidence.verdict == "sure" else before
        for kept in earlier:
            if self._still_holds(kept, question, evidence):
                self._cache.put(self._shelf.scope, replace(kept, library=library, runs=runs))
                return self._served(kept, question)
        day = date.today().isoformat() if period_in(question, date.today(), date.today()) else ""
        kept = Kept(question, without_model(evidence), library, runs, day)
        if evidence.verdict == "unsure":
            try:
                kept = self._with_model(kept, evidence)
            except (ModelUnavailable, BadOutput, OverBudget) as error:
                return replace(kept.answer, notice=str(error))
        self._cache.put(self._shelf.scope, kept)
        self._note_use(kept.answer)
        return kept.answer

    def clear(self) -> None:
        self._cache.clear()

    def close(self) -> None:
        self._cache.close()

    def _with_model(self, kept: Kept, evidence: Evidence) -> Kept:
        if (llm := self._llm()) is None:
            return kept
        from clew.answers.inquiry import Inquiry

        inquiry = Inquiry(llm.on_behalf(self._shelf.scope.user), self._search, kept.question, evidence)
        answer = inquiry.answer()
        searches = {query: gather(self._search, query) for query in inquiry.queries} | {kept.question: evidence}
        seen = {query: {hit.ref: found.version(hit) for hit in found.hits} for query, found in searches.items()}
        cited = {ref: inquiry.entries[ref].version for ref in answer.refs if ref in inquiry.entries}
        return replace(kept, answer=answer, model=llm.name, cited=cited, seen=seen)

    def _is_usable(self, kept: Kept) -> bool:
        """Not if a step behind it has gone, nor if it is mere evidence or another model's and a model can be asked."""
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

    def _still_holds(self, kept: Kept, question: str, evidence: Evidence) -> bool:
        """After a write. A model's answer does if what it cites is as it was, and its searches find nothing new."""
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

    def _served(self, kept: Kept, question: str) -> Answer:
        self._note_use(kept.answer)
        return replace(kept.answer, tier=EXACT if kept.question == question else EQUIVALENT)

    def _note_use(self, answer: Answer) -> None:
        if answer.confident:
            self._shelf.library.note_use(self._entries(answer))

    def _entries(self, answer: Answer) -> list[Entry]:
        refs = list(filter(names_entry, answer.refs))
        return self._shelf.library.read(lambda listing: listing.among(refs)) if refs else []

    def _runs_version(self) -> str:
        """The same in every process. The catalogue's own version is quick to get, but one connection's alone."""
        if not self._search.has_runs():
            return ""
        catalogue, scope = self._traces.catalogue, self._shelf.scope
        version, known = catalogue.version(), self._runs.get(scope)
        if known is None or known[0] != version:
            sizes = sorted(catalogue.sizes(scope.users or None).items())
            known = version, hashlib.blake2b(repr(sizes).encode()).hexdigest()[:16]
            self._runs.clear()
            self._runs[scope] = known
        return known[1]


def _checked(question: object) -> str:
    """Secrets are masked before the question reaches the cache or a model."""
    if not isinstance(question, str) or not question.strip():
        raise ClewError("the question is empty; ask one in a sentence")
    if len(question) > QUESTION_LENGTH:
        raise ClewError(f"the question is over {QUESTION_LENGTH:,} characters; shorten it, or use `recall`")
    return squeeze(mask(encodable(question)))


def _has_news(evidence: Evidence, seen: dict[str, str]) -> bool:
    """Steps are in the evidence only if they speak to the question; entries may merely share a word with it."""
    best = max((hit.score for hit in evidence.hits if hit.kind == ENTRY), default=0)
    rivals = (hit for hit in evidence.hits if hit.kind != ENTRY or hit.score >= RIVAL * best)
    return any(seen.get(hit.ref) != evidence.version(hit) for hit in rivals)
