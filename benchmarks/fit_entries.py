"""Fit the ranking of entries and the verdict on them, and write src/clew/recall/entries/weights.json.

It learns from the model-labelled `notes*-fit` questions about TREE, and from `facts-fit`, which asks about the
one-line entries in `facts`. The figures that it prints are cross-validated. Never give it a test split.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import fit_ranker
import numpy as np
from notes import holds_answer, is_derived, read_lines

from clew import Memory
from clew.models.encoders import Encoded, Encoder, load_encoder, load_reranker
from clew.recall.entries import ranking, verdict
from clew.recall.entries.ranking import Question
from clew.recall.entries.verdict import quoted, shown
from clew.recall.indexer import embedding
from clew.recall.ranking import Features, fitted
from clew.store.settings import Settings

QUESTIONS = Path(__file__).parent / "questions"
FOLDS = 10
SHRINKAGE = 0.5  # a few hundred questions cannot pin down large weights
RIGHTLY = 0.96  # of settled questions, that must be answered rightly
REFUSED = 0.03  # of answerable questions about the tree, that may be refused
SIGNALS = (), ("cosine",), ("logit",)
FEATURES = {  # each part of the verdict has only those that bear on it
    "subject": "asked matched unknown length no_name cosine logit",
    "stated": "complete literal_gap value_gap reworded no_focus wrong_form stated_amiss firm no_name sibling cosine",
    "found": "lead matched restated sibling length logit",
}


class Asked(NamedTuple):
    source: str
    label: dict[str, Any]
    question: Question
    matches: dict[str, list[ranking.EntryMatch]]


class Case(NamedTuple):
    asked: Asked
    features: Features
    right: bool
    plain: bool
    doubted: bool


def ask(files: dict[str, str], sources: list[str], encoder: Encoder, home: Path) -> Iterator[Asked]:
    for name, text in files.items():
        (home / "library" / name).parent.mkdir(parents=True, exist_ok=True)
        (home / "library" / name).write_text(text, encoding="utf-8")
    entries = Memory(home).entries
    entries.entry_index.sync()
    list(embedding(entries.entry_index.index, encoder))
    for source in sources:
        for label in read_lines(QUESTIONS / f"{source}.jsonl"):
            text = label["question"]
            question, by_words = entries.match(text, None, 10)
            _, by_meaning = entries.match(text, Encoded(encoder.name, encoder.query(text)), 10)
            yield Asked(source, label, question, {"words": by_words, "meaning": by_meaning})


def fit_ranking(questions: list[Asked], model: str) -> dict[str, float]:
    def example(label: dict[str, Any], candidate: ranking.RankedPassage) -> tuple[Features, bool]:
        features = {name: value for name, value in candidate.features.items() if model != "words" or "near" not in name}
        return features, candidate.passage.ref in label["files"] and holds_answer(label, candidate.passage.text)

    data = [[example(a.label, c) for c in ranking.candidates(a.question, a.matches[model])] for a in questions]
    return fit_ranker.fit(data, {})


def cases(questions: list[Asked], signals: tuple[str, ...], reranker: Any) -> Iterator[Case]:
    for asked in questions:
        question = asked.question
        if ranked := ranking.rank(question, asked.matches["meaning" if "cosine" in signals else "words"]):
            best = ranked[0]
            chosen = quoted(question, [one for one in ranked if one.passage.ref == best.passage.ref])
            features = verdict.evidence(question, ranked, chosen) | verdict.closeness(chosen)
            features |= verdict.relevance(question, chosen, reranker) if "logit" in signals else {}
            right = best.passage.ref in asked.label["files"] and holds_answer(asked.label, shown(chosen))
            plain = verdict.is_plain(question, best)
            yield Case(asked, features, right, plain, verdict.is_doubted(question, ranked, chosen))


def regress(examples: list[tuple[Features, bool]]) -> dict[str, float]:
    """Logistic regression by Newton's method."""
    x, y = np.array([list(row.values()) for row, _ in examples], float), np.array([is_so for _, is_so in examples])
    penalty = SHRINKAGE * np.diag([name != "constant" for name in examples[0][0]])
    weights = np.zeros(x.shape[1])
    for _ in range(15):
        chances = 1 / (1 + np.exp(-x @ weights))
        curvature = (x.T * (chances * (1 - chances))) @ x + penalty
        weights -= np.linalg.solve(curvature, x.T @ (chances - y) + penalty @ weights)
    return dict(zip(examples[0][0], weights.tolist(), strict=True))


