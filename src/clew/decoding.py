"""Turn bytes from outside into text, JSON or TOML, and pick values out of JSON whose shape is not certain."""

import json
import re
import tomllib
from collections.abc import Iterator
from typing import Any, NamedTuple

Object = dict[str, Any]

ANSI = "cp1252"  # as Western Windows calls it
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", ANSI)
# Python's codecs for marked files forget the byte order, which an edit must keep. The first byte has it.
_MARKED = {
    ("utf-8-sig", b"\xef"): "utf-8",
    ("utf-16", b"\xff"): "utf-16-le",
    ("utf-16", b"\xfe"): "utf-16-be",
    ("utf-32", b"\xff"): "utf-32-le",
    ("utf-32", b"\x00"): "utf-32-be",
}
# Any bytes are valid Windows-1252, so another script or damaged UTF-8 would pass for it. Western text is never so.
_GARBLED = re.compile(r"[^\0-\x7f]{3,}|(?:[^\0-\x7f].){3,}|[ÂÃ][\xa0-\xbf]")


class Decoded(NamedTuple):
    """A file's text, with what it takes to write it back the same way."""

    text: str  # with its line ends as they are
    encoding: str
    mark: bytes
    lossy: bool  # some of its bytes could not be read, and U+FFFD stands for them


def decoded(data: bytes) -> Decoded:
    if data.isascii() and b"\0" not in data:  # the detector takes longer to load than most commands take to run
        return Decoded(data.decode(), "utf-8", b"", lossy=False)
    import chardet

    found = chardet.detect(data, max_bytes=len(data), include_encodings=ENCODINGS, compat_names=False)["encoding"]
    found = found or "utf-8"
    text = data.decode(found, "replace")
    text = _GARBLED.sub("\ufffd", text) if found == ANSI else text
    encoding = _MARKED.get((found, data[:1]), found)
    mark = b"" if encoding == found else "\ufeff".encode(encoding)
    return Decoded(text, encoding, mark, lossy="\ufffd" in text and mark + text.encode(encoding, "replace") != data)


def load_json(source: str | bytes) -> Any:
    """Return the value of a JSON text from outside. Raises ValueError for whatever is wrong with it."""
    try:
        return json.loads(source)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def load_toml(data: bytes) -> dict[str, Any]:
    """Return the table in a TOML file. Raises ValueError for whatever is wrong with it."""
    try:
        return tomllib.loads(decoded(data).text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def dig(value: Any, *keys: str) -> Any:
    """Return what lies under the keys, or None where a file has something else on the way."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def mapping(value: Any) -> Object:
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[Object]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_list(value: Any) -> list[Any]:
    """Return a list as it is, and anything else as a list of one."""
    return value if isinstance(value, list) else [value]


def strings(value: object) -> Iterator[str]:
    """Yield the strings anywhere in a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


def text(value: Any) -> str:
    """Return a string as it is, None as an empty one, and anything else as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def from_json(value: Any) -> Any:
    """Decode a string that holds JSON, and return anything else as it is."""
    try:
        return load_json(value)
    except (TypeError, ValueError):
        return value
