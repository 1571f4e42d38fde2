"""Search the library's entries."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

from msgspec.structs import replace

from clew.library.document import has_conflict_marks
from clew.library.entry import Entry
from clew.library.facts import Fact
from clew.library.library import Library
from clew.library.listing import Listing
from clew.models.encoders import Models
from clew.recall.entries.following import Busy, Follower
from clew.recall.entries.passages import passages
from clew.recall.entries.question import Question
from clew.recall.entries.ranking import (
    CONTESTED,
    Candidate,
    Contender,
    Features,
    Match,
    candidates,
    fitted,
    order_entries,
    rank,
    weigh,
)
from clew.recall.entries.verdict import (
    DOUBTED,
    LENGTH,
    Judgement,
    Verdict,
    closeness,
    is_plain,
    judge,
    quoted,
    relevance,
    shown,
)
from clew.recall.hits import ENTRY, Hit
from clew.recall.query import QUERY_LENGTH, Filter
from clew.recall.ranking import NAMED, Why, explained
from clew.recall.shelf import Shelf
from clew.store.refs import entry_mentions
from clew.store.users import Scope
from clew.times import local, timestamp
from clew.words import sentences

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
        ordered = order_entries(asked, contenders, lambda entry: self.library.standing(entry).weight)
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


DATED = 200  # entries that are fetched when a filter by date will drop some
NEAR_TIE = 0.15  # of score, that an entry may lie behind a step that it cites: it is that step, read and kept


def found_in(shelf: Shelf, text: str, count: int, within: Filter) -> list[Found]:
    dated = within.since is not None or within.until is not None
    found = shelf.entries.search(text, max(count, DATED) if dated else count).found
    return [item for item in found if _is_within(item.entry, within)][:count]


def named_in(shelf: Shelf, text: str, within: Filter) -> list[Hit]:
    """The entries whose refs a query holds, whole."""
    refs = dict.fromkeys([text.strip(), *(mention.ref for mention in entry_mentions(text))])
    wanted = [ref for ref in refs if ref.lower().endswith(".md") and ref.isprintable()]
    entries = shelf.library.read(lambda listing: listing.among(wanted)) if wanted else []
    entries = [entry for entry in entries if _is_within(entry, within)]
    shelf.library.note_use(entries)
    return [as_hit(Found(entry, entry.text, 1.0, None, NAMED)) for entry in entries]


def as_hit(found: Found) -> Hit:
    time = found.entry.updated and local(int(timestamp(found.entry.updated))).isoformat()
    return Hit(found.entry.ref, found.passage, round(found.score, 4), ENTRY, time, found.superseded_by, found.why)


def joined(found: Sequence[Found], steps: Sequence[Hit]) -> list[Hit]:
    """By score, except that an entry leads a step that it has overtaken, and in a near-tie one that it cites."""
    entries, steps = [], list(steps)
    for item in found:
        hit, cited = as_hit(item), {source.ref for source in item.entry.sources}
        score = hit.score
        for at, step in enumerate(() if item.superseded_by else steps):
            if outdates(item.entry, step.text):
                steps[at] = replace(step, superseded_by=hit.ref)
                score = max(score, step.score)
            elif step.ref in cited and step.score <= hit.score + NEAR_TIE:
                score = max(score, step.score)
        entries.append(replace(hit, score=score))
    return sorted([*entries, *steps], key=lambda hit: -hit.score)


def outdates(entry: Entry, text: str) -> bool:
    """Whether a text states a fact that the entry once held, and holds no longer."""
    said = [Fact(sentence) for sentence in sentences(text)] if entry.superseded else []
    stale = [old for old in (Fact(item.text) for item in entry.superseded) if any(map(old.is_extended_by, said))]
    return any(not any(old.is_extended_by(Fact(now)) for now in sentences(entry.text)) for old in stale)


def _is_within(entry: Entry, within: Filter) -> bool:
    if not entry.updated:
        return within.since is None and within.until is None
    time = timestamp(entry.updated)
    return (within.since is None or time >= within.since) and (within.until is None or time < within.until)
