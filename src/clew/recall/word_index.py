"""BM25 over the store's passages, by tantivy."""

from collections.abc import Iterable
from pathlib import Path

import tantivy
from tantivy import Occur, Query

from clew.recall.passages import Passage
from clew.recall.query import Filter
from clew.words import han_characters, terms

WRITER_MEMORY = 64_000_000  # bytes


class WordIndex:
    """It holds the table's first `len(self)` rows. Nothing is ever deleted, so scores do not depend on its history."""

    def __init__(self, folder: Path) -> None:
        builder = tantivy.SchemaBuilder()
        builder.add_text_field("terms", tokenizer_name="whitespace", index_option="freq")
        for name in ("run", "kind"):
            builder.add_text_field(name, tokenizer_name="raw", index_option="basic")
        for name in ("row", "time"):
            builder.add_integer_field(name, fast=True)
        self._schema = builder.build()
        folder.mkdir(parents=True, exist_ok=True)
        self._index = tantivy.Index(self._schema, str(folder))
        self._index.config_reader("manual")

    def close(self) -> None:
        del self._index  # tantivy lets go of its files in no other way

    def __len__(self) -> int:
        return self._index.searcher().num_docs

    def reload(self) -> None:
        self._index.reload()

    def add(self, rows: Iterable[tuple[int, Passage]]) -> None:
        """All or nothing. tantivy allows one writer, so the caller holds the index's lock."""
        writer = self._index.writer(WRITER_MEMORY, 1)
        try:
            for row, passage in rows:
                document = tantivy.Document()
                document.add_text("terms", " ".join(terms(passage.text) + han_characters(passage.text)))
                document.add_text("run", passage.run)
                document.add_text("kind", passage.kind)
                document.add_integer("row", row)
                document.add_integer("time", passage.time)
                writer.add_document(document)
            writer.commit()
        finally:
            writer.wait_merging_threads()  # which also lets go of tantivy's own lock
        self.reload()

    def holders(self, term: str) -> int:
        return self._index.searcher().doc_freq("terms", term)

    def search(self, wanted: Iterable[str], within: Filter, limit: int) -> list[tuple[int, float]]:
        """Rows with their scores, best first. Any one term will do."""
        query = self._any("terms", wanted)
        if limits := self._limits(within):
            query = Query.boolean_query([(Occur.Must, query), *limits])
        searcher = self._index.searcher()
        hits = searcher.search(query, limit, count=False).hits
        rows = searcher.fast_field_values("row", [address for _, address in hits])
        return [(int(row or 0), score) for row, (score, _) in zip(rows, hits, strict=True)]

    def _limits(self, within: Filter) -> list[tuple[Occur, Query]]:
        required = [
            self._any(name, values) for name, values in (("run", within.runs), ("kind", within.kinds)) if values
        ]
        if (within.since, within.until) != (None, None):
            since, until = (
                -(2**62) if within.since is None else within.since,
                2**62 if within.until is None else within.until,
            )
            required.append(Query.range_query(self._schema, "time", tantivy.FieldType.Integer, since, until - 1))
        barred = [(Occur.MustNot, self._any("run", within.but_runs))] if within.but_runs else []
        return [(Occur.Must, Query.const_score_query(query, 0)) for query in required] + barred

    def _any(self, field: str, values: Iterable[str]) -> Query:
        option = "freq" if field == "terms" else "basic"
        return Query.boolean_query([(Occur.Should, Query.term_query(self._schema, field, v, option)) for v in values])
