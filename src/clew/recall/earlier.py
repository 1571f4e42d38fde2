"""What the store offers a window unasked. A request is waiting, so it never waits itself, and its bar is high."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from copy import copy
from functools import cache, lru_cache
from itertools import filterfalse, groupby, islice
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar

from clew.errors import ClewError
from clew.ledger.asks import Session
from clew.ledger.episode import Episode
from clew.ledger.observation import Observation
from clew.ledger.revisions import Revisions
from clew.ledger.rules import Firmness, rules_in
from clew.ledger.speakers import is_preamble
from clew.models.encoders import Encoded
from clew.recall.hits import as_hits
from clew.recall.ranking import SHORTLIST, Query, RankedStep, rank
from clew.recall.search import Search, load_episode
from clew.store.index import Filter, Passage, Scored
from clew.store.interfaces import Among
from clew.store.refs import session_of
from clew.store.step import Step
from clew.store.trace import Trace
from clew.store.users import OWNERS, Scope
from clew.words import rarity, sentences, terms

if TYPE_CHECKING:
    from clew.library.entry import Entry
    from clew.recall.entries.search import EntrySearch, Found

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
PASSAGES_READ = 4000  # the user's latest: months of typing
SAYINGS_KEPT = 300  # the latest of each firmness
SHARED_TERMS, SHARED_PART = 2, 0.4  # that a saying and a prompt have in common: a count, and a part of the shorter
REMARK_PART = 0.3  # of the longer, for a mere remark: a long text shares a few words with anything
COMMON = 0.1  # of the sayings; a term that more of them hold names no subject
FEW = 3  # sayings that may hold a term however few there are
SESSIONS = 8  # the latest, with any of which a new one may go on
ASKS_READ, ENDING = 50, 6  # passages of each: the latest of the user's, and of the agent's
_SENT = ("user", "pasted")
T = TypeVar("T")
logger = logging.getLogger("clew")


class Saying(NamedTuple):
    """A sentence that the user typed in another run."""

    ref: str
    time: int
    text: str
    firmness: Firmness


class Earlier:
    """It only adds to a window, so a failure costs a warning and no more. `own` are the runs that a caller has."""

    def __init__(self, search: Search) -> None:
        """Take a quick search, which is not shared with whoever may wait."""
        self._search, self.store, self._steps = search.within(OWNERS), search.store, search.step_index
        self._indexing, self._warned = threading.Lock(), threading.Event()

    def within(self, scope: Scope) -> Self:
        """Return a view of the same indexes that offers only what a caller may see."""
        view = copy(self)
        view._search = self._search.within(scope)
        return view

    def catch_up(self, seconds: float) -> None:
        """Index for up to that long, when there is time, as at the start of a session."""
        deadline = time.monotonic() + seconds
        while not self._steps.sync() and time.monotonic() < deadline:
            time.sleep(0.01)  # another process may be at work on it

    def step(self, ref: str) -> Step | None:
        """Return a step of another run, if it may be seen."""
        return self._search.traces.step(ref) if self._search.is_seen(ref) else None

    def episode(self, run: str) -> Episode | None:
        return load_episode(self.store, run) if self.store.runs.exists(run) else None

    def by_meaning(self, text: str, own: Collection[str], *, needed: bool) -> Scored:
        """Return the passages of the caller's own runs that are nearest to a text; none without vectors."""

        def work() -> Scored | None:
            encoded = self._encode(text)
            return encoded and self._steps.index.by_vector(*encoded, Filter(None, own), SHORTLIST)

        if (found := _guarded(work)) is None and needed and not self._warned.is_set():
            self._warned.set()
            logger.warning("there are no vectors yet, so the policy goes by words; `clew sync` adds them")
        return found or []

    def answers(self, question: str, own: Collection[str]) -> list[Passage]:
        """Return passages of other runs that state nearly all that a question asks, and have not been revised."""

        def work(within: Filter) -> list[RankedStep]:
            query = self._steps.read(question, within)
            return _strong(query, rank(query, self._steps.match(query, within, lambda: self._encode(question))))

        strong = self._in_others(own, work)
        passages = {item.passage.ref: item.passage for item in strong}
        return [passages[hit.ref] for hit in as_hits(strong) if not hit.superseded_by][:STRONG_HITS]

    def related(self, task: str, own: Collection[str]) -> list[tuple[Episode, Passage | None]]:
        """Return the runs that had much the same task, or spoke of all that a short one names, with that passage."""

        def work(within: Filter) -> list[tuple[str, Passage | None]]:
            query = self._steps.read(task, within)
            matches, strong = self._steps.match(query, within), []
            if len(task) < SHORT_TASK and len(query.weights) >= LEAST_TERMS:
                strong = _strong(query, [one for one in rank(query, matches) if one.passage.kind in ("user", "agent")])
            covering = {item.passage.source: item.passage for item in reversed(strong)}
            runs = dict.fromkeys([*covering, *(found.source for found, _ in matches.words[:HITS_READ])])
            alike = (run for run in islice(runs, RUNS_COMPARED) if run in covering or self._had_task(run, task, within))
            return [(run, covering.get(run)) for run in alike]

        found = ((episode, passage) for run, passage in self._in_others(own, work) if (episode := self.episode(run)))
        return list(islice(found, RUNS_BRIEFED))

    def told(self, own: Collection[str]) -> Sequence[Saying]:
        """Return what the user told other runs and has not taken back, newest first, each once."""
        kept: dict[str, Saying] = {}
        for _, group in groupby(self._typed(own, ["user"], PASSAGES_READ), key=lambda passage: passage.place):
            first, *rest = group
            for rule in rules_in("\n".join(piece.text for piece in (first, *rest))):
                kept.setdefault(rule.text.casefold(), Saying(first.ref, first.time, rule.text, rule.firmness))
        firmest = (islice((one for one in kept.values() if one.firmness is level), SAYINGS_KEPT) for level in Firmness)
        chosen = {saying for level in firmest for saying in level}
        return _current(tuple(saying for saying in kept.values() if saying in chosen))

    def sessions(self, own: Collection[str]) -> list[Session]:
        """Return the runs in which the user last spoke, the latest first. A subagent goes on with none of them."""
        if any(map(self._is_subagent, own)):
            return []

        def said(run: str, kinds: Sequence[str], count: int) -> list[str]:
            within = Filter(self._search.scope.users, [run], kinds=kinds)
            return [one.text for one in _guarded(lambda: self._steps.index.latest(within, count)) or ()]

        runs = dict.fromkeys(passage.source for passage in self._typed(own, _SENT, SESSIONS * ASKS_READ))
        return [
            Session(run, said(run, _SENT, ASKS_READ), said(run, ["agent"], ENDING)) for run in islice(runs, SESSIONS)
        ]

    def trace(self, run: str) -> Trace | None:
        """Return another run as it stands, if it may be seen."""

        def read() -> Trace:
            with (trace := Trace(self.store, run)).reading():
                return trace

        return _guarded(read) if self._search.scope.sees_run(self.store, run) else None

    def known(self, question: str) -> "Found | None":
        """Return the passage of the library that surely answers a question."""
        findings = self._in_library(lambda entries: entries.search(question, STRONG_HITS))
        return findings.found[0] if findings and findings.verdict == "sure" else None

    def entries(self, refs: Collection[str]) -> "dict[str, Entry]":
        """Return the entries among these refs."""
        return {entry.ref: entry for entry in self._in_library(lambda entries: entries.among(refs)) or ()}

    def note_use(self, refs: Collection[str]) -> None:
        if refs and (used := list(self.entries(refs).values())):
            self._in_library(lambda entries: entries.library.note_use(used))

    def close(self) -> None:
        self._search.close()

    def _in_library(self, work: "Callable[[EntrySearch], T]") -> T | None:
        try:
            return work(self._search.entries) if self.store.has_library() else None
        except Exception as error:  # it reads whatever people have written, and a request must outlive any of it
            logger.warning("the library could not be searched: %s", error)
            return None

    def _in_others(self, own: Collection[str], work: Callable[[Filter], list[T]]) -> list[T]:
        """Search the other runs that may be seen, once they are indexed as far as can be done without delay."""
        users = self._search.scope.users
        within = Filter(users, but_sources=own)
        if users == () or set(self.store.catalogue.latest(Among(users))) <= set(own):
            return []
        if not self._indexing.acquire(blocking=False):  # runs that begin together would queue for a commit each
            return _guarded(lambda: work(within)) or []
        try:
            return _guarded(lambda: self._steps.search(lambda: work(within), but=own)) or []
        finally:
            self._indexing.release()

    def _encode(self, text: str) -> Encoded | None:
        has_vectors = self._steps.index.exists() and self._steps.index.state().embeddings
        return self._search.models.encode(text, quietly=True) if has_vectors else None

    def _had_task(self, run: str, task: str, within: Filter) -> bool:
        """Return whether a run began much like this. Lines in both are left out: agents wrap all tasks alike."""
        sent = sorted(self._steps.index.latest(Filter(within.users, [run], kinds=_SENT)))
        messages = ("\n".join(one.text for one in pieces) for _, pieces in groupby(sent, lambda one: one.step))
        earlier = next(filterfalse(is_preamble, messages), "")
        ours, theirs = ({tuple(terms(line)) for line in text.splitlines()} for text in (task, earlier))
        whole = [set[str]().union(*lines) for lines in (ours, theirs)]
        if len(whole[0] & whole[1]) >= SAME_TASK * len(whole[0] | whole[1]):
            return len(whole[0]) >= LEAST_TERMS
        one, other = (set[str]().union(*lines) for lines in (ours - theirs, theirs - ours))
        if len(one & other) < LEAST_TERMS:
            return False
        corpus = self._steps.index.statistics(one | other, within.users)
        weight = {term: rarity(holders or 1, corpus.passages) for term, holders in corpus.holders.items()}
        shared, first, second = (math.fsum(weight[term] for term in group) for group in (one & other, one, other))
        return shared >= SAME_GOAL * math.sqrt(first * second)

    def _is_subagent(self, run: str) -> bool:
        return bool(session := session_of(run)) and self.store.runs.exists(session)

    def _typed(self, own: Collection[str], kinds: Sequence[str], count: int) -> list[Passage]:
        """Return the user's latest words in other runs, newest first. A subagent's prompts are another agent's."""
        is_subagent = cache(self._is_subagent)
        latest = self._in_others(own, lambda within: self._steps.index.latest(within._replace(kinds=kinds), count))
        passages, now = [one for one in latest if not is_subagent(one.source)], time.time()
        # Times are whole seconds, so the order of storing breaks ties. It is also all that is known of future dates.
        age = Counter({head.id: place for place, head in enumerate(self.store.catalogue.heads(None))} if latest else {})

        @cache
        def stored_after(run: str) -> int:
            return max((one.time for one in passages if one.time <= now and age[one.source] >= age[run]), default=0)

        def order(one: Passage) -> tuple[int, ...]:
            return -(one.time if one.time <= now else stored_after(one.source)), age[one.source], -one.step, one.piece

        return sorted(passages, key=order)


