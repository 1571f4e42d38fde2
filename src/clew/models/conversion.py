"""Download a BERT checkpoint and write it as an int8 ONNX graph: once, however many processes ask.

The graph takes one text at a time, and so has no padding or mask. The few messages of ONNX's protobuf schema that it
needs are written here, since the `onnx` package would add 25 MB.
"""

import hashlib
import json
import os
import shutil
import struct
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from clew.errors import ModelUnavailable
from clew.models import bert
from clew.models.bert import CARD, CONFIG, FILES, GRAPH, TOKENIZER, WEIGHTS, WEIGHTS_FILE, Card, open_tokenizer
from clew.models.encoders import or_unavailable, usual_prefixes

FUSED = "com.microsoft"  # the domain of ONNX Runtime's own operators
OPSETS = {"": 17, FUSED: 1}  # old enough for every runtime that Clew allows
LARGEST_WEIGHT = 63  # not 127: AVX2 sums pairs of products in 16 bits, and overflow loses more than the bit gains
Attribute = int | float | list[int]
TYPES = {"float32": 1, "int8": 3, "int64": 7}
IR_VERSION = 8
_FLOAT, _INT, _INTS = 1, 2, 7  # the kinds of an attribute
_EXTERNAL = 1

TIMEOUT = 10  # seconds, for the first word from the hub
MOST_TOKENS = 256  # a passage fits, and time grows faster than length
SUPPORTED = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}
MODULES = {"Transformer", "Pooling", "Normalize"}
POOLINGS = {"cls_token": "cls", "mean_tokens": "mean", "mean_sqrt_len_tokens": "mean", "max_tokens": "max"}


def graph_of(weights: Path, config: Mapping[str, Any], head: str) -> dict[str, bytes]:
    """Return its files, by name. It takes `ids` and `types` of shape (1, tokens), and gives a vector or a logit."""
    tensors = {name.removeprefix("bert."): tensor for name, tensor in load_file(weights).items()}
    graph = Graph(tensors, config)
    state = graph.embeddings()
    for layer in range(config["num_hidden_layers"]):
        state = graph.layer(state, f"encoder.layer.{layer}")
    return graph.files(graph.head(state, head))


