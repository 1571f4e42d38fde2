"""A BERT checkpoint's settings, and where its converted form is kept."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Container
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from clew.errors import ModelUnavailable
from clew.models.adapters import Prefixes, or_unavailable, usual_prefixes

MOST_TOKENS = 256  # a passage fits, and time grows faster than length
SUPPORTED = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}
MODULES = {"Transformer", "Pooling", "Normalize"}
POOLINGS = {"cls_token": "cls", "mean_tokens": "mean", "mean_sqrt_len_tokens": "mean", "max_tokens": "max"}

# The files of a checkpoint, as Transformers and Sentence Transformers name them.
WEIGHTS = "model.safetensors"
TOKENIZER = "tokenizer.json"
CONFIG = "config.json"
POOLING = "1_Pooling/config.json"
PIPELINE = "modules.json"
LENGTH = "sentence_bert_config.json"
PROMPTS = "config_sentence_transformers.json"
NEEDED = (CONFIG, TOKENIZER, WEIGHTS)
FILES = (POOLING, PIPELINE, LENGTH, PROMPTS, *NEEDED)


class Card(NamedTuple):
    digest: str  # of the checkpoint, so that changed weights do not pass for the old ones
    head: str  # "logit" for a reranker, else an encoder's pooling: "mean", "cls" or "max"
    tokens: int
    query_prefix: str
    passage_prefix: str


def or_unsupported(name: str) -> AbstractContextManager[None]:
    return or_unavailable(f"{name} is not supported", "choose a BERT model, or serve this one and give URL#model")


def check_files(files: Container[str], name: str) -> None:
    if missing := [file for file in NEEDED if file not in files]:
        raise ModelUnavailable(f"{name} has no {' or '.join(missing)}; choose a BERT model in safetensors form")


def read_card(checkpoint: Path, name: str) -> Card:
    """Raises ValueError for a model that the graph would compute wrongly."""
    config = settings(checkpoint, CONFIG)
    for key, supported in SUPPORTED.items():
        if config.get(key, supported) != supported:
            raise ValueError(f"its {key} is {config[key]}, not {supported}")
    if others := {module["type"].rpartition(".")[2] for module in settings(checkpoint, PIPELINE)} - MODULES:
        raise ValueError(f"it has a {min(others)} module")
    scores = "BertForSequenceClassification" in (config.get("architectures") or ())
    trained_on = settings(checkpoint, LENGTH).get("max_seq_length") or MOST_TOKENS
    return Card(
        digest(checkpoint),
        "logit" if scores else pooling(settings(checkpoint, POOLING)),
        min(MOST_TOKENS, trained_on, config["max_position_embeddings"]),
        *prefixes(settings(checkpoint, PROMPTS).get("prompts") or {}, Path(name).name),
    )


def digest(checkpoint: Path) -> str:
    total = hashlib.sha256()
    for path in filter(Path.exists, (checkpoint / file for file in FILES)):
        with path.open("rb") as stream:
            total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()[:8]


def settings(checkpoint: Path, file: str) -> Any:
    path = checkpoint / file
    return json.loads(path.read_bytes()) if path.exists() else {}


def pooling(config: dict[str, Any]) -> str:
    flags = [key.removeprefix("pooling_mode_") for key, on in config.items() if "pooling_mode_" in key and on]
    mode = str(config.get("pooling_mode") or " and ".join(POOLINGS.get(flag, flag) for flag in flags) or "mean")
    if mode not in POOLINGS.values():
        raise ValueError(f"it pools by {mode}")
    return mode


def prefixes(prompts: dict[str, str], name: str) -> Prefixes:
    declared = Prefixes(prompts.get("query") or "", prompts.get("document") or prompts.get("passage") or "")
    return declared if any(declared) else usual_prefixes(name)


CONVERSION = "int8-v2"  # change it with anything that changes the vectors or the files
GRAPH, CARD = "graph.onnx", "card.json"
WEIGHTS_FILE = "weights"  # beside the graph, where it is mapped and only the words that occur are ever loaded
HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


def models_folder() -> Path:
    if chosen := os.environ.get("CLEW_MODELS"):
        return Path(chosen).expanduser()
    if sys.platform == "win32":
        caches = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        caches = "~/Library/Caches"
    else:
        caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(caches, "clew", "models").expanduser()


def places(spec: str) -> tuple[Path | str, Path]:
    """A model's folder or its name on the hub, and where its converted form belongs."""
    local = Path(spec).expanduser()
    source: Path | str
    if spec and local.is_dir():
        source, entry = local.resolve(), local_entry(local.resolve())
    elif HUB_NAME.fullmatch(spec):
        source, entry = spec, Path(spec.replace("/", "--"), "main")
    else:
        raise ModelUnavailable(f"no model {spec!r}; give a hub name, a folder, URL#model or module:attribute")
    return source, models_folder() / CONVERSION / entry


def converted(spec: str, *, download: bool) -> Path:
    """The folder that holds a hub model or a local one in its converted form, made now if need be."""
    source, target = places(spec)
    if target.is_dir():
        return target
    if isinstance(source, str) and not download:
        raise ModelUnavailable(f"{spec} is not downloaded yet; run `clew sync`")
    from clew.models.conversion import convert_once

    with or_unavailable(f"cannot keep {spec} in {models_folder()}", "make room, or set $CLEW_MODELS to another folder"):
        convert_once(source, target)
    return target


def local_entry(checkpoint: Path) -> Path:
    """Model/state: a folder whose files have changed is converted again."""
    stats = [path.stat() for file in FILES if (path := checkpoint / file).exists()]
    state = [(stat.st_size, stat.st_mtime_ns) for stat in stats]
    return Path(f"{checkpoint.name}-{short_hash(checkpoint)}", short_hash(state))


def short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]
