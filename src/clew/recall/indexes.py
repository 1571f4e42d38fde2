"""The store's table, word index and vectors together: keeping them up with the traces, and matching a query."""

import math
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from clew.recall.passages import Passage, Place, Scored, passages
from clew.recall.query import Filter, Query, read_query
from clew.recall.ranking import SHORTLIST, TOLD_WITHIN, Matches
from clew.recall.table import Table
from clew.recall.word_index import WordIndex
from clew.store.files.runs import Log, first_record
from clew.store.files.sqlite import Corrupt
from clew.store.index.vectors import Floats, Vectors
from clew.store.overview import removals
from clew.store.records import NOBODY
from clew.store.step import Step
from clew.store.store import Store

COPIES = 4  # of one text in a shortlist; a prompt that every run repeats would otherwise fill it
ENOUGH = SHORTLIST // 4
FETCHES = (SHORTLIST + 50, 12 * SHORTLIST)  # the second is for when copies and ties leave too few
ROW_BYTES = 200  # of a trace for each row, at a low guess: what holds the word index to a budget
Encoded = tuple[str, Floats]  # an encoder's name, and its vector for a query
Rows = list[tuple[int, float]]


class Indexes:
    """Made, and written to, under the index's lock."""

    def __init__(self, store: Store, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._store = store
        self.table = Table(folder / "passages.sqlite")
        self.folder = folder / self.table.generation
        self.words = WordIndex(self.folder / "words")
        self._vectors: dict[str, Vectors] = {}
        self.closed = False

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.table.close()
            self.words.close()
            self._vectors.clear()

    def vectors(self, encoder: str) -> Vectors:
        return self._vectors.get(encoder) or self._vectors.setdefault(encoder, Vectors(self.folder, encoder))

    def unread(self, sizes: dict[str, int], but_runs: Collection[str]) -> list[str]:
        """The runs whose traces have grown beyond what is in the table."""
        places = self.table.places()
        return [run for run, size in sizes.items() if size > places.get(run, (0, 0))[0] and run not in but_runs]

    def outdated(self, sizes: dict[str, int]) -> list[str]:
        """The runs whose traces were deleted or written anew. One that was read to its given size is not looked at."""
        places = ((run, place) for run, place in self.table.places().items() if place[0] != sizes.get(run, 0))
        return [run for run, place in places if Log(self._store.trace_file(run), *place).lost]

    def take_in(self, runs: list[str], budget: float) -> bool:
        """Index about `budget` bytes of these runs, and say whether that was all."""
        places, rows = self.table.places(), None if budget == math.inf else int(budget / ROW_BYTES)
        for run in runs:
            if budget > 0:
                start, edition = places.get(run, (0, 0))
                log = Log(self._store.trace_file(run), start, edition)
                read = read_passages(log, start + budget)
                if log.offset:  # or it has just been deleted
                    self.table.add(run, *read, log)
                budget -= log.offset - start
        self.words.reload()
        if len(self.words) > len(self.table):
            raise Corrupt("the word index is ahead of its table")
        if len(self.words) < len(self.table):
            self.words.add(islice(self.table.since(len(self.words)), rows))
        return budget > 0 and len(self.words) == len(self.table)

    def read(self, text: str, within: Filter) -> Query:
        return read_query(text, *self.counts(within), self.table.speakers(), self.table.latest_time())

    def counts(self, within: Filter) -> tuple[Callable[[str], int], int]:
        """How many passages hold a term, and how many there are. A word is no commoner for other users' having it."""
        users = self._needed(within).users
        return partial(self.words.holders, users=users), self.words.size(users)

    def match(self, query: Query, within: Filter, encode: Callable[[], Encoded | None] = lambda: None) -> Matches:
        """Its `first_passages` reads the table, so it must be used before the archive is let go of."""
        seen: dict[Passage, int] = {}
        within = self._needed(within)

        def get(rows: Collection[int]) -> dict[int, Passage]:
            found = self.table.get(rows, standing=True)
            seen.update({passage: row for row, passage in found.items()})
            return found

        def firsts(places: set[Place]) -> Collection[Passage]:
            return get(self.table.firsts(places, within)).values()

        by_words = _shortlist(partial(self.words.search, query.weights, within), get) if query.weights else []
        if query.period:
            since, until = query.period.start, query.period.end + (TOLD_WITHIN if query.weights else 0)
            dated = replace(within, since=max(since, within.since or since), until=min(until, within.until or until))
            if len(by_words) >= ENOUGH:  # matches from the days named may lie further down
                by_words += _shortlist(partial(self.words.search, query.weights, dated), get)
            elif not by_words:  # the date is all there is to go by
                spoken = replace(dated, kinds=within.kinds or ("user", "agent"))
                by_words = [(passage, 1.0) for passage in self.table.latest(spoken, SHORTLIST)]
        encoded = encode()
        scales = self.vectors(encoded[0]).scales(len(self.table)) if encoded else np.zeros(0, np.float32)
        by_meaning = _shortlist(self._nearest(*encoded, scales, within), get) if encoded else []

        def is_embedded(passage: Passage) -> bool:
            return passage not in seen or (seen[passage] < len(scales) and bool(scales[seen[passage]]))

        return Matches(list(dict(by_words).items()), by_meaning, firsts, is_embedded)

    def _needed(self, within: Filter) -> Filter:
        """Most stores have one user, and a search with no limits is quicker."""
        return replace(within, users=()) if within.users and self.table.has_only(within.users) else within

    def _nearest(self, encoder: str, vector: Floats, scales: Floats, within: Filter) -> Callable[[int], Rows]:
        allowed = None
        if replace(within, but_runs=()) != Filter():
            allowed = self.table.rows(within)
        elif within.but_runs:  # far fewer rows are barred than allowed
            scales = scales.copy()
            scales[[row for row in self.table.rows(Filter(runs=within.but_runs)) if row < len(scales)]] = 0
        nearest = self.vectors(encoder).nearest(vector, scales, allowed, FETCHES[-1])
        return lambda limit: nearest[:limit]


def _shortlist(search: Callable[[int], Rows], get: Callable[[Collection[int]], dict[int, Passage]]) -> Scored:
    """The best passages, in an order that does not depend on the order in which they were indexed."""
    for limit in FETCHES:
        # The last digits of a score depend on the order of a sum.
        scores = {row: float(f"{score:.5g}") for row, score in search(limit)}
        scored = [(passage, scores[row]) for row, passage in get(scores).items()]
        scored.sort(key=lambda pair: (-pair[1], -pair[0].time, pair[0]))
        whole = len(scores) < limit
        if not whole and scored and limit != FETCHES[-1]:  # which of the last ties came is chance, so none counts
            scored = [pair for pair in scored if pair[1] > scored[-1][1]]
        copies: Counter[str] = Counter()
        kept = []
        for passage, score in scored:
            copies[passage.text] += 1
            if copies[passage.text] <= COPIES:
                kept.append((passage, score))
        if whole or len(kept) >= ENOUGH:
            break
    return kept[:SHORTLIST]


def read_passages(log: Log, until: float = math.inf) -> tuple[str, list[Passage], dict[str, bool]]:
    """Return a run's user, and the passages and `removals` that its log has not yielded yet, up to an offset."""
    found: list[Passage] = []
    removed: dict[str, bool] = {}
    for record in log.read():
        found += passages(record) if isinstance(record, Step) and not record.forgotten else []
        removed |= removals([record])
        if log.offset >= until:
            break
    start = first_record(log.path)
    return start.user if start else NOBODY, [] if start and start.aside else found, removed
