"""The index of the library's entries, which are split along their Markdown: an item, a row or a few sentences each."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import TypeVar

from clew.errors import ClewError
from clew.library.document import blocks
from clew.library.entry import Entry, Superseded
from clew.library.facts import facts_of
from clew.library.library import Library
from clew.library.listing import Listing
from clew.library.refs import MERGED_INTO, folder_of, is_overview
from clew.recall.hits import ENTRY
from clew.store.index import FORMER, Additions, Index, IndexedSource, IndexState, Passage, in_one_generation
from clew.store.interfaces import Diagnosis, Lock
from clew.store.users import folder_holding
from clew.words import all_terms, clip, lines, sentences, squeeze

QUICK_CHARACTERS = 100_000  # of entries, that are indexed when a request is waiting
QUICK_PASSAGES = 3000  # about as many as those hold at most
BATCH_CHARACTERS = 3_000_000  # and at other times between commits, which bounds memory
ENTRY_CHARACTERS = 200  # what an entry costs beside its text
LONGEST = 300  # characters that sentences or short items are joined up to; an answer has room for about two
FRAGMENT = 60  # characters under which an item with no full stop makes sense only in its list
HEADING_LENGTH = 100
_ITEM = re.compile(r"(?:[-*+]|\d+[.)]) +")
_COMMENT = re.compile(r"^ *<!--.{0,500}?--> *$", re.DOTALL | re.MULTILINE)
_LABEL = re.compile(r"\*\*[^*]{1,80}\*\*:?|.{1,100}[:：]\**")
T = TypeVar("T")


class EntryIndex:
    """It never calls on the library while it holds its lock, so a caller may hold the library's.

    An entry's `user` in the index is its `folder_holding`, and its `about` is all of its terms.
    """

    def __init__(self, name: str, index: Index, library: Library, *, quick: bool = False) -> None:
        """Open the index. A `quick` one indexes a little at a time, and never waits for another writer."""
        self.name, self.index, self.library, self.quick = name, index, library, quick
        # A state of the index with the versions that it held then, and the listing's mark if it held them all.
        self._known: tuple[IndexState | None, dict[str, str], object] = None, {}, None

    def search(self, work: Callable[[Listing, bool], T]) -> T | None:
        """Catch up, and do some work given the listing and whether all of it is indexed. None if a writer is at it."""

        def attempt(_: str) -> T:
            while True:
                state = self._state()  # before the listing, so that nothing in it is newer than that
                listing = self.listing()
                if (is_whole := self._take_in(state, listing)) or self.quick:
                    return work(listing, is_whole)

        try:
            return in_one_generation(self.index, attempt)
        except ClewError as error:
            if self.quick and isinstance(error.__cause__, TimeoutError):
                return None
            raise

    def listing(self) -> Listing:
        return self.library.listing(wait=0) if self.quick else self.library.listing()

    def sync(self) -> bool:
        """Make entries findable by words, and return whether all of them are."""
        return not self.library.store.has_library() or bool(self.search(lambda _, is_whole: is_whole))

    def purge(self) -> None:
        if self.index.exists():
            self.search(lambda *_: None)
            with self.library.store.locks.hold(Lock.ENTRIES, math.inf):
                self.index.purge()

    def check(self) -> Iterator[Diagnosis]:
        return self.index.check()

    def close(self) -> None:
        self.index.close()

    def _state(self) -> IndexState:
        return self.index.state()._replace(embeddings=0)

    def _take_in(self, state: IndexState, listing: Listing) -> bool:
        (known, held, known_mark), mark = self._known, listing.mark
        if (known, known_mark) == (state, mark):
            return True
        held, versions = held if known == state else self.index.versions(), listing.versions()
        due = sorted(ref for ref, version in versions.items() if held.get(ref) != version)
        gone = held.keys() - versions
        # If the state has moved on, the versions may be those of a writer that has yet to commit.
        if not (due or gone) and state.is_committed and self._state() == state:
            self._known = state, held, mark
            return True
        with suppress(TimeoutError), self.library.store.locks.hold(Lock.ENTRIES, 0 if self.quick else math.inf):
            if self._state() == state:  # or another process came first
                additions = _additions(listing, due, versions, QUICK_CHARACTERS if self.quick else BATCH_CHARACTERS)
                self.index.replace(state.generation, additions, gone)
                is_whole = self.index.commit(QUICK_PASSAGES if self.quick else None) and len(additions) == len(due)
                if is_whole and (now := self._state()).generation == state.generation:
                    self._known = now, versions, mark
                return is_whole
        return False


def passages(entry: Entry) -> list[Passage]:
    if not entry.is_recalled or any(relation.kind == MERGED_INTO for relation in entry.relations):
        return []
    split = list(_joined(_under_headings(entry.text, entry.title)))
    # A title that merely repeats the first fact is not what the others are about, and nor is the name made from it.
    title = "" if split and _repeats(entry.title, split[0][1]) else clip(entry.title, HEADING_LENGTH)
    if entry.summary and squeeze(entry.summary) not in squeeze(entry.text):
        split += [("", text) for text in _pieces(entry.summary)]
    if not split and not is_overview(entry.ref):
        title, split = "", [("", title)]
    labels = " ".join([title, entry.ref[:-3] if title else folder_of(entry.ref), *entry.tags])
    found = [(ENTRY, heading, text) for heading, text in dict.fromkeys(split)]
    found += [(FORMER, _dated(fact), clip(squeeze(fact.text), LONGEST)) for fact in entry.superseded]
    return [
        Passage(entry.ref, 0, piece, kind, "", 0, text, title, heading, labels)
        for piece, (kind, heading, text) in enumerate(found)
    ]


def _additions(listing: Listing, refs: list[str], versions: dict[str, str], room: int) -> Additions:
    """Split the first of these entries, up to about so many characters."""
    additions = []
    for entry in filter(None, map(listing.get, refs)):
        split = passages(entry)
        about = set(chain(*(passage.terms for passage in split), all_terms(split[0].labels) if split else ()))
        folder = folder_holding(entry.ref, private=entry.private)
        additions.append((IndexedSource(entry.ref, folder, versions[entry.ref], " ".join(about)), split))
        if (room := room - ENTRY_CHARACTERS - len(entry.text)) < 0:
            break
    return additions


def _repeats(title: str, first: str) -> bool:
    """Return whether the title was made from the first fact: all of it, or as much as would fit."""
    if title.rstrip(".。…") not in first:  # which spares most entries a second parse
        return False
    sentence = next((fact.text for fact in facts_of(first)), "").rstrip(".。")
    return sentence == title.rstrip(".。") or (title.endswith("…") and sentence.startswith(title[:-1]))


def _dated(fact: Superseded) -> str:
    dates = " ".join(f"{word} {time[:10]}" for word, time in (("from", fact.since), ("until", fact.until)) if time)
    return f"Superseded (held {dates})" if dates else "Superseded"


def _under_headings(body: str, title: str) -> Iterator[tuple[str, str]]:
    """Yield each paragraph, item, row and line of code, after the headings and the label that introduce it."""
    headings: dict[int, str] = {}
    label, is_used = "", False  # a line such as "Steps:". If it introduces nothing, it is a passage itself.
    for block in blocks(_COMMENT.sub("", body)):
        for text in _unfolded(block.lines) if block.kind == "prose" else filter(None, map(squeeze, block.lines)):
            is_listed = block.kind == "code" or _ITEM.match(text)
            if block.kind == "heading" or (not is_listed and _LABEL.fullmatch(text)):
                if label and not is_used:
                    yield _path(headings, ""), label
                label, is_used = "" if block.kind == "heading" else text, False
                if block.kind == "heading":
                    headings = {depth: words for depth, words in headings.items() if depth < block.level}
                    headings |= {} if text == title else {block.level: text}
            else:
                label = "" if is_used and not (is_listed or text.startswith(("|", ">"))) else label
                is_used = True
                yield _path(headings, label), text
    if label and not is_used:
        yield _path(headings, ""), label


def _path(headings: dict[int, str], label: str) -> str:
    parts = [*headings.values(), label.replace("**", "").rstrip(":： ")]
    return clip(" › ".join([part for part in parts if part][-2:]), HEADING_LENGTH)


def _unfolded(rows: list[str]) -> list[str]:
    """Return a paragraph's lines, with those that an editor folded joined again. Notes often have a fact a line."""
    joined: list[list[str]] = []
    for row in filter(re.compile(r"\w").search, rows):
        line, last = squeeze(row), joined[-1][-1] if joined else ""
        goes_on = row[0].isspace() or (len(last) > FRAGMENT and not last.endswith((".", "。", "|", "!", "?")))
        if last and goes_on and not _ITEM.match(line) and not line.startswith(("|", "**")):
            joined[-1].append(line)
        else:
            joined.append([line])
    return [" ".join(parts) for parts in joined]


def _joined(texts: Iterator[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    under, fragments = "", ""
    for heading, block in texts:
        is_fragment = len(block) < FRAGMENT and not block.endswith((".", "。", "|"))
        if fragments and (heading != under or not is_fragment or len(fragments) + len(block) > LONGEST):
            yield under, fragments
            fragments = ""
        if is_fragment:
            under, fragments = heading, f"{fragments}\n{block}".lstrip()
        else:
            yield from ((heading, piece) for piece in _pieces(block))
    if fragments:
        yield under, fragments


def _pieces(block: str) -> Iterator[str]:
    piece = ""
    for sentence in [block] if len(block) <= LONGEST else sentences(block):
        for part in [sentence] if len(sentence) <= 1.5 * LONGEST else lines(sentence):
            if len(piece) > FRAGMENT and len(piece) + len(part) > LONGEST:
                yield piece
                piece = ""
            piece = f"{piece} {part.strip()}".lstrip()
    if piece:
        yield piece
