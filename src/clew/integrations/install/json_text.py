"""Editing JSON as text, so that the rest stays as a person wrote it."""

import json
import re
from typing import Any, NamedTuple

Keys = tuple[str | int, ...]

# A string or a comment that is never closed is passed over whole, or each later opening would be read to the end.
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|(//[^\r\n]*|/\*[\s\S]*?\*/)|/\*[\s\S]*')
_BETWEEN = re.compile(r"[\s,:]*")
_REST_OF_LINE = re.compile(r"(?:[ \t]|//[^\r\n]*|/\*[\s\S]*?\*/)*+(?=\r?\n)")
_DECODER = json.JSONDecoder()


class _Item(NamedTuple):
    key: str | int
    start: int  # of its key, if it has one
    value: int
    end: int


def read(text: str, *, comments: bool = True) -> Any:
    return json.loads(_blanked(text) if comments else text)


def put(text: str, keys: Keys, value: object) -> str:
    """Set a value, making the objects on the way to it. An index that a list lacks appends to it."""
    plain = _blanked(text)
    at = end = _skip(plain, 0)
    for depth, key in enumerate(keys):
        items = _items(plain, at)
        if not (found := _named(items, key)):
            for inner in reversed(keys[depth + 1 :]):
                value = {inner: value} if isinstance(inner, str) else [value]
            return _added(text, at, items, key, value)
        at, end = found.value, found.end
    return text[:at] + json.dumps(value, ensure_ascii=False) + text[end:]


def remove(text: str, keys: Keys) -> str:
    """Take out a value that is there, with its comma and its line. Comments stay."""
    plain = _blanked(text)
    opening = at = _skip(plain, 0)
    for key in keys:
        opening, items = at, _items(plain, at)
        if not (item := _named(items, key)):
            raise KeyError(key)
        at = item.value
    assert item
    place, start, end = items.index(item), item.start, item.end
    if item is not items[-1]:
        comma = plain.index(",", end)
        text = text[:comma] + text[comma + 1 :]
    before = text[:start].rstrip(" \t")
    if before.endswith("\n") and text[end:].lstrip(" \t").startswith(("\r", "\n")):
        before = before[:-1].removesuffix("\r")
        if len(items) == 1 and len(before) == opening + 1:
            return before + text[end:].removeprefix(newline(text) + _indent(text, opening))
    text = before + text[end:]
    if place and item is items[-1]:
        comma = plain.index(",", items[place - 1].end)
        text = text[:comma] + text[comma + 1 :]
    return text


def newline(text: str) -> str:
    return "\r\n" if text.partition("\n")[0].endswith("\r") else "\n"


def _added(text: str, opening: int, items: list[_Item], key: str | int, value: object) -> str:
    name = f"{json.dumps(key, ensure_ascii=False)}: " if isinstance(key, str) else ""
    step = found[1] if (found := re.search(r'\n([ \t]+)"', text)) else "  "

    def on_lines(indent: str) -> str:
        return f"\n{name}{json.dumps(value, ensure_ascii=False, indent=step)}".replace("\n", newline(text) + indent)

    if not items:
        outer = _indent(text, opening)
        return text[: opening + 1] + on_lines(outer + step) + newline(text) + outer + text[opening + 1 :]
    end = items[-1].end
    if rest := _REST_OF_LINE.match(text, end):
        return f"{text[:end]},{rest[0]}{on_lines(_indent(text, items[-1].start))}{text[rest.end() :]}"
    return f"{text[:end]}, {name}{json.dumps(value, ensure_ascii=False)}{text[end:]}"


def _items(plain: str, opening: int) -> list[_Item]:
    items: list[_Item] = []
    at = _skip(plain, opening + 1)
    while plain[at] not in "]}":
        key, value = _DECODER.raw_decode(plain, at) if plain[opening] == "{" else (len(items), at)
        value = _skip(plain, value)
        items.append(_Item(key, at, value, _DECODER.raw_decode(plain, value)[1]))
        at = _skip(plain, items[-1].end)
    return items


def _named(items: list[_Item], key: str | int) -> _Item | None:
    """Of two with one name the later counts, as in every agent's parser."""
    return next((item for item in reversed(items) if item.key == key), None)


def _blanked(text: str) -> str:
    """With spaces for comments, so that places stay the same."""
    return _STRING_OR_COMMENT.sub(lambda found: re.sub(r"[^\n]", " ", found[0]) if found[1] else found[0], text)


def _skip(plain: str, at: int) -> int:
    return found.end() if (found := _BETWEEN.match(plain, at)) else at


def _indent(text: str, at: int) -> str:
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return line[: len(line) - len(line.lstrip(" \t"))]
