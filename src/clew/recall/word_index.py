"""BM25 over the store's passages, by tantivy."""

from collections.abc import Collection, Iterable
from pathlib import Path

import tantivy
from tantivy import Occur, Query

from clew.recall.passages import Passage
from clew.recall.query import Filter
from clew.recall.tantivy_index import TantivyIndex
from clew.words import all_terms


class WordIndex(TantivyIndex):
    """It holds the table's first `len(self)` rows. Nothing is ever deleted, so scores do not depend on its history."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, labels=("run", "kind", "user"), numbers=("time",))

    def add(self, rows: Iterable[tuple[int, str, Passage]]) -> None:
        with self._writer() as writer:
            for row, user, passage in rows:
                document = tantivy.Document()
                document.add_text("terms", " ".join(all_terms(passage.text)))
                document.add_text("run", passage.run)
                document.add_text("kind", passage.kind)
                document.add_text("user", _label(user))
                document.add_integer("row", row)
                document.add_integer("time", passage.time)
                writer.add_document(document)

    def holders(self, term: str, users: Collection[str] = ()) -> int:
        """How many passages hold a term: of these users, or of all."""
        if not users:
            return self._index.searcher().doc_freq("terms", term)
        return self._count(self._term(term), self._any("user", map(_label, users)))

    def size(self, users: Collection[str]) -> int:
        return self._count(self._any("user", map(_label, users))) if users else len(self)

    def search(self, wanted: Iterable[str], within: Filter, limit: int) -> list[tuple[int, float]]:
        """Rows with their scores, best first. Any one term will do."""
        query = self._any("terms", wanted)
        if limits := self._limits(within):
            query = Query.boolean_query([(Occur.Must, query), *limits])
        return self._best(query, limit)

    def _limits(self, within: Filter) -> list[tuple[Occur, Query]]:
        labels = {"run": within.runs, "kind": within.kinds, "user": list(map(_label, within.users))}
        required = [self._any(name, values) for name, values in labels.items() if values]
        if (within.since, within.until) != (None, None):
            since, until = (
                -(2**62) if within.since is None else within.since,
                2**62 if within.until is None else within.until,
            )
            required.append(Query.range_query(self._schema, "time", tantivy.FieldType.Integer, since, until - 1))
        barred = [(Occur.MustNot, self._any("run", within.but_runs))] if within.but_runs else []
        return [(Occur.Must, Query.const_score_query(query, 0)) for query in required] + barred


def _label(user: str) -> str:
    return f"@{user}"  # the owner's name is empty, which is no term
