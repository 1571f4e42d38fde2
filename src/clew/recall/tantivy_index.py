"""What the steps' word index and the entries' have in common: a tantivy index whose documents are numbered rows."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import tantivy

WRITER_MEMORY = 64_000_000  # bytes


class TantivyIndex:
    """A document has its `terms`, split by Clew, and its `row`. `labels` are matched whole, and `numbers` by range."""

    def __init__(self, folder: Path, labels: Sequence[str], numbers: Sequence[str] = ()) -> None:
        builder = tantivy.SchemaBuilder()
        builder.add_text_field("terms", tokenizer_name="whitespace", index_option="freq")
        for name in labels:
            builder.add_text_field(name, tokenizer_name="raw", index_option="basic")
        for name in ("row", *numbers):
            builder.add_integer_field(name, fast=True)
        self._schema = builder.build()
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._open()

    def __len__(self) -> int:
        return self._index.searcher().num_docs

    def reload(self) -> None:
        self.reopen_if_changed()
        self._index.reload()
        self._mapped = self._segment_files()

    def reopen_if_changed(self) -> None:
        """Call it before each search. tantivy maps its files, and a mapped file that is cut short ends the process.

        To open one that is cut short is only an error. One that has gone may have been cut first, so that counts too.
        """
        if not self._mapped.items() <= self._segment_files().items():
            self._open()

    def close(self) -> None:
        del self._index  # tantivy lets go of its files in no other way

    def _open(self) -> None:
        self._index = tantivy.Index(self._schema, str(self._folder))
        self._index.config_reader("manual")
        self._mapped = self._segment_files()

    def _segment_files(self) -> dict[str, tuple[int, int]]:
        """The inode and the length of each file that the index's segments have."""
        stamps = {}
        with suppress(FileNotFoundError), os.scandir(self._folder) as files:
            for file in files:
                with suppress(FileNotFoundError):
                    if not file.name.startswith((".", "meta")):
                        stamps[file.name] = file.inode(), file.stat().st_size
        return stamps

    @contextmanager
    def _writer(self) -> Iterator[tantivy.IndexWriter]:
        """All or nothing. tantivy allows one writer, so the caller holds the index's lock."""
        writer = self._index.writer(WRITER_MEMORY, 1)
        try:
            yield writer
            writer.commit()
        finally:
            writer.wait_merging_threads()  # which also lets go of tantivy's own lock
        self.reload()

    def _best(self, query: tantivy.Query, limit: int) -> list[tuple[int, float]]:
        searcher = self._index.searcher()
        hits = searcher.search(query, limit, count=False).hits
        rows = searcher.fast_field_values("row", [address for _, address in hits])
        return [(int(row or 0), score) for row, (score, _) in zip(rows, hits, strict=True)]

    def _count(self, *queries: tantivy.Query) -> int:
        """How many documents meet all of these."""
        query = tantivy.Query.boolean_query([(tantivy.Occur.Must, one) for one in queries])
        return int(self._index.searcher().search(query, 1, count=True).count)  # type: ignore[attr-defined]

    def _any(self, field: str, values: Iterable[str]) -> tantivy.Query:
        return tantivy.Query.boolean_query([(tantivy.Occur.Should, self._term(value, field)) for value in values])

    def _term(self, value: str, field: str = "terms") -> tantivy.Query:
        return tantivy.Query.term_query(self._schema, field, value, "freq" if field == "terms" else "basic")
