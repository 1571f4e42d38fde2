"""The text in a file that a person saved, with what it takes to write it back the same way."""

import re
import tomllib
from contextlib import suppress
from typing import Any, NamedTuple

ANSI = "cp1252"  # as Western Windows calls it
# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_MARKS = {name: "\ufeff".encode(name) for name in ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")}
_UNMARKED = {"x0x0": "utf-16-le", "0x0x": "utf-16-be", "x000": "utf-32-le", "000x": "utf-32-be"}  # by its zero bytes
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{3}|(?:[\x80-\xff].){3}")  # Western text has its accents far apart


class Decoded(NamedTuple):
    text: str  # with its line ends as they are
    encoding: str
    mark: bytes
    lossy: bool  # some of its bytes could not be read


def encoding_of(start: bytes) -> tuple[str, bytes]:
    """The encoding and the byte-order mark that a file's first four bytes show."""
    zeros = "".join("x" if byte else "0" for byte in start[:4])
    marked = ((name, mark) for name, mark in _MARKS.items() if start.startswith(mark))
    return next(marked, (_UNMARKED.get(zeros, "utf-8"), b""))


def decoded(data: bytes) -> Decoded:
    encoding, mark = encoding_of(data)
    text = data[len(mark) :].decode(encoding, "replace")
    lossy = "\ufffd" in text and text.encode(encoding) != data[len(mark) :]
    unmarked = lossy and encoding == "utf-8" and not mark
    if unmarked and text.replace("\ufffd", "").isascii() and not _OTHER_SCRIPT.search(data):
        with suppress(UnicodeError):
            return Decoded(data.decode(ANSI), ANSI, b"", lossy=False)
    return Decoded(text, encoding, mark, lossy)


def toml_in(data: bytes) -> dict[str, Any]:
    """Raises ValueError for whatever is wrong with it."""
    try:
        return tomllib.loads(decoded(data).text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
