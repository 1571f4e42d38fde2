"""The size of a request, in units that hold whatever the tokenizer."""

import string
from collections.abc import Iterable
from typing import NamedTuple

_LETTERS = (string.ascii_letters + " ").encode()
_DIGITS = string.digits.encode()
_ASCII = bytes(range(128))


class Size(NamedTuple):
    """Counts of the things that tokenizers price differently."""

    letters: int = 0  # ASCII letters and spaces
    digits: int = 0
    symbols: int = 0  # other ASCII: punctuation and line ends
    wide: int = 0  # UTF-8 bytes of everything else
    media: int = 0
    messages: int = 0
    requests: int = 0


def measure(text: str, *, media: int = 0, messages: int = 0) -> Size:
    data = text.encode(errors="replace")
    others = data.translate(None, _LETTERS)
    wide = len(others.translate(None, _ASCII))
    digits = len(others) - len(others.translate(None, _DIGITS))
    return Size(len(data) - len(others), digits, len(others) - digits - wide, wide, media, messages)


def total(sizes: Iterable[Size]) -> Size:
    return Size(*map(sum, zip(*sizes, strict=True)))
