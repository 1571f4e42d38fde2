"""The table of a local index: numbered passages in SQLite, which the words and the vectors follow.

`pending` lists the rows that the words still lack, and `stale` the sources that they must drop, so after a crash they
know where to go on. The row of a dropped passage is `spare`, and keeps its vector until another text takes it.
"""

import hashlib
import json
import sqlite3
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from clew.store.files.sqlite import Database
from clew.store.index import COPIES, Additions, Filter, IndexState, Passage, Scored, StepPlace

if TYPE_CHECKING:
    from clew.store.store import Store

DEEPEST = 12  # times as many rows as are wanted, that are fetched when copies and ties leave too few
COLUMNS = ", ".join(Passage._fields)
RANDOM = "lower(hex(randomblob(4)))"
_SCHEMA = f"""
    pragma cache_size = -32000;
    create table if not exists state as select
        {RANDOM} as name, {RANDOM} as words, 0 as batch, 0 as has_deleted, 0 as embeddings;
    create table if not exists sources (name text primary key, user text, version text, about text);
    create index if not exists by_user on sources (user, name, version);
    create table if not exists speakers (user text, name text, latest integer, primary key (user, name)) without rowid;
    create table if not exists passages (row integer primary key, {COLUMNS});
    create index if not exists by_step on passages (source, step, piece, kind, time);
    create index if not exists by_time on passages (time, kind, source);
    create table if not exists hidden (source, step, primary key (source, step)) without rowid;
    create table if not exists spare (row integer primary key, digest blob);
    create index if not exists by_digest on spare (digest);
    create table if not exists pending (row integer primary key);
    create table if not exists stale (source primary key);
"""
AMONG = "in (select value from json_each(?))"
_SHOWN = "not exists (select 1 from hidden where hidden.source = passages.source and hidden.step = passages.step)"
_SPEAKER = "insert into speakers values (?, ?, ?) on conflict do update set latest = max(latest, excluded.latest)"
ROWS = "select max((select coalesce(max(row), -1) from passages), (select coalesce(max(row), -1) from spare)) + 1"
P = ParamSpec("P")
T = TypeVar("T")
Own = TypeVar("Own", bound="PassageTable")


