"""Search the library's entries, and set them in order with the steps that a search found."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from clew.library.document import has_conflict_marks
from clew.library.entry import Entry
from clew.library.facts import Fact
from clew.library.listing import Listing
from clew.models.encoders import Encoded, Models
from clew.recall.entries import verdict
from clew.recall.entries.index import EntryIndex, passages
from clew.recall.entries.ranking import (
    CONTESTED,
    Contender,
    EntryMatch,
    Question,
    RankedPassage,
    candidates,
    order_entries,
    rank,
    read_question,
)
from clew.recall.entries.verdict import Judgement, Verdict, quoted, shown
from clew.recall.hits import ENTRY, Hit
from clew.recall.ranking import NAMED, QUERY_LENGTH, Features, Why, fitted
from clew.store.index import Filter
from clew.store.refs import entry_mentions
from clew.store.users import Scope
from clew.times import local, timestamp
from clew.words import all_terms, sentences

BY_WORDS, BY_MEANING = 60, 30  # passages that each search offers for ranking
MOST_LINKS = 30  # of an entry, that are followed; one with more is a list of contents
SOFTENED = 1.5  # odds assume that one passage answers, and often a second entry does too
STATEMENT_TERMS = 12  # of a text, that one passage can be expected to hold
DATED = 200  # entries that are fetched when a filter by date will drop some
NEAR_TIE = 0.15  # of score, that an entry may lie behind a step that it cites: it is that step, read and kept


class Found(NamedTuple):
    entry: Entry
    passage: str
    score: float  # about the chance that it answers
    superseded_by: str | None = None
    why: Why = ()

    def as_hit(self) -> Hit:
        time = self.entry.updated and local(int(timestamp(self.entry.updated))).isoformat()
        return Hit(self.entry.ref, self.passage, round(self.score, 4), ENTRY, time, self.superseded_by, self.why)


class Findings(NamedTuple):
    found: list[Found]
    verdict: Verdict


class EntrySearch:
    """Finds the entries that one caller may see. It changes nothing but its index, and threads may share it."""

    def __init__(self, entries: EntryIndex, models: Models, scope: Scope) -> None:
        self.entry_index, self._index, self._models = entries, entries.index, models
        self.library = entries.library.within(scope)

    def within(self, scope: Scope) -> "EntrySearch":
        return EntrySearch(self.entry_index, self._models, scope)

    def among(self, refs: Collection[str]) -> list[Entry]:
        return self.entry_index.listing().within(self.library.scope).among(refs) if refs else []

    def version(self) -> str:
        """Return a value that differs, in every process, once a search may find something else."""
        settings, embeddings = self.library.store.settings, self._index.exists() and self._index.state().embeddings
        return f"{self.entry_index.listing().mark} {settings.encoder} {settings.reranker} {embeddings:d}"

    def search(self, text: str, count: int = 10) -> Findings:
        """Return the best entries, and whether the first answers. It is unsure until all of the library is indexed."""
        if not self.library.store.has_library():
            return Findings([], "absent")
        by_meaning = text.strip() and self._index.state().embeddings
        encoded = self._models.encode(text[:QUERY_LENGTH], quietly=True) if by_meaning else None

        def work(listing: Listing, is_whole: bool) -> Findings:
            asked, matches = self.match(text, encoded, count)
            contenders = _contenders(rank(asked, matches), count, is_whole, listing.within(self.library.scope))
            if not (ordered := order_entries(asked, contenders, lambda entry: self.library.standing(entry).weight)):
                return Findings([], "absent" if is_whole else "unsure")
            judgement = self._judge(asked, ordered, encoded)
            found = [_found(asked, one, judgement.chance, ordered[0].odds) for one in ordered[:count]]
            return Findings(found, judgement.verdict if is_whole else "unsure")

        return self.entry_index.search(work) or Findings([], "unsure")

    def similar(self, text: str, count: int = 5) -> list[tuple[Entry, float]]:
        """Return entries on the subject of a text, each with how much of the text it holds, and holds in one place."""
        likeness: defaultdict[str, float] = defaultdict(float)
        if self.library.store.has_library() and (
            matched := self.entry_index.search(lambda *_: self.match(text, None, count))
        ):
            for candidate in candidates(*matched):
                together = min(candidate.features["held"] * max(len(matched[0].weights) / STATEMENT_TERMS, 1), 1)
                alike = round(candidate.features["in_entry"] * (1 + together) / 2, 4)
                likeness[candidate.passage.ref] = max(alike, likeness[candidate.passage.ref])
        refs = sorted(likeness, key=lambda ref: (-likeness[ref], ref))[:count]
        return [(entry, likeness[entry.ref]) for entry in self.among(refs)]

    def beside(self, steps: Sequence[Hit], text: str, count: int, within: Filter) -> list[Hit]:
        """Return these steps and the entries for a query, in one order."""
        is_dated = within.since is not None or within.until is not None
        found = self.search(text, max(count, DATED) if is_dated else count).found
        return joined([item for item in found if _is_within(item.entry, within)][:count], steps)

    def named_in(self, text: str, within: Filter) -> list[Hit]:
        """Return the entries whose refs a query holds, whole."""
        refs = dict.fromkeys([text.strip(), *(mention.ref for mention in entry_mentions(text))])
        named = self.among([ref for ref in refs if ref.lower().endswith(".md") and ref.isprintable()])
        entries = [entry for entry in named if _is_within(entry, within)]
        self.library.note_use(entries)
        return [Found(entry, entry.text, 1.0, None, NAMED).as_hit() for entry in entries]

    def match(self, text: str, encoded: Encoded | None, count: int) -> tuple[Question, list[EntryMatch]]:
        """Read a question, and return it with what the index now has on it."""
        index, within = self._index, Filter(self.library.scope.folders)
        question = read_question(text, partial(index.statistics, users=within.users))
        scored = index.by_words(question.weights, within, max(BY_WORDS, 4 * count))
        found = dict(scored + (index.by_vector(*encoded, within, BY_MEANING) if encoded else []))
        cosines = index.cosines(*encoded, found) if encoded else {}
        about = index.about({passage.source for passage in found})
        held = {ref: frozenset(question.weights.keys() & terms.split()) for ref, terms in about.items()}
        return question, [
            EntryMatch(one, frozenset(all_terms(one.labels)), held.get(one.source, frozenset()), cosines.get(one))
            for one in found
        ]

    def _judge(self, asked: Question, ordered: list[Contender], encoded: Encoded | None) -> Judgement:
        best = ordered[0]
        chosen = quoted(asked, best.ranked)
        signals: Features = {}
        if asked.is_english:  # as the default models are
            if encoded and encoded.encoder.partition("@")[0] == fitted(__package__)["encoder"]:
                signals |= verdict.closeness(chosen)
            if not (signals or self.entry_index.quick or verdict.is_plain(asked, chosen[0])):
                signals |= self._models.reranker.use(partial(verdict.relevance, asked, chosen), quietly=True) or {}
        current = [candidate for one in ordered if one is best or not one.superseded_by for candidate in one.ranked]
        judgement = verdict.judge(asked, current, chosen, signals)
        if judgement.verdict == "sure" and (best.superseded_by or best.disputed or has_conflict_marks(best.entry.text)):
            return Judgement("unsure", verdict.DOUBTED)
        return judgement


def joined(found: Sequence[Found], steps: Sequence[Hit]) -> list[Hit]:
    """Order by score, except that an entry leads a step that it has overtaken, and in a near-tie one that it cites."""
    entries, steps = [], list(steps)
    for item in found:
        hit, cited = item.as_hit(), {source.ref for source in item.entry.sources}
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
    """Return whether a text states a fact that the entry once held, and holds no longer."""
    said = [Fact(sentence) for sentence in sentences(text)] if entry.superseded else []
    stale = [old for old in (Fact(item.text) for item in entry.superseded) if any(map(old.is_extended_by, said))]
    return any(not any(old.is_extended_by(Fact(now)) for now in sentences(entry.text)) for old in stale)


def _contenders(ranked: list[RankedPassage], count: int, is_whole: bool, listing: Listing) -> list[Contender]:
    by_ref: defaultdict[str, list[RankedPassage]] = defaultdict(list)
    for candidate in ranked:
        by_ref[candidate.passage.ref].append(candidate)
    contenders = []
    for entry in listing.among(list(by_ref)[: max(count, 2 * CONTESTED)]):
        own = by_ref[entry.ref]
        if is_whole or set(passages(entry)).issuperset(one.passage for one in own):  # or it was edited since
            links = {listing.resolve(relation.ref) or "" for relation in entry.relations[:MOST_LINKS]}
            successor = next((link.ref for link in listing.backlinks(entry.ref, "supersedes")), None)
            contenders.append(Contender(entry, own, links, successor, own[0].odds))
    return contenders


def _found(asked: Question, one: Contender, chance: float, best_odds: float) -> Found:
    score = chance * math.exp(max(one.odds - best_odds, -30) / SOFTENED)
    is_lesson = one.entry.lesson is not None and len(one.entry.text) <= verdict.LENGTH  # a part would mislead
    passage = one.entry.text if is_lesson else shown(quoted(asked, one.ranked))
    return Found(one.entry, passage, float(f"{score:.3g}"), one.superseded_by, one.why)


def _is_within(entry: Entry, within: Filter) -> bool:
    if not entry.updated:
        return within.since is None and within.until is None
    time = timestamp(entry.updated)
    return (within.since is None or time >= within.since) and (within.until is None or time < within.until)
