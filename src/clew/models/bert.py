"""Converted BERT models, run on ONNX Runtime."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from clew.errors import ModelUnavailable
from clew.models.adapters import fit_for_a_model, or_unavailable, unit_rows
from clew.models.checkpoint import CARD, CONVERSION, GRAPH, TOKENIZER, WEIGHTS_FILE, Card, converted


def open_tokenizer(path: Path, tokens: int) -> Callable[..., Any]:
    """It encodes one text or a pair, cut to so many tokens."""
    tokenizer: Any = tokenizers.Tokenizer.from_file(str(path))
    if not hasattr(tokenizer, "compile"):
        tokenizer.no_padding()
        tokenizer.enable_truncation(tokens)
        return lambda *texts: tokenizer.encode(*texts)
    tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(tokens)
    compiled = tokenizer.compile()
    return lambda *texts: compiled.encode(list(texts) if texts[1:] else texts[0])


def open_graph(path: Path) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
    import onnxruntime  # type: ignore[import-untyped]

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # the other cores are the agent's
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # it was built fused
    options.log_severity_level = 4  # failures are raised, and need not be printed too
    with _own_copy(path) as own:
        return onnxruntime.InferenceSession(own, options, providers=["CPUExecutionProvider"], enable_fallback=False)


@contextmanager
def _own_copy(graph: Path) -> Iterator[Path]:
    """Weights are mapped, and a mapped file that is cut short ends the process. Nobody can cut a deleted copy."""
    if sys.platform == "win32":  # which lets nobody cut a mapped file
        yield graph
        return
    with TemporaryDirectory(prefix="clew-", ignore_cleanup_errors=True) as folder:
        shutil.copyfile(graph.with_name(WEIGHTS_FILE), Path(folder, WEIGHTS_FILE))
        yield shutil.copyfile(graph, Path(folder, graph.name))


class Bert:
    """Nothing changes after loading, so threads may share one."""

    def __init__(self, spec: str, *, download: bool) -> None:
        if not find_spec("onnxruntime"):
            raise ModelUnavailable(f"{spec} needs onnxruntime; install that, or use Python 3.14, which brings it along")
        folder = converted(spec, download=download)
        self._trouble = f"cannot run {spec}", f"delete {folder} and run `clew sync`"
        with or_unavailable(*self._trouble), ThreadPoolExecutor(1) as aside:
            self.card = Card(**json.loads((folder / CARD).read_bytes()))
            tokenizer = aside.submit(open_tokenizer, folder / TOKENIZER, self.card.tokens)  # half of a cold start
            self._graph = open_graph(folder / GRAPH)
            self._encode = tokenizer.result()

    def run(self, *segments: str) -> NDArray[np.float32]:
        """One text or one pair. Activations are quantised over all of an input, so batching would change results."""
        with or_unavailable(*self._trouble):
            texts = [fit_for_a_model(segment) for segment in segments]
            tokens = self._encode(*texts)
            inputs = {"ids": np.array([tokens.ids], np.int64), "types": np.array([tokens.type_ids], np.int64)}
            output: NDArray[np.float32] = self._graph.run(None, inputs)[0][0]
            if not np.isfinite(output).all():
                raise ValueError("it gave something that is not a number")
            return output


class BertEncoder:
    def __init__(self, spec: str, *, download: bool) -> None:
        self._bert = Bert(spec, download=download)
        if self._bert.card.head == "logit":
            raise ModelUnavailable(f"{spec} is a reranker; choose an embedding model as the encoder")
        self.name = f"{Path(spec).resolve().name}@{self._bert.card.digest}-{CONVERSION}"

    def passages(self, texts: Sequence[str]) -> NDArray[np.float32]:
        if not texts:
            return np.empty((0, 0), np.float32)
        return unit_rows([self._bert.run(self._bert.card.passage_prefix + text) for text in texts], len(texts))

    def query(self, text: str) -> NDArray[np.float32]:
        return unit_rows([self._bert.run(self._bert.card.query_prefix + text)], 1).ravel()


class BertReranker:
    def __init__(self, spec: str, *, download: bool) -> None:
        self._bert = Bert(spec, download=download)
        if self._bert.card.head != "logit":
            raise ModelUnavailable(f"{spec} is an embedding model; choose a cross-encoder as the reranker")

    def score(self, query: str, text: str) -> float:
        return float(self._bert.run(query, text)[0])
