"""Recall across a store's runs."""

import re
import time
from collections.abc import Collection, Iterator
from functools import partial
from typing import TYPE_CHECKING

from clew.ledger.episode import Episode
from clew.recall.archive import Archive
from clew.recall.episodes import load_episode, related_runs
from clew.recall.hits import Hit, as_hits
from clew.recall.loading import Models
from clew.recall.passages import passages
from clew.recall.query import QUERY_LENGTH, Filter, Query
from clew.recall.ranking import Matches, Ranked, in_order, rank, weigh
from clew.trace.refs import mentions
from clew.trace.step import Step
from clew.trace.traces import Traces

if TYPE_CHECKING:
    from clew.models.encoders import Reranker
    from clew.recall.indexes import Indexes

RERANKED = 30  # first hits that the cross-encoder reads
RERANK_SECONDS = 2.0  # after which the rest keep their places
EPISODES_PER_HIT = 2  # runs whose episodes are compared, for each that is wanted
_STEP = re.compile(r"\bstep #?(\d{1,9})\b", re.IGNORECASE)


class Search:
    def __init__(self, traces: Traces) -> None:
        self.archive = Archive(traces)
        self.models = Models(traces.store.settings)
        self._traces = traces

    def recall(self, text: str, count: int, within: Filter, *, deep: bool) -> list[Hit]:
        self.archive.catch_up()
        ranked = rank(*self.match(text, within, quietly=False))
        if deep:
            ranked = self.models.reranker.use(partial(rerank, text, ranked)) or ranked
        opened = [hit for step in self._named_steps(text, within) if (hit := _whole(step))]
        return (opened + [hit for hit in as_hits(ranked[:count]) if all(hit.ref != o.ref for o in opened)])[:count]

    def recall_episodes(self, text: str, count: int, within: Filter) -> list[Hit]:
        """Runs by their best step, and by how much of the query their episode holds."""
        self.archive.catch_up()
        query, matches = self.match(text, within, quietly=False)
        best: dict[str, float] = {}
        for item in rank(query, matches):
            best.setdefault(item.passage.run, item.chance)
        episodes = [self.episode(run) for run in list(best)[: EPISODES_PER_HIT * count]]
        scores = [round((best[episode.run] + query.coverage(episode.text)) / 2, 4) for episode in episodes]
        hits = [Hit(e.run, e.text, score, "episode", e.time) for e, score in zip(episodes, scores, strict=True)]
        return sorted(hits, key=lambda hit: -hit.score)[:count]

    def match(self, text: str, within: Filter, *, words: bool = True, quietly: bool = True) -> tuple[Query, Matches]:
        """What the indexes hold now. The encoder is left alone if it has no vectors and nobody needs to hear of it."""
        encoded = None
        if self.archive.has_vectors() or not quietly:
            encoded = self.models.encoder.use(lambda e: (e.name, e.query(text[:QUERY_LENGTH])), quietly=quietly)

        def work(indexes: "Indexes") -> tuple[Query, Matches]:
            query = indexes.read(text)
            matches = indexes.match(query, within, encoded, words=words)
            return query, matches._replace(
                first_passages=lambda p: self.archive.use(lambda _: matches.first_passages(p))
            )

        return self.archive.use(work)

    def earlier(self, own: Collection[str]) -> Filter | None:
        """A filter for the other runs, as far as they can be searched without delay; None if there are none."""
        if set(self._traces.catalogue.latest(None)) <= set(own):
            return None
        self.archive.catch_up(but_runs=own, quick=True)
        return Filter(but_runs=own)

    def related(self, task: str, within: Filter) -> Iterator[Episode]:
        return map(self.episode, self.archive.use(lambda indexes: related_runs(indexes, task, within)))

    def episode(self, run: str) -> Episode:
        return load_episode(self._traces.store, run)

    def _named_steps(self, text: str, within: Filter) -> Iterator[Step]:
        """Refs in the query; and "step 124" of the run that it names, else of the latest run that is long enough."""
        text = text[:QUERY_LENGTH]
        refs = [[mention.ref] for mention in mentions(text, next(iter(within.runs), "-"))]
        for number in _STEP.findall(text):
            named = [word for word in re.findall(r"[\w.-]*\w", text) if self._traces.exists(word)]
            runs = within.runs or named or self._traces.catalogue.latest(None)
            refs.append([f"{run}:{int(number)}" for run in runs])
        for choices in dict.fromkeys(map(tuple, refs)):
            if step := next(filter(None, map(self._traces.step, choices)), None):
                yield step


def rerank(text: str, ranked: list[Ranked], reranker: "Reranker") -> list[Ranked]:
    deadline, read = time.monotonic() + RERANK_SECONDS, []
    for item in ranked[:RERANKED]:
        features = {"constant": 1, "odds": item.odds, "logit": reranker.score(text, item.passage.spoken)}
        read.append(Ranked(item.passage, weigh(features, "deep")))
        if time.monotonic() > deadline:
            break
    lowest = min((item.odds for item in read), default=0)
    return in_order(read) + [item._replace(odds=min(item.odds, lowest)) for item in ranked[len(read) :]]


def _whole(step: Step) -> Hit | None:
    pieces = passages(step)
    return Hit(step.ref, step.full_text, 1.0, pieces[0].kind, step.time) if pieces else None
