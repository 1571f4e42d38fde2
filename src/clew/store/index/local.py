"""An `Index` in a folder of the cache: a table, with words and vectors that go by the numbers of its rows.

The words' folder is named after the generation. numpy and tantivy load at first need.
"""

import hashlib
import shutil
import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from clew.store.files.sqlite import Corrupt, peek, warn_corrupt, with_repair
from clew.store.index import Coverage, Filter, Floats, Passage, Scored, Statistics
from clew.store.index.table import AMONG, COLUMNS, DEEPEST, RANDOM, ROWS, PassageTable, as_json, guarded, sql_for
from clew.store.interfaces import Diagnosis, corrupt_cache

if TYPE_CHECKING:
    from clew.store.index.vectors import Vectors
    from clew.store.index.words import Words

T = TypeVar("T")


class LocalIndex(PassageTable):
    _open_words: "Words | None" = None
    _words_name = ""  # that were last asked for

    def close(self) -> None:
        self._database.close()
        self._open_words = None  # tantivy lets go of its files in no other way

    @guarded
    def commit(self, limit: int | None = None) -> bool:
        words, batch = self._words(), self._one("select batch from state")
        last = self._one("select max(row) from (select row from pending order by row limit ?)", limit or -1)
        if (stale := self._column("select source from stale")) or last is not None:
            joined = "pending cross join passages using (row) cross join sources on name = source"
            found = self._db.execute(f"select row, user, {COLUMNS} from {joined} where row <= ? order by row", [last])
            words.write(batch, stale, ((row[0], row[1], Passage(*row[2:])) for row in found))
            with self._db:  # unless a reader has found the words corrupt meanwhile
                if self._db.execute("update state set batch = batch + 1 where words = ?", [self._words_name]).rowcount:
                    self._db.execute("delete from pending where row <= ?", [last])
                    self._db.execute("delete from stale")
            with suppress(OSError):  # Windows removes nothing that another process has open
                self._remove_old_folders()
        return self.state().is_committed

    def purge(self) -> None:
        if self.exists():
            self._purge()

    @guarded
    def statistics(self, terms: Collection[str], users: Collection[str] | None) -> Statistics:
        users = self._needed(Filter(users)).users
        where, values = ("1", []) if users is None else (f"user {AMONG}", [as_json(users)])
        spoke = dict(self._db.execute(f"select name, max(latest) from speakers where {where} group by name", values))
        counts = self._words().count(terms, users, has_deleted=self._one("select has_deleted from state"))
        return Statistics(*counts, spoke.keys() - {""}, max(spoke.values(), default=0))

    @guarded
    def by_words(self, weights: Mapping[str, float], within: Filter, count: int) -> Scored:
        within = self._needed(within)
        return self._shortlist(partial(self._words().search, weights, within), within, count) if weights else []

    @guarded
    def by_vector(self, encoder: str, vector: Floats, within: Filter, count: int) -> Scored:
        within, vectors = self._needed(within), self._vectors(encoder, len(vector))
        scales = vectors.scales(self._one(ROWS))
        if within.users is None and not (within.sources or within.kinds) and within.since is within.until is None:
            # Far fewer rows are barred than allowed.
            barred = f"select row from spare union all select row from passages where source {AMONG}"
            scales[[row for row in self._column(barred, as_json(within.but_sources)) if row < len(scales)]] = 0
        else:
            where, values = sql_for(within, shown=False)
            rows = self._column(f"select row from passages where {where} and +row < ?", *values, len(scales))
            allowed = scales[rows]
            scales.fill(0)
            scales[rows] = allowed
        nearest = vectors.nearest(vector, scales, DEEPEST * count)
        return self._shortlist(lambda limit: nearest[:limit], within, count)

    @guarded
    def cosines(self, encoder: str, vector: Floats, passages: Collection[Passage]) -> dict[Passage, float]:
        held = self._rows_of(passages)
        return {held[row]: one for row, one in self._vectors(encoder, len(vector)).cosines(vector, list(held)).items()}

    @guarded
    def coverage(self, encoder: str) -> Coverage:
        count = self._one(ROWS) - self._one("select count(*) from spare")
        return Coverage(count, max(count - int(self._lacking(encoder).sum()), 0))

    def unembedded(self, encoder: str, batch: int) -> Iterator[list[Passage]]:
        waiting = self._waiting(encoder)
        batches = (waiting[start : start + batch] for start in range(0, len(waiting), batch))
        return filter(None, (self._still_waiting(encoder, rows) for rows in batches))

    @guarded
    def put_vectors(self, encoder: str, passages: Sequence[Passage], vectors: Floats) -> None:
        with self._db:
            self._db.execute("update state set embeddings = embeddings + 1")  # which also holds the rows still
            held = self._rows_of(passages)
            places = {passage: place for place, passage in enumerate(passages)}
            self._vectors(encoder, vectors.shape[1]).put(list(held), vectors[[places[one] for one in held.values()]])

    def check(self) -> Iterator[Diagnosis]:
        from clew.store.index import vectors, words

        yield from self._database.check()
        for pattern, damage_to in (("*/words-*", words.damage), ("*/*.scales", vectors.damage)):
            for path in self._database.path.parent.glob(pattern):
                with suppress(FileNotFoundError):  # what changes while it is read may only seem corrupt
                    before = path.stat().st_mtime_ns
                    if (damage := damage_to(path)) and path.stat().st_mtime_ns == before:
                        yield corrupt_cache(path, damage)

    def survey(self, encoder: str | None) -> Coverage:
        import numpy as np

        with suppress(sqlite3.Error):  # not made yet, or corrupt, which `check` tells
            [(name, count)] = peek(self._database.path, "select name, (select count(*) from passages) from state")
            files = self._database.path.with_name(name).glob(_scales_of(encoder))
            embedded = max((np.count_nonzero(np.fromfile(one, np.float32)) for one in files), default=0)
            return Coverage(count, min(count, int(embedded)))
        return Coverage(0, 0)

    def _opened(self, db: sqlite3.Connection) -> None:
        self._db, self._open_words = db, None
        self._folder: Path = self._database.path.with_name(self._one("select name from state"))
        self._folder.mkdir(exist_ok=True)

    def _repairing(self, work: Callable[[], T]) -> T:
        """Discard corrupt words before the rest, since the vectors took far longer to make."""
        try:
            return with_repair(work, self._discard_words, also=ValueError)  # which is what tantivy raises
        except UnicodeError:
            raise
        except ValueError as error:
            raise Corrupt(str(error)) from error

    @guarded
    def _purge(self) -> None:
        if self._one("select has_deleted from state"):
            with self._db:
                self._db.execute("update spare set digest = null")  # they are about to get other texts' vectors
            self._close_gaps()
            self._db.executescript("vacuum; update state set has_deleted = 0;")
        self._db.execute("pragma wal_checkpoint(truncate)")
        self._open_words = None
        self._remove_old_folders()

    def _close_gaps(self) -> None:
        """Move the last rows into the spare ones, and cut the vectors off after them."""
        with self._db:
            self._restart_words()
            count = self._one("select count(*) from passages")
            last = self._column("select row from passages where row >= ?", count)
            gaps = self._column("select row from spare where row < ?", count)
            for vectors in self._all_vectors():
                vectors.copy(last, gaps)
            for table in ("passages", "pending"):
                self._db.executemany(f"update {table} set row = ? where row = ?", zip(gaps, last, strict=True))
            self._db.executemany("update spare set row = ? where row = ?", zip(last, gaps, strict=True))
            self._db.execute("delete from speakers")
            spoke = "select user, speaker, max(time) from passages join sources on name = source group by user, speaker"
            self._db.execute(f"insert into speakers {spoke}")
        with self._db:
            self._db.execute("delete from spare")
            for vectors in self._all_vectors():
                vectors.truncate(count)

    def _words(self) -> "Words":
        """Return the words as of the table's last batch, which another process may have written."""
        from clew.store.index.words import Words

        self._words_name, batch = self._db.execute("select words, batch from state").fetchone()
        folder = self._folder / f"words-{self._words_name}"
        if batch and not (folder / "meta.json").exists():  # an empty index in its place would pass for whole
            self._discard_words(None)
            return self._words()
        if self._open_words is None or self._open_words.folder != folder:
            self._open_words = Words(folder)
        self._open_words.refresh(batch)
        return self._open_words

    def _discard_words(self, error: Exception | None) -> None:
        if isinstance(error, sqlite3.Error):  # it is the table that is corrupt
            raise error
        with self._db:
            if self._begin(self._words_name):  # or another process has removed them
                if error:
                    warn_corrupt(self._folder.parent, error)
                self._restart_words()

    def _restart_words(self) -> None:
        """Begin them in a new folder, so that no process goes on reading the old one."""
        self._db.execute(f"update state set words = {RANDOM}, batch = 0")
        self._db.execute("delete from stale")
        self._db.execute("delete from pending")
        self._db.execute("insert into pending select row from passages")

    def _remove_old_folders(self) -> None:
        current = self._folder, self._folder / f"words-{self._one('select words from state')}"
        for folder in (*self._folder.parent.iterdir(), *self._folder.iterdir()):
            if folder.is_dir() and folder not in current:
                shutil.rmtree(folder)

    def _vectors(self, encoder: str, width: int) -> "Vectors":
        from clew.store.index.vectors import Vectors

        return Vectors(self._folder / _scales_of(encoder, width))

    def _all_vectors(self, encoder: str | None = None) -> "list[Vectors]":
        from clew.store.index.vectors import Vectors

        return list(map(Vectors, self._folder.glob(_scales_of(encoder))))

    def _erase_vectors(self, rows: list[int]) -> None:
        for vectors in self._all_vectors():
            vectors.erase(rows)

    def _lacking(self, encoder: str) -> Any:
        """Return an array that says of each row whether it has a passage and no vector."""
        import numpy as np

        rows = self._one(ROWS)
        scales = sum((vectors.scales(rows) for vectors in self._all_vectors(encoder)), np.zeros(rows, np.float32))
        scales[self._column("select row from spare where row < ?", rows)] = 1
        return scales == 0

    @guarded
    def _waiting(self, encoder: str) -> list[int]:
        lacking = self._lacking(encoder)
        newest = "select row from passages indexed by by_time where row < ? order by time desc, row desc"
        return [row for row in self._column(newest, len(lacking)) if lacking[row]] if lacking.any() else []

    @guarded
    def _still_waiting(self, encoder: str, rows: list[int]) -> list[Passage]:
        lacking = self._lacking(encoder)  # another process may be at work on them too
        rows = [row for row in rows if row < len(lacking) and lacking[row]]
        return list(self._select(f"row {AMONG}", [as_json(rows)]).values())


def _scales_of(encoder: str | None, width: int | str = "*") -> str:
    """Return the name of an encoder's file of scales, or a pattern for any."""
    name = "*" if encoder is None else hashlib.blake2b(encoder.encode(errors="replace"), digest_size=8).hexdigest()
    return f"{name}-{width}.scales"
