"""What earlier runs offer a window unasked."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cache, lru_cache
from itertools import groupby, islice
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar

from clew.errors import ClewError
from clew.ledger.episode import Episode
from clew.ledger.observation import Observation
from clew.ledger.revisions import Revisions
from clew.ledger.rules import Firmness, rules_in
from clew.models.encoders import Models
from clew.recall.archive import Archive
from clew.recall.episodes import load_episode
from clew.recall.hits import as_hits
from clew.recall.passages import Passage
from clew.recall.query import Filter, Query
from clew.recall.ranking import Matches, Ranked, rank
from clew.recall.shelf import Shelf
from clew.store.files.catalogue import Among
from clew.store.step import Step
from clew.store.traces import Traces
from clew.store.users import OWNERS, Scope
from clew.words import rarity, sentences, terms

if TYPE_CHECKING:
    from clew.library.entry import Entry
    from clew.recall.entries.search import Found
    from clew.recall.indexes import Encoded, Indexes


HITS_READ = 20
STRONG_HITS = 3
STRONG_COVERAGE = 0.7  # of a question or a short task, that one passage states
STRONG_RUNS = 3  # if more runs than this would answer, it is small talk or routine, and not one thing remembered
RARE_PASSAGES, RARE_SHARE = 12, 0.004  # a term is rare in up to that many passages, or in that share of them
SHORT_TASK = 600  # characters
RUNS_COMPARED, RUNS_BRIEFED = 5, 2
LEAST_TERMS = 3  # that two tasks share; fewer are shared by chance
SAME_GOAL = 0.5  # cosine of two tasks' terms, weighted by rarity
SAME_TASK = 0.98  # share of terms above which two tasks are one, and not two in one template
T = TypeVar("T")
logger = logging.getLogger("clew")


class Earlier:
    def __init__(self, traces: Traces, models: Models) -> None:
        self.traces = traces
        self.archive = Archive(traces, quick=True)
        self.shelf = Shelf(traces.store, models).within(OWNERS)
        self._models = models
        self._indexing = threading.Lock()
        self._told = threading.Event()

    @property
    def scope(self) -> Scope:
        return self.shelf.scope

    def within(self, scope: Scope) -> Self:
        """Return a view of the same indexes that offers only what a caller may see."""
        view = copy(self)
        view.shelf = self.shelf.within(scope)
        return view

    def step(self, ref: str) -> Step | None:
        """Return a step of another run, if it may be seen."""
        return self.traces.step(ref) if self.scope.sees(self.traces.store, ref) else None

    def by_meaning(self, text: str, runs: Collection[str], *, needed: bool) -> Matches | None:
        """The passages of these runs that are nearest to a text; None without vectors."""
        if encoded := self._encode(text):
            return self._use(
                lambda indexes: indexes.match(indexes.read("", Filter()), Filter(runs=runs), lambda: encoded)
            )
        if needed and not self._told.is_set():
            self._told.set()
            logger.warning("there are no vectors yet, so the policy goes by words; `clew sync` adds them")
        return None

    def answers(self, question: str, own: Collection[str]) -> list[Passage]:
        """Passages of other runs that state nearly all that a question asks, and have not been revised since."""
        if not (within := self._others(own)):
            return []
        encoded = self._encode(question)

        def work(indexes: "Indexes") -> list[Ranked]:
            query = indexes.read(question, within)
            return _strong(query, rank(query, indexes.match(query, within, lambda: encoded)), *indexes.counts(within))

        strong = self._use(work) or []
        passages = {item.passage.ref: item.passage for item in strong}
        return [passages[hit.ref] for hit in as_hits(strong) if not hit.superseded_by][:STRONG_HITS]

    def related(self, task: str, own: Collection[str]) -> list[tuple[Episode, Passage | None]]:
        """The runs that had much the same task, or that spoke of all that a short one names, with that passage."""
        if not (within := self._others(own)):
            return []

        def work(indexes: "Indexes") -> list[tuple[str, Passage | None]]:
            query, counts = indexes.read(task, within), indexes.counts(within)
            matches, strong = indexes.match(query, within), []
            if len(task) < SHORT_TASK and len(query.weights) >= LEAST_TERMS:
                spoken = [item for item in rank(query, matches) if item.passage.kind in ("user", "agent")]
                strong = _strong(query, spoken, *counts)
            covering = {item.passage.run: item.passage for item in reversed(strong)}
            runs = list(dict.fromkeys([*covering, *(found.run for found, _ in matches.words[:HITS_READ])]))[
                :RUNS_COMPARED
            ]
            alike = [
                run for run in runs if run in covering or _likeness(task, indexes.table.task(run), *counts) >= SAME_GOAL
            ]
            return [(run, covering.get(run)) for run in alike if self.traces.exists(run)][:RUNS_BRIEFED]

        found = self._use(work) or []
        return [(load_episode(self.traces.store, run), passage) for run, passage in found]

    def typed(self, own: Collection[str], count: int) -> list[Passage]:
        """The latest passages of users' messages in other runs."""
        if not (within := self._others(own)):
            return []
        return self._use(lambda indexes: indexes.table.latest(replace(within, kinds=["user"]), count)) or []

    def known(self, question: str) -> "Found | None":
        """The passage of the library that surely answers a question."""
        findings = self._consult(lambda: self.shelf.entries.search(question, STRONG_HITS, quick=True))
        return findings.found[0] if findings and findings.verdict == "sure" else None

    def entries(self, refs: Collection[str]) -> "dict[str, Entry]":
        """Those of these refs that are entries."""
        found = self._consult(lambda: self.shelf.library.read(lambda listing: listing.among(refs), wait=0))
        return {entry.ref: entry for entry in found or ()}

    def close(self) -> None:
        self.shelf.close()
        self.archive.close()

    def _consult(self, work: Callable[[], T]) -> T | None:
        try:
            return work() if self.shelf.exists() else None
        except Exception as error:  # it reads whatever people have written, and a request must outlive any of it
            logger.warning("the library could not be searched: %s", error)
            return None

    def _others(self, own: Collection[str]) -> Filter | None:
        """The other runs that may be seen, if there are any. They are indexed as far as can be done without delay."""
        within = Filter(but_runs=own, users=self.scope.users or ())
        if self.scope.users == () or set(self.traces.catalogue.latest(Among(self.scope.users))) <= set(own):
            return None
        if not self._indexing.acquire(blocking=False):
            return within  # another request is at it; runs that begin together would queue for a commit each
        try:
            return None if self._use(lambda _: self.archive.catch_up(but_runs=own)) is None else within
        finally:
            self._indexing.release()

    def _encode(self, text: str) -> "Encoded | None":
        return self._models.encode(text, quietly=True) if self.archive.has_vectors() else None

    def _use(self, work: "Callable[[Indexes], T]") -> T | None:
        """The indexes only add to a window, so their failure costs a warning and no more."""
        try:
            return self.archive.use(work)
        except ClewError as error:
            logger.warning("earlier runs could not be searched: %s", error)
            return None


