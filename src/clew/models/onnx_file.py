"""The few messages of ONNX's protobuf schema that a graph needs. The `onnx` package would add 25 MB to write them.

Each function gives one message's bytes. The numbers are the fields' own, in onnx.proto.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

Attribute = int | float | list[int]

TYPES = {"float32": 1, "int8": 3, "int64": 7}
IR_VERSION = 8  # old enough for every runtime that Clew allows
_FLOAT, _INT, _INTS = 1, 2, 7  # the kinds of an attribute
_EXTERNAL = 1


def model(
    nodes: Iterable[bytes],
    constants: Iterable[bytes],
    inputs: Iterable[bytes],
    output: bytes,
    opsets: Mapping[str, int],
) -> bytes:
    graph = _each(1, nodes) + _field(2, "graph") + _each(5, constants) + _each(11, inputs) + _field(12, output)
    imports = (_field(1, domain) + _field(2, version) for domain, version in opsets.items())
    return _field(1, IR_VERSION) + _field(7, graph) + _each(8, imports)


def node(operator: str, inputs: Sequence[str], output: str, domain: str, attributes: Mapping[str, Attribute]) -> bytes:
    named = (_field(1, name) + _attribute(value) for name, value in attributes.items())
    return _each(1, inputs) + _field(2, output) + _field(4, operator) + _each(5, named) + _field(7, domain)


def variable(name: str, dtype: str, shape: Sequence[int | str]) -> bytes:
    """An input or an output. A dimension that is a name may have any size."""
    dimensions = (_field(1 if isinstance(size, int) else 2, size) for size in shape)
    return _field(1, name) + _field(2, _field(1, _field(1, TYPES[dtype]) + _field(2, _each(1, dimensions))))


def tensor(name: str, values: NDArray[Any]) -> bytes:
    return _described(name, values) + _field(9, values.astype(values.dtype.newbyteorder("<")).tobytes())


def external_tensor(name: str, values: NDArray[Any], file: str, offset: int) -> bytes:
    """A tensor whose bytes the caller puts in a file beside the model."""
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
    """Seven bits to a byte, lowest first, with the top bit set on all but the last."""
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