def fit_parts(found: list[Case]) -> dict[str, Any]:
    def part(name: str, examples: list[tuple[Case, bool]]) -> dict[str, float]:
        names = [feature for feature in ("constant", *FEATURES[name].split()) if feature in found[0].features]
        return regress([({feature: case.features[feature] for feature in names}, is_so) for case, is_so in examples])

    kinds = [(case, bool(case.asked.label["files"]), case.asked.label["kind"] == "near") for case in found]
    off_subject = [(case, False) for case, held, near in kinds if not (held or near)]  # the sets have few: count twice
    return {
        "subject": part("subject", [(case, held) for case, held, near in kinds if not near] + off_subject),
        "stated": part("stated", [(case, held) for case, held, near in kinds if held or near]),
        "found": part("found", [(case, case.right) for case, held, _ in kinds if held]),
    }


def fit_verdict(found: list[Case]) -> dict[str, Any]:
    """The thresholds come from chances that were predicted without the question."""
    folds = [fit_parts([case for n, case in enumerate(found) if n % FOLDS != fold]) for fold in range(FOLDS)]
    covered, chance = np.array([verdict.chances(case.features, folds[n % FOLDS]) for n, case in enumerate(found)]).T
    right, plain, doubted = np.array([case[2:] for case in found]).T
    held, source = np.array([bool(c.asked.label["files"]) for c in found]), np.array([c.asked.source for c in found])
    covered[plain] = chance[plain] = 1
    chance[doubted] = 0
    absent_under = float(np.quantile(covered[held & (source != "facts-fit")], REFUSED))
    enough = (bar for bar in np.arange(0.5, 1, 0.01) if right[held & (chance >= bar)].mean() >= RIGHTLY)
    sure_from = float(next(enough, 0.99))
    refused = covered < absent_under
    sure = (chance >= sure_from) & ~refused
    for name in dict.fromkeys(source):
        yes, no = held & (source == name), ~held & (source == name)
        print(
            f"  {name:15} settled {sure[yes].mean():.0%}, rightly {right[yes & sure].mean():.0%},"
            f" refused {refused[yes].mean():.0%}; unanswerable: refused {refused[no].mean():.0%},"
            f" settled {sure[no].mean():.0%}"
        )
    return fit_parts(found) | {"absent_under": absent_under, "sure_from": sure_from}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tree", type=Path)
    parser.add_argument("--stores", type=Path, help="keep the stores here, so that a second fit embeds nothing")
    args = parser.parse_args()

    encoder = load_encoder(Settings().encoder, download=True)
    reranker = SimpleNamespace(score=cache(load_reranker(Settings().reranker, download=True).score))
    files = (file for file in sorted(args.tree.rglob("*.md")) if not is_derived(file))
    notes = {file.relative_to(args.tree).as_posix(): file.read_text(encoding="utf-8") for file in files}
    titled = "---\ntitle: {}\n---\n{}".format
    facts = {f["file"]: titled(json.dumps(f["text"]), f["text"]) for f in read_lines(QUESTIONS / "facts.jsonl")}
    with tempfile.TemporaryDirectory() as scratch:
        stores = args.stores or Path(scratch)
        questions = [*ask(notes, ["notes-fit", "notes-more-fit", "notes-third-fit"], encoder, stores / "notes")]
        questions += ask(facts, ["facts-fit"], encoder, stores / "facts")

    weights = fitted(ranking.__package__)  # changed in place, so that the verdict is fitted to the new ranking
    weights["encoder"] = encoder.name.partition("@")[0]
    weights["rank"] = {model: fit_ranking(questions, model) for model in ("words", "meaning")}
    weights["verdict"] = {}
    for signals in SIGNALS:
        print(name := "+".join(["words", *signals]))
        weights["verdict"][name] = fit_verdict(list(cases(questions, signals, reranker)))
    rounded = json.loads(json.dumps(weights), parse_float=lambda text: round(float(text), 3))
    Path(ranking.__file__).with_name("weights.json").write_text(json.dumps(rounded, indent=2) + "\n")


if __name__ == "__main__":
    main()
