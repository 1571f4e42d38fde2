"""The entries' passages by their terms, in tantivy."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import tantivy
from tantivy import Occur, Query

from clew.recall.query import rarity
from clew.recall.word_index import WRITER_MEMORY

Replace = Callable[[str, Iterable[tuple[int, list[str]]]], None]  # gives an entry its rows, each with its terms


class WordIndex:
    """tantivy's statistics count what was deleted until it merges, so terms are counted and weighed here."""

    def __init__(self, folder: Path) -> None:
        builder = tantivy.SchemaBuilder()
        builder.add_text_field("terms", tokenizer_name="whitespace", index_option="freq")
        builder.add_text_field("ref", tokenizer_name="raw", index_option="basic")
        builder.add_integer_field("row", fast=True)
        self._schema = builder.build()
        folder.mkdir(parents=True, exist_ok=True)
        self._index = tantivy.Index(self._schema, str(folder))
        self._index.config_reader("manual")

    def __len__(self) -> int:
        return self._index.searcher().num_docs

    def reload(self) -> None:
        self._index.reload()

    @contextmanager
    def writing(self) -> Iterator[Replace]:
        """All or nothing. tantivy allows one writer, so the caller holds the index's lock."""
        writer = self._index.writer(WRITER_MEMORY, 1)

        def replace(ref: str, rows: Iterable[tuple[int, list[str]]]) -> None:
            writer.delete_documents_by_term("ref", ref)
            for row, terms in rows:
                document = tantivy.Document()
                document.add_text("terms", " ".join(terms))
                document.add_text("ref", ref)
                document.add_integer("row", row)
                writer.add_document(document)

        try:
            yield replace
            writer.commit()
        finally:
            writer.wait_merging_threads()  # which also lets go of tantivy's own lock
        self.reload()

    def holders(self, term: str) -> int:
        return int(self._index.searcher().search(self._term(term), 1, count=True).count)  # type: ignore[attr-defined]

    def search(self, weights: Mapping[str, float], limit: int) -> list[int]:
        """The best rows by BM25, with these weights in place of its own. Any one term will do."""
        searcher = self._index.searcher()
        own = {term: rarity(min(searcher.doc_freq("terms", term), len(self)), len(self)) for term in weights}
        boosted = [Query.boost_query(self._term(term), weight / own[term]) for term, weight in weights.items()]
        hits = searcher.search(Query.boolean_query([(Occur.Should, query) for query in boosted]), limit, False).hits
        return [int(row or 0) for row in searcher.fast_field_values("row", [address for _, address in hits])]

    def _term(self, term: str) -> Query:
        return Query.term_query(self._schema, "terms", term, "freq")
