"""An `Index` in a folder of the cache: a table of numbered passages, with words and vectors that go by those numbers.

The table is the truth. It lists the rows that the words still lack, so after a crash they know where to go on. The row
of a dropped passage is spare, and keeps its vector until another text takes it. numpy and tantivy load at first need.
"""

import hashlib
import json
import shutil
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from clew.store.diagnosis import Diagnosis, corrupt_cache
from clew.store.files.sqlite import Corrupt, Database, peek, warn_corrupt, with_repair
from clew.store.index import (
    COPIES,
    Additions,
    Coverage,
    Filter,
    Floats,
    IndexState,
    Passage,
    Scored,
    Statistics,
    StepPlace,
)

if TYPE_CHECKING:
    from clew.store.index.vectors import Vectors
    from clew.store.index.words import Words
    from clew.store.store import Store

TABLE = "passages.sqlite"
DEEPEST = 12  # times as many rows as are wanted, that are fetched when copies and ties leave too few
_COLUMNS = ", ".join(Passage._fields)
_RANDOM = "lower(hex(randomblob(4)))"
_SCHEMA = f"""
    pragma cache_size = -32000;
    create table if not exists state as select
        {_RANDOM} as name, {_RANDOM} as words, 0 as batch, 0 as has_deleted, 0 as embeddings;
    create table if not exists sources (name text primary key, user text, version text, about text);
    create index if not exists by_user on sources (user, name, version);
    create table if not exists speakers (user text, name text, latest integer, primary key (user, name)) without rowid;
    create table if not exists passages (row integer primary key, {_COLUMNS});
    create index if not exists by_step on passages (source, step, piece, kind, time);
    create index if not exists by_time on passages (time, kind, source);
    create table if not exists hidden (source, step, primary key (source, step)) without rowid;
    create table if not exists spare (row integer primary key, digest blob);
    create index if not exists by_digest on spare (digest);
    create table if not exists pending (row integer primary key);
    create table if not exists stale (source primary key);
"""
_AMONG = "in (select value from json_each(?))"
_SHOWN = "not exists (select 1 from hidden where hidden.source = passages.source and hidden.step = passages.step)"
_SPEAKER = "insert into speakers values (?, ?, ?) on conflict do update set latest = max(latest, excluded.latest)"
_ROWS = "select max((select coalesce(max(row), -1) from passages), (select coalesce(max(row), -1) from spare)) + 1"
P = ParamSpec("P")
T = TypeVar("T")


def _repairing(method: Callable[Concatenate["LocalIndex", P], T]) -> Callable[Concatenate["LocalIndex", P], T]:
    """Run a method with the table open. Corrupt words are discarded first: the vectors took far longer to make."""

    @wraps(method)
    def run(index: "LocalIndex", /, *args: P.args, **kwargs: P.kwargs) -> T:
        def work(_: object) -> T:
            try:
                return with_repair(partial(method, index, *args, **kwargs), index._discard_words, also=ValueError)
            except UnicodeError:
                raise
            except ValueError as error:  # which is what tantivy raises
                raise Corrupt(str(error)) from error

        return index._database.use(work)

    return run


