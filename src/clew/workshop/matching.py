"""Whether an answer is, or holds, a right one. Case, accents and punctuation do not count; numbers stay whole."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from clew.words import CHUNKS_KEPT, MARKS, UNSPACED

_LETTER = rf"(?:[^\W_{UNSPACED}]|[{MARKS}])"
_WORD = re.compile(
    rf"[{UNSPACED}]"  # where words have no spaces, each character is one
    rf"|(?:(?<!{_LETTER})(?<![-.])[-.](?=\d))?"  # -5 and .5 are not 5
    rf"{_LETTER}+(?:(?:_+|(?<=\d)\.(?=\d)){_LETTER}+)*"  # nor is 3.5, and user_id is not id
    rf"(?:(?<=[a-z])(?:\+\+|#)(?!{_LETTER}))?"  # C++ and C# are not C
)
# Accents on Latin and Greek letters, and the vowel points that Hebrew and Arabic mostly go without.
_OPTIONAL_MARKS = re.compile("(?<=[a-z\u03b1-\u03c9])[\u0300-\u036f]+|[\u05b0-\u05bd\u05c1\u05c2\u064b-\u0652]")
_SPELLING = re.compile(r"(?<=\d),(?=\d{3}(?!\d))|(?<![\d.])(\d+)\.0+(?!\.?\d)")  # 1,000 and 1000.0 are 1000
_ARTICLES = ("a", "an", "the")


def matches(answer: str, rights: Sequence[str], wrongs: Sequence[str] = (), *, whole: bool) -> bool:
    """A wrong answer fails it, unless it is there only as a part of a right one."""
    said, wanted = f" {normal(answer)} ", [f" {_bare(right)} " for right in rights if right.strip()]
    if whole:
        return f" {_bare(answer)} " in wanted
    for wrong in (f" {_bare(wrong)} " for wrong in wrongs if wrong.strip()):
        if _count(wrong, said) > max((_count(wrong, right) * _count(right, said) for right in wanted), default=0):
            return False
    return any(right in said for right in wanted)


def normal(text: str) -> str:
    """Its words, with a space between them. A text of symbols alone is taken as it is."""
    chunks = unicodedata.normalize("NFKD", text).casefold().split()
    return " ".join(filter(None, map(_words, chunks))) or " ".join(chunks)


@lru_cache(CHUNKS_KEPT)
def _words(chunk: str) -> str:
    bare = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", chunk)).replace("\u2212", "-")
    return " ".join(_WORD.findall(_SPELLING.sub(r"\1", bare)))


def _bare(text: str) -> str:
    first, _, rest = (words := normal(text)).partition(" ")
    return rest if first in _ARTICLES and len(rest) > 1 else words  # "A, C" is a choice of two


def _count(phrase: str, text: str) -> int:
    return len(re.findall(f"(?={re.escape(phrase)})", text))
