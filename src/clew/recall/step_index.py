"""The indexes of steps: that of a whole store, and that of one run, which is held in memory."""

import heapq
import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from clew.models.encoders import Encoded
from clew.recall.passages import passages
from clew.recall.ranking import SHORTLIST, TOLD_WITHIN, Matches, Query, read_query
from clew.store.index import Filter, Index, IndexedSource, Passage, Scored, Statistics, StepPlace, in_one_generation
from clew.store.interfaces import Cache, Diagnosis, Lock
from clew.store.overview import removals
from clew.store.refs import number_of, run_of
from clew.store.step import Step
from clew.store.store import Store
from clew.store.views import Follower, Update
from clew.words import rarity, terms

QUICK_BYTES = 300_000  # of runs, that are indexed at a go when a request may be waiting
QUICK_PASSAGES = 1500  # about as many as those hold at most
ENOUGH = SHORTLIST // 4  # matches, below which there are no more to be found
T = TypeVar("T")

POSTINGS_READ = 600  # of one term, the latest: rare terms find the passage, so a search costs the same in any run
SATURATION, LENGTH_EFFECT = 1.2, 0.75  # BM25's k1 and b, as in the store's index, so that one ranker serves both


class StepIndex:
    """A `quick` one indexes a little at a time, and never waits for another writer."""

    name = Cache.STEPS

    def __init__(self, store: Store, *, quick: bool = False) -> None:
        self._store, self._quick = store, quick
        self.index = store.index(self.name)
        self._followers: dict[str, Follower] = {}  # the one for the index's present generation

    def search(self, work: Callable[[], T], but: Collection[str] = ()) -> T:
        """Catch up with all runs `but` these, and then do some work on the index."""

        def attempt(generation: str) -> T:
            self._catch_up(generation, but)
            return work()

        return in_one_generation(self.index, attempt)

    def sync(self) -> bool:
        """Make steps findable by words, and return whether all of them are."""
        return in_one_generation(self.index, self._catch_up)

    def purge(self) -> None:
        if self.index.exists():
            in_one_generation(self.index, lambda generation: self._follower(generation).drop_lost())
            with self._store.locks.hold(Lock.STEPS, math.inf):
                self.index.purge()

    def check(self) -> Iterator[Diagnosis]:
        return self.index.check()

    def close(self) -> None:
        self.index.close()

    def read(self, text: str, within: Filter) -> Query:
        return read_query(text, partial(self.index.statistics, users=within.users))

    def match(self, query: Query, within: Filter, encode: Callable[[], Encoded | None] = lambda: None) -> Matches:
        by_words = self.index.by_words(query.weights, within, SHORTLIST)
        if query.period:
            since, until = query.period.start, query.period.end + (TOLD_WITHIN if query.weights else 0)
            dated = within._replace(since=max(since, within.since or since), until=min(until, within.until or until))
            if len(by_words) >= ENOUGH:  # matches from the days named may lie further down
                by_words = list(dict(by_words + self.index.by_words(query.weights, dated, SHORTLIST)).items())
            elif not by_words:  # the date is all there is to go by
                spoken = dated._replace(kinds=within.kinds or ("user", "agent"))
                by_words = [(passage, 1.0) for passage in self.index.latest(spoken, SHORTLIST)]
        firsts = partial(self.index.firsts, within=within)
        if not (encoded := encode()):
            return Matches(by_words, [], firsts)
        by_meaning = self.index.by_vector(*encoded, within, SHORTLIST)
        return Matches(by_words, by_meaning, firsts, lambda some: some - self.index.cosines(*encoded, some).keys())

    def _catch_up(self, generation: str, but: Collection[str] = ()) -> bool:
        budget, limit, wait = (QUICK_BYTES, QUICK_PASSAGES, 0) if self._quick else (math.inf, None, math.inf)
        is_read = self._follower(generation).catch_up(budget, but=but, wait=not self._quick)
        if not (is_committed := self.index.state().is_committed):
            with suppress(TimeoutError), self._store.locks.hold(Lock.STEPS, wait):
                is_committed = self.index.commit(limit)
        return is_read and is_committed

    def _follower(self, generation: str) -> Follower:
        if not (follower := self._followers.get(generation)):
            follower = Follower(self._store, _Feed(self.index, generation), Lock.STEPS)
            self._followers = {generation: follower}
        return follower


