"""Ranking steps by their own match and by their context. `benchmarks/fit_ranker.py` fits the weights."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from clew.recall.passages import Passage, Place, Scored
from clew.recall.query import Query
from clew.words import terms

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


class Matches(NamedTuple):
    """What the indexes found for a query."""

    words: Scored  # BM25
    meaning: Scored  # standard scores of the cosine
    first_passages: Callable[[set[Place]], Iterable[Passage]]
    is_embedded: Callable[[Passage], bool]


class Candidate(NamedTuple):
    passage: Passage
    features: dict[str, float]
    embedded: bool


class Ranked(NamedTuple):
    passage: Passage
    odds: float  # the log odds that it is evidence

    @property
    def chance(self) -> float:
        return 1 / (1 + math.exp(-max(self.odds, -30)))


@cache
def weights() -> dict[str, dict[str, float]]:
    fitted: dict[str, dict[str, float]] = json.loads(files(__package__).joinpath("weights.json").read_bytes())
    return fitted


def rank(query: Query, matches: Matches, wanted: int = 0) -> list[Ranked]:
    """Best first, each step and each text once. A step with no vector yet is judged by its words alone."""
    return in_order(
        Ranked(passage, weigh(features, "both" if embedded else "words"))
        for passage, features, embedded in candidates(query, matches, wanted)
    )


def weigh(features: dict[str, float], model: str) -> float:
    fitted = weights()[model]
    return round(sum(fitted.get(name, 0) * value for name, value in features.items()), 3)


def in_order(ranked: Iterable[Ranked]) -> list[Ranked]:
    distinct: dict[str, Ranked] = {}
    for item in sorted(ranked, key=lambda item: (-item.odds, -item.passage.time, item.passage.run, -item.passage.step)):
        distinct.setdefault(item.passage.text, item)
    return list(distinct.values())


def candidates(query: Query, matches: Matches, wanted: int = 0) -> Iterator[Candidate]:
    signals = {"words": _Signal(matches.words), "meaning": _Signal(matches.meaning)}
    strength: defaultdict[Passage, float] = defaultdict(float)
    for signal in signals.values():
        for passage, share in signal.shares:
            strength[passage] += share
    for passage in strength if query.period else ():
        strength[passage] += _dated(passage, query)["in_period"]
    best: dict[Place, Passage] = {}
    for passage in sorted(strength, key=lambda passage: (-strength[passage], passage)):
        best.setdefault(passage.place, passage)
    places = list(best)[: max(CANDIDATES, wanted)]
    near = {(run, step + offset) for run, step in places[:EXPANDED] for offset in OFFSETS}
    best |= {passage.place: passage for passage in matches.first_passages(near - best.keys())}
    spread = _Spread(query, matches.words)
    for place in sorted(near.union(places) & best.keys()):
        passage = best[place]
        features = _priors(passage, query) | spread.features(place)
        for name, signal in signals.items():
            features |= signal.features(name, place)
        features["coverage"] = min(features["words"] * signals["words"].top / (query.mass or 1), 1.5)
        features["closeness"] = min(features["meaning"] * signals["meaning"].top, 6) / 4
        if (before := best.get((passage.run, passage.step - 1))) and "?" in before.text[-80:]:
            features |= {f"{name}_answered": features[f"{name}-1"] for name in signals}
        yield Candidate(passage, features, bool(matches.meaning) and matches.is_embedded(passage))


class _Signal:
    """One index's scores by step, from 1 for the best to 0 for those that it did not list."""

    def __init__(self, scored: Scored) -> None:
        self.top = max((score for _, score in scored), default=0)
        floor = min(scored[SHORTLIST - 1][1] if len(scored) >= SHORTLIST else 0, self.top / 2)
        self.shares = [(passage, (score - floor) / (self.top - floor)) for passage, score in scored if score > floor]
        self._runs: defaultdict[str, dict[int, float]] = defaultdict(dict)
        for passage, share in self.shares:
            steps = self._runs[passage.run]
            steps[passage.step] = max(share, steps.get(passage.step, 0))

    def features(self, name: str, place: Place) -> dict[str, float]:
        steps, step = self._runs[place[0]], place[1]
        return {
            name: steps.get(step, 0),
            **{f"{name}{offset:+}": steps.get(step + offset, 0) for offset in OFFSETS},
            f"{name}_region": max(steps.get(other, 0) for other in range(step - REGION, step + REGION + 1)),
            f"{name}_run": max(steps.values(), default=0),
        }


class _Spread:
    """How much of the query a step holds with its surroundings: one word names the run, and another the step."""

    def __init__(self, query: Query, scored: Scored) -> None:
        self._query = query
        self._runs: defaultdict[str, defaultdict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        for passage, _ in scored:
            self._runs[passage.run][passage.step].update(query.weights.keys() & terms(passage.text))

    def features(self, place: Place) -> dict[str, float]:
        steps, features = self._runs[place[0]], {}
        for name, reach in (("held", 0), ("held_nearby", max(OFFSETS)), ("held_in_run", math.inf)):
            held = {term for step, found in steps.items() if abs(step - place[1]) <= reach for term in found}
            features[name] = math.fsum(self._query.weights[term] for term in held) / (self._query.mass or 1)
        return features


def _priors(passage: Passage, query: Query) -> dict[str, float]:
    prose = passage.kind in ("user", "agent")
    return {
        "constant": 1,
        "length": math.log(min(len(passage.text), 300) / 150 + 0.1),
        "question": prose and passage.text.endswith(("?", "？")),
        "other_speaker": bool(query.speakers) and passage.speaker not in query.speakers,
        "says_when": query.asks_when and _SAYS_WHEN.search(passage.text) is not None,
        **({} if prose else {f"kind_{passage.kind}": 1}),
        **_dated(passage, query),
    }


def _dated(passage: Passage, query: Query) -> dict[str, float]:
    if query.period is None:
        return {}
    start, end, _ = query.period
    return {"in_period": start <= passage.time < end, "after_period": end <= passage.time < end + TOLD_WITHIN}