def quantised(rows: NDArray[np.float32], largest: int) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Return whole numbers, and a scale for each row."""
    scales = np.maximum(np.abs(rows).max(axis=1), 1e-12) / largest
    return np.rint(rows / scales[:, None]).astype(np.int8), scales


class Graph:
    """Each method adds operators, and returns the name of their result."""

    def __init__(self, tensors: Mapping[str, NDArray[Any]], config: Mapping[str, Any]) -> None:
        self._tensors = tensors
        self._heads = int(config["num_attention_heads"])
        self._epsilon = float(config.get("layer_norm_eps", 1e-12))
        self._nodes: list[bytes] = []
        self._constants: list[bytes] = []
        self._weights = bytearray()

    def embeddings(self) -> str:
        table, scales = quantised(self._tensor("embeddings.word_embeddings.weight"), 127)
        words = self._add("Cast", self._add("Gather", table, "ids"), to=TYPES["float32"])
        words = self._add("Mul", words, self._add("Gather", scales[:, None], "ids"))
        types = self._add("Gather", self._tensor("embeddings.token_type_embeddings.weight"), "types")
        length = self._add("Shape", "ids", start=1)
        every_place = self._tensor("embeddings.position_embeddings.weight")
        places = self._add("Slice", every_place, np.zeros(1, np.int64), length)
        return self._norm(self._add("Add", words, places), types, "embeddings")

    def layer(self, state: str, name: str) -> str:
        parts = (self._linear(state, f"{name}.attention.self.{part}") for part in ("query", "key", "value"))
        mixed = self._add("MultiHeadAttention", *parts, domain=FUSED, num_heads=self._heads)
        state = self._norm(self._linear(mixed, f"{name}.attention.output.dense"), state, f"{name}.attention.output")
        wide = self._add("Gelu", self._linear(state, f"{name}.intermediate.dense"), domain=FUSED)
        return self._norm(self._linear(wide, f"{name}.output.dense"), state, f"{name}.output")

    def head(self, state: str, kind: str) -> str:
        if kind in ("mean", "max"):
            return self._add(f"Reduce{kind.title()}", state, axes=[1], keepdims=0)
        first = self._add("Gather", state, np.zeros((), np.int64), axis=1)
        if kind == "cls":
            return first
        if (labels := len(self._tensor("classifier.bias"))) != 1:
            raise ValueError(f"it gives {labels} scores, not one")
        pooled = self._add("Tanh", self._add("Gemm", first, *self._pair("pooler.dense"), transB=1))
        return self._add("Gemm", pooled, *self._pair("classifier"), transB=1)

    def files(self, output: str) -> dict[str, bytes]:
        inputs = [_variable(name, "int64", [1, "tokens"]) for name in ("ids", "types")]
        result = _variable(output, "float32", [1, "width"])
        graph = _each(1, self._nodes) + _field(2, "graph") + _each(5, self._constants) + _each(11, inputs)
        imports = (_field(1, domain) + _field(2, version) for domain, version in OPSETS.items())
        model = _field(1, IR_VERSION) + _field(7, graph + _field(12, result)) + _each(8, imports)
        return {GRAPH: model, WEIGHTS_FILE: bytes(self._weights)}

    def _linear(self, state: str, name: str) -> str:
        weight, bias = self._pair(name)
        whole, scales = quantised(weight, LARGEST_WEIGHT)
        return self._add("DynamicQuantizeMatMul", state, whole.T, scales, "", bias, domain=FUSED)

    def _norm(self, state: str, skipped: str, name: str) -> str:
        total = self._add("Add", state, skipped)  # the fused SkipLayerNormalization slows the whole model by a tenth
        return self._add("LayerNormalization", total, *self._pair(f"{name}.LayerNorm"), epsilon=self._epsilon)

    def _pair(self, name: str) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        return self._tensor(f"{name}.weight"), self._tensor(f"{name}.bias")

    def _tensor(self, name: str) -> NDArray[np.float32]:
        if name not in self._tensors:
            raise ValueError(f"its weights have no {name}")
        return self._tensors[name].astype(np.float32, copy=False)

    def _add(self, operator: str, *inputs: str | NDArray[Any], domain: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"{operator}{len(self._nodes)}"
        self._nodes.append(_node(operator, names, output, domain, attributes))
        return output

    def _constant(self, value: NDArray[Any]) -> str:
        name = f"constant{len(self._constants)}"
        if value.dtype == np.int8:
            self._constants.append(_external_tensor(name, value, WEIGHTS_FILE, len(self._weights)))
            self._weights += value.tobytes()
        else:
            self._constants.append(_tensor(name, value))
        return name


# Each function below returns one message's bytes. The numbers are the fields' own, in onnx.proto.


def _node(operator: str, inputs: Sequence[str], output: str, domain: str, attributes: Mapping[str, Attribute]) -> bytes:
    named = (_field(1, name) + _attribute(value) for name, value in attributes.items())
    return _each(1, inputs) + _field(2, output) + _field(4, operator) + _each(5, named) + _field(7, domain)


def _variable(name: str, dtype: str, shape: Sequence[int | str]) -> bytes:
    """Describe an input or an output. A dimension that is a name may have any size."""
    dimensions = (_field(1 if isinstance(size, int) else 2, size) for size in shape)
    return _field(1, name) + _field(2, _field(1, _field(1, TYPES[dtype]) + _field(2, _each(1, dimensions))))


def _tensor(name: str, values: NDArray[Any]) -> bytes:
    return _described(name, values) + _field(9, values.astype(values.dtype.newbyteorder("<")).tobytes())


def _external_tensor(name: str, values: NDArray[Any], file: str, offset: int) -> bytes:
    """Describe a tensor whose bytes the caller puts in a file beside the model."""
    place = {"location": file, "offset": str(offset), "length": str(values.nbytes)}
    entries = (_field(1, key) + _field(2, value) for key, value in place.items())
    return _described(name, values) + _each(13, entries) + _field(14, _EXTERNAL)


def _described(name: str, values: NDArray[Any]) -> bytes:
    return _each(1, values.shape) + _field(2, TYPES[values.dtype.name]) + _field(8, name)


def _attribute(value: Attribute) -> bytes:
    if isinstance(value, list):
        return _each(8, value) + _field(20, _INTS)
    return _field(2, value) + _field(20, _FLOAT) if isinstance(value, float) else _field(3, value) + _field(20, _INT)


def _each(number: int, values: Iterable[int | str | bytes]) -> bytes:
    return b"".join(_field(number, value) for value in values)


def _field(number: int, value: int | float | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value % 2**64)
    if isinstance(value, float):
        return _varint(number << 3 | 5) + struct.pack("<f", value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(number: int) -> bytes:
    """Write seven bits to a byte, lowest first, with the top bit set on all but the last."""
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def convert_once(source: Path | str, target: Path) -> None:
    """Convert a folder or a hub model. The target's parent is this model's alone, and is cleared first."""
    model = target.parent
    model.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{model}.lock"):
        if target.is_dir():
            return
        shutil.rmtree(model, ignore_errors=True)  # an outdated conversion, or what a killed process left
        work = model / "unfinished"
        draft = work / "converted"
        draft.mkdir(parents=True)
        try:
            if isinstance(source, Path):
                convert(source, str(source), draft)
            else:
                convert(download(source, work / "checkpoint"), source, draft)
            draft.rename(target)
        finally:
            shutil.rmtree(work, ignore_errors=True)


def convert(checkpoint: Path, name: str, target: Path) -> None:
    check_files({path.name for path in checkpoint.iterdir()}, name)
    with or_unsupported(name):
        card = read_card(checkpoint, name)
        files = graph_of(checkpoint / WEIGHTS, settings(checkpoint, CONFIG), card.head)
        tokenizer = Tokenizer.from_file(str(checkpoint / TOKENIZER))
        open_tokenizer(checkpoint / TOKENIZER, card.tokens)  # only this finds a component that it does not know
    for file, content in files.items():
        (target / file).write_bytes(content)
    tokenizer.save(str(target / TOKENIZER), pretty=False)
    (target / CARD).write_text(json.dumps(card._asdict()), encoding="utf-8")


def download(name: str, folder: Path) -> Path:
    """Fetch a checkpoint into the folder, and not into the hub's cache, where it would stay at full size."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read on import
    from huggingface_hub import hf_hub_download, model_info
    from huggingface_hub.errors import HfHubHTTPError

    with or_unavailable(f"cannot download {name}", "run `clew sync` when online, or give a folder"):
        try:
            model = model_info(name, timeout=TIMEOUT)
        except HfHubHTTPError as error:
            if error.response.status_code not in (401, 403, 404):
                raise
            raise ModelUnavailable(f"{name} is no folder, and no open model on the hub; check the name") from error
        offered = {file.rfilename for file in model.siblings or ()}
        check_files(offered, name)
        for file in sorted(offered.intersection(FILES) - {WEIGHTS}):
            hf_hub_download(name, file, revision=model.sha, local_dir=folder)
        with or_unsupported(name):
            read_card(folder, name)  # to refuse before the long download, not after
        hf_hub_download(name, WEIGHTS, revision=model.sha, local_dir=folder)
    return folder


