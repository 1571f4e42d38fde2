"""The entries' passages by their terms, in tantivy."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import tantivy
from tantivy import Occur, Query

from clew.recall.tantivy_index import TantivyIndex
from clew.words import rarity

Replace = Callable[[str, str, Iterable[tuple[int, list[str]]]], None]  # a ref, its folder, its rows with terms


class WordIndex(TantivyIndex):
    """tantivy's statistics count what was deleted until it merges, so terms are counted and weighed here."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, labels=("ref", "folder"))

    @contextmanager
    def writing(self) -> Iterator[Replace]:
        def replace(ref: str, folder: str, rows: Iterable[tuple[int, list[str]]]) -> None:
            writer.delete_documents_by_term("ref", ref)
            for row, terms in rows:
                document = tantivy.Document()
                document.add_text("terms", " ".join(terms))
                document.add_text("ref", ref)
                document.add_text("folder", folder)
                document.add_integer("row", row)
                writer.add_document(document)

        with self._writer() as writer:
            yield replace

    def holders(self, term: str, folders: Collection[str] = ()) -> int:
        return self._count(self._term(term), *self._limits(folders))

    def size(self, folders: Collection[str]) -> int:
        return self._count(*self._limits(folders)) if folders else len(self)

    def search(self, weights: Mapping[str, float], limit: int, folders: Collection[str]) -> list[int]:
        """The best rows by BM25, with these weights in place of its own. Any one term will do."""
        searcher = self._index.searcher()
        own = {term: rarity(min(searcher.doc_freq("terms", term), len(self)), len(self)) for term in weights}
        boosted = [Query.boost_query(self._term(term), weight / own[term]) for term, weight in weights.items()]
        query = Query.boolean_query([(Occur.Should, one) for one in boosted])
        query = (
            Query.boolean_query([(Occur.Must, one) for one in (query, *self._limits(folders))]) if folders else query
        )
        return [row for row, _ in self._best(query, limit)]

    def _limits(self, folders: Collection[str]) -> list[Query]:
        return [Query.const_score_query(self._any("folder", folders), 0)] if folders else []
