"""The entries' passages by their terms, in tantivy."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import tantivy
from tantivy import Occur, Query

from clew.recall.query import rarity
from clew.recall.tantivy_index import TantivyIndex

Replace = Callable[[str, Iterable[tuple[int, list[str]]]], None]  # gives an entry its rows, each with its terms


class WordIndex(TantivyIndex):
    """tantivy's statistics count what was deleted until it merges, so terms are counted and weighed here."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, labels=("ref",))

    @contextmanager
    def writing(self) -> Iterator[Replace]:
        def replace(ref: str, rows: Iterable[tuple[int, list[str]]]) -> None:
            writer.delete_documents_by_term("ref", ref)
            for row, terms in rows:
                document = tantivy.Document()
                document.add_text("terms", " ".join(terms))
                document.add_text("ref", ref)
                document.add_integer("row", row)
                writer.add_document(document)

        with self._writer() as writer:
            yield replace

    def holders(self, term: str) -> int:
        return int(self._index.searcher().search(self._term(term), 1, count=True).count)  # type: ignore[attr-defined]

    def search(self, weights: Mapping[str, float], limit: int) -> list[int]:
        """The best rows by BM25, with these weights in place of its own. Any one term will do."""
        searcher = self._index.searcher()
        own = {term: rarity(min(searcher.doc_freq("terms", term), len(self)), len(self)) for term in weights}
        boosted = [Query.boost_query(self._term(term), weight / own[term]) for term, weight in weights.items()]
        query = Query.boolean_query([(Occur.Should, one) for one in boosted])
        return [row for row, _ in self._best(query, limit)]
