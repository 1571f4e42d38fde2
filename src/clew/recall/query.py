"""What a query over steps asks for: its terms, speakers and dates, and the limits put on it."""

import math
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime

from clew.errors import ClewError
from clew.recall.passages import KINDS
from clew.store.index import Filter, Statistics
from clew.store.users import Scope
from clew.times import Period, local, period_in, read_time
from clew.words import rarity, terms

QUERY_LENGTH = 8000  # characters that are read
MOST_TERMS = 32  # of a long query, the rarest
UNKNOWN_TERM_WEIGHT = 0.3  # a term that nothing holds is more often a paraphrase than a new subject
_ASKS_WHEN = re.compile(r"\s*(when|how long|(in |on )?(what|which) (year|month|day|date|time))\b", re.IGNORECASE)


@dataclass(frozen=True)
class Query:
    text: str
    weights: dict[str, float]  # of its terms, by rarity; none is unknown to the corpus
    unknown: float  # the weight of those that are
    speakers: frozenset[str]  # that it names
    period: Period | None
    asks_when: bool
    corpus: Statistics  # that it was read against

    @property
    def mass(self) -> float:
        """The BM25 score of an ordinary passage that holds each term once."""
        return math.fsum(self.weights.values()) + UNKNOWN_TERM_WEIGHT * self.unknown

    def coverage(self, text: str, *, strict: bool = False) -> float:
        """Return the share of the query that a text holds, with rare terms counting more."""
        held = math.fsum(self.weights[term] for term in self.weights.keys() & terms(text))
        return held and held / (math.fsum(self.weights.values()) + self.unknown if strict else self.mass)


def seen_by(scope: Scope, within: Filter) -> Filter | None:
    """Return a filter that lets through the runs that a caller may see; None if that leaves none."""
    if scope.users != ():
        return within._replace(users=scope.users)
    runs = tuple(run for run in scope.runs if not within.sources or run in within.sources)
    return within._replace(users=None, sources=runs) if runs else None


def checked_filter(run: str | None, kind: str | None, since: date | str | None, until: date | str | None) -> Filter:
    """Return the limits that a caller asks for. They let nobody's steps through until `seen_by` says whose."""
    if kind not in (None, "episode", "entry", *KINDS):
        raise ClewError(f"there is no kind {kind!r}; use {', '.join(KINDS)}, entry or episode")
    kinds = [kind] if kind and kind != "episode" else []
    start, end = _span(since)[0], _span(until)[1]
    if start is not None and end is not None and start >= end:
        raise ClewError(f"since ({since}) is later than until ({until}); swap them")
    return Filter((), [run] if run else [], (), kinds, start, end)


def _span(moment: date | str | None) -> tuple[int | None, int | None]:
    """Return the first second of a day, a month or a time, and the one after its last."""
    if moment is None:
        return None, None
    text = str(moment).strip()
    if (time := read_time(text)) and ":" not in text and time.time() == datetime.min.time() and not time.tzinfo:
        text = time.date().isoformat()
    period = period_in(f"in {text}", date.today(), date.today())
    if period and period.words.endswith(text.lower()):
        return period.start, period.end
    with suppress(ValueError, OverflowError, OSError):
        if time:
            return (second := int(time.timestamp())), second + 1
    raise ClewError(f"{text!r} is not a date; write it like 2025-03-01, 2025-03-01T14:00 or yesterday")


def read_query(text: str, statistics: Callable[[Collection[str]], Statistics]) -> Query:
    """Read a query against a corpus, given a function that counts terms in it."""
    text = text[:QUERY_LENGTH]
    corpus = statistics(set(terms(text)))
    period = period_in(text, local(max(corpus.latest, 0)).date(), date.today())
    undated = re.sub(re.escape(period.words), " ", text, flags=re.IGNORECASE) if period else text
    asked = dict.fromkeys(terms(undated))
    named = frozenset(speaker for speaker in corpus.speakers if (parts := terms(speaker)) and parts[0] in asked)
    # People seldom say their own name, so as a word it would find what others said to them.
    searched = [term for term in asked if not any(term in terms(speaker) for speaker in named)] or list(asked)
    counts = {term: corpus.holders.get(term, 0) for term in searched}
    known = sorted(filter(counts.get, counts), key=lambda term: (counts[term], term))[:MOST_TERMS]
    unknown = rarity(0, corpus.passages) * sum(not count for count in counts.values())
    weights = {term: rarity(counts[term], corpus.passages) for term in known}
    return Query(text, weights, unknown, named, period, _ASKS_WHEN.match(text) is not None, corpus)