def bearing_on(prompt: str, sayings: Sequence[Saying]) -> list[Saying]:
    """Return the sayings on a prompt's subject, the closest first."""
    asked, held = set(terms(prompt[:SHORT_TASK])), {saying: set(terms(saying.text)) for saying in sayings}
    holders = Counter(term for about in held.values() for term in about)
    distinctive = {term for term in asked if holders[term] <= max(FEW, COMMON * len(sayings))}
    shared = {saying: len(about & distinctive) for saying, about in held.items()}

    def is_close(saying: Saying) -> bool:
        shorter, longer = sorted([len(asked), len(held[saying])])
        part = REMARK_PART * longer if saying.firmness is Firmness.REMARK else 0
        return shared[saying] >= max(SHARED_TERMS, SHARED_PART * shorter, part)

    return sorted(filter(is_close, sayings), key=lambda saying: -shared[saying])


def _guarded(work: Callable[[], T]) -> T | None:
    try:
        return work()
    except ClewError as error:
        logger.warning("earlier runs could not be searched: %s", error)
        return None


def _strong(query: Query, ranked: list[RankedStep]) -> list[RankedStep]:
    rare = max(RARE_PASSAGES, RARE_SHARE * query.corpus.passages)
    if len(query.weights) < 2 or min(query.corpus.holders[term] for term in query.weights) > rare:
        return []

    def states_it(item: RankedStep) -> bool:
        stated = " ".join(text for text in sentences(item.passage.text) if not text.endswith(("?", "？")))
        return query.coverage(stated, strict=True) >= STRONG_COVERAGE

    strong = list(filter(states_it, ranked[:HITS_READ]))
    return strong if len({item.passage.source for item in strong}) <= STRONG_RUNS else []


@lru_cache(maxsize=4)  # a session asks at each prompt, and other sessions seldom speak meanwhile
def _current(sayings: tuple[Saying, ...]) -> Sequence[Saying]:
    """Drop the sayings that were revised. What revises one is as firm as it was."""
    revisions, items = Revisions(), {}
    for position, saying in enumerate(reversed(sayings)):
        items[item := Observation("ask", saying.text, saying.ref, position, frozenset())] = saying
        revisions.add(item, saying.text, "")
    for old in revisions.successor:
        new = revisions.current(old)
        items[new] = items[new]._replace(firmness=max(items[new].firmness, items[old].firmness))
    return [saying for item, saying in reversed(items.items()) if item not in revisions.successor]
