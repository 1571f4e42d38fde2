"""Read a query, rank steps by their own match and by their context, and say why.

`benchmarks/fit_ranker.py` fits the weights.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache
from importlib.resources import files
from itertools import repeat
from operator import mul
from typing import Any, NamedTuple

from clew.errors import ClewError
from clew.recall.passages import KINDS
from clew.store.index import Filter, Passage, Scored, Statistics, StepPlace
from clew.store.users import Scope
from clew.times import Period, local, period_in, read_time
from clew.words import rarity, terms

QUERY_LENGTH = 8000  # characters that are read
MOST_TERMS = 32  # of a long query, the rarest
UNKNOWN_TERM_WEIGHT = 0.3  # a term that nothing holds is more often a paraphrase than a new subject
_ASKS_WHEN = re.compile(r"\s*(when|how long|(in |on )?(what|which) (year|month|day|date|time))\b", re.IGNORECASE)

Features = dict[str, float]
Why = tuple[tuple[str, float], ...]  # each cause with the log odds that it adds, the weightiest first
NAMED: Why = (("the query names it", 1.0),)
LEAST = 0.05  # log odds; less moves nothing
_CAUSES = {
    r"words|held|coverage|own|pairs": "its words",
    r"meaning|closeness|near": "its meaning",
    r"\w+[+-]\d|\w+_(answered|region)|held_nearby": "the steps around it",
    r"\w+_run": "the rest of its run",
    r"in_entry|entry_near": "the rest of its entry",
    r"\w+_period|says_when": "its date",
    r"other_speaker": "its speaker",
    r"kind_\w+|length|question": "its kind and length",
    r"news|wrong_form|wording": "how well it answers",
    r"standing": "its standing and links",
    r"odds": "the first ranking",
    r"logit": "the reranker",
}
SHORTLIST = 200  # passages from each index
CANDIDATES = 80  # steps that are ranked in full
EXPANDED = 20  # the best of them, whose neighbours are ranked too: an answer often shares no word with its question
OFFSETS = (-2, -1, 1, 2)
REGION = 12  # steps to each side that tend to be on one subject
TOLD_WITHIN = 10 * 86400  # seconds after a date in which people still tell of it
_SAYS_WHEN = re.compile(
    r"\b(yesterday|today|tonight|tomorrow|ago|recently|since|(last|next|this) \w+|\w+day|weekend|(19|20)\d\d"
    r"|(days|weeks|months|years))\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Query:
    text: str
    weights: dict[str, float]  # of its terms, by rarity; none is unknown to the corpus
    unknown: float  # the weight of those that are
    speakers: frozenset[str]  # that it names
    period: Period | None
    asks_when: bool
    corpus: Statistics  # that it was read against

    @property
    def mass(self) -> float:
        """The BM25 score of an ordinary passage that holds each term once."""
        return math.fsum(self.weights.values()) + UNKNOWN_TERM_WEIGHT * self.unknown

    def coverage(self, text: str, *, strict: bool = False) -> float:
        """Return the share of the query that a text holds, with rare terms counting more."""
        held = math.fsum(self.weights[term] for term in self.weights.keys() & terms(text))
        return held and held / (math.fsum(self.weights.values()) + self.unknown if strict else self.mass)


def seen_by(scope: Scope, within: Filter) -> Filter | None:
    """Return a filter that lets through the runs that a caller may see; None if that leaves none."""
    if scope.users != ():
        return within._replace(users=scope.users)
    runs = tuple(run for run in scope.runs if not within.sources or run in within.sources)
    return within._replace(users=None, sources=runs) if runs else None


def checked_filter(run: str | None, kind: str | None, since: date | str | None, until: date | str | None) -> Filter:
    """Return the limits that a caller asks for. They let nobody's steps through until `seen_by` says whose."""
    if kind not in (None, "episode", "entry", *KINDS):
        raise ClewError(f"there is no kind {kind!r}; use {', '.join(KINDS)}, entry or episode")
    kinds = [kind] if kind and kind != "episode" else []
    start, end = _span(since)[0], _span(until)[1]
    if start is not None and end is not None and start >= end:
        raise ClewError(f"since ({since}) is later than until ({until}); swap them")
    return Filter((), [run] if run else [], (), kinds, start, end)


