"""Ranking passages, and quoting an entry by its best. `benchmarks/fit_entries.py` fits the weights."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from itertools import pairwise
from typing import Any, NamedTuple

from clew.recall.entries.passages import Passage
from clew.recall.entries.question import Question
from clew.words import all_terms, sentences

FORMER = 5.0  # log odds that a superseded fact gains if the question is about the past, and otherwise loses
PLAIN = 4.0  # log odds that a statement gains for being the question with one word filled in; half for two words
_CLAUSE = re.compile(r"[;；] ?")
_GOES_ON = re.compile(r"(?:It|Its|They|This|That|These|He|She)\b")
Features = dict[str, float]


class Match(NamedTuple):
    """What the indexes know of a passage."""

    passage: Passage
    labels: frozenset[str]  # the terms of its entry's title, path and tags
    in_entry: frozenset[str]  # the question's terms that are anywhere in its entry
    cosine: float | None


class Candidate(NamedTuple):
    match: Match
    order: list[str]  # the terms of its heading and text
    held: frozenset[str]  # the question's terms that are among those, or in its labels
    features: Features
    odds: float = 0  # log odds against the other candidates
    weights: Mapping[str, float] = {}  # that gave them

    @property
    def passage(self) -> Passage:
        return self.match.passage


@cache
def fitted() -> dict[str, Any]:
    weights: dict[str, Any] = json.loads(files(__package__).joinpath("weights.json").read_bytes())
    return weights


def weigh(features: Features, weights: Mapping[str, float]) -> float:
    return math.fsum(weight * features[name] for name, weight in weights.items())


def rank(question: Question, matches: list[Match]) -> list[Candidate]:
    """Best first, in an order that does not depend on that of the matches."""
    weights = fitted()["rank"]["meaning" if any(match.cosine is not None for match in matches) else "words"]
    tense = FORMER if question.asks_past else -FORMER

    def odds(candidate: Candidate) -> float:
        beyond = restated(question, candidate)
        plainness = PLAIN / len(beyond) if beyond else 0
        return round(weigh(candidate.features, weights) + plainness + tense * candidate.passage.former, 3)

    ranked = (candidate._replace(odds=odds(candidate), weights=weights) for candidate in candidates(question, matches))
    return sorted(ranked, key=lambda candidate: (-candidate.odds, candidate.passage))


def candidates(question: Question, matches: list[Match]) -> list[Candidate]:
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


def statement(question: Question, candidate: Candidate) -> Candidate:
    """A passage's best sentence, as if it stood alone. The next one may be about something else."""
    parts: list[str] = []
    for part in (clause for sentence in sentences(candidate.passage.text) for clause in _CLAUSE.split(sentence)):
        parts.append(f"{parts.pop()} {part}" if parts and _GOES_ON.match(part) else part)
    if len(parts) < 2:
        return candidate
    alone = (candidate.match._replace(passage=candidate.passage._replace(text=part)) for part in parts)
    found = (_by_words(question, match) for match in alone)
    return max(found, key=lambda part: (part.features["held"], not part.features["wrong_form"]))


def restated(question: Question, candidate: Candidate) -> frozenset[str]:
    """If a short statement holds all that the question is about, the terms that it adds: they are the answer."""
    if not question.firm <= candidate.held or len(question.order) < 2:
        return frozenset()
    best = statement(question, candidate)
    said = set(all_terms(best.passage.text))
    beyond = frozenset(said.difference(question.weights))
    whole = question.firm <= best.held and not best.features["wrong_form"]
    return beyond if whole and len(beyond) <= 2 * len(said - beyond) else frozenset()


def _by_words(question: Question, match: Match) -> Candidate:
    passage = match.passage
    order, labels = all_terms(passage.searched), match.labels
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
    return Candidate(match, order, held, features)
