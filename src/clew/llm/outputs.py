"""A reply's text, read as the output that was asked for."""

import json
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from clew.errors import BadOutput

T = TypeVar("T")

FAULTS_TOLD = 5  # a small model mends little of a longer list


def schema_of(output: type) -> dict[str, Any] | None:
    return None if output is str else TypeAdapter(output).json_schema()


def read_output(text: str, output: type[T]) -> T:
    if isinstance(text, output):
        return text
    try:
        return TypeAdapter(output).validate_json(_object_in(text))
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc'])) or 'the answer'}: {fault['msg']}" for fault in error.errors())
        raise BadOutput("; ".join(list(faults)[:FAULTS_TOLD])) from None


def _object_in(text: str) -> str:
    """Left to itself, a model puts its JSON in a fence or between remarks."""
    fenced = text.find("```json")
    for start in (text.find("{"), text.find("{", max(fenced, 0))):
        with suppress(ValueError, RecursionError):
            return text[start : json.JSONDecoder().raw_decode(text, start)[1]]
    return text
