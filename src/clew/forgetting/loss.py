"""What is to be forgotten, and telling whether some other text quotes it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from clew.library.entry import Entry
from clew.trace.refs import mentions, run_of, short
from clew.trace.step import Media, Step
from clew.trace.users import user_folder
from clew.words import PHRASE, phrases, terms


class Phrases:
    """Those of some texts, each given as its terms. A text that is shorter than `length` is one phrase."""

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
    own_terms: frozenset[str] = frozenset()  # telling ones, that nothing which stays has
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
        """Whether a note, a batch or a proposal quotes what goes. Users share phrases, so for one only a ref counts."""
        return self._is_named_in(text) if self.user else self.is_copied_in(text)

    def is_copied_in(self, text: str) -> bool:
        """Whether the text names what goes, repeats a phrase of it, or has a word that can have come only from it."""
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
    """Reasoning too, which no search shows but the trace keeps."""
    return "" if step.forgotten else "\n".join(part.text for part in step.parts if not isinstance(part, Media))


def entry_text(entry: Entry, loss: Loss) -> str:
    """Without the quotes that it is about to lose."""
    quotes = (source.quote for source in entry.sources if not loss.is_source(source.ref))
    return "\n".join(
        [entry.text, entry.title, entry.summary, *entry.tags, *(e.text for e in entry.superseded), *quotes]
    )
