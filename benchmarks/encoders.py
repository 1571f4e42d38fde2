"""Check the int8 models against Transformers, and time them on one core.

The reference needs PyTorch, so it runs in an environment of its own:

    python -m venv /tmp/reference && /tmp/reference/bin/pip install torch transformers
    python benchmarks/encoders.py locomo-fit.jsonl.gz swe.jsonl.gz --reference /tmp/reference/bin/python

Rates are in processor time, so that other work on the machine hardly moves them. A cold load is in wall time:
a new process imports Clew and NumPy, loads the converted model and answers one query.
"""

import argparse
import gzip
import json
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from traffic import recorded_runs

from clew.models.encoders import load_encoder, load_reranker
from clew.store.settings import DEFAULT_ENCODER, DEFAULT_RERANKER

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# From the models' own documentation, and not from Clew: query prefix, passage prefix, tokens.
ENCODERS = {DEFAULT_ENCODER: ("query: ", "passage: ", 256), MULTILINGUAL: ("", "", 128)}
STEP_LENGTH = 800  # characters of an agent's step; about as much as a model reads
FOREIGN = [
    "预发布环境的数据库使用 5433 端口。",
    "リトライのラッパーは、エラーを隠すので削除しました。",
    "Мы убрали повторные попытки, потому что они скрывали ошибки.",
    "Die Größe des Fensters lässt sich ändern.",
    "¿Por qué falló la migración de ayer? 🤔",
    "تم نقل قاعدة البيانات إلى خادم جديد.",
]

REFERENCE = """
import json, sys, torch, transformers
name, inputs, tokens, scores = json.load(sys.stdin)
torch.set_num_threads(1)
torch.set_grad_enabled(False)
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
model = (transformers.AutoModelForSequenceClassification if scores else transformers.AutoModel).from_pretrained(name)
outputs = (model(**tokenizer(*texts, truncation=True, max_length=tokens, return_tensors="pt")) for texts in inputs)
print(json.dumps([out.logits.item() if scores else out.last_hidden_state[0].mean(0).tolist() for out in outputs]))
"""
COLD = """
import time
began = time.perf_counter()
from clew.models.encoders import load_encoder, load_reranker
{}
print(time.perf_counter() - began)
"""


def output_of(python: str, program: str, given: object = None) -> Any:
    done = subprocess.run([python, "-c", program], input=json.dumps(given), stdout=subprocess.PIPE, text=True)
    done.check_returncode()
    return json.loads(done.stdout)


def cold_ms(statement: str) -> int:
    return round(1000 * statistics.median(output_of(sys.executable, COLD.format(statement)) for _ in range(5)))


def check_encoder(name: str, passages: dict[str, list[str]], questions: list[str], python: str) -> None:
    encoder = load_encoder(name, download=True)
    query_prefix, passage_prefix, tokens = ENCODERS[name]
    inputs = [[passage_prefix + text] for texts in passages.values() for text in texts]
    inputs += [[query_prefix + text] for text in questions]
    reference = iter(output_of(python, REFERENCE, [name, inputs, tokens, False]))
    for kind, texts in (passages | {"questions": questions}).items():
        began = time.process_time()
        ours = np.array([encoder.query(text) for text in texts]) if kind == "questions" else encoder.passages(texts)
        rate = len(texts) / (time.process_time() - began)
        theirs = np.array([next(reference) for _ in texts])
        cosines = (ours * theirs).sum(axis=1) / np.linalg.norm(theirs, axis=1)
        report(name, texts=kind, n=len(texts), cosine=cosines.mean(), lowest=cosines.min(), per_s=round(rate))
    report(name, cold_ms=cold_ms(f"load_encoder({name!r}, download=False).query({questions[0]!r})"))


def check_reranker(name: str, pairs: dict[str, list[tuple[str, str]]], python: str) -> None:
    reranker = load_reranker(name, download=True)
    inputs = [pair for some in pairs.values() for pair in some]
    reference = iter(output_of(python, REFERENCE, [name, inputs, 256, True]))
    for kind, some in pairs.items():
        began = time.process_time()
        ours = np.array([reranker.score(*pair) for pair in some])
        rate = len(some) / (time.process_time() - began)
        theirs = np.array([next(reference) for _ in some])
        correlation, worst = np.corrcoef(ours, theirs)[0, 1], abs(ours - theirs).max()
        report(name, texts=kind, n=len(some), correlation=correlation, worst_error=worst, per_s=round(rate))
    report(name, cold_ms=cold_ms(f"load_reranker({name!r}, download=False).score(*{inputs[0]!r})"))


def report(name: str, **figures: Any) -> None:
    rounded = {key: round(value, 4) if isinstance(value, float) else value for key, value in figures.items()}
    print(json.dumps({"model": name} | rounded), flush=True)


def nearest_by_words(question: str, texts: list[str]) -> str:
    words = set(question.lower().split())
    return max(texts, key=lambda text: len(words.intersection(text.lower().split())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("chats", type=Path, help="gzipped JSON Lines of {runs, questions}")
    parser.add_argument("runs", type=Path, help="gzipped JSON Lines of {messages}")
    parser.add_argument("--reference", required=True, help="a Python that has torch and transformers")
    parser.add_argument("-n", type=int, default=100, help="texts of each kind")
    args = parser.parse_args()

    with gzip.open(args.chats, "rt", encoding="utf-8") as lines:
        chat = json.loads(next(lines))
    turns = [turn["content"] for run in chat["runs"].values() for turn in run]
    steps = [step["content"][:STEP_LENGTH] for run in recorded_runs(args.runs) for step in run if step.get("content")]
    sample = random.Random(0).sample
    questions = [question["query"] for question in sample(chat["questions"], args.n)]
    passages = {"turns": sample(turns, args.n), "steps": sample(steps, args.n), "foreign": FOREIGN}
    for name in ENCODERS:
        check_encoder(name, passages, questions, args.reference)
    # A reranker sees likely pairs; random ones would all score the same.
    pairs = {
        "turns": [(question, nearest_by_words(question, turns)) for question in questions],
        "steps": [(" ".join(sample(words := step.split(), min(6, len(words)))), step) for step in passages["steps"]],
    }
    check_reranker(DEFAULT_RERANKER, pairs, args.reference)


if __name__ == "__main__":
    main()