class _Feed(NamedTuple):
    """Writes what the follower reads to one generation of the index."""

    steps: Index
    generation: str

    def bookmarks(self) -> Mapping[str, str]:
        return self.steps.versions()

    def apply(self, updates: Iterable[Update]) -> None:
        has_lost = False
        for update in updates:
            run = IndexedSource(update.run, update.user, update.bookmark or "")
            if update.bookmark is None:
                self.steps.replace(self.generation, [], gone=[update.run])
            else:
                removed = removals(update.records).items()
                self.steps.hide({(run_of(ref), number_of(ref)): is_removed for ref, is_removed in removed})
                write = self.steps.replace if update.restarted else self.steps.extend
                write(self.generation, [(run, _passages_in(update))])
            has_lost |= update.restarted or update.bookmark is None
        if has_lost:  # perhaps by hand, and then nothing else would remove its words
            self.steps.purge()


def _passages_in(update: Update) -> list[Passage]:
    steps = () if update.start and update.start.aside else update.records
    return [passage for step in steps if isinstance(step, Step) and not step.forgotten for passage in passages(step)]


class RunIndex:
    def __init__(self) -> None:
        self._passages: list[Passage] = []
        self._positions = array("I")  # of each passage's step
        self._lengths = array("I")
        self._length = 0
        self._firsts: dict[StepPlace, Passage] = {}
        self._postings: defaultdict[str, array[int]] = defaultdict(lambda: array("I"))
        self._speakers: set[str] = set()

    def add(self, step: Step, position: int) -> None:
        for passage in passages(step):
            held = terms(passage.text)
            for term in set(held):
                self._postings[term].append(len(self._passages))
            self._passages.append(passage)
            self._positions.append(position)
            self._lengths.append(len(held))
            self._length += len(held)
            self._firsts.setdefault(passage.place, passage)
            self._speakers.add(passage.speaker)

    def holders(self, term: str) -> int:
        return len(self._postings.get(term, ()))

    def rarity(self, term: str) -> float:
        return rarity(self.holders(term), len(self._passages))

    def read(self, text: str, before: int) -> Query:
        """Read a query about the steps before a position. A term that only later ones hold counts as unknown."""

        def statistics(wanted: Collection[str]) -> Statistics:
            said = (
                term for term in wanted if term in self._postings and self._positions[self._postings[term][0]] < before
            )
            latest = self._passages[-1].time if self._passages else 0
            return Statistics(len(self._passages), {term: self.holders(term) for term in said}, self._speakers, latest)

        return read_query(text, statistics)

    def search(self, query: Query, before: int) -> Scored:
        """Search by BM25. A term counts once in a passage, since output repeats words without saying more."""
        sums: defaultdict[int, float] = defaultdict(float)
        for term, weight in query.weights.items():
            for number in self._postings[term][-POSTINGS_READ:]:
                sums[number] += weight
        typical = self._length / max(len(self._passages), 1)
        scores = {
            number: weight
            * (SATURATION + 1)
            / (1 + SATURATION * (1 + LENGTH_EFFECT * (self._lengths[number] / typical - 1)))
            for number, weight in sums.items()
            if self._positions[number] < before
        }
        best = heapq.nlargest(SHORTLIST, scores, key=lambda number: (scores[number], number))
        return [(self._passages[number], scores[number]) for number in best]

    def first_passages(self, places: set[StepPlace]) -> Iterator[Passage]:
        return (self._firsts[place] for place in places if place in self._firsts)