def _strong(query: Query, ranked: list[Ranked], holders: Callable[[str], int], passages: int) -> list[Ranked]:
    rare = max(RARE_PASSAGES, RARE_SHARE * passages)
    if len(query.weights) < 2 or min(map(holders, query.weights)) > rare:
        return []

    def states_it(item: Ranked) -> bool:
        stated = " ".join(text for text in sentences(item.passage.text) if not text.endswith(("?", "？")))
        return query.coverage(stated, strict=True) >= STRONG_COVERAGE

    strong = list(filter(states_it, ranked[:HITS_READ]))
    return strong if len({item.passage.run for item in strong}) <= STRONG_RUNS else []


def _likeness(task: str, earlier: str, holders: Callable[[str], int], passages: int) -> float:
    """Lines that both tasks have are left out: agents wrap every task in the same long instructions."""
    ours, theirs = ({tuple(terms(line)) for line in text.splitlines()} for text in (task, earlier))
    whole = [{term for line in lines for term in line} for lines in (ours, theirs)]
    if len(whole[0] & whole[1]) >= SAME_TASK * len(whole[0] | whole[1]):
        return float(len(whole[0]) >= LEAST_TERMS)
    one, other = ({term for line in lines for term in line} for lines in (ours - theirs, theirs - ours))
    if len(one & other) < LEAST_TERMS:
        return 0
    weight = {term: rarity(holders(term) or 1, passages) for term in one | other}
    shared, first, second = (math.fsum(weight[term] for term in group) for group in (one & other, one, other))
    return shared / math.sqrt(first * second)


