"""What is to be forgotten, and where its words still stand."""

import heapq
import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec import Struct

from clew.decoding import load_json, strings
from clew.library.entry import Entry
from clew.store.refs import mentions, run_of, short
from clew.store.step import Media, Step
from clew.store.users import user_folder
from clew.words import PHRASE, clip, lines, phrases, squeeze, terms


class Phrases:
    """The phrases of some texts, each given as its terms. A text that is shorter than `length` is one phrase."""

    def __init__(self, texts: Iterable[list[str]], length: int) -> None:
        self._by_length: dict[int, set[tuple[str, ...]]] = {}
        for held in texts:
            self._by_length.setdefault(own := min(len(held), length), set()).update(phrases(held, own))

    def are_in(self, held: list[str]) -> bool:
        return any(not known.isdisjoint(phrases(held, length)) for length, known in self._by_length.items())


@dataclass(frozen=True)
class Loss:
    steps: frozenset[str] = frozenset()
    run: str | None = None  # if the whole of it is meant
    entries: tuple[Entry, ...] = ()  # with their earlier versions, under the refs that they had then
    texts: tuple[str, ...] = ()
    own_terms: frozenset[str] = frozenset()  # distinctive ones, that nothing which stays has
    lone_terms: frozenset[str] = frozenset()  # those and the common ones, for a lesson that is known to draw on it
    pruned: frozenset[str] = frozenset()  # runs with steps among these that have left the store, so `texts` has gaps
    user: str = ""  # if all that is theirs is meant
    copies: tuple[str, ...] = ()  # paths of files that the store does not read, and that are deleted

    @cached_property
    def whole_runs(self) -> set[str]:
        return self._runs if self.user else {self.run} if self.run else set()

    def is_source(self, ref: str) -> bool:
        return ref in self.whole_runs or ref.partition("#L")[0] in self.steps

    def is_in(self, text: str) -> bool:
        """Return whether a note or a batch quotes what goes. Users share phrases, so for one only a ref counts."""
        return self._is_named_in(text) if self.user else self.is_copied_in(text)

    def is_copied_in(self, text: str) -> bool:
        """Return whether the text names what goes, repeats a phrase of it, or has a word that only it had."""
        held = terms(text)
        return self._is_named_in(text) or not self.own_terms.isdisjoint(held) or self._phrases.are_in(held)

    def _is_named_in(self, text: str) -> bool:
        found = (mention for run in self._odd_runs or [""] for mention in mentions(text, run))
        if self.steps and any(short(mention.ref) in self._short_refs for mention in found):
            return True
        if self.user and f"{user_folder(self.user)}/" in text:
            return True
        return bool(self.entries and self._entry_refs.search(text))

    @cached_property
    def _short_refs(self) -> set[str]:
        return set(map(short, self.steps))

    @cached_property
    def _runs(self) -> set[str]:
        return set(map(run_of, self.steps))

    @cached_property
    def _odd_runs(self) -> list[str]:
        """The ids that `mentions` finds only if it is told them."""
        return [run for run in self._runs if re.search(r"[^\w.-]", run)]

    @cached_property
    def _entry_refs(self) -> re.Pattern[str]:
        refs = {entry.ref.removesuffix(".md") if "/" in entry.ref else entry.ref for entry in self.entries}
        return re.compile(rf"(?<![\w/.-])(?:{'|'.join(map(re.escape, refs))})(?![\w/-])")

    @cached_property
    def _phrases(self) -> Phrases:
        return Phrases((held for held in map(terms, self.texts) if len(held) > 1), PHRASE)


def step_text(step: Step) -> str:
    """Return a step's words with its reasoning, which no search shows but the trace keeps."""
    return "" if step.forgotten else "\n".join(part.text for part in step.parts if not isinstance(part, Media))


def texts_in(data: bytes) -> list[str]:
    """Return the strings in JSON, whose escapes would hide words; or else the data as text."""
    try:
        return list(strings(load_json(data)))
    except (ValueError, RecursionError):
        return [data.decode(errors="replace")]


def entry_text(entry: Entry, loss: Loss) -> str:
    """Return an entry's words, without the quotes that it is about to lose."""
    quotes = (source.quote for source in entry.sources if not loss.is_source(source.ref))
    return "\n".join(
        [entry.text, entry.title, entry.summary, *entry.tags, *(e.text for e in entry.superseded), *quotes]
    )


class Excerpt(Struct, frozen=True):
    ref: str
    text: str


