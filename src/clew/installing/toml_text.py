"""Adding a table to TOML, and taking it out, with the rest left as a person wrote it."""

import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import tomlkit

from clew.installing.json_text import newline


def put(text: str, parent: str, name: str, fields: Mapping[str, Any]) -> str:
    """Set these fields of the table `parent.name`. A new table goes at the end, where `remove` undoes it exactly."""
    end = newline(text)
    if name not in tomllib.loads(text).get(parent, {}):
        table = f"[{parent}.{name}]\n{tomlkit.dumps(fields).strip()}".replace("\n", end)
        last = end if text.endswith("\n") else ""
        longer = f"{text.removesuffix(last)}{end}{end}{table}{last}" if text else table + end
        with suppress(tomllib.TOMLDecodeError):  # the parent is an inline table
            tomllib.loads(longer)
            return longer
    document: Any = tomlkit.parse(text)
    if name in document[parent]:
        document[parent][name].update(fields)
    else:
        document[parent][name] = tomlkit.inline_table()
        document[parent][name].update(fields)
    return tomlkit.dumps(document)


def remove(text: str, parent: str, name: str) -> str:
    """tomlkit would take the comments above the next table along, so it is the second choice."""
    expected = tomllib.loads(text)
    del expected[parent][name]
    fields = r"(?:(?:\r?\n[ \t]*(?:#[^\r\n]*)?)*?\r?\n[ \t]*[^\s#\[][^\r\n]*)*"
    table = rf"[ \t]*\[{parent}\.{name}(?:\.[^\r\n]+)?\][^\r\n]*{fields}"
    shorter = re.sub(rf"\A{table}(?:\r?\n)?", "", re.sub(rf"(?:\r?\n){{1,2}}{table}", "", text))
    with suppress(tomllib.TOMLDecodeError):
        if {parent: {}} | tomllib.loads(shorter) == expected:
            return shorter
    document: Any = tomlkit.parse(text)
    del document[parent][name]
    return tomlkit.dumps(document)
