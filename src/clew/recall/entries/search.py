"""Search over the library's entries, with a verdict on whether the best one answers."""

import math
from collections import defaultdict
from collections.abc import Iterator
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

from clew.library.document import has_conflict_marks
from clew.library.entry import Entry
from clew.library.library import Library
from clew.library.listing import Listing
from clew.recall.entries.contest import CONTESTED, Contender, in_order
from clew.recall.entries.following import Busy, Follower
from clew.recall.entries.passages import passages
from clew.recall.entries.question import Question
from clew.recall.entries.quoting import LENGTH, quoted, shown
from clew.recall.entries.ranking import Candidate, Features, Match, candidates, fitted, rank, weigh
from clew.recall.entries.verdict import DOUBTED, Judgement, Verdict, closeness, is_plain, judge, relevance
from clew.recall.explaining import Why, explained
from clew.recall.loading import Models
from clew.recall.query import QUERY_LENGTH
from clew.trace.users import Scope

if TYPE_CHECKING:
    from clew.models.encoders import Encoder
    from clew.recall.entries.index import Index
    from clew.recall.indexes import Encoded

MOST_LINKS = 30  # of an entry, that are followed; one with more is a list of contents
SOFTENED = 1.5  # odds assume that one passage answers, and often a second entry does too
STATEMENT_TERMS = 12  # of a text, that one passage can be expected to hold


class Found(NamedTuple):
    entry: Entry
    passage: str
    score: float  # about the chance that it answers
    superseded_by: str | None = None
    why: Why = ()


class Findings(NamedTuple):
    found: list[Found]
    verdict: Verdict


class EntrySearch:
    """Safe to share between threads, and beside other processes. It changes nothing but its own cache."""

    def __init__(self, library: Library, models: Models) -> None:
        self.library, self._models = library, models
        self._follower = Follower(library)

    def within(self, scope: Scope) -> Self:
        """Return a view of the same index that finds only the entries which a caller may see."""
        view = copy(self)
        view.library = self.library.within(scope)
        return view

    def search(self, question: str, count: int = 10, *, quick: bool = False) -> Findings:
        """A `quick` search never waits for a writer. If it has not seen all of the library, it is unsure."""
        if not self.library.tree.exists():
            return Findings([], "absent")
        by_meaning = question.strip() and self._follower.has_vectors()
        encoded = self._models.encode(question[:QUERY_LENGTH], quietly=True) if by_meaning else None
        try:
            (asked, matches), whole = self._follower.use(partial(self._match, question, encoded, count), quick=quick)
            contenders = self._follower.read(partial(self._contenders, rank(asked, matches), count, whole), quick)
        except Busy:
            return Findings([], "unsure")
        ordered = in_order(asked, contenders, lambda entry: self.library.standing(entry).weight)
        if not ordered:
            return Findings([], "absent" if whole else "unsure")
        judgement = self._judge(asked, ordered, encoded, quick)
        return Findings(_found(asked, ordered, judgement, count), judgement.verdict if whole else "unsure")

    def similar(self, text: str, count: int = 5) -> list[tuple[Entry, float]]:
        """Entries on the subject of a text, each with how much of the text it holds, and holds in one place."""
        if not self.library.tree.exists():
            return []
        (asked, matches), _ = self._follower.use(partial(self._match, text, None, count))
        likeness: defaultdict[str, float] = defaultdict(float)
        for candidate in candidates(asked, matches):
            together = min(candidate.features["held"] * max(len(asked.weights) / STATEMENT_TERMS, 1), 1)
            alike = round(candidate.features["in_entry"] * (1 + together) / 2, 4)
            likeness[candidate.passage.ref] = max(alike, likeness[candidate.passage.ref])
        refs = sorted(likeness, key=lambda ref: (-likeness[ref], ref))[:count]
        entries = self.library.read(lambda listing: listing.among(refs))
        return [(entry, likeness[entry.ref]) for entry in entries]

    def catch_up(self) -> int:
        """Make every entry findable by words, and say how many passages there are."""
        return self._follower.use(lambda index: len(index.table.used_slots()))[0] if self.library.tree.exists() else 0

    def embedding(self, encoder: "Encoder") -> Iterator[tuple[int, int]]:
        """Give each passage its vector. Before each batch and at the end, yields how many there are and have one."""
        return self._follower.embedding(encoder) if self.library.tree.exists() else iter([(0, 0)])

    def purge(self) -> None:
        """Leave no trace in the index of what has gone from the library. The other vectors are kept."""
        self._follower.purge()

    def close(self) -> None:
        self._follower.close()

    def _match(self, text: str, encoded: "Encoded | None", count: int, index: "Index") -> tuple[Question, list[Match]]:
        folders = index.table.needed(self.library.scope.folders)
        asked = index.read(text, folders)
        return asked, index.match(asked, encoded, count, folders)

    def _contenders(self, ranked: list[Candidate], count: int, whole: bool, listing: Listing) -> list[Contender]:
        return _contenders(ranked, count, whole, listing.within(self.library.scope))

    def _judge(self, asked: Question, ordered: list[Contender], encoded: "Encoded | None", quick: bool) -> Judgement:
        best = ordered[0]
        chosen = quoted(asked, best.ranked)
        signals: Features = {}
        if asked.is_english:  # as the default models are
            if encoded and encoded[0].partition("@")[0] == fitted()["encoder"]:
                signals |= closeness(chosen)
            if not (signals or quick or is_plain(asked, chosen[0])):
                signals |= self._models.reranker.use(partial(relevance, asked, chosen), quietly=True) or {}
        current = (one for one in ordered if one is best or not one.superseded_by)
        judgement = judge(asked, [candidate for one in current for candidate in one.ranked], chosen, signals)
        if judgement.verdict == "sure" and (best.superseded_by or best.disputed or has_conflict_marks(best.entry.text)):
            return judgement._replace(verdict="unsure", chance=DOUBTED)
        return judgement


def _contenders(ranked: list[Candidate], count: int, whole: bool, listing: Listing) -> list[Contender]:
    by_ref: defaultdict[str, list[Candidate]] = defaultdict(list)
    for candidate in ranked:
        by_ref[candidate.passage.ref].append(candidate)
    contenders = []
    for entry in listing.among(list(by_ref)[: max(count, 2 * CONTESTED)]):
        own = by_ref[entry.ref]
        if whole or set(passages(entry)).issuperset(one.passage for one in own):  # or it was edited since
            links = {listing.resolve(relation.ref) or "" for relation in entry.relations[:MOST_LINKS]}
            successor = next((link.ref for link in listing.backlinks(entry.ref, "supersedes")), None)
            contenders.append(Contender(entry, own, links, successor, own[0].odds))
    return contenders


def _found(asked: Question, ordered: list[Contender], judgement: Judgement, count: int) -> list[Found]:
    found = []
    for one in ordered[:count]:
        score = judgement.chance * math.exp(max(one.odds - ordered[0].odds, -30) / SOFTENED)
        is_lesson = one.entry.lesson is not None and len(one.entry.text) <= LENGTH  # a part would mislead
        passage = one.entry.text if is_lesson else shown(quoted(asked, one.ranked))
        found.append(Found(one.entry, passage, float(f"{score:.3g}"), one.superseded_by, _why(one)))
    return found


def _why(one: Contender) -> Why:
    best = one.ranked[0]
    rest = {"wording": best.odds - weigh(best.features, best.weights), "standing": one.odds - best.odds}
    return explained({**best.features, **rest}, {**best.weights, **dict.fromkeys(rest, 1)})
