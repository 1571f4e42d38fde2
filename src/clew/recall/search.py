"""Recall across a store's runs, their episodes and its library, for whoever asks."""

import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from datetime import date
from functools import cache, partial
from typing import TYPE_CHECKING, Self

import msgspec

from clew.errors import ClewError
from clew.ledger.episode import Episode, episode_of
from clew.ledger.speakers import readable
from clew.models.encoders import Models, Reranker
from clew.recall.hits import COMPARED, ENTRY, Hit, as_hits
from clew.recall.ranking import NAMED, QUERY_LENGTH, RankedStep, checked_filter, in_order, rank, seen_by
from clew.recall.step_index import StepIndex
from clew.store.index import Filter
from clew.store.interfaces import Among, Cache, View
from clew.store.overview import in_full
from clew.store.refs import mentions, number_of, run_of, safe_name
from clew.store.store import Store
from clew.store.trace import Trace
from clew.store.traces import Traces
from clew.store.users import EVERYTHING, Scope
from clew.words import terms

if TYPE_CHECKING:
    from clew.library.library import Library
    from clew.recall.entries.index import EntryIndex
    from clew.recall.entries.search import EntrySearch

RERANKED = 30  # first hits that the cross-encoder reads
RERANK_SECONDS = 2.0  # after which the rest keep their places
EPISODES_PER_HIT = 2  # runs whose episodes are compared, for each that is wanted
BESIDE_STEP = 1  # other terms in a query that asks for "step N"; with more, it is a step of some plan or build
_STEP = re.compile(r"\bstep #?(\d{1,9})\b", re.IGNORECASE)


def load_episode(store: Store, run: str) -> Episode:
    key, head = f"{safe_name(run)}.json", store.runs.head(run)
    version = head.version if head else ""
    with suppress(OSError, ValueError):  # it is only a cache
        known, episode = msgspec.json.decode(store.documents.get(Cache.EPISODES, key) or b"", type=tuple[str, Episode])
        if known == version:
            return episode
    trace = Trace(store, run)
    with trace.reading():
        episode = episode_of(trace)
    with suppress(OSError):
        store.documents.put(Cache.EPISODES, key, msgspec.json.encode((version, episode)))
        if store.runs.head(run) != head:  # something in it may have been forgotten meanwhile
            store.documents.put(Cache.EPISODES, key, None)
    return episode


