"""The search engine, with one instance for steps and one for entries: passages, found by words and by vectors.

This file is the interface. `local.py` implements it, on SQLite (`table.py`), tantivy (`words.py`) and `vectors.py`.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias, TypeVar

from clew.store.interfaces import Diagnosis
from clew.words import all_terms

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

FORMER = "former"  # the kind of an entry's passage that states a superseded fact
COPIES = 4  # of one text among the results; a prompt that every run repeats would otherwise fill them
ATTEMPTS = 3  # at a search: once as it is, once with new words, and once with all of it new
T = TypeVar("T")
Floats: TypeAlias = "NDArray[np.float32]"
StepPlace = tuple[str, int]  # a run, and a step's number in it


class Passage(NamedTuple):
    """A piece of a step or of an entry, small enough to quote."""

    source: str  # a run's id, or an entry's ref
    step: int  # 0 in an entry
    piece: int  # its place in the step or the entry
    kind: str
    speaker: str
    time: int  # seconds since 1970
    text: str
    title: str = ""  # of its entry
    heading: str = ""
    labels: str = ""  # further words that find it, such as its entry's path and tags

    @property
    def ref(self) -> str:
        return f"{self.source}:{self.step}" if self.step else self.source

    @property
    def place(self) -> StepPlace:
        return self.source, self.step

    @property
    def is_former(self) -> bool:
        return self.kind == FORMER

    @property
    def terms(self) -> list[str]:
        """The terms of its heading and text. The heading of a superseded fact is only its dates."""
        return all_terms(self.text if self.is_former else f"{self.heading} {self.text}")

    @property
    def spoken(self) -> str:
        """The text as a model reads it. It has no path, so a move costs no vector."""
        text = ": ".join(filter(None, (self.speaker, self.title, self.heading, self.text)))
        return text if self.step else text.replace("**", "")


Scored = list[tuple[Passage, float]]


class IndexedSource(NamedTuple):
    """A run or an entry. The index only keeps `version` and `about`, for whoever feeds it."""

    name: str
    user: str
    version: str
    about: str = ""


Additions = Sequence[tuple[IndexedSource, Sequence[Passage]]]


class Filter(NamedTuple):
    """The passages that a query may see."""

    users: Collection[str] | None  # None for everyone's
    sources: Collection[str] = ()  # any, if empty
    but_sources: Collection[str] = ()
    kinds: Collection[str] = ()
    since: int | None = None
    until: int | None = None  # not included


class Statistics(NamedTuple):
    passages: int
    holders: Mapping[str, int]  # how many of them hold each term
    speakers: Collection[str] = ()
    latest: int = 0  # the time of the newest


class Coverage(NamedTuple):
    passages: int
    embedded: int


class IndexState(NamedTuple):
    generation: str  # changes when the index may have lost something, as when it is found corrupt
    commits: int  # in this generation
    embeddings: int  # rises whenever vectors are added
    is_committed: bool


class Index(Protocol):
    """A cache. Any thread or process may search it and put vectors; those that write the rest take turns.

    A write names the generation that it was prepared for, and does nothing to another.
    Results are best first, with at most COPIES of a text, and do not depend on the order of indexing.
    """

    def extend(self, generation: str, additions: Additions) -> None:
        """Add passages to their sources, all or none."""

    def replace(self, generation: str, additions: Additions, gone: Collection[str] = ()) -> None:
        """Give sources these passages alone, and drop those that are `gone`. A text that returns keeps its vectors."""

    def hide(self, steps: Mapping[StepPlace, bool]) -> None:
        """Leave steps out of all results, or with False show them again."""

    def commit(self, limit: int | None = None) -> bool:
        """Make what was written findable by words, up to `limit` passages, and return whether that was all."""

    def purge(self) -> None:
        """Leave no trace of what was dropped. The other vectors stay, and words are found again after `commit`."""

    def exists(self) -> bool:
        """Return whether it has been made. Searching and feeding it make it."""

    def state(self) -> IndexState: ...

    def versions(self) -> dict[str, str]: ...

    def about(self, sources: Collection[str]) -> dict[str, str]: ...

    def statistics(self, terms: Collection[str], users: Collection[str] | None) -> Statistics:
        """Count among these users' passages: a word is no commoner for other users' having it."""

    def by_words(self, weights: Mapping[str, float], within: Filter, count: int) -> Scored:
        """Search by BM25, with these weights for the terms' rarities. Any one term will do."""

    def by_vector(self, encoder: str, vector: Floats, within: Filter, count: int) -> Scored:
        """Search by cosine, given as a standard score among the passages that the filter allows."""

    def cosines(self, encoder: str, vector: Floats, passages: Collection[Passage]) -> dict[Passage, float]:
        """Return the cosine of each of these passages that has a vector."""

    def latest(self, within: Filter, count: int | None = None, step: int | None = None) -> list[Passage]:
        """Return the newest passages: of any step, or of the steps with one number."""

    def firsts(self, places: Collection[StepPlace], within: Filter) -> list[Passage]:
        """Return the first passage that the filter allows of each of these steps."""

    def coverage(self, encoder: str) -> Coverage: ...

    def unembedded(self, encoder: str, batch: int) -> Iterator[list[Passage]]:
        """Yield the passages that have no vector, newest first."""

    def put_vectors(self, encoder: str, passages: Sequence[Passage], vectors: Floats) -> None:
        """Keep a vector of length one for each passage that the index still holds."""

    def check(self) -> Iterator[Diagnosis]:
        """Report damage, and write nothing."""

    def survey(self, encoder: str | None) -> Coverage:
        """Return about the coverage, by one encoder or by the best, and write nothing."""

    def close(self) -> None: ...


def in_one_generation(index: Index, work: Callable[[str], T]) -> T:
    """Run work that feeds and searches an index, and run it again if the index lost something meanwhile."""
    for _ in range(ATTEMPTS):
        result = work(generation := index.state().generation)
        if index.state().generation == generation:
            break
    return result
