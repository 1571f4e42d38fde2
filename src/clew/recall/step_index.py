"""The index of all of a store's steps: feeding it from the runs, and matching a query in it."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from clew.models.encoders import Encoded
from clew.recall.passages import passages
from clew.recall.query import Query, read_query
from clew.recall.ranking import SHORTLIST, TOLD_WITHIN, Matches
from clew.store.index import Filter, Index, IndexedSource, Passage, in_one_generation
from clew.store.interfaces import Cache, Diagnosis, Lock
from clew.store.overview import removals
from clew.store.refs import number_of, run_of
from clew.store.step import Step
from clew.store.store import Store
from clew.store.views import Follower, Update

QUICK_BYTES = 300_000  # of runs, that are indexed at a go when a request may be waiting
QUICK_PASSAGES = 1500  # about as many as those hold at most
ENOUGH = SHORTLIST // 4  # matches, below which there are no more to be found
T = TypeVar("T")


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