PASSAGES_READ = 4000  # the user's latest: months of typing
SAYINGS_KEPT = 300  # the latest of each firmness
SHARED_TERMS, SHARED_PART = 2, 0.4  # that a saying and a prompt have in common: a count, and a part of the shorter
REMARK_PART = 0.3  # of the longer, for a mere remark: a long text shares a few words with anything
COMMON = 0.1  # of the sayings; a term that more of them hold names no subject
FEW = 3  # sayings that may hold a term however few there are


class Saying(NamedTuple):
    ref: str
    time: int
    text: str
    firmness: Firmness


def told(earlier: Earlier, own: Collection[str]) -> Sequence[Saying]:
    """Newest first, each once."""
    kept: dict[str, Saying] = {}
    for saying in _sayings(earlier, own):
        kept.setdefault(saying.text.casefold(), saying)
    firmest = (islice((one for one in kept.values() if one.firmness is level), SAYINGS_KEPT) for level in Firmness)
    chosen = {saying for level in firmest for saying in level}
    return _current(tuple(saying for saying in kept.values() if saying in chosen))


def bearing_on(prompt: str, sayings: Sequence[Saying]) -> list[Saying]:
    """Those on the prompt's subject, the closest first."""
    asked, held = set(terms(prompt[:SHORT_TASK])), {saying: set(terms(saying.text)) for saying in sayings}
    holders = Counter(term for about in held.values() for term in about)
    telling = {term for term in asked if holders[term] <= max(FEW, COMMON * len(sayings))}
    shared = {saying: len(about & telling) for saying, about in held.items()}

    def is_close(saying: Saying) -> bool:
        shorter, longer = sorted([len(asked), len(held[saying])])
        part = REMARK_PART * longer if saying.firmness is Firmness.REMARK else 0
        return shared[saying] >= max(SHARED_TERMS, SHARED_PART * shorter, part)

    return sorted(filter(is_close, sayings), key=lambda saying: -shared[saying])


def latest_session(earlier: Earlier, own: Collection[str]) -> str | None:
    """The run in which the user last spoke, whenever it was stored."""
    return next((passage.run for passage in _typed(earlier, own)), None)


def _typed(earlier: Earlier, own: Collection[str]) -> list[Passage]:
    """Newest first, and without subagents' prompts, which another agent wrote."""
    is_delegated = cache(lambda run: "." in run and earlier.traces.exists(run.rpartition(".")[0]))
    passages = [one for one in earlier.typed(own, PASSAGES_READ) if not is_delegated(one.run)]
    recency = {run: place for place, run in enumerate(earlier.traces.catalogue.sizes())}  # times are whole seconds
    now = time.time()

    @cache
    def stored_after(run: str) -> int:
        """Of what is dated in the future, only the order of storing is known."""
        before = (one.time for one in passages if one.time <= now and recency.get(one.run, 0) >= recency.get(run, 0))
        return max(before, default=0)

    def age(one: Passage) -> tuple[int, ...]:
        return -(one.time if one.time <= now else stored_after(one.run)), recency.get(one.run, 0), -one.step, one.piece

    return sorted(passages, key=age)


def _sayings(earlier: Earlier, own: Collection[str]) -> Iterator[Saying]:
    for _, group in groupby(_typed(earlier, own), key=lambda passage: passage.place):
        pieces = list(group)
        found = rules_in("\n".join(piece.text for piece in pieces))
        yield from (Saying(pieces[0].ref, pieces[0].time, rule.text, rule.firmness) for rule in found)


@lru_cache(maxsize=4)  # a session asks at each prompt, and other sessions seldom speak meanwhile
def _current(sayings: tuple[Saying, ...]) -> Sequence[Saying]:
    """What revises a saying takes its place, and is as firm as it was."""
    revisions, items = Revisions(), {}
    for position, saying in enumerate(reversed(sayings)):
        items[item := Observation("ask", saying.text, saying.ref, position, frozenset())] = saying
        revisions.add(item, saying.text, "")
    for old in revisions.successor:
        new = revisions.current(old)
        items[new] = items[new]._replace(firmness=max(items[new].firmness, items[old].firmness))
    return [saying for item, saying in reversed(items.items()) if item not in revisions.successor]
