"""Fit the ranker's weights, and write them to src/clew/recall/weights.json.

Every weight that applies to plain conversation is fitted on CHATS alone. The priors for tool calls, results and
system prompts, which it does not have, are then fitted on the --agents files with the rest held still.
The files are in the recall yardstick's format. Never give it a test split.
"""

import argparse
import gzip
import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from clew import Memory
from clew.recall import ranking
from clew.recall.ranking import Query
from clew.recall.search import RERANKED, Search
from clew.store.index import Filter

Weights = dict[str, float]
Question = list[tuple[Weights, bool]]  # each candidate's features, and whether it is evidence
SHRINKAGE = 0.002  # keeps weights small, as a few hundred questions cannot pin down large ones
DEEP_QUESTIONS = 3  # every third question is reranked; two weights need no more


def questions(path: Path, stores: Path) -> Iterator[tuple[Search, str, set[str]]]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        for number, store in enumerate(map(json.loads, lines)):
            home = stores / f"{path.name}-{number}"
            with Memory(home) as memory:
                for id, messages in store["runs"].items():
                    memory.add_run(messages, id=id)
                memory.sync()
            for question in store["questions"]:
                yield (
                    memory.search,
                    question["query"],
                    {ref for item in question["evidence"] for ref in item.split("|")},
                )


def match(search: Search, text: str) -> tuple[Query, ranking.Matches]:
    query = search.step_index.read(text, Filter(None))
    return query, search.step_index.match(query, Filter(None), lambda: search.models.encode(text, quietly=False))


def examples(paths: list[Path], stores: Path) -> dict[str, list[Question]]:
    found = defaultdict(list)
    for search, text, evidence in (question for path in paths for question in questions(path, stores)):
        query, matches = match(search, text)
        for model, used in (("words", matches._replace(meaning=[])), ("both", matches)):
            found[model].append([(row, one.ref in evidence) for one, row in ranking.step_features(query, used)])
    return found


def deep_examples(path: Path, stores: Path) -> Iterator[Question]:
    for search, text, evidence in list(questions(path, stores))[::DEEP_QUESTIONS]:
        ranked = ranking.rank(*match(search, text))[:RERANKED]
        logits = search.models.reranker.use(lambda model: [model.score(text, r.passage.spoken) for r in ranked])  # noqa: B023
        features = (
            {"constant": 1, "odds": r.odds, "logit": logit} for r, logit in zip(ranked, logits or [], strict=True)
        )
        yield list(zip(features, (r.passage.ref in evidence for r in ranked), strict=True))


def matrices(data: list[Question], names: list[str]) -> list[tuple[Any, Any]]:
    return [
        (
            np.array([[row.get(name, 0) for name in names] for row, _ in q], float),
            np.array([is_it for _, is_it in q], float),
        )
        for q in data
        if q
    ]


def fit(data: list[Question], fixed: Weights) -> Weights:
    """Newton's method on the chance that a softmax over a question's candidates picks its evidence."""
    names = sorted({name for q in data for row, _ in q for name, value in row.items() if value} - fixed.keys())
    parts = [(x, y / y.sum()) for x, y in matrices(data, [*names, *fixed]) if y.any()]
    free, held = np.zeros(len(names)), np.array(list(fixed.values()))
    for _ in range(25):
        gradient, curvature = SHRINKAGE * free, SHRINKAGE * np.eye(len(names))
        for x, y in parts:
            scores = x @ np.concatenate([free, held])
            chances = np.exp(scores - scores.max()) / np.exp(scores - scores.max()).sum()
            centred = x[:, : len(names)] - chances @ x[:, : len(names)]
            gradient = gradient - y @ centred / len(parts)
            curvature += (centred.T * chances) @ centred / len(parts)
        free -= 0.5 * np.linalg.solve(curvature, gradient)
    return fixed | dict(zip(names, free.tolist(), strict=True))


def calibrated(data: list[Question], weights: Weights) -> Weights:
    """The same order, scaled and shifted so that a score is the log odds of being evidence."""
    parts = matrices(data, list(weights))
    scores = np.concatenate([x @ np.array(list(weights.values())) for x, _ in parts])
    x, y, line = np.stack([scores, np.ones_like(scores)], 1), np.concatenate([y for _, y in parts]), np.zeros(2)
    for _ in range(25):
        chances = 1 / (1 + np.exp(-x @ line))
        line -= np.linalg.solve((x.T * (chances * (1 - chances))) @ x, x.T @ (chances - y))
    return {name: weight * line[0] for name, weight in weights.items()} | {"constant": line[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("chats", type=Path)
    parser.add_argument("--agents", type=Path, nargs="*", default=[])
    parser.add_argument("--stores", type=Path, help="keep the stores here, so that a second fit embeds nothing")
    parser.add_argument("--keep-deep", action="store_true", help="leave the reranker's weights as they are")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        stores, weights = args.stores or Path(scratch), ranking.fitted(ranking.__package__)
        chats, agents = examples([args.chats], stores), examples(args.agents, stores)
        for model, data in chats.items():
            weights[model] = calibrated(data, fit(data, {}))
            if agents:
                weights[model] = fit(agents[model], weights[model])
        if not args.keep_deep:
            data = list(deep_examples(args.chats, stores))
            weights["deep"] = calibrated(data, fit(data, {}))
    rounded = {model: {name: round(w, 3) for name, w in sorted(fitted.items())} for model, fitted in weights.items()}
    Path(ranking.__file__).with_name("weights.json").write_text(json.dumps(rounded, indent=2) + "\n")


if __name__ == "__main__":
    main()