def _span(moment: date | str | None) -> tuple[int | None, int | None]:
    """Return the first second of a day, a month or a time, and the one after its last."""
    if moment is None:
        return None, None
    text = str(moment).strip()
    if (time := read_time(text)) and ":" not in text and time.time() == datetime.min.time() and not time.tzinfo:
        text = time.date().isoformat()
    period = period_in(f"in {text}", date.today(), date.today())
    if period and period.words.endswith(text.lower()):
        return period.start, period.end
    with suppress(ValueError, OverflowError, OSError):
        if time:
            return (second := int(time.timestamp())), second + 1
    raise ClewError(f"{text!r} is not a date; write it like 2025-03-01, 2025-03-01T14:00 or yesterday")


def read_query(text: str, statistics: Callable[[Collection[str]], Statistics]) -> Query:
    """Read a query against a corpus, given a function that counts terms in it."""
    text = text[:QUERY_LENGTH]
    corpus = statistics(set(terms(text)))
    period = period_in(text, local(max(corpus.latest, 0)).date(), date.today())
    undated = re.sub(re.escape(period.words), " ", text, flags=re.IGNORECASE) if period else text
    asked = dict.fromkeys(terms(undated))
    named = frozenset(speaker for speaker in corpus.speakers if (parts := terms(speaker)) and parts[0] in asked)
    # People seldom say their own name, so as a word it would find what others said to them.
    searched = [term for term in asked if not any(term in terms(speaker) for speaker in named)] or list(asked)
    counts = {term: corpus.holders.get(term, 0) for term in searched}
    known = sorted(filter(counts.get, counts), key=lambda term: (counts[term], term))[:MOST_TERMS]
    unknown = rarity(0, corpus.passages) * sum(not count for count in counts.values())
    weights = {term: rarity(counts[term], corpus.passages) for term in known}
    return Query(text, weights, unknown, named, period, _ASKS_WHEN.match(text) is not None, corpus)


class Matches(NamedTuple):
    """What the indexes found for a query."""

    words: Scored  # BM25
    meaning: Scored  # standard scores of the cosine
    first_passages: Callable[[set[StepPlace]], Iterable[Passage]]
    unembedded: Callable[[Set[Passage]], Collection[Passage]] = lambda _: ()  # those of some that have no vector


class RankedStep(NamedTuple):
    passage: Passage
    odds: float  # the log odds that it is evidence
    features: Features
    model: str  # the set of weights

    @classmethod
    def weighed(cls, passage: Passage, features: Features, model: str) -> "RankedStep":
        return cls(passage, round(weigh(features, fitted(__package__)[model]), 3), features, model)

    @property
    def why(self) -> Why:
        return explained(self.features, fitted(__package__)[self.model])

    @property
    def chance(self) -> float:
        return chance_of(self.odds)


@cache
def fitted(package: str | None) -> Any:
    """Return the fitted weights of the ranker in a package."""
    return json.loads(files(f"{package}").joinpath("weights.json").read_bytes())


def weigh(features: Features, weights: Mapping[str, float]) -> float:
    return math.fsum(map(mul, map(weights.get, features, repeat(0)), features.values()))


def chance_of(odds: float) -> float:
    return 1 / (1 + math.exp(-max(odds, -30)))


def rank(query: Query, matches: Matches, wanted: int = 0) -> list[RankedStep]:
    """Return the best first, each step and each text once. A step with no vector yet is judged by its words alone."""
    found = dict(step_features(query, matches, wanted))
    by_words = matches.unembedded(found.keys() - dict(matches.meaning)) if matches.meaning else found
    return in_order(RankedStep.weighed(one, found[one], "words" if one in by_words else "both") for one in found)


def in_order(ranked: Iterable[RankedStep]) -> list[RankedStep]:
    distinct: dict[str, RankedStep] = {}
    for item in sorted(
        ranked, key=lambda item: (-item.odds, -item.passage.time, item.passage.source, -item.passage.step)
    ):
        distinct.setdefault(item.passage.text, item)
    return list(distinct.values())


def step_features(query: Query, matches: Matches, wanted: int = 0) -> Iterator[tuple[Passage, Features]]:
    """Yield the best passage of each of the best steps and of their neighbours, with its features."""
    signals = {"words": _Signal("words", matches.words), "meaning": _Signal("meaning", matches.meaning)}
    strength: defaultdict[Passage, float] = defaultdict(float)
    for signal in signals.values():
        for passage, share in signal.shares:
            strength[passage] += share
    for passage in strength if query.period else ():
        strength[passage] += _dated(passage, query)["in_period"]
    best: dict[StepPlace, Passage] = {}
    for passage in sorted(strength, key=lambda passage: (-strength[passage], passage)):
        best.setdefault(passage.place, passage)
    places = list(best)[: max(CANDIDATES, wanted)]
    near = {(run, step + offset) for run, step in places[:EXPANDED] for offset in OFFSETS}
    best |= {passage.place: passage for passage in matches.first_passages(near - best.keys())}
    spread, mass = _Spread(query, matches.words), query.mass or 1
    for place in sorted(near.union(places) & best.keys()):
        passage = best[place]
        features = _priors(passage, query) | spread.features(place)
        for signal in signals.values():
            features.update(signal.features(place))
        features["coverage"] = min(features["words"] * signals["words"].top / mass, 1.5)
        features["closeness"] = min(features["meaning"] * signals["meaning"].top, 6) / 4
        if (before := best.get((passage.source, passage.step - 1))) and "?" in before.text[-80:]:
            features |= {f"{name}_answered": features[f"{name}-1"] for name in signals}
        yield passage, features


