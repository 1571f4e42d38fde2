"""Splitting text into lines, sentences, search terms and names."""

import math
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain

try:
    from Stemmer import Stemmer

    _stemmer = partial(Stemmer, "english", 0)
except ImportError:  # it has no wheels beyond Python 3.14; this is the same algorithm, in plain Python
    from snowballstemmer.english_stemmer import EnglishStemmer as _stemmer  # type: ignore[no-redef]

LINE_LIMIT = 240  # characters; longer lines are folded, which also bounds the work of every pattern run on one
LONGEST_TERM = 64  # characters: a SHA-256 digest
PHRASE = 4  # terms in a row, which two texts seldom share unless one quotes the other
CHUNKS_KEPT = 100_000

_SEPARATORS = bytes(byte if byte > 127 or chr(byte).isalnum() or chr(byte) == "_" else 32 for byte in range(256))
UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Thai, Lao, kana, Han, Hangul
MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # accents and Indic vowel signs, which \w leaves out
_WORD = re.compile(rf"[{UNSPACED}]+|[^\W{UNSPACED}]+(?:[{MARKS}]+[^\W{UNSPACED}]*)*")
_UNSPACED_WORD = re.compile(f"[{UNSPACED}]")
_HAN = re.compile("[\u3400-\u9fff]")
_WORD_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_TOKEN = re.compile(r"\b(?![A-Za-z][a-z]*+(?![\w./#-]))\w[\w./#-]{2,}\w", re.ASCII)  # plain words are passed over
_CODE_LIKE = re.compile(r"\w[_./]\w|[a-z][A-Z]|\d\d\d|[A-Z]\d[A-Z\d]")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)(?<! vs\.)\s+(?=[^a-z])|(?<=[。！？])")
_STOP_WORDS = frozenset(
    """a about after again all also am an and any are as at be been before being both but by can could d did do
    does doing don for from had has have he her here him his how i if in into is it its just let ll m me my no nor
    not now of off ok okay on once or our out over please re s she should so some such t than that the their them
    then there these they this those to too up us ve very was we were what when where which while who whom why will
    with would yes you your""".split()  # noqa: SIM905 - a list literal would take a line for each word
)


def squeeze(text: str) -> str:
    return " ".join(text.split())


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: max(limit - 1, 0)].rstrip() + "…"


def ends(text: str, length: int) -> str:
    """Return so many characters from each end of a text, without what lies between."""
    return text if len(text) <= 2 * length else f"{text[:length]}\n{text[-length:]}"


def counted(number: int, thing: str, things: str = "") -> str:
    return f"{number:,} {thing if number == 1 else things or thing + 's'}"


def encodable(text: str) -> str:
    """Put "?" for each lone surrogate, which JSON and file names allow and UTF-8 does not."""
    return text.encode(errors="replace").decode()


def quote(text: str, indent: str = "") -> str:
    return "\n".join(f"{indent}> {line}" for line in text.splitlines())


def lines(text: str) -> Iterator[str]:
    """Yield the lines of a text, with long ones folded at a space where there is one."""
    for line in text.splitlines():
        start = 0
        while len(line) - start > LINE_LIMIT:
            end = line.rfind(" ", start + LINE_LIMIT // 2, start + LINE_LIMIT) + 1 or start + LINE_LIMIT
            yield line[start:end]
            start = end
        yield line[start:]


def sentences(text: str) -> list[str]:
    return [squeeze(part) for line in text.splitlines() for part in _SENTENCE_END.split(line) if part.strip()]


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def names(text: str) -> set[str]:
    """Return the paths, symbols and ids in a text: what an agent must spell exactly and cannot guess."""
    return set(filter(_CODE_LIKE.search, _TOKEN.findall(text)))


def terms(text: str) -> list[str]:
    """Search terms in order: stems, identifiers with their parts, and character pairs in scripts without spaces."""
    chunks = text.encode(errors="replace").translate(_SEPARATORS).split()
    return list(chain.from_iterable(map(_known.__getitem__, chunks)))


def rarity(holders: int, passages: int) -> float:
    """Return BM25's weight for a term that so many of the passages hold."""
    return math.log(1 + (passages - holders + 0.5) / (holders + 0.5))


def phrases(held: list[str], length: int = PHRASE) -> Iterator[tuple[str, ...]]:
    """Yield each stretch of so many terms in a row."""
    return zip(*(held[start:] for start in range(length)), strict=False)


def all_terms(text: str) -> list[str]:
    """Return the terms, and then each Han character: many Chinese words are one, which no pair would match."""
    return terms(text) + ([] if text.isascii() else _HAN.findall(text))


class _Known(dict[bytes, tuple[str, ...]]):
    """The terms of each stretch between ASCII separators. Indexing spends most of its time here, hence a bare dict."""

    def __missing__(self, chunk: bytes) -> tuple[str, ...]:
        found = tuple(term for word in _WORD.findall(chunk.decode()) for term in _terms_of(word))
        if len(self) > CHUNKS_KEPT:
            self.clear()
        if len(chunk) <= LONGEST_TERM:
            self[chunk] = found
        return found


_known = _Known()


def _terms_of(word: str) -> tuple[str, ...]:
    if _UNSPACED_WORD.match(word):
        return tuple(word[i : i + 2] for i in range(max(len(word) - 1, 1)))
    parts = _WORD_PART.findall(word) if word.isascii() and (word.isalpha() or "_" in word) else []
    forms = [form.casefold() for form in ([word, *parts] if len(parts) > 1 else [word])]
    stemmer = _stemmer()  # cheap to make, and not safe to share between threads
    return tuple(stemmer.stemWord(form[:LONGEST_TERM]) for form in forms if form not in _STOP_WORDS)
