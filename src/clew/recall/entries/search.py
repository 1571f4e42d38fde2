"""Search over the library's entries, with a verdict on whether the best one answers."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from clew.library.entry import Entry
from clew.library.facts import facts_of
from clew.library.library import WAIT_SECONDS, Library
from clew.recall.loading import Models
from clew.words import terms

if TYPE_CHECKING:
    from clew.models.encoders import Encoder


class Found(NamedTuple):
    entry: Entry
    passage: str
    score: float
    superseded_by: str | None = None


class Findings(NamedTuple):
    found: list[Found]
    verdict: Literal["sure", "unsure", "absent"]


class EntrySearch:
    def __init__(self, library: Library, models: Models) -> None:
        self._library, self._models = library, models

    def search(self, question: str, count: int = 10, *, quick: bool = False) -> Findings:
        wanted, found = set(terms(question)), []
        for entry in self._entries(quick):
            held = [(len(wanted & {*fact.terms, *terms(entry.title)}), fact.text) for fact in facts_of(entry.text)]
            if held and max(held)[0]:
                found.append(Found(entry, max(held)[1], 0.9 * max(held)[0] / len(wanted)))
        found.sort(key=lambda item: -item.score)
        best = found[0].score if found else 0
        return Findings(found[:count], "sure" if best > 0.8 else "unsure" if best > 0.4 else "absent")

    def similar(self, text: str, count: int = 5) -> list[tuple[Entry, float]]:
        return [(found.entry, found.score) for found in self.search(text, count).found]

    def embedding(self, encoder: "Encoder") -> Iterator[tuple[int, int]]:
        yield 0, 0

    def purge(self) -> None:
        """Leave no trace of the entries that have gone."""

    def close(self) -> None:
        """Let go of the index."""

    def _entries(self, quick: bool) -> list[Entry]:
        if not self._library.tree.exists():
            return []
        return self._library.read(lambda listing: list(listing.under()), wait=0 if quick else WAIT_SECONDS)
