"""The table, the word index and the vectors together: following the listing, and matching a question."""

import shutil
import sqlite3
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from clew.library.entry import Entry
from clew.library.listing import Mark
from clew.recall.entries.following import Change, follows
from clew.recall.entries.passages import labels, passages
from clew.recall.entries.question import Question, read_question
from clew.recall.entries.ranking import Match
from clew.recall.entries.table import Table
from clew.recall.entries.word_index import WordIndex
from clew.store.index.vectors import Floats, Vectors
from clew.store.users import folder_holding
from clew.words import all_terms

BY_WORDS, BY_MEANING = 60, 30  # passages that each index offers for ranking


class Index:
    """Made, and written to, under the index's lock."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.table = Table(folder / "passages.sqlite")
        self._folder = folder / self.table.name
        self._vectors: dict[str, Vectors] = {}
        self._open: tuple[Mark, WordIndex] | None = None
        self._sought = ""  # the generation whose words were last asked for
        self._folder.mkdir(exist_ok=True)

    @property
    def lost(self) -> bool:
        """Whether someone has cleared the cache."""
        return not self._folder.exists()

    @property
    def overtaken(self) -> bool:
        """Whether another process has begun the words anew, and so removed those that this one was reading."""
        with suppress(sqlite3.Error):
            return self._sought not in ("", self.table.mark.generation)
        return False

    @property
    def words(self) -> WordIndex:
        """As of the table's mark, which another process may have moved."""
        mark = self.table.mark
        self._sought = mark.generation
        if self._open is None or self._open[0].generation != mark.generation:
            folder = self._folder / f"words-{mark.generation}"
            if mark.serial and not folder.exists():  # an empty one in its place would pass for whole
                raise FileNotFoundError(f"{folder} has gone")
            self._open = mark, WordIndex(folder)
        elif self._open[0] != mark:
            self._open = mark, self._open[1]
            self._open[1].reload()
        else:
            self._open[1].reopen_if_changed()
        return self._open[1]

    def vectors(self, encoder: str) -> Vectors:
        return self._vectors.get(encoder) or self._vectors.setdefault(encoder, Vectors(self._folder, encoder))

    @property
    def reached(self) -> Mark:
        """The point in the listing's history that it holds; none, if its words have been removed."""
        held, serial = self.table.mark
        whole = not serial or (self._folder / f"words-{held}" / "meta.json").exists()
        return Mark(held.partition("+")[0], serial) if whole else Mark("", 0)

    def restart(self, generation: str) -> None:
        """Drop all but the vectors. The words get a new folder, so that no process goes on reading the old one."""
        restarts = int(self.table.mark.generation.partition("+")[2] or 0)
        with self.table.db:
            self.table.remove(None)
            self.table.reach(Mark(f"{generation}+{restarts + 1}", 0))
        others = (folder for folder in self._folder.parent.glob("*/") if folder != self._folder)
        for stale in (*self._folder.glob("words-*"), *others):
            shutil.rmtree(stale, ignore_errors=True)

    def take_in(self, mark: Mark, changes: list[Change]) -> None:
        """The words are committed first. If the table then is not, the same changes come again and mend them."""
        if not follows(mark, self.reached):
            self.restart(mark.generation)
        if changes:
            with self.table.db:
                with self.words.writing() as replace:
                    for _, ref, entry in changes:
                        self.table.remove(ref)
                        folder = folder_holding(ref, private=bool(entry and entry.private))
                        replace(ref, folder, self._add(entry, folder) if entry else [])
                self.table.reach(self.table.mark._replace(serial=changes[-1][0]))
        if self.reached == mark:
            self.sweep()

    def sweep(self) -> None:
        """Erase the vectors of texts that have gone."""
        with self.table.db:
            if slots := self.table.free():
                for encoder, width in self.table.encoders().items():
                    self.vectors(encoder).erase(slots, width)

    def unembedded(self, encoder: str) -> tuple[int, list[int]]:
        """How many texts there are, and the slots of those without a vector, the newest first."""
        used = self.table.used_slots()
        done = self.vectors(encoder).scales(self.table.slots)
        return len(used), [slot for slot in reversed(used) if not done[slot]]

    def put(self, encoder: str, texts: dict[int, str], vectors: Floats) -> None:
        """A slot may have passed to another text while its vector was being made."""
        now = self.table.texts(texts)
        kept = {slot: number for number, (slot, text) in enumerate(texts.items()) if now.get(slot) == text}
        with self.table.db:
            self.table.note_encoder(encoder, vectors.shape[1])
        self.vectors(encoder).put(list(kept), vectors[list(kept.values())])

    def read(self, text: str, folders: Collection[str] = ()) -> Question:
        """Read a question against the entries of these users' folders, or of all."""
        words = self.words
        return read_question(text, partial(words.holders, folders=folders), words.size(folders))

    def match(
        self, question: Question, encoded: tuple[str, Floats] | None, wanted: int, folders: Collection[str] = ()
    ) -> list[Match]:
        rows = self.words.search(question.weights, max(BY_WORDS, 4 * wanted), folders) if question.weights else []
        if encoded is None:
            found, cosines = self.table.get(rows), {}
        else:
            vectors, query = self.vectors(encoded[0]), encoded[1]
            scales = vectors.scales(self.table.slots)
            nearest = vectors.nearest(query, scales, self.table.slots_in(folders) if folders else None, BY_MEANING)
            found = self.table.get(rows, [slot for slot, _ in nearest], folders)
            cosines = vectors.cosines(query, scales, [row.slot for row in found])
        filed = {ref: self.table.filed(ref, question.weights) for ref in {row.passage.ref for row in found}}
        return [Match(row.passage, *filed[row.passage.ref], cosines.get(row.slot)) for row in found]

    def _add(self, entry: Entry, folder: str) -> list[tuple[int, list[str]]]:
        if not (split := passages(entry)):
            return []
        common = list(dict.fromkeys(all_terms(labels(entry, split[0]))))
        held = [all_terms(passage.searched) + common for passage in split]
        rows = self.table.add(split, common, sorted(set().union(*held)), folder)
        return list(zip(rows, held, strict=True))
