"""Editing JSON as text, so that the rest stays as a person wrote it."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from clew.decoding import load_json

Keys = tuple[str | int, ...]

# A string or a comment that is never closed is passed over whole, or each later opening would be read to the end.
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|(//[^\r\n]*|/\*[\s\S]*?\*/)|/\*[\s\S]*')
_BETWEEN = re.compile(r"[\s,:]*")
_REST_OF_LINE = re.compile(r"(?:[ \t]|//[^\r\n]*|/\*[\s\S]*?\*/)*+(?=\r?\n)")
_DECODER = json.JSONDecoder()


class _Member(NamedTuple):
    key: str | int
    start: int  # of its key, if it has one
    value: int
    end: int


def read(text: str) -> Any:
    """Parse JSON that may have comments. A blank text is an empty object."""
    return load_json(_blanked(text)) if text.strip() else {}


def value_at(value: Any, keys: Keys, kind: type) -> Any:
    """Return the object or list under these keys, or an empty one if they are not there."""
    for depth, key in enumerate(keys):
        if isinstance(key, str) and not isinstance(value, dict):
            raise ValueError(f"{dotted(keys[:depth]) or 'the whole'} should be an object")
        if isinstance(key, str) and key not in value:
            return kind()
        value = value[key]
    if not isinstance(value, kind):
        raise ValueError(f"{dotted(keys)} should be {'a list' if kind is list else 'an object'}")
    return value


def empty_along(text: str, keys: Keys) -> list[Keys]:
    """Return the keys of the object or list on the way to these that is there but empty, if there is one."""
    value = read(text) if text.strip() else None
    for depth in range(len(keys) + 1):
        if value in ({}, []):
            return [keys[:depth]]
        value = value.get(keys[depth]) if isinstance(value, dict) and depth < len(keys) else None
    return []


def put(text: str, keys: Keys, value: object) -> str:
    """Set a value, making the objects on the way to it. An index that a list lacks appends to it."""
    text = text if text.strip() else "{}" + newline(text) + text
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


def update(text: str, keys: Keys, fields: Mapping[str, Any]) -> str:
    """Set those fields of an object that differ."""
    present = value_at(read(text), keys, dict)
    for name, value in fields.items():
        if present.get(name) != value:
            text = put(text, (*keys, name), value)
    return text


def remove_with_parents(text: str, keys: Keys, kept: Collection[Keys]) -> str:
    """Remove a value, and each object or list above it that held nothing else and is not in `kept`."""
    text, above = remove(text, keys), keys[:-1]
    if above in kept:
        return text
    if not above:
        return text.removeprefix("{}" + newline(text)) if text.strip() == "{}" else text
    # An item of a list goes with the value that it was there for, as a group of hooks has a matcher left.
    is_spent = (isinstance(above[-1], int) and isinstance(keys[-1], str)) or not value_at(read(text), above, object)
    return remove_with_parents(text, above, kept) if is_spent else text


def remove(text: str, keys: Keys) -> str:
    """Remove a value that is there, with its comma and its line. Comments stay."""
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


def dotted(keys: Keys) -> str:
    return ".".join(map(str, keys))


def newline(text: str) -> str:
    return "\r\n" if text.partition("\n")[0].endswith("\r") else "\n"


def _added(text: str, opening: int, items: list[_Member], key: str | int, value: object) -> str:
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


def _items(plain: str, opening: int) -> list[_Member]:
    items: list[_Member] = []
    at = _skip(plain, opening + 1)
    while plain[at] not in "]}":
        key, value = _DECODER.raw_decode(plain, at) if plain[opening] == "{" else (len(items), at)
        value = _skip(plain, value)
        items.append(_Member(key, at, value, _DECODER.raw_decode(plain, value)[1]))
        at = _skip(plain, items[-1].end)
    return items


def _named(items: list[_Member], key: str | int) -> _Member | None:
    """Find an item. Of two with one name the later counts, as in every agent's parser."""
    return next((item for item in reversed(items) if item.key == key), None)


def _blanked(text: str) -> str:
    """Replace comments with spaces, so that offsets stay the same."""
    return _STRING_OR_COMMENT.sub(lambda found: re.sub(r"[^\n]", " ", found[0]) if found[1] else found[0], text)


def _skip(plain: str, at: int) -> int:
    return found.end() if (found := _BETWEEN.match(plain, at)) else at


def _indent(text: str, at: int) -> str:
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return line[: len(line) - len(line.lstrip(" \t"))]
