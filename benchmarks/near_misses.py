"""Texts that nearly match the regular expressions in Clew's source, drawn from the expressions themselves."""

import ast
import importlib
import re
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from re import _compiler, _parser
from typing import Any, NamedTuple

import clew

PACKAGES = ("words", "trace", "formats", "ledger", "recall", "lessons", "window", "coach", "learning", "library", "web")
TRIED_AT = 1500  # characters, at which a quadratic search takes ten times as long as a linear one, or more
_CHARACTERS = "a1 A-_./\n\"'\\=:,<[({*#`|密é"


class NearMiss(NamedTuple):
    head: str
    unit: str

    def text(self, length: int) -> str:
        return f"{self.head}{self.unit * (length // len(self.unit))}\x01"


def patterns(packages: tuple[str, ...] = PACKAGES) -> Iterator[re.Pattern[str]]:
    """Those that a module keeps, and those that are spelt out in a call."""
    root = Path(clew.__file__).parent
    for file in sorted(root.rglob("*.py")):
        if (parts := file.relative_to(root).with_suffix("").parts)[0] not in packages:
            continue
        for value in vars(importlib.import_module(".".join(["clew", *parts]))).values():
            held = value.values() if isinstance(value, dict) else value if isinstance(value, tuple | list) else [value]
            yield from (one for one in held if isinstance(one, re.Pattern) and isinstance(one.pattern, str))
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            match node:
                case ast.Call(ast.Attribute(ast.Name("re"), verb), [ast.Constant(str(source)), *_]):
                    yield from [] if verb in ("compile", "escape") else [re.compile(source)]


def near_misses(pattern: re.Pattern[str]) -> list[NearMiss]:
    """Each beginning of a match, again and again; and each repeat in it, drawn out."""
    misses = _misses(_parser.parse(pattern.pattern, pattern.flags), "")
    return [miss for miss in dict.fromkeys(misses) if miss.unit]


def slowest(pattern: re.Pattern[str]) -> tuple[NearMiss, bool]:
    """Its worst near-miss, and whether a bare search of that is worse than linear. Its caller may bound the text."""

    def seconds(miss: NearMiss, length: int = TRIED_AT) -> float:
        text, began = miss.text(length), time.process_time()
        pattern.findall(text)
        return time.process_time() - began

    worst = max(near_misses(pattern), key=seconds, default=NearMiss("", "a"))
    short, long = (min(seconds(worst, length) for _ in range(2)) for length in (TRIED_AT // 2, 2 * TRIED_AT))
    return worst, long > 9 * short


def _misses(nodes: Any, before: str) -> Iterator[NearMiss]:
    for kind, value in nodes:
        if kind.name.endswith("REPEAT") and value[1] > 1:
            yield NearMiss(before, unit := _sample(value[2]))
            yield NearMiss("", before + unit)
        for inner in _within(kind.name, value):
            yield from _misses(inner, before)
        before += _sample([(kind, value)])
        if kind.name != "LITERAL":
            yield from (NearMiss("", before + joint) for joint in ("", " ", "-"))


def _within(kind: str, value: Any) -> list[Any]:
    if kind == "BRANCH":
        return value[1]
    if kind == "GROUPREF_EXISTS":
        return list(filter(None, value[1:]))
    if kind == "ATOMIC_GROUP":
        return [value]
    return [value[-1]] if kind.endswith("REPEAT") or kind in ("SUBPATTERN", "ASSERT", "ASSERT_NOT") else []


def _sample(nodes: Any) -> str:
    """A short text that these nodes match, or nearly."""
    text = ""
    for kind, value in nodes:
        if kind.name == "LITERAL":
            text += chr(value)
        elif kind.name in ("IN", "NOT_LITERAL", "ANY"):
            text += _member(kind, tuple(value) if kind.name == "IN" else value)
        elif not kind.name.startswith("ASSERT") and (inner := _within(kind.name, value)):
            text += _sample(inner[0]) * (value[0] if kind.name.endswith("REPEAT") else 1)
    return text


@cache
def _member(kind: Any, value: Any) -> str:
    found = _compiler.compile(_parser.SubPattern(_parser.State(), [(kind, value)])).search(_CHARACTERS)
    return found[0] if found else next((chr(item) for name, item in value if name.name == "LITERAL"), "a")
