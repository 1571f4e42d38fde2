"""A BERT checkpoint as an int8 ONNX graph, for one text at a time and so with no padding or mask."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from clew.models import onnx_file
from clew.models.checkpoint import GRAPH, WEIGHTS_FILE

FUSED = "com.microsoft"  # the domain of ONNX Runtime's own operators
OPSETS = {"": 17, FUSED: 1}  # old enough for every runtime that Clew allows
LARGEST_WEIGHT = 63  # not 127: AVX2 sums pairs of products in 16 bits, and overflow loses more than the bit gains


def graph_of(weights: Path, config: Mapping[str, Any], head: str) -> dict[str, bytes]:
    """Its files, by name. It takes `ids` and `types`, each of shape (1, tokens), and gives a vector or a logit."""
    tensors = {name.removeprefix("bert."): tensor for name, tensor in load_file(weights).items()}
    graph = Graph(tensors, config)
    state = graph.embeddings()
    for layer in range(config["num_hidden_layers"]):
        state = graph.layer(state, f"encoder.layer.{layer}")
    return graph.files(graph.head(state, head))


def quantised(rows: NDArray[np.float32], largest: int) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Whole numbers, and a scale for each row."""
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
        words = self._add("Cast", self._add("Gather", table, "ids"), to=onnx_file.TYPES["float32"])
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
        inputs = [onnx_file.variable(name, "int64", [1, "tokens"]) for name in ("ids", "types")]
        result = onnx_file.variable(output, "float32", [1, "width"])
        graph = onnx_file.model(self._nodes, self._constants, inputs, result, OPSETS)
        return {GRAPH: graph, WEIGHTS_FILE: bytes(self._weights)}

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
        self._nodes.append(onnx_file.node(operator, names, output, domain, attributes))
        return output

    def _constant(self, value: NDArray[Any]) -> str:
        name = f"constant{len(self._constants)}"
        if value.dtype == np.int8:
            self._constants.append(onnx_file.external_tensor(name, value, WEIGHTS_FILE, len(self._weights)))
            self._weights += value.tobytes()
        else:
            self._constants.append(onnx_file.tensor(name, value))
        return name