def read_card(checkpoint: Path, name: str) -> Card:
    """Read how a checkpoint is used. Raises ValueError for a model that the graph would compute wrongly."""
    config = settings(checkpoint, CONFIG)
    for key, supported in SUPPORTED.items():
        if config.get(key, supported) != supported:
            raise ValueError(f"its {key} is {config[key]}, not {supported}")
    if others := {module["type"].rpartition(".")[2] for module in settings(checkpoint, bert.PIPELINE)} - MODULES:
        raise ValueError(f"it has a {min(others)} module")
    scores = "BertForSequenceClassification" in (config.get("architectures") or ())
    trained_on = settings(checkpoint, bert.LENGTH).get("max_seq_length") or MOST_TOKENS
    prompts = settings(checkpoint, bert.PROMPTS).get("prompts") or {}
    prefixes = prompts.get("query") or "", prompts.get("document") or prompts.get("passage") or ""
    return Card(
        digest(checkpoint),
        "logit" if scores else pooling(settings(checkpoint, bert.POOLING)),
        min(MOST_TOKENS, trained_on, config["max_position_embeddings"]),
        *(prefixes if any(prefixes) else usual_prefixes(Path(name).name)),
    )


def check_files(files: Container[str], name: str) -> None:
    if missing := [file for file in bert.NEEDED if file not in files]:
        raise ModelUnavailable(f"{name} has no {' or '.join(missing)}; choose a BERT model in safetensors form")


def or_unsupported(name: str) -> AbstractContextManager[None]:
    return or_unavailable(f"{name} is not supported", "choose a BERT model, or serve this one and give URL#model")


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