class ForgetReport(Struct, frozen=True):
    ref: str
    kind: Literal["entry", "step", "run", "user", "note"]  # a note stands for the pruned steps that it quotes
    done: bool = False
    steps: tuple[Excerpt, ...] = ()  # that become tombstones, or were pruned and are still quoted
    entries: tuple[Excerpt, ...] = ()  # that are removed
    in_git: tuple[str, ...] = ()  # shared entries that are removed or lose a quote, and whose history git keeps
    unsourced: tuple[str, ...] = ()  # entries that stay, and lose a source with its quote
    unlinked: tuple[str, ...] = ()  # entries that stay, and lose a relation
    derived: tuple[str, ...] = ()  # cuts and notes that are blanked
    batches: tuple[str, ...] = ()  # of the journal, which can then no longer be undone
    proposals: tuple[str, ...] = ()
    calls: int = 0  # records of requests to models, whose texts are blanked
    forks: tuple[str, ...] = ()  # runs that inherit steps of it
    inherited: tuple[str, ...] = ()  # steps of a run that stay, because those forks rest on them
    echoes: tuple[Excerpt, ...] = ()  # where its words still stand, the likeliest first
    more_echoes: int = 0
    workshop: tuple[str, ...] = ()  # paths in the store: trials, prepared stores, candidates and their traces
    lessons: tuple[str, ...] = ()  # that stay, and lose its support or its words
    copies: tuple[str, ...] = ()  # files and skills that were made of the lessons that go or change, and stay
    strays: tuple[str, ...] = ()  # copies of private files that may hold it, and stay
    unreadable: tuple[str, ...] = ()  # files in runs/ that could not be searched, and may quote it
    runs: tuple[str, ...] = ()  # a user's, pruned ones too, of which nothing is kept
    duplicates: tuple[str, ...] = ()  # copies of a whole run's trace, or of a batch, that are deleted
    committed: tuple[str, ...] = ()  # private files in git's history that hold it, and are deleted from the worktrees

    @property
    def is_empty(self) -> bool:
        files = self.runs or self.duplicates or self.committed
        return not (self.steps or self.entries or files or self.batches or self.proposals or self.calls)


LISTED = 100
# Places that have a word, up to which it may have been repeated from what goes. A password may be in many commands.
RARE, RARE_IF_DISTINCTIVE = 20, 200
REPEATED = 0.6  # share of the words that makes a place a repetition, however many others have them too
LONG_WORD, LONG_CODE = 8, 4  # characters; shorter words and numbers turn up by chance
EXCERPT_LENGTH = 100


class Echoes(NamedTuple):
    found: tuple[Excerpt, ...]
    more: int
    own_terms: frozenset[str]
    lone_terms: frozenset[str]


def find_echoes(texts: Iterable[str], others: Iterable[Excerpt]) -> Echoes:
    """Find where the words of texts still stand, in one pass. The rarer a place's words, the more it counts."""
    wanted = {term for text in texts for term in terms(text)}
    rare = {term: RARE_IF_DISTINCTIVE if _is_distinctive(term) else RARE for term in wanted}
    holders: Counter[str] = Counter()
    kept: list[tuple[Excerpt, set[str]]] = []

    def is_echo(shared: set[str]) -> bool:
        return len(shared) >= REPEATED * len(wanted) or any(holders[term] <= rare[term] for term in shared)

    for other in others:
        if shared := wanted.intersection(terms(other.text)):
            holders.update(shared)
            if is_echo(shared):  # so far: counts only rise
                kept.append((other, shared))

    def weight(shared: set[str]) -> float:
        return math.fsum(len(term) / holders[term] for term in shared)

    def excerpt(other: Excerpt) -> Excerpt:
        line = max(lines(other.text), key=lambda line: weight(wanted.intersection(terms(line)) & holders.keys()))
        return Excerpt(other.ref, clip(squeeze(line), EXCERPT_LENGTH))

    kept = [item for item in kept if is_echo(item[1])]
    best = heapq.nlargest(LISTED, kept, key=lambda item: weight(item[1]))
    lone = frozenset(wanted - holders.keys())
    own = frozenset(filter(_is_distinctive, lone))
    return Echoes(tuple(excerpt(other) for other, _ in best), len(kept) - len(best), own, lone)


def _is_distinctive(term: str) -> bool:
    return len(term) >= (LONG_WORD if term.isalpha() else LONG_CODE)
