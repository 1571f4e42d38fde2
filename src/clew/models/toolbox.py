"""Functions offered to a model: their schemas, and a dispatcher that never raises at a model's mistake."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from clew.decoding import load_json
from clew.errors import ClewError
from clew.words import encodable

RESULT_LIMIT = 8000  # characters; a tool that may have more to say pages it, and this is the backstop


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    arguments: type[msgspec.Struct]
    function: Callable[[Any], str]  # takes the arguments
    shown: type[msgspec.Struct] | None = None  # what the schema asks for, where that is more than `arguments` checks

    @property
    def schema(self) -> dict[str, Any]:
        schema = msgspec.json.schema(self.shown or self.arguments)
        parameters = _plain(schema, schema["$defs"])
        return {
            "type": "function",
            "function": {"name": self.name, "description": self.description, "parameters": parameters},
        }


class ToolReply(NamedTuple):
    text: str
    is_error: bool


class Tools:
    """Give `schemas` to the model as its `tools`, and each call that it makes to `dispatch`."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self._tools = {tool.name: tool for tool in tools}

    @property
    def schemas(self) -> list[dict[str, Any]]:
        return [tool.schema for tool in self._tools.values()]

    def __contains__(self, name: object) -> bool:
        return name in self._tools

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools.values())

    def dispatch(self, name: str, arguments: str | Mapping[str, Any] | None = None) -> str:
        """Return the text to send back. A bad call gets an error that says how to fix it."""
        return self.call(name, arguments).text

    def call(self, name: str, arguments: str | Mapping[str, Any] | None = None) -> ToolReply:
        """Return what `dispatch` does, for a protocol that marks errors."""
        try:
            return ToolReply(_bounded(self._result(name, arguments)), is_error=False)
        except ClewError as error:
            return ToolReply(_bounded(f"Error: {error}"), is_error=True)

    def _result(self, name: str, arguments: str | Mapping[str, Any] | None) -> str:
        if name not in self._tools:
            raise ClewError(f"there is no tool {name!r:.80}; use {', '.join(self._tools)}")
        tool = self._tools[name]
        try:
            given = load_json(arguments or "{}") if isinstance(arguments, str) else arguments or {}
            read = msgspec.convert(given, tool.arguments, strict=False)
        except (ValueError, msgspec.ValidationError) as error:
            fields = ", ".join(tool.arguments.__struct_fields__)
            raise ClewError(f"bad arguments for {name}: {str(error).replace('$.', '')}; it takes {fields}") from None
        return tool.function(read)


def _bounded(result: str) -> str:
    result = encodable(result)  # it may echo half a character
    over = len(result) - RESULT_LIMIT
    return result if over <= 0 else f"{result[:RESULT_LIMIT]}\n[{over:,} more characters are left out]"


def _plain(schema: Any, definitions: Mapping[str, Any]) -> Any:
    """Return a schema without references, unions with null, or limits, which some servers reject or mangle."""
    if "$ref" in schema:
        found = definitions[schema["$ref"].rpartition("/")[2]]
        return _plain({key: value for key, value in found.items() if key != "description"}, definitions)
    plain = {key: schema[key] for key in ("type", "description", "enum", "required") if schema.get(key)}
    if "anyOf" in schema:
        plain |= _plain(next(one for one in schema["anyOf"] if one.get("type") != "null"), definitions)
    if "enum" in schema:
        plain["type"] = "string"
    if "properties" in schema:
        plain["properties"] = {name: _plain(one, definitions) for name, one in schema["properties"].items()}
    nested = (key for key in ("items", "additionalProperties") if isinstance(schema.get(key), dict))
    return plain | {key: _plain(schema[key], definitions) for key in nested}
