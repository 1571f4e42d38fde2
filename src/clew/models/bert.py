"""Run converted BERT models on ONNX Runtime, from the per-user folder to which each is written atomically."""

import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from clew.errors import ModelUnavailable
from clew.models.encoders import Encoder, Reranker, fit_for_a_model, or_unavailable

CONVERSION = "int8-v2"  # change it with anything that changes the vectors or the files
GRAPH, CARD = "graph.onnx", "card.json"
WEIGHTS_FILE = "weights"  # beside the graph, where it is mapped and only the words that occur are ever loaded
HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)

# The files of a checkpoint, as Transformers and Sentence Transformers name them.
POOLING, PIPELINE = "1_Pooling/config.json", "modules.json"
LENGTH, PROMPTS = "sentence_bert_config.json", "config_sentence_transformers.json"
CONFIG, TOKENIZER, WEIGHTS = "config.json", "tokenizer.json", "model.safetensors"
NEEDED = (CONFIG, TOKENIZER, WEIGHTS)
FILES = (POOLING, PIPELINE, LENGTH, PROMPTS, *NEEDED)


class Card(NamedTuple):
    """How a converted model is used."""

    digest: str  # of the checkpoint, so that changed weights do not pass for the old ones
    head: str  # "logit" for a reranker, else an encoder's pooling: "mean", "cls" or "max"
    tokens: int
    query_prefix: str
    passage_prefix: str


class Bert:
    """Nothing changes after loading, so threads may share one."""

    def __init__(self, spec: str, download: bool) -> None:
        if not find_spec("onnxruntime"):
            raise ModelUnavailable(f"{spec} needs onnxruntime; install that, or use Python 3.14, which brings it along")
        source, folder = places(spec)
        if not folder.is_dir():
            if isinstance(source, str) and not download:
                raise ModelUnavailable(f"{spec} is not downloaded yet; run `clew sync`")
            from clew.models.conversion import convert_once

            with or_unavailable(
                f"cannot keep {spec} in {_models()}", "make room, or set $CLEW_MODELS to another folder"
            ):
                convert_once(source, folder)
        self._spec, self._trouble = spec, (f"cannot run {spec}", f"delete {folder} and run `clew sync`")
        with or_unavailable(*self._trouble), ThreadPoolExecutor(1) as aside:
            self._card = Card(**json.loads((folder / CARD).read_bytes()))
            tokenizer = aside.submit(open_tokenizer, folder / TOKENIZER, self._card.tokens)  # half of a cold start
            self._graph = _open_graph(folder)
            self._tokenize = tokenizer.result()

    def encoder(self) -> Encoder:
        if self._card.head == "logit":
            raise ModelUnavailable(f"{self._spec} is a reranker; choose an embedding model as the encoder")
        return Encoder(
            f"{Path(self._spec).resolve().name}@{self._card.digest}-{CONVERSION}", self._embed, self._trouble
        )

    def reranker(self) -> Reranker:
        if self._card.head != "logit":
            raise ModelUnavailable(f"{self._spec} is an embedding model; choose a cross-encoder as the reranker")
        return Reranker(lambda query, text: self._run(query, text)[0], self._trouble)

    def _embed(self, texts: Sequence[str], are_queries: bool) -> list[Any]:
        prefix = self._card.query_prefix if are_queries else self._card.passage_prefix
        return [self._run(prefix + text) for text in texts]

    def _run(self, *segments: str) -> Any:
        """Run a text or a pair. Activations are quantised over all of an input, so a batch would change results."""
        tokens = self._tokenize(*map(fit_for_a_model, segments))
        return self._graph.run(None, {"ids": [tokens.ids], "types": [tokens.type_ids]})[0][0]


def places(spec: str) -> tuple[Path | str, Path]:
    """Return a model's folder or its name on the hub, and where its converted form belongs."""
    if spec and (local := Path(spec).expanduser().resolve()).is_dir():
        stats = [path.stat() for file in FILES if (path := local / file).exists()]
        state = [(stat.st_size, stat.st_mtime_ns) for stat in stats]  # a folder that has changed is converted again
        return local, _models() / CONVERSION / f"{local.name}-{_short_hash(local)}" / _short_hash(state)
    if not HUB_NAME.fullmatch(spec):
        raise ModelUnavailable(f"no model {spec!r}; give a hub name, a folder, URL#model or module:attribute")
    return spec, _models() / CONVERSION / spec.replace("/", "--") / "main"


def open_tokenizer(path: Path, tokens: int) -> Callable[..., Any]:
    """Return a function that encodes one text or a pair, cut to so many tokens."""
    import tokenizers

    tokenizer: Any = tokenizers.Tokenizer.from_file(str(path))
    if not hasattr(tokenizer, "compile"):  # before 1.0, which transformers does not take
        tokenizer.no_padding()
        tokenizer.enable_truncation(tokens)
        return lambda *texts: tokenizer.encode(*texts)
    tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(tokens)
    compiled = tokenizer.compile()
    return lambda *texts: compiled.encode(list(texts) if texts[1:] else texts[0])


def _open_graph(folder: Path) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
    import onnxruntime  # type: ignore[import-untyped]

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # the other cores are the agent's
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # it was built fused
    options.log_severity_level = 4  # failures are raised, and need not be printed too
    # Weights are mapped, and a mapped file that is cut short ends the process. Nobody can cut a deleted copy, nor on
    # Windows any mapped file.
    with TemporaryDirectory(prefix="clew-", ignore_cleanup_errors=True) as own:
        if sys.platform != "win32":
            shutil.copyfile(folder / WEIGHTS_FILE, Path(own, WEIGHTS_FILE))
            folder = shutil.copyfile(folder / GRAPH, Path(own, GRAPH)).parent
        return onnxruntime.InferenceSession(folder / GRAPH, options, ["CPUExecutionProvider"], enable_fallback=False)


def _models() -> Path:
    if chosen := os.environ.get("CLEW_MODELS"):
        return Path(chosen).expanduser()
    if sys.platform == "win32":
        caches = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        caches = "~/Library/Caches"
    else:
        caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(caches, "clew", "models").expanduser()


def _short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]
