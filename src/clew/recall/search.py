"""Recall across a store's runs and its library, for whoever asks."""

import os
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Self

from clew.ledger.speakers import readable
from clew.models.encoders import Models
from clew.recall.archive import Archive
from clew.recall.episodes import load_episode
from clew.recall.hits import COMPARED, ENTRY, Hit, as_hits
from clew.recall.passages import Passage
from clew.recall.query import QUERY_LENGTH, Filter
from clew.recall.ranking import NAMED, Ranked, in_order, rank, weigh
from clew.recall.shelf import Shelf
from clew.store.overview import in_full
from clew.store.refs import mentions, number_of, run_of
from clew.store.traces import Traces
from clew.store.users import Scope
from clew.words import terms

if TYPE_CHECKING:
    from clew.models.encoders import Reranker
    from clew.recall.indexes import Indexes


RERANKED = 30  # first hits that the cross-encoder reads
RERANK_SECONDS = 2.0  # after which the rest keep their places
EPISODES_PER_HIT = 2  # runs whose episodes are compared, for each that is wanted
BESIDE_STEP = 1  # other terms in a query that asks for "step N"; with more, it is a step of some plan or build
_STEP = re.compile(r"\bstep #?(\d{1,9})\b", re.IGNORECASE)


class Search:
    def __init__(self, traces: Traces, models: Models) -> None:
        self.archive = Archive(traces)
        self.shelf = Shelf(traces.store, models)
        self.models = models
        self._traces = traces

    @property
    def scope(self) -> Scope:
        return self.shelf.scope

    def within(self, scope: Scope) -> Self:
        """Return a view of the same indexes that finds only what a caller may see."""
        view = copy(self)
        view.shelf = self.shelf.within(scope)
        return view

    def is_seen(self, ref: str) -> bool:
        """Whether a step's run exists, and the step may be shown."""
        return self.scope.sees(self._traces.store, ref)

    def steps(self, text: str, count: int, within: Filter, *, deep: bool) -> list[Hit]:
        """Steps and entries together, each once, after those that the query names."""
        text, named, ranked = text[:QUERY_LENGTH], [], []
        if ENTRY not in within.kinds and self.has_runs() and (seen := within.seen_by(self.scope)):
            ranked = as_hits(self._ranked(text, count, seen, deep)[: max(count, COMPARED)])
            named = list(self._opened(text, seen))
        if not within.runs and (ENTRY in within.kinds or not within.kinds) and self.shelf.exists():
            from clew.recall.entries.search import found_in, joined, named_in

            ranked = joined(found_in(self.shelf, text, max(count, COMPARED), within), ranked)
            named += named_in(self.shelf, text, within)
        opened = {hit.ref: hit for hit in named}
        return [*opened.values(), *(hit for hit in ranked if hit.ref not in opened)][:count]

    def episodes(self, text: str, count: int, within: Filter, *, deep: bool) -> list[Hit]:
        """Runs by their best step, and by how much of the query their episode holds."""
        if not self.has_runs() or not (seen := within.seen_by(self.scope)):
            return []
        best: dict[str, float] = {}
        for item in self._ranked(text, count, seen, deep):
            best.setdefault(item.passage.run, item.chance)
        query, store = self.archive.use(lambda indexes: indexes.read(text, seen)), self._traces.store
        whole = (run for run in list(best)[: EPISODES_PER_HIT * count] if self.scope.sees_run(store, run))
        episodes = [load_episode(store, run) for run in whole]
        scores = [round((best[episode.run] + query.coverage(episode.text)) / 2, 4) for episode in episodes]
        hits = [Hit(e.run, e.text, score, "episode", e.time) for e, score in zip(episodes, scores, strict=True)]
        return sorted(hits, key=lambda hit: -hit.score)[:count]

    def has_runs(self) -> bool:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._traces.store.runs) as files:
            return any(file.name.endswith(".jsonl") for file in files)
        self._traces.store.check_in_place()
        return False

    def close(self) -> None:
        self.shelf.close()
        self.archive.close()

    def _ranked(self, text: str, count: int, within: Filter, deep: bool) -> list[Ranked]:
        pool = ThreadPoolExecutor(1)  # the query is encoded while its words are looked up
        encoding = pool.submit(self.models.encode, text[:QUERY_LENGTH], quietly=False)
        pool.shutdown(wait=False)

        def work(indexes: "Indexes") -> list[Ranked]:
            query = indexes.read(text, within)
            return rank(query, indexes.match(query, within, encoding.result), count)

        self.archive.catch_up()
        ranked = self.archive.use(work)
        if not all(map(self._traces.exists, {item.passage.run for item in ranked})):
            self._traces.catalogue.close()  # someone deleted a trace; the catalogue sees that as it opens
            self.archive.close()
            self.archive.catch_up()
            ranked = self.archive.use(work)
        if self.scope.runs:  # of a run that it forked from, it sees only the steps that it inherits
            ranked = [item for item in ranked if self.is_seen(item.passage.ref)]
        return (self.models.reranker.use(partial(rerank, text, ranked)) if deep else None) or ranked

    def _opened(self, text: str, within: Filter) -> Iterator[Hit]:
        """Refs in the query; and "step 124" of the run that it names, else of the latest run that is long enough."""
        refs = (in_full(self._traces.store, one.ref) for one in mentions(text, next(iter(within.runs), "-")))
        wanted = [((run_of(ref),), number_of(ref)) for ref in refs if self._traces.exists(run_of(ref))]
        places: list[tuple[tuple[str, ...], int]] = [place for place in wanted if _allows(within, *place[0])]
        for number in _STEP.findall(text):
            named = tuple(within.runs or filter(self._traces.exists, re.findall(r"[\w.-]*\w", text)))
            if named or len(terms(_STEP.sub("", text))) <= BESIDE_STEP:
                places.append((named, int(number)))
        for runs, number in places:
            passage = self.archive.use(partial(_find, number, replace(within, runs=runs)))
            if passage and self.is_seen(passage.ref) and (step := self._traces.step(passage.ref)):
                yield Hit(step.ref, readable(step), 1.0, passage.kind, step.time, why=NAMED)


def rerank(text: str, ranked: list[Ranked], reranker: "Reranker") -> list[Ranked]:
    deadline, read = time.monotonic() + RERANK_SECONDS, []
    for item in ranked[:RERANKED]:
        features = {"constant": 1, "odds": item.odds, "logit": reranker.score(text, item.passage.spoken)}
        read.append(Ranked(item.passage, weigh(features, "deep"), features, "deep"))
        if time.monotonic() > deadline:
            break
    lowest = min((item.odds for item in read), default=0)
    return in_order(read) + [item._replace(odds=min(item.odds, lowest)) for item in ranked[len(read) :]]


def _allows(within: Filter, run: str) -> bool:
    return not within.runs or run in within.runs


def _find(step: int, within: Filter, indexes: "Indexes") -> Passage | None:
    return next(iter(indexes.table.latest(within, 1, step)), None)