def guarded(method: Callable[Concatenate[Own, P], T]) -> Callable[Concatenate[Own, P], T]:
    """Run a method with the table open, one thread at a time, and again once what proves corrupt is discarded."""

    @wraps(method)
    def run(table: Own, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return table._database.use(lambda _: table._repairing(partial(method, table, *args, **kwargs)))

    return run


class PassageTable(ABC):
    """The part of `Index` that needs only SQL."""

    def __init__(self, store: "Store", folder: Path) -> None:
        self._database = Database(store, folder / "passages.sqlite", _SCHEMA, self._opened)

    @guarded
    def extend(self, generation: str, additions: Additions) -> None:
        with self._db:
            if self._begin(generation):
                self._insert(additions)

    @guarded
    def replace(self, generation: str, additions: Additions, gone: Collection[str] = ()) -> None:
        names = as_json([*gone, *(source.name for source, _ in additions)])
        with self._db:
            if not self._begin(generation):
                return
            held = self._select(f"source {AMONG}", [names])
            self._db.executemany("insert into spare values (?, ?)", [(row, _digest(one)) for row, one in held.items()])
            self._db.executemany("insert or ignore into stale values (?)", {(one.source,) for one in held.values()})
            self._db.execute(f"delete from passages where source {AMONG}", [names])
            self._db.execute(f"delete from hidden where source {AMONG}", [as_json(gone)])
            if self._db.execute(f"delete from sources where name {AMONG}", [names]).rowcount:
                self._db.execute("update state set has_deleted = 1")
            self._insert(additions)

    @guarded
    def hide(self, steps: Mapping[StepPlace, bool]) -> None:
        with self._db:
            self._db.executemany("delete from hidden where source = ? and step = ?", list(steps))
            self._db.executemany("insert into hidden values (?, ?)", [place for place in steps if steps[place]])

    def exists(self) -> bool:
        return self._database.path.parent.exists()

    @guarded
    def state(self) -> IndexState:
        is_committed = "not exists (select 1 from pending) and not exists (select 1 from stale)"
        return IndexState(*self._db.execute(f"select words, batch, embeddings, {is_committed} from state").fetchone())

    @guarded
    def versions(self) -> dict[str, str]:
        return dict(self._db.execute("select name, version from sources"))

    @guarded
    def about(self, sources: Collection[str]) -> dict[str, str]:
        return dict(self._db.execute(f"select name, about from sources where name {AMONG}", [as_json(sources)]))

    @guarded
    def latest(self, within: Filter, count: int | None = None, step: int | None = None) -> list[Passage]:
        where, values = sql_for(self._needed(within))
        where += "" if step is None else f" and step = {step:d}"
        order = f"order by time desc, source, step, piece limit {count or -1:d}"
        return list(self._select(f"{where} {order}", values).values())

    @guarded
    def firsts(self, places: Collection[StepPlace], within: Filter) -> list[Passage]:
        where, values = sql_for(self._needed(within))
        query = f"select {COLUMNS} from passages indexed by by_step where source = ? and step = ? and {where} limit 1"
        return [Passage(*row) for place in places for row in self._db.execute(query, [*place, *values])]

    @abstractmethod
    def _repairing(self, work: Callable[[], T]) -> T: ...

    @abstractmethod
    def _erase_vectors(self, rows: list[int]) -> None: ...

    def _opened(self, db: sqlite3.Connection) -> None:
        self._db = db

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
        spoke = {(source.user, one.speaker, one.time) for source, own in additions for one in own}
        self._db.executemany(_SPEAKER, spoke)

    def _place(self, passages: list[Passage]) -> list[int]:
        """Return a row for each: a spare one that held the same text, else any spare one, else a new one."""
        end = self._one(ROWS)
        if not self._one("select exists (select 1 from spare)"):
            return list(range(end, end + len(passages)))
        take = "delete from spare where row in (select row from spare where {} limit ?) returning row"
        same = [self._column(take.format("digest = ?"), _digest(passage), 1) for passage in passages]
        reused = self._column(take.format("1"), same.count([]))
        self._erase_vectors(reused)
        free = iter([*reused, *range(end, end + len(passages))])
        return [row[0] if row else next(free) for row in same]

    def _shortlist(self, search: Callable[[int], list[tuple[int, float]]], within: Filter, count: int) -> Scored:
        """Return the best passages that a search finds, in an order that does not depend on their rows."""
        where, values = sql_for(within)  # again, as a row may have passed to another passage since it was found
        for limit in (count + count // 4 + 1, DEEPEST * count):
            # The last digits of a score depend on the order of a sum.
            scores = {row: float(f"{score:.5g}") for row, score in search(limit)}
            found = self._select(f"row {AMONG} and {where}", [as_json(scores), *values], "not indexed")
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
        found = self._db.execute(f"select * from passages {plan} where {where}", values)
        return {row[0]: Passage(*row[1:]) for row in found}

    def _column(self, query: str, *values: object) -> list[Any]:
        return [value for (value,) in self._db.execute(query, values)]

    def _one(self, query: str, *values: object) -> Any:
        return self._db.execute(query, values).fetchone()[0]


def sql_for(within: Filter, *, shown: bool = True) -> tuple[str, list[object]]:
    """Return the condition that a filter puts on passages, and its values. `shown` leaves out what is hidden."""
    of_users = f"source in (select name from sources where user {AMONG})"
    conditions = {
        f"source {AMONG}": as_json(within.sources) if within.sources else None,
        f"source not {AMONG}": as_json(within.but_sources) if within.but_sources else None,
        f"kind {AMONG}": as_json(within.kinds) if within.kinds else None,
        of_users: None if within.users is None else as_json(within.users),
        "time >= ?": within.since,
        "time < ?": within.until,
    }
    given = {condition: value for condition, value in conditions.items() if value is not None}
    return " and ".join([*given, _SHOWN] if shown else given), list(given.values())


def as_json(values: Collection[str] | Collection[int]) -> str:
    return json.dumps(list(values))


def _without_copies(scored: Scored) -> Scored:
    copies: Counter[tuple[str, str, str]] = Counter()
    kept = []
    for passage, score in scored:
        copies[key := (passage.title, passage.heading, passage.text)] += 1
        if copies[key] <= COPIES:
            kept.append((passage, score))
    return kept


def _digest(passage: Passage) -> bytes:
    return hashlib.blake2b(passage.spoken.encode(errors="replace"), digest_size=12).digest()
