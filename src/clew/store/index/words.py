"""BM25 over numbered passages, by tantivy."""

import os
import re
import zlib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import tantivy
from tantivy import Occur, Query

from clew.store.files.sqlite import is_corrupt, with_repair
from clew.store.index import Filter, Passage
from clew.words import all_terms, rarity

WRITER_MEMORY = 64_000_000  # bytes
FOREVER = 2**62  # seconds
FOOTER_LENGTH = 200  # bytes at most
_FOOTER = re.compile(rb'\{"version":\{[^{}]*\},"crc":(\d+)\}.{8}\Z', re.DOTALL)


class Words:
    """Documents are written in numbered batches, so that a batch that was cut short by a crash can be written again."""

    def __init__(self, folder: Path) -> None:
        builder = tantivy.SchemaBuilder()
        builder.add_text_field("terms", tokenizer_name="whitespace", index_option="freq")
        for name in ("source", "kind", "user", "batch"):
            builder.add_text_field(name, tokenizer_name="raw", index_option="basic")
        for name in ("row", "time"):
            builder.add_integer_field(name, fast=True)
        self._schema = builder.build()
        self.folder = folder
        self._mapped: dict[str, tuple[int, int]] = {}
        self._batch: int | None = None
        folder.mkdir(parents=True, exist_ok=True)
        self._open()

    def refresh(self, batch: int) -> None:
        """Take in the batches before this one. Call it before each search.

        tantivy maps its files, and a mapped file that is cut short ends the process, whereas opening one is only an
        error. So the index is opened again if a file has changed or gone.
        """
        if not self._mapped.items() <= self._segment_files().items():
            self._open()
        elif batch != self._batch:
            self._index.reload()
            self._mapped = self._segment_files()
        self._batch = batch

    def write(self, batch: int, stale: Iterable[str], rows: Iterable[tuple[int, str, Passage]]) -> None:
        """Delete the stale sources' documents, and add one for each row, user and passage. All or nothing."""
        writer = self._index.writer(WRITER_MEMORY, 1)
        try:
            writer.delete_documents_by_term("batch", str(batch))
            for source in stale:
                writer.delete_documents_by_term("source", source)
            for row, user, passage in rows:
                document = tantivy.Document()
                document.add_text("terms", " ".join([*passage.terms, *dict.fromkeys(all_terms(passage.labels))]))
                document.add_text("source", passage.source)
                document.add_text("kind", passage.kind)
                document.add_text("user", f"@{user}")  # the owner's name is empty, which is no term
                document.add_text("batch", str(batch))
                document.add_integer("row", row)
                document.add_integer("time", passage.time)
                writer.add_document(document)
            writer.commit()
        finally:
            writer.wait_merging_threads()  # which also lets go of tantivy's own lock

    def count(
        self, terms: Collection[str], users: Collection[str] | None, *, has_deleted: bool
    ) -> tuple[int, dict[str, int]]:
        """Return how many documents there are, and how many hold each term."""
        searcher, limits = self._index.searcher(), self._limits(Filter(users))

        def counted(*clauses: tuple[Occur, Query]) -> int:
            return int(searcher.search(Query.boolean_query([*clauses, *limits]), 1, count=True).count)  # type: ignore[attr-defined]

        if not limits and not has_deleted:  # tantivy's own figures are quicker, but count what was deleted
            return searcher.num_docs, {term: searcher.doc_freq("terms", term) for term in terms}
        holders = {term: counted((Occur.Must, self._term("terms", term))) for term in terms}
        return counted() if limits else searcher.num_docs, holders

    def search(self, weights: Mapping[str, float], within: Filter, count: int) -> list[tuple[int, float]]:
        """Return the best rows with their scores. A term is boosted so that its weight replaces tantivy's."""
        searcher = self._index.searcher()
        size = searcher.num_docs
        own = {term: rarity(min(searcher.doc_freq("terms", term), size), size) for term in weights}
        boosted = (Query.boost_query(self._term("terms", term), weights[term] / own[term]) for term in weights)
        query = Query.boolean_query([(Occur.Should, one) for one in boosted])
        if limits := self._limits(within):
            query = Query.boolean_query([(Occur.Must, query), *limits])
        hits = searcher.search(query, count, count=False).hits
        rows = searcher.fast_field_values("row", [address for _, address in hits])
        return [(int(row or 0), score) for row, (score, _) in zip(rows, hits, strict=True)]

    def _limits(self, within: Filter) -> list[tuple[Occur, Query]]:
        required = [
            self._any(name, values) for name, values in (("source", within.sources), ("kind", within.kinds)) if values
        ]
        if within.users is not None:
            required.append(self._any("user", (f"@{user}" for user in within.users)))
        if (within.since, within.until) != (None, None):
            since = -FOREVER if within.since is None else within.since
            until = FOREVER if within.until is None else within.until
            required.append(Query.range_query(self._schema, "time", tantivy.FieldType.Integer, since, until - 1))
        barred = [(Occur.MustNot, self._any("source", within.but_sources))] if within.but_sources else []
        return [(Occur.Must, Query.const_score_query(query, 0)) for query in required] + barred

    def _any(self, field: str, values: Iterable[str]) -> Query:
        return Query.boolean_query([(Occur.Should, self._term(field, value)) for value in values])

    def _term(self, field: str, value: str) -> Query:
        return Query.term_query(self._schema, field, value, "freq" if field == "terms" else "basic")

    def _open(self) -> None:
        self._index = tantivy.Index(self._schema, str(self.folder))
        self._index.config_reader("manual")
        self._mapped, self._batch = self._segment_files(), None

    def _segment_files(self) -> dict[str, tuple[int, int]]:
        """Return the inode and the length of each file of the index's segments."""
        stamps = {}
        with suppress(FileNotFoundError), os.scandir(self.folder) as files:
            for file in files:
                with suppress(FileNotFoundError):
                    if not file.name.startswith((".", "meta")):
                        stamps[file.name] = file.inode(), file.stat().st_size
        return stamps


def damage(folder: Path) -> str:
    """Return what is wrong with an index. tantivy never looks at its checksums, so damage there only loses hits."""
    try:
        with_repair(lambda: tantivy.Index.open(str(folder)).searcher())
    except ValueError as error:
        return "the word index cannot be opened" if is_corrupt(error, ValueError) and any(folder.glob("*.json")) else ""
    for data in map(Path.read_bytes, folder.iterdir()):
        footer = _FOOTER.search(data, max(len(data) - FOOTER_LENGTH, 0))
        if footer and zlib.crc32(memoryview(data)[: footer.start()]) != int(footer[1]):
            return "the word index is garbled"
    return ""
