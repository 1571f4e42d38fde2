"""Rank the passages of entries, and then the entries. `benchmarks/fit_entries.py` fits the weights."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from itertools import pairwise, permutations
from typing import NamedTuple

from clew.ledger.supersession import replaces
from clew.library.entry import Entry
from clew.library.facts import Fact, facts_of
from clew.library.refs import folder_of
from clew.recall.entries.question import Question
from clew.recall.ranking import Features, Why, explained, fitted, weigh
from clew.store.index import Passage
from clew.words import all_terms, sentences

FORMER = 5.0  # log odds that a superseded fact gains if the question is about the past, and otherwise loses
PLAIN = 4.0  # log odds that a statement gains for being the question with one word filled in; half for two words
LINKED = 0.3  # log odds that an entry gains for a link with a better one among the first
ARCHIVED = 0.3  # and loses for being archived; either settles a near-tie and no more
STANDING = 10  # log odds for each unit of relevance, which makes the lowest standing cost about as much
CONTESTED = 5  # first entries, whose facts are compared
WITHIN = 6.0  # log odds under an entry, within which its successor is relevant enough to take its place
_CLAUSE = re.compile(r"[;；] ?")
_GOES_ON = re.compile(r"(?:It|Its|They|This|That|These|He|She)\b")


class EntryMatch(NamedTuple):
    """What the indexes know of a passage."""

    passage: Passage
    labels: frozenset[str]  # the terms of its entry's title, path and tags
    in_entry: frozenset[str]  # the question's terms that are anywhere in its entry
    cosine: float | None


class RankedPassage(NamedTuple):
    match: EntryMatch
    order: list[str]  # the terms of its heading and text
    held: frozenset[str]  # the question's terms that are among those, or in its labels
    features: Features
    odds: float = 0  # log odds against the other candidates
    weights: Mapping[str, float] = {}  # that gave them

    @property
    def passage(self) -> Passage:
        return self.match.passage


def rank(question: Question, matches: list[EntryMatch]) -> list[RankedPassage]:
    """Return the best first, in an order that does not depend on that of the matches."""
    weights = fitted(__package__)["rank"]["meaning" if any(match.cosine is not None for match in matches) else "words"]
    tense = FORMER if question.asks_past else -FORMER

    def odds(candidate: RankedPassage) -> float:
        beyond = restated(question, candidate)
        plainness = PLAIN / len(beyond) if beyond else 0
        return round(weigh(candidate.features, weights) + plainness + tense * candidate.passage.is_former, 3)

    ranked = (candidate._replace(odds=odds(candidate), weights=weights) for candidate in candidates(question, matches))
    return sorted(ranked, key=lambda candidate: (-candidate.odds, candidate.passage))


def candidates(question: Question, matches: list[EntryMatch]) -> list[RankedPassage]:
    found = [_by_words(question, match) for match in matches]
    nearest = max((match.cosine for match in matches if match.cosine is not None), default=0)
    fullest = max((candidate.features["held"] for candidate in found), default=0) or 1
    in_entry: defaultdict[str, float] = defaultdict(float)
    for candidate in found:
        # A ratio of distances means the same for any encoder. Until a passage has a vector, its words stand in.
        cosine, features = candidate.match.cosine, candidate.features
        stand_in = (1 + features["held"] / fullest) / 2
        features["near"] = stand_in if cosine is None else max(1 - nearest, 0.01) / max(1 - cosine, 0.01)
        in_entry[candidate.passage.ref] = max(features["near"], in_entry[candidate.passage.ref])
    for candidate in found:
        candidate.features["entry_near"] = in_entry[candidate.passage.ref]
    return found


def statement(question: Question, candidate: RankedPassage) -> RankedPassage:
    """Return a passage's best sentence, as if it stood alone. The next one may be about something else."""
    parts: list[str] = []
    for part in (clause for sentence in sentences(candidate.passage.text) for clause in _CLAUSE.split(sentence)):
        parts.append(f"{parts.pop()} {part}" if parts and _GOES_ON.match(part) else part)
    if len(parts) < 2:
        return candidate
    alone = (candidate.match._replace(passage=candidate.passage._replace(text=part)) for part in parts)
    found = (_by_words(question, match) for match in alone)
    return max(found, key=lambda part: (part.features["held"], not part.features["wrong_form"]))


def restated(question: Question, candidate: RankedPassage) -> frozenset[str]:
    """Return the terms that a short statement adds, if it holds all that is asked about: they are the answer."""
    if not question.firm <= candidate.held or len(question.order) < 2:
        return frozenset()
    best = statement(question, candidate)
    said = set(all_terms(best.passage.text))
    beyond = frozenset(said.difference(question.weights))
    whole = question.firm <= best.held and not best.features["wrong_form"]
    return beyond if whole and len(beyond) <= 2 * len(said - beyond) else frozenset()


