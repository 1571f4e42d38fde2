"""What a question asks for: its terms with their weights, and which of them an answer cannot do without."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from itertools import pairwise

from clew.recall.query import MOST_TERMS, QUERY_LENGTH
from clew.store.index import Statistics
from clew.words import all_terms, rarity, terms

IMAGINED = 200  # passages that hold none of its terms are added to the count, or a small library has no rare word
LIGHT = 0.3  # of its rarity, the weight of a word that only puts the question
_ASKS_PAST = re.compile(
    r"\b(?:previous(?:ly)?|former(?:ly)?|originally|superseded|use[d]? to be|in the past)\b|以前|之前|原来",
    re.IGNORECASE,
)
_ASKS_BEFORE = re.compile(r"\b(?:did|was|were|had)\b.{0,200}?\b(before|earlier|until|old|original)\b", re.IGNORECASE)
_FIGURE = r"(?<![\w#-])v?\d|\b(?:one|two|three|four|five|six|seven|eight|nine|ten|twelve|once|twice|half|zero)\b"
_FORMS = {  # how a question may be put, and what its answer must then have, in place of any word in brackets
    r"\bhow (?:many|much|long|old|big|large|far)\b": _FIGURE,
    r"\bwh(?:at|ich) (?:\S+ ){0,4}?(?:port|version|number|count|rate|limit|size|length|timeout|price|year)\b": _FIGURE,
    r"\bhow often\b": rf"{_FIGURE}|\b(?:every|each|per|whenever|never|(?:hour|dai|night|week|month|year)ly)\b",
    r"\bwh(?:at|ich) (?:\w+ )?(flag|option|switch)e?s?\b": r"(?<!\w)--?[a-z]|\b(?:flag|option|switch)",
    r"\bwh(?:at|ich) (?:\w+ )?(function|method|class|variable|setting)e?s?\b": r"`|\w_\w|\(\)|(?-i:[a-z][A-Z])",
    r"\bwh(?:at|ich) (?:\w+ )?(file|folder|directory|path|script)s?\b": r"\w\.\w|/\w|file|folder|director",
    r"\bwh(?:at|ich) (?:\w+ )?(command|tool|program)s?\b": "",
    r"^why\b": r"\b(?:because|why|so|since|as|to|for|reason\w*|caus\w+|avoid\w*|prevent\w*|otherwise)\b|[;—]",
}
_ASKS_VALUE = re.compile(
    r"\s*(?:what (?:is|are|was|\w+ do|\w+ does)|which|who|where|how (?:many|much|long|often|large))\b", re.IGNORECASE
)
_KIND = re.compile(r"\b(?:which|what|how many|how much) (?:(?:kind|sort|type)s? of )?(\w+)", re.IGNORECASE)
_NAME = re.compile(r"(?<=[\w,] )[A-Z]\w+|\b\w*[\d_]\w*|`[^`]+`")
_CHINESE_ASKING = re.compile("为什么|什么(?:时候)?|哪[个些里儿一]?|多少|怎[么样]+|如何|请问|是否|[吗呢的是了谁]")


@dataclass(frozen=True)
class Question:
    text: str
    order: tuple[str, ...]
    weights: dict[str, float]  # of its terms, from 0 to 1 by rarity
    firm: frozenset[str]  # the terms that say what it is about
    kind: frozenset[str]  # those that say what an answer is, which need not repeat them: "which *city*"
    names: frozenset[str]  # those that have no synonym
    focus: str  # the first firm one, which tends to be what it wants to know: "the *cost* of the plan"
    unknown: frozenset[str]  # to the whole library
    asks_past: bool
    asks_value: bool  # and not for advice, a reason, or yes or no
    form: re.Pattern[str] | None  # that an answer has, such as a figure

    @property
    def is_english(self) -> bool:
        """Whether it is, as far as its letters tell."""
        return 2 * sum(map(str.isascii, self.order)) > len(self.order)

    def share(self, held: Collection[str]) -> float:
        """Return how much of the question these of its terms are, with rare ones counting more."""
        return math.fsum(map(self._shares.__getitem__, held))

    @cached_property
    def pairs(self) -> frozenset[tuple[str, str]]:
        return frozenset(pairwise(self.order))

    @cached_property
    def _shares(self) -> dict[str, float]:
        total = math.fsum(self.weights.values())
        return {term: weight / total for term, weight in self.weights.items()}


def read_question(text: str, statistics: Callable[[Collection[str]], Statistics]) -> Question:
    """Read a question against a library, given a function that counts terms in it."""
    text = text[:QUERY_LENGTH]
    before = _ASKS_BEFORE.search(text)
    asked = _ASKS_PAST.sub(" ", text[: before.start(1)] + text[before.end(1) :] if before else text)
    asked = _CHINESE_ASKING.sub(" ", asked)
    order = tuple(terms(asked))
    corpus = statistics(list(dict.fromkeys(all_terms(asked)))[: 8 * MOST_TERMS])
    counts, passages = corpus.holders, corpus.passages
    put = next(filter(None, (re.search(asks, asked, re.IGNORECASE) for asks in _FORMS)), None)
    firm = set(order).difference(light_terms(), *map(terms, put.groups() if put else ())) or set(order)
    rarest = rarity(0, passages + IMAGINED)
    kept = _distinctive(counts, firm)
    weights = {t: rarity(counts[t], passages + IMAGINED) / rarest * (1 if t in firm else LIGHT) for t in kept}
    return Question(
        text=text,
        order=order,
        weights=weights,
        firm=frozenset(firm & weights.keys()),
        kind=frozenset(terms(" ".join(_KIND.findall(asked)))),
        names=frozenset(firm.intersection(terms(" ".join(_NAME.findall(asked))))),
        focus=next((term for term in order if term in firm), ""),
        unknown=frozenset(term for term in kept if not counts[term]),
        asks_past=bool(before or _ASKS_PAST.search(text)),
        asks_value=_ASKS_VALUE.match(text) is not None,
        form=put and re.compile(_FORMS[put.re.pattern], re.IGNORECASE),
    )


def _distinctive(counts: Mapping[str, int], firm: set[str]) -> list[str]:
    """Return a long text's rarest terms, with as large a share of unknown ones as the whole has."""
    ordered = sorted(counts, key=lambda term: (term not in firm, counts[term]))
    groups = [term for term in ordered if counts[term]], [term for term in ordered if not counts[term]]
    return [term for group in groups for term in group[: math.ceil(MOST_TERMS * len(group) / max(len(counts), 1))]]


@cache
def light_terms() -> frozenset[str]:
    rows = files(__package__).joinpath("light_words.txt").read_text(encoding="utf-8").splitlines()
    return frozenset(terms(" ".join(row for row in rows if not row.startswith("#"))))
