"""Weigh a question's terms, and rank passages and entries by them. `benchmarks/fit_entries.py` fits the weights."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from itertools import pairwise, permutations
from typing import NamedTuple

from clew.ledger.supersession import replaces
from clew.library.entry import Entry
from clew.library.facts import Fact, facts_of
from clew.library.refs import folder_of
from clew.recall.ranking import MOST_TERMS, QUERY_LENGTH, Features, Why, explained, fitted, weigh
from clew.store.index import Passage, Statistics
from clew.words import all_terms, rarity, sentences, terms

IMAGINED = 200  # passages that hold none of its terms are added to the count, or a small library has no rare word
LIGHT = 0.3  # of its rarity, the weight of a word that only puts the question
_ASKS_PAST = re.compile(
    r"\b(?:previous(?:ly)?|former(?:ly)?|originally|superseded|use[d]? to be|in the past)\b|以前|之前|原来",
    re.IGNORECASE,
)
_ASKS_BEFORE = re.compile(r"\b(?:did|was|were|had)\b.{0,200}?\b(before|earlier|until|old|original)\b", re.IGNORECASE)
_FIGURE = r"(?<![\w#-])v?\d|\b(?:one|two|three|four|five|six|seven|eight|nine|ten|twelve|once|twice|half|zero)\b"
_FORMS = {  # how a question may be put, and what its answer must then have, in place of any word in brackets
    r"\bhow (?:many|much|long|old|big|large|far)\b": _FIGURE,
    r"\bwh(?:at|ich) (?:\S+ ){0,4}?(?:port|version|number|count|rate|limit|size|length|timeout|price|year)\b": _FIGURE,
    r"\bhow often\b": rf"{_FIGURE}|\b(?:every|each|per|whenever|never|(?:hour|dai|night|week|month|year)ly)\b",
    r"\bwh(?:at|ich) (?:\w+ )?(flag|option|switch)e?s?\b": r"(?<!\w)--?[a-z]|\b(?:flag|option|switch)",
    r"\bwh(?:at|ich) (?:\w+ )?(function|method|class|variable|setting)e?s?\b": r"`|\w_\w|\(\)|(?-i:[a-z][A-Z])",
    r"\bwh(?:at|ich) (?:\w+ )?(file|folder|directory|path|script)s?\b": r"\w\.\w|/\w|file|folder|director",
    r"\bwh(?:at|ich) (?:\w+ )?(command|tool|program)s?\b": "",
    r"^why\b": r"\b(?:because|why|so|since|as|to|for|reason\w*|caus\w+|avoid\w*|prevent\w*|otherwise)\b|[;—]",
}
_ASKS_VALUE = re.compile(
    r"\s*(?:what (?:is|are|was|\w+ do|\w+ does)|which|who|where|how (?:many|much|long|often|large))\b", re.IGNORECASE
)
_KIND = re.compile(r"\b(?:which|what|how many|how much) (?:(?:kind|sort|type)s? of )?(\w+)", re.IGNORECASE)
_NAME = re.compile(r"(?<=[\w,] )[A-Z]\w+|\b\w*[\d_]\w*|`[^`]+`")
_CHINESE_ASKING = re.compile("为什么|什么(?:时候)?|哪[个些里儿一]?|多少|怎[么样]+|如何|请问|是否|[吗呢的是了谁]")

FORMER = 5.0  # log odds that a superseded fact gains if the question is about the past, and otherwise loses
PLAIN = 4.0  # log odds that a statement gains for being the question with one word filled in; half for two words
LINKED = 0.3  # log odds that an entry gains for a link with a better one among the first
ARCHIVED = 0.3  # and loses for being archived; either settles a near-tie and no more
STANDING = 10  # log odds for each unit of relevance, which makes the lowest standing cost about as much
CONTESTED = 5  # first entries, whose facts are compared
WITHIN = 6.0  # log odds under an entry, within which its successor is relevant enough to take its place
_CLAUSE = re.compile(r"[;；] ?")
_GOES_ON = re.compile(r"(?:It|Its|They|This|That|These|He|She)\b")


@dataclass(frozen=True)
class Question:
    text: str
    order: tuple[str, ...]
    weights: dict[str, float]  # of its terms, from 0 to 1 by rarity
    firm: frozenset[str]  # the terms that say what it is about
    kind: frozenset[str]  # those that say what an answer is, which need not repeat them: "which *city*"
    names: frozenset[str]  # those that have no synonym
    focus: str  # the first firm one, which tends to be what it wants to know: "the *cost* of the plan"
    unknown: frozenset[str]  # to the whole library
    asks_past: bool
    asks_value: bool  # and not for advice, a reason, or yes or no
    form: re.Pattern[str] | None  # that an answer has, such as a figure

    @property
    def is_english(self) -> bool:
        """Whether it is, as far as its letters tell."""
        return 2 * sum(map(str.isascii, self.order)) > len(self.order)

    def share(self, held: Collection[str]) -> float:
        """Return how much of the question these of its terms are, with rare ones counting more."""
        return math.fsum(map(self._shares.__getitem__, held))

    @cached_property
    def pairs(self) -> frozenset[tuple[str, str]]:
        return frozenset(pairwise(self.order))

    @cached_property
    def _shares(self) -> dict[str, float]:
        total = math.fsum(self.weights.values())
        return {term: weight / total for term, weight in self.weights.items()}


def read_question(text: str, statistics: Callable[[Collection[str]], Statistics]) -> Question:
    """Read a question against a library, given a function that counts terms in it."""
    text = text[:QUERY_LENGTH]
    before = _ASKS_BEFORE.search(text)
    asked = _ASKS_PAST.sub(" ", text[: before.start(1)] + text[before.end(1) :] if before else text)
    asked = _CHINESE_ASKING.sub(" ", asked)
    order = tuple(terms(asked))
    corpus = statistics(list(dict.fromkeys(all_terms(asked)))[: 8 * MOST_TERMS])
    counts, passages = corpus.holders, corpus.passages
    put = next(filter(None, (re.search(asks, asked, re.IGNORECASE) for asks in _FORMS)), None)
    firm = set(order).difference(light_terms(), *map(terms, put.groups() if put else ())) or set(order)
    rarest = rarity(0, passages + IMAGINED)
    kept = _distinctive(counts, firm)
    weights = {t: rarity(counts[t], passages + IMAGINED) / rarest * (1 if t in firm else LIGHT) for t in kept}
    return Question(
        text=text,
        order=order,
        weights=weights,
        firm=frozenset(firm & weights.keys()),
        kind=frozenset(terms(" ".join(_KIND.findall(asked)))),
        names=frozenset(firm.intersection(terms(" ".join(_NAME.findall(asked))))),
        focus=next((term for term in order if term in firm), ""),
        unknown=frozenset(term for term in kept if not counts[term]),
        asks_past=bool(before or _ASKS_PAST.search(text)),
        asks_value=_ASKS_VALUE.match(text) is not None,
        form=put and re.compile(_FORMS[put.re.pattern], re.IGNORECASE),
    )


def _distinctive(counts: Mapping[str, int], firm: set[str]) -> list[str]:
    """Return a long text's rarest terms, with as large a share of unknown ones as the whole has."""
    ordered = sorted(counts, key=lambda term: (term not in firm, counts[term]))
    groups = [term for term in ordered if counts[term]], [term for term in ordered if not counts[term]]
    return [term for group in groups for term in group[: math.ceil(MOST_TERMS * len(group) / max(len(counts), 1))]]


@cache
def light_terms() -> frozenset[str]:
    rows = files(__package__).joinpath("light_words.txt").read_text(encoding="utf-8").splitlines()
    return frozenset(terms(" ".join(row for row in rows if not row.startswith("#"))))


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