def _by_words(question: Question, match: EntryMatch) -> RankedPassage:
    passage = match.passage
    order, labels = passage.terms, match.labels
    own = question.weights.keys() & order
    held = frozenset(own | (question.weights.keys() & labels))
    features = {
        "own": question.share(own),
        "held": question.share(held),
        "in_entry": question.share(match.in_entry),
        "pairs": len(question.pairs.intersection(pairwise(order))) / max(len(question.pairs), 1),
        "news": math.log(1 + len(set(order).difference(labels, question.weights))),
        "wrong_form": question.form is not None and not question.form.search(f"{passage.heading} {passage.text}"),
    }
    return RankedPassage(match, order, held, features)


class Contender(NamedTuple):
    entry: Entry
    ranked: list[RankedPassage]  # its passages, best first
    links: Collection[str]  # the refs that it names
    superseded_by: str | None
    odds: float
    disputed: bool = False  # another entry says otherwise, and neither is newer

    @property
    def why(self) -> Why:
        best = self.ranked[0]
        rest = {"wording": best.odds - weigh(best.features, best.weights), "standing": self.odds - best.odds}
        return explained({**best.features, **rest}, {**best.weights, **dict.fromkeys(rest, 1)})


def order_entries(question: Question, contenders: list[Contender], weight: Callable[[Entry], float]) -> list[Contender]:
    """Order entries by their standing, their links and which replaced which. They come by their best passages."""
    strong = [one for one in contenders[:CONTESTED] if one.odds > contenders[0].odds - 1]

    def adjusted(one: Contender) -> Contender:
        linked = any(other.odds > one.odds and _are_linked(one, other) for other in strong)
        standing = STANDING * math.log(weight(one.entry)) - ARCHIVED * bool(one.entry.archived)
        lifted = min(one.odds + LINKED, contenders[0].odds - 0.01) if linked else one.odds
        return one._replace(odds=max(lifted, one.odds) + standing)

    ordered = sorted(map(adjusted, contenders), key=lambda one: (-one.odds, one.entry.ref))
    ordered[:CONTESTED] = _compared(question, ordered[:CONTESTED])
    by_ref = {one.entry.ref: one for one in ordered}

    def place(one: Contender, seen: frozenset[str] = frozenset()) -> float:
        """Return its odds, or if it was superseded a little less than its successor's."""
        successor = by_ref.get(one.superseded_by or "")
        if successor is None or one.entry.ref in seen or successor.odds < one.odds - WITHIN:
            return one.odds
        return min(one.odds, place(successor, seen | {one.entry.ref}) - 1)

    placed = ordered if question.asks_past else [one._replace(odds=place(one)) for one in ordered]
    return sorted(placed, key=lambda one: (-one.odds, question.asks_past and not one.superseded_by))


def _are_linked(one: Contender, other: Contender) -> bool:
    return one.entry.ref in other.links or other.entry.ref in one.links


def _compared(question: Question, contenders: list[Contender]) -> list[Contender]:
    stated = [(number, _fact(question, one.ranked[0])) for number, one in enumerate(contenders)]
    marked = list(contenders)
    for (first, old), (second, new) in permutations(stated, 2):
        one, other = marked[first], marked[second]
        if not (old and new and _share_a_subject(question, one.ranked[0], other.ranked[0], old)):
            continue
        may_be_older = one.entry.updated <= other.entry.updated and other.superseded_by != one.entry.ref
        if may_be_older and replaces(old.text, new.text):
            if one.entry.updated and one.entry.updated < other.entry.updated:
                marked[first] = one._replace(superseded_by=one.superseded_by or other.entry.ref)
            elif not one.superseded_by and not other.superseded_by:
                marked[first], marked[second] = one._replace(disputed=True), other._replace(disputed=True)
    return marked


def _fact(question: Question, candidate: RankedPassage) -> Fact | None:
    facts = [] if candidate.passage.is_former else facts_of(statement(question, candidate).passage.text)
    return facts[0] if facts else None


def _share_a_subject(question: Question, one: RankedPassage, other: RankedPassage, fact: Fact) -> bool:
    """Return whether they do. "The timeout is 30 s" under one title and "is 10 s" under another are two facts."""
    if one.held & question.firm != other.held & question.firm or one.features["held"] < 0.5:
        return False
    filed_alike = (one.passage.title, one.passage.heading) == (other.passage.title, other.passage.heading)
    same_folder = folder_of(one.passage.ref) == folder_of(other.passage.ref)
    return (filed_alike and same_folder) or len(question.firm & fact.terms) > 1