class LocalIndex:
    def __init__(self, store: "Store", folder: Path) -> None:
        self._database = Database(store, folder / TABLE, _SCHEMA, self._opened)
        self._open_words: Words | None = None
        self._words_name = ""  # that were last asked for

    def close(self) -> None:
        self._database.close()
        self._open_words = None  # tantivy lets go of its files in no other way

    @_repairing
    def extend(self, generation: str, additions: Additions) -> None:
        with self._db:
            if self._begin(generation):
                self._insert(additions)

    @_repairing
    def replace(self, generation: str, additions: Additions, gone: Collection[str] = ()) -> None:
        names = _json([*gone, *(source.name for source, _ in additions)])
        with self._db:
            if not self._begin(generation):
                return
            held = self._select(f"source {_AMONG}", [names])
            self._db.executemany("insert into spare values (?, ?)", [(row, _digest(one)) for row, one in held.items()])
            self._db.executemany("insert or ignore into stale values (?)", {(one.source,) for one in held.values()})
            self._db.execute(f"delete from passages where source {_AMONG}", [names])
            self._db.execute(f"delete from hidden where source {_AMONG}", [_json(gone)])
            if self._db.execute(f"delete from sources where name {_AMONG}", [names]).rowcount:
                self._db.execute("update state set has_deleted = 1")
            self._insert(additions)

    @_repairing
    def hide(self, steps: Mapping[StepPlace, bool]) -> None:
        with self._db:
            self._db.executemany("delete from hidden where source = ? and step = ?", list(steps))
            self._db.executemany("insert into hidden values (?, ?)", [place for place in steps if steps[place]])

    @_repairing
    def commit(self, limit: int | None = None) -> bool:
        words, batch = self._words(), self._one("select batch from state")
        last = self._one("select max(row) from (select row from pending order by row limit ?)", limit or -1)
        if (stale := self._column("select source from stale")) or last is not None:
            joined = "pending cross join passages using (row) cross join sources on name = source"
            found = self._db.execute(f"select row, user, {_COLUMNS} from {joined} where row <= ? order by row", [last])
            words.write(batch, stale, ((row[0], row[1], Passage(*row[2:])) for row in found))
            with self._db:  # unless a reader has found the words corrupt meanwhile
                if self._db.execute("update state set batch = batch + 1 where words = ?", [self._words_name]).rowcount:
                    self._db.execute("delete from pending where row <= ?", [last])
                    self._db.execute("delete from stale")
            self._remove_old_folders()
        return self.state().is_committed

    def purge(self) -> None:
        if self.exists():
            self._purge()

    def exists(self) -> bool:
        return self._database.path.exists()

    @_repairing
    def state(self) -> IndexState:
        waiting = "exists (select 1 from pending) or exists (select 1 from stale)"
        words, batch, embeddings, is_waiting = self._db.execute(
            f"select words, batch, embeddings, {waiting} from state"
        ).fetchone()
        return IndexState(words, batch, embeddings, not is_waiting)

    @_repairing
    def versions(self) -> dict[str, str]:
        return dict(self._db.execute("select name, version from sources"))

    @_repairing
    def about(self, sources: Collection[str]) -> dict[str, str]:
        return dict(self._db.execute(f"select name, about from sources where name {_AMONG}", [_json(sources)]))

    @_repairing
    def statistics(self, terms: Collection[str], users: Collection[str] | None) -> Statistics:
        users = self._needed(Filter(users)).users
        where, values = ("1", []) if users is None else (f"user {_AMONG}", [_json(users)])
        spoke = dict(self._db.execute(f"select name, max(latest) from speakers where {where} group by name", values))
        counts = self._words().count(terms, users, has_deleted=self._one("select has_deleted from state"))
        return Statistics(*counts, spoke.keys() - {""}, max(spoke.values(), default=0))

    @_repairing
    def by_words(self, weights: Mapping[str, float], within: Filter, count: int) -> Scored:
        within = self._needed(within)
        return self._shortlist(partial(self._words().search, weights, within), within, count) if weights else []

    @_repairing
    def by_vector(self, encoder: str, vector: Floats, within: Filter, count: int) -> Scored:
        within, vectors = self._needed(within), self._vectors(encoder, len(vector))
        scales = vectors.scales(self._one(_ROWS))
        if within._replace(but_sources=()) == Filter(None):  # far fewer rows are barred than allowed
            barred = f"select row from spare union all select row from passages where source {_AMONG}"
            scales[[row for row in self._column(barred, _json(within.but_sources)) if row < len(scales)]] = 0
        else:
            where, values = _where(within)
            rows = self._column(f"select row from passages where {where} and +row < ?", *values, len(scales))
            allowed = scales[rows]
            scales.fill(0)
            scales[rows] = allowed
        nearest = vectors.nearest(vector, scales, DEEPEST * count)
        return self._shortlist(lambda limit: nearest[:limit], within, count)

    @_repairing
    def cosines(self, encoder: str, vector: Floats, passages: Collection[Passage]) -> dict[Passage, float]:
        held = self._rows_of(passages)
        return {held[row]: one for row, one in self._vectors(encoder, len(vector)).cosines(vector, list(held)).items()}

    @_repairing
    def latest(self, within: Filter, count: int | None = None, step: int | None = None) -> list[Passage]:
        where, values = _where(self._needed(within))
        where += "" if step is None else f" and step = {step:d}"
        order = f"order by time desc, source, step, piece limit {count or -1:d}"
        return list(self._select(f"{where} and {_SHOWN} {order}", values).values())

    @_repairing
    def firsts(self, places: Collection[StepPlace], within: Filter) -> list[Passage]:
        where, values = _where(self._needed(within))
        query = (
            f"select {_COLUMNS} from passages indexed by by_step where source = ? and step = ? and {where} and {_SHOWN}"
        )
        return [Passage(*row) for place in places for row in self._db.execute(f"{query} limit 1", [*place, *values])]

    @_repairing
    def coverage(self, encoder: str) -> Coverage:
        done, spare = self._embedded(encoder), self._column("select row from spare")
        return Coverage(len(done) - len(spare), int(done.sum() - done[spare].sum()))

    def unembedded(self, encoder: str, batch: int) -> Iterator[list[Passage]]:
        waiting = self._waiting(encoder)
        for start in range(0, len(waiting), batch):
            if passages := self._still_waiting(encoder, waiting[start : start + batch]):
                yield passages

    @_repairing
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
            return Coverage(
                count, min(count, max((int(np.count_nonzero(np.fromfile(one, "f4"))) for one in files), default=0))
            )
        return Coverage(0, 0)

    def _opened(self, db: sqlite3.Connection) -> None:
        self._db, self._open_words = db, None
        self._folder: Path = self._database.path.with_name(self._one("select name from state"))
        self._folder.mkdir(exist_ok=True)

    def _begin(self, generation: str) -> bool:
        """Begin to write, and return whether the index is still of that generation."""
        self._db.execute("begin immediate")
        return bool(self._one("select words = ? from state", generation))

    def _insert(self, additions: Additions) -> None:
        passages = [passage for _, own in additions for passage in own]
        rows = self._place(passages)
        insert = f"insert into passages values (?{', ?' * len(Passage._fields)})"
        self._db.executemany(insert, [(row, *passage) for row, passage in zip(rows, passages, strict=True)])
        self._db.executemany("insert or ignore into pending values (?)", zip(rows))
        self._db.executemany("replace into sources values (?, ?, ?, ?)", [source for source, _ in additions])
        self._db.executemany(
            _SPEAKER, {(source.user, one.speaker, one.time) for source, own in additions for one in own}
        )

    def _place(self, passages: list[Passage]) -> list[int]:
        """Return a row for each: a spare one that held the same text, else any spare one, else a new one."""
        end = self._one(_ROWS)
        if not self._one("select exists (select 1 from spare)"):
            return list(range(end, end + len(passages)))
        take = "delete from spare where row in (select row from spare where {} limit ?) returning row"
        same = [self._column(take.format("digest = ?"), _digest(passage), 1) for passage in passages]
        reused = self._column(take.format("1"), same.count([]))
        for vectors in self._all_vectors():
            vectors.erase(reused)
        free = iter([*reused, *range(end, end + len(passages))])
        return [row[0] if row else next(free) for row in same]

    @_repairing
    def _purge(self) -> None:
        if self._one("select has_deleted from state"):
            with self._db:
                self._db.execute("update spare set digest = null")  # they are about to get other texts' vectors
            self._close_gaps()
            self._db.executescript("vacuum; update state set has_deleted = 0;")
        self._db.execute("pragma wal_checkpoint(truncate)")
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
        self._db.execute(f"update state set words = {_RANDOM}, batch = 0")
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

    def _embedded(self, encoder: str) -> Any:
        """Return an array that says of each row whether it has a vector."""
        import numpy as np

        rows = self._one(_ROWS)
        return sum((vectors.scales(rows) for vectors in self._all_vectors(encoder)), np.zeros(rows, np.float32)) > 0

    @_repairing
    def _waiting(self, encoder: str) -> list[int]:
        done = self._embedded(encoder)
        done[self._column("select row from spare where row < ?", len(done))] = True
        newest = "select row from passages indexed by by_time where row < ? order by time desc, row desc"
        return [] if done.all() else [row for row in self._column(newest, len(done)) if not done[row]]

    @_repairing
    def _still_waiting(self, encoder: str, rows: list[int]) -> list[Passage]:
        """Another process may be at work on them too."""
        done = self._embedded(encoder)
        return list(
            self._select(f"row {_AMONG}", [_json([row for row in rows if not done[row : row + 1].any()])]).values()
        )

    def _shortlist(self, search: Callable[[int], list[tuple[int, float]]], within: Filter, count: int) -> Scored:
        where, values = _where(within)  # again, as a row may have passed to another passage since it was found
        for limit in (count + count // 4 + 1, DEEPEST * count):
            # The last digits of a score depend on the order of a sum.
            scores = {row: float(f"{score:.5g}") for row, score in search(limit)}
            found = self._select(f"row {_AMONG} and {where} and {_SHOWN}", [_json(scores), *values], "not indexed")
            scored = sorted(((one, scores[row]) for row, one in found.items()), key=lambda p: (-p[1], -p[0].time, p[0]))
            is_whole = len(scores) < limit
            if not is_whole and limit != DEEPEST * count:  # which of the last ties came is chance, so none counts
                scored = [pair for pair in scored if pair[1] > scored[-1][1]]
            kept = _without_copies(scored)
            if is_whole or len(kept) > count // 4:
                break
        return kept[:count]

    def _needed(self, within: Filter) -> Filter:
        """Drop the limit on users if it leaves nobody out. Most stores have one user, and no limit is quicker."""
        user = self._one("select min(user) from sources")
        while user is not None and user in (within.users or ()):
            user = self._one("select min(user) from sources where user > ?", user)
        return within._replace(users=None) if user is None and within.users else within

    def _rows_of(self, passages: Collection[Passage]) -> dict[int, Passage]:
        query = "select row from passages where (source, step, piece, text, title, heading) = (?, ?, ?, ?, ?, ?)"
        return {row: one for one in passages for row in self._column(query, *one[:3], one.text, one.title, one.heading)}

    def _select(self, where: str, values: Sequence[object], plan: str = "") -> dict[int, Passage]:
        return {
            row[0]: Passage(*row[1:])
            for row in self._db.execute(f"select * from passages {plan} where {where}", values)
        }

    def _column(self, query: str, *values: object) -> list[Any]:
        return [value for (value,) in self._db.execute(query, values)]

    def _one(self, query: str, *values: object) -> Any:
        return self._db.execute(query, values).fetchone()[0]


def _where(within: Filter) -> tuple[str, list[object]]:
    conditions = {
        f"source {_AMONG}": _json(within.sources) if within.sources else None,
        f"source not {_AMONG}": _json(within.but_sources) if within.but_sources else None,
        f"kind {_AMONG}": _json(within.kinds) if within.kinds else None,
        f"source in (select name from sources where user {_AMONG})": None
        if within.users is None
        else _json(within.users),
        "time >= ?": within.since,
        "time < ?": within.until,
    }
    given = {condition: value for condition, value in conditions.items() if value is not None}
    return " and ".join(given) or "1", list(given.values())


def _without_copies(scored: Scored) -> Scored:
    copies: Counter[tuple[str, str, str]] = Counter()
    kept = []
    for passage, score in scored:
        copies[key := (passage.title, passage.heading, passage.text)] += 1
        if copies[key] <= COPIES:
            kept.append((passage, score))
    return kept


def _json(values: Collection[str] | Collection[int]) -> str:
    return json.dumps(list(values))


def _digest(passage: Passage) -> bytes:
    return hashlib.blake2b(passage.spoken.encode(errors="replace"), digest_size=12).digest()


def _scales_of(encoder: str | None, width: int | str = "*") -> str:
    """Return the name of an encoder's file of scales, or a pattern for any."""
    name = "*" if encoder is None else hashlib.blake2b(encoder.encode(errors="replace"), digest_size=8).hexdigest()
    return f"{name}-{width}.scales"