class _Signal:
    """One index's scores by step, from 1 for the best to 0 for those that it did not list."""

    def __init__(self, name: str, scored: Scored) -> None:
        self._names = (name, *(f"{name}{offset:+}" for offset in OFFSETS), f"{name}_region", f"{name}_run")
        self.top = max((score for _, score in scored), default=0)
        floor = min(scored[SHORTLIST - 1][1] if len(scored) >= SHORTLIST else 0, self.top / 2)
        self.shares = [(passage, (score - floor) / (self.top - floor)) for passage, score in scored if score > floor]
        self._runs: defaultdict[str, dict[int, float]] = defaultdict(dict)
        for passage, share in self.shares:
            steps = self._runs[passage.source]
            steps[passage.step] = max(share, steps.get(passage.step, 0))
        self._bests = {run: max(steps.values()) for run, steps in self._runs.items()}

    def features(self, place: StepPlace) -> Iterable[tuple[str, float]]:
        run, step = place
        if run not in self._bests:
            return zip(self._names, repeat(0))
        region = list(map(self._runs[run].get, range(step - REGION, step + REGION + 1), repeat(0.0)))
        near = (region[REGION + offset] for offset in OFFSETS)
        return zip(self._names, (region[REGION], *near, max(region), self._bests[run]), strict=True)


class _Spread:
    """How much of the query a step holds with its surroundings: one word names the run, and another the step."""

    def __init__(self, query: Query, scored: Scored) -> None:
        self._query, self._mass = query, query.mass or 1
        self._steps: defaultdict[StepPlace, set[str]] = defaultdict(set)
        self._runs: defaultdict[str, set[str]] = defaultdict(set)
        wanted = set(query.weights)
        for passage, _ in scored:
            held = wanted.intersection(terms(passage.text))
            self._steps[passage.place] |= held
            self._runs[passage.source] |= held

    def features(self, place: StepPlace) -> Features:
        run, step = place
        own = self._steps[place]
        nearby = own.union(*(self._steps[run, step + offset] for offset in OFFSETS))
        return {
            "held": self._share(own),
            "held_nearby": self._share(nearby),
            "held_in_run": self._share(self._runs[run]),
        }

    def _share(self, held: set[str]) -> float:
        return math.fsum(map(self._query.weights.__getitem__, held)) / self._mass


def _priors(passage: Passage, query: Query) -> Features:
    prose = passage.kind in ("user", "pasted", "agent")
    return {
        "constant": 1,
        "length": math.log(min(len(passage.text), 300) / 150 + 0.1),
        "question": prose and passage.text.endswith(("?", "？")),
        "other_speaker": bool(query.speakers) and passage.speaker not in query.speakers,
        "says_when": query.asks_when and _SAYS_WHEN.search(passage.text) is not None,
        **({} if prose else {f"kind_{passage.kind}": 1}),
        **_dated(passage, query),
    }


def _dated(passage: Passage, query: Query) -> Features:
    if query.period is None:
        return {}
    start, end, _ = query.period
    return {"in_period": start <= passage.time < end, "after_period": end <= passage.time < end + TOLD_WITHIN}


def explained(features: Mapping[str, float], weights: Mapping[str, float]) -> Why:
    causes: defaultdict[str, float] = defaultdict(float)
    for name in sorted(features.keys() & weights.keys()):
        if cause := _cause(name):
            causes[cause] += features[name] * weights[name]
    weighty = ((cause, round(odds, 2)) for cause, odds in causes.items() if abs(odds) >= LEAST)
    return tuple(sorted(weighty, key=lambda pair: -abs(pair[1])))


@cache
def _cause(feature: str) -> str | None:
    return next((cause for names, cause in _CAUSES.items() if re.fullmatch(names, feature)), None)