class Search:
    """The two indexes, and what one caller may see of them. The library's code is loaded only if there is a library.

    A `quick` one indexes a little at a time, and never waits for another writer.
    """

    def __init__(
        self, traces: Traces, library: "Callable[[], Library]", models: Models, *, quick: bool = False
    ) -> None:
        self.traces, self.store, self.models, self.scope = traces, traces.store, models, EVERYTHING
        self.step_index = StepIndex(self.store, quick=quick)
        name = f"{Cache.ENTRIES}/{self.store.checkout}"
        self._indexes = self.step_index.index, (entries := self.store.index(name))

        def entry_index() -> "EntryIndex":
            from clew.recall.entries.index import EntryIndex

            return EntryIndex(name, entries, library(), quick=quick)

        self._entry_index = cache(entry_index)  # which the views of every scope share

    def within(self, scope: Scope) -> Self:
        """Return a view of the same indexes that finds only what a caller may see."""
        view = copy(self)
        view.scope = scope
        return view

    @property
    def entry_index(self) -> "EntryIndex":
        return self._entry_index()

    @property
    def entries(self) -> "EntrySearch":
        from clew.recall.entries.search import EntrySearch

        return EntrySearch(self.entry_index, self.models, self.scope)

    @property
    def views(self) -> list[View]:
        return [self.step_index, self.entry_index]

    def has_runs(self) -> bool:
        self.store.check_in_place()
        return self.store.exists() and bool(self.store.catalogue.latest(Among(None)))

    def is_seen(self, ref: str) -> bool:
        """Return whether a step's run exists, and the step may be shown."""
        return self.scope.sees(self.store, ref)

    def recall(
        self,
        query: str,
        count: int,
        *,
        deep: bool = False,
        run: str | None = None,
        kind: str | None = None,
        since: date | str | None = None,
        until: date | str | None = None,
    ) -> list[Hit]:
        """Return steps and entries together, each once, after those that the query names; or return episodes."""
        run, text = in_full(self.store, run) if run else run, query[:QUERY_LENGTH]
        within = checked_filter(run, kind, since, until)
        if run is not None and run not in self.scope.runs and not self.scope.sees_run(self.store, run):
            raise ClewError(f"there is no run {run!r}{self.scope.hint(self.store, 'runs')}")
        seen = seen_by(self.scope, within) if kind != ENTRY and self.has_runs() else None
        ranked = self._ranked(text, count, seen, deep) if seen else []
        if kind == "episode":
            return self._episodes(text, ranked, count, seen) if seen else []
        hits, named = as_hits(ranked[: max(count, COMPARED)]), list(self._opened(text, seen)) if seen else []
        if run is None and kind in (None, ENTRY) and self.store.has_library():
            hits = self.entries.beside(hits, text, max(count, COMPARED), within)
            named += self.entries.named_in(text, within)
        opened = {hit.ref: hit for hit in named}
        return [*opened.values(), *(hit for hit in hits if hit.ref not in opened)][:count]

    def close(self) -> None:
        for index in self._indexes:
            index.close()

    def _ranked(self, text: str, count: int, within: Filter, deep: bool) -> list[RankedStep]:
        pool = ThreadPoolExecutor(1)  # the query is encoded while its words are looked up
        encoding = pool.submit(self.models.encode, text, quietly=False)
        pool.shutdown(wait=False)

        def work() -> list[RankedStep]:
            query = self.step_index.read(text, within)
            return rank(query, self.step_index.match(query, within, encoding.result), count)

        ranked = self.step_index.search(work)
        if not all(map(self.store.runs.exists, {item.passage.source for item in ranked})):
            self.store.catalogue.sync()  # someone has deleted a run by hand
            ranked = self.step_index.search(work)
        if self.scope.runs:  # of a run that it forked from, it sees only the steps that it inherits
            ranked = [item for item in ranked if self.is_seen(item.passage.ref)]
        return (self.models.reranker.use(partial(rerank, text, ranked)) if deep else None) or ranked

    def _episodes(self, text: str, ranked: list[RankedStep], count: int, within: Filter) -> list[Hit]:
        """Rank runs by their best step, and by how much of the query their episode holds."""
        best: dict[str, float] = {}
        for item in ranked:
            best.setdefault(item.passage.source, item.chance)
        query, hits = self.step_index.read(text, within), []
        for run in filter(partial(self.scope.sees_run, self.store), list(best)[: EPISODES_PER_HIT * count]):
            episode = load_episode(self.store, run)
            score = round((best[run] + query.coverage(episode.text)) / 2, 4)
            hits.append(Hit(run, episode.text, score, "episode", episode.time))
        return sorted(hits, key=lambda hit: -hit.score)[:count]

    def _opened(self, text: str, within: Filter) -> Iterator[Hit]:
        """Open the refs in a query; and "step 124" of the run that it names, else of the latest that is long enough."""
        exists, only = self.store.runs.exists, within.sources
        refs = (in_full(self.store, one.ref) for one in mentions(text, next(iter(only), "-")))
        places = [([run], number_of(ref)) for ref in refs if exists(run := run_of(ref)) and (run in only or not only)]
        for number in _STEP.findall(text):
            runs = list(only or filter(exists, re.findall(r"[\w.-]*\w", text)))
            if runs or len(terms(_STEP.sub("", text))) <= BESIDE_STEP:
                places.append((runs, int(number)))
        for runs, number in places:
            for passage in self.step_index.index.latest(within._replace(sources=runs), 1, number):
                if self.is_seen(passage.ref) and (step := self.traces.step(passage.ref)):
                    yield Hit(step.ref, readable(step), 1.0, passage.kind, step.time, why=NAMED)


def rerank(
    text: str, ranked: list[RankedStep], reranker: Reranker, seconds: float = RERANK_SECONDS
) -> list[RankedStep]:
    deadline, read = time.monotonic() + seconds, []
    for item in ranked[:RERANKED]:
        features = {"constant": 1, "odds": item.odds, "logit": reranker.score(text, item.passage.spoken)}
        read.append(RankedStep.weighed(item.passage, features, "deep"))
        if time.monotonic() > deadline:
            break
    lowest = min((item.odds for item in read), default=0)
    return in_order(read) + [item._replace(odds=min(item.odds, lowest)) for item in ranked[len(read) :]]
