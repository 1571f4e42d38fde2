"""Every passage of the store, in numbered rows. The word index and the vectors follow these numbers."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import filterfalse, groupby
from pathlib import Path
from typing import Any

from clew.ledger.speakers import is_preamble
from clew.recall.passages import Passage, Place
from clew.recall.query import Filter
from clew.store.files.runs import Log
from clew.store.files.sqlite import connect, generation_of
from clew.store.records import NOBODY

_SCHEMA = """
    pragma cache_size = -32000;
    create table if not exists runs (id text primary key, read integer, edition integer, user text) without rowid;
    create index if not exists by_user on runs (user);
    create table if not exists removed (run text, step integer, primary key (run, step)) without rowid;
    create table if not exists speakers (name text primary key) without rowid;
    create table if not exists passages (
        row integer primary key, run text, step integer, piece integer, kind text, speaker text, time integer, text text
    );
    create index if not exists by_step on passages (run, step, piece, kind, time);
    create index if not exists by_time on passages (time, kind, run);
"""
_COLUMNS = "run, step, piece, kind, speaker, time, text"
_RESTORE = "delete from removed where run = ? and step = ?"
_STANDING = "not exists (select 1 from removed where removed.run = passages.run and removed.step = passages.step)"


class Table:
    """Rows count from 0 with no gaps, and are only ever appended. Writers hold the index's lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._db = connect(path, _SCHEMA)
        # A rebuilt table numbers its rows anew, so what follows the numbers is kept under this name.
        self.generation = generation_of(self._db)

    def close(self) -> None:
        self._db.close()

    def __len__(self) -> int:
        return int(self._one("select coalesce(max(row) + 1, 0) from passages"))

    def places(self) -> dict[str, tuple[int, int]]:
        """How much of each run's trace has been read, and in which edition."""
        query = "select id, read, edition from runs"
        return {run: (offset, edition) for run, offset, edition in self._db.execute(query)}

    def speakers(self) -> list[str]:
        return [name for (name,) in self._db.execute("select name from speakers")]

    def has_only(self, users: Collection[str]) -> bool:
        """Whether all the runs are plainly one of these users'."""
        first, last = self._one("select min(user) from runs"), self._one("select max(user) from runs")
        return first == last and first in users

    def latest_time(self) -> int:
        return int(self._one("select coalesce(max(time), 0) from passages"))

    def add(self, run: str, user: str, new: list[Passage], removed: Mapping[str, bool], log: Log) -> None:
        """Add a run's passages and its `removals`, with the place that they reach in its log."""
        rows = [(row, *passage) for row, passage in enumerate(new, len(self))]
        with self._db:
            self._db.executemany("insert into passages values (?, ?, ?, ?, ?, ?, ?, ?)", rows)
            self._db.executemany("insert or ignore into speakers values (?)", {(p.speaker,) for p in new if p.speaker})
            for ref, is_removed in removed.items():
                change = "replace into removed values (?, ?)" if is_removed else _RESTORE
                self._db.execute(change, ref.rsplit(":", 1))
            self._db.execute("replace into runs values (?, ?, ?, ?)", (run, log.offset, log.edition or 0, user))

    def copy(self, path: Path, without: Collection[int], deleted: Collection[str]) -> str:
        """Write a new table that lacks these rows and runs, and so is numbered anew. Returns its generation."""
        self._db.execute("pragma wal_checkpoint(passive)")  # whoever swaps the two removes this one's log first
        with closing(Table(path)) as new:
            new._db.execute("pragma journal_mode = off")
            new._db.execute("attach ? as old", (str(self.path),))
            with new._db:
                new._db.execute(
                    f"insert into passages select row_number() over (order by row) - 1, {_COLUMNS} from old.passages "
                    "where row not in (select value from json_each(?))",
                    (json.dumps(list(without)),),
                )
                new._db.execute("insert into speakers select distinct speaker from passages where speaker != ''")
                for table, run in (("runs", "id"), ("removed", "run")):
                    kept = f"select * from old.{table} where {run} not in (select value from json_each(?))"
                    new._db.execute(f"insert into {table} {kept}", (json.dumps(list(deleted)),))
            return new.generation

    def since(self, row: int) -> Iterator[tuple[int, str, Passage]]:
        """Each later row, with its run's user."""
        query = f"select row, user, {_COLUMNS} from passages left join runs on id = run where row >= ? order by row"
        for found in self._db.execute(query, (row,)):
            yield found[0], NOBODY if found[1] is None else found[1], Passage(*found[2:])

    def get(self, rows: Iterable[int], *, standing: bool = False) -> dict[int, Passage]:
        """`standing` leaves out what a caller has edited or deleted."""
        query = f"select row, {_COLUMNS} from passages where row in (select value from json_each(?))"
        query += f" and {_STANDING}" if standing else ""
        return {found[0]: Passage(*found[1:]) for found in self._db.execute(query, (json.dumps(list(rows)),))}

    def firsts(self, places: Iterable[Place], within: Filter) -> list[int]:
        where, values = _where(within)
        query = f"select row from passages indexed by by_step where run = ? and step = ? and {where} limit 1"
        return [row for place in places for (row,) in self._db.execute(query, (*place, *values))]

    def rows(self, within: Filter) -> list[int]:
        where, values = _where(within)
        return [row for (row,) in self._db.execute(f"select row from passages where {where}", values)]

    def newest_first(self, count: int) -> list[int]:
        """The first `count` rows, by the time of their steps."""
        query = "select row from passages indexed by by_time where row < ? order by time desc, row desc"
        return [row for (row,) in self._db.execute(query, (count,))]

    def latest(self, within: Filter, count: int, step: int | None = None) -> list[Passage]:
        where, values = _where(within)
        where += "" if step is None else f" and step = {step:d}"
        order = f"order by time desc, run, step, piece limit {count:d}"
        found = self._db.execute(f"select {_COLUMNS} from passages where {where} and {_STANDING} {order}", values)
        return [Passage(*columns) for columns in found]

    def task(self, run: str) -> str:
        """The first message that the user sent, with what was pasted into it."""
        sent = f"kind in ('user', 'pasted') and {_STANDING}"
        query = f"select step, text from passages where run = ? and {sent} order by step, piece"
        steps = groupby(self._db.execute(query, (run,)), key=lambda row: row[0])
        return next(filterfalse(is_preamble, ("\n".join(text for _, text in rows) for _, rows in steps)), "")

    def _one(self, query: str) -> Any:
        return self._db.execute(query).fetchone()[0]


def _where(within: Filter) -> tuple[str, list[object]]:
    conditions: list[str] = ["1"]
    values: list[object] = []
    for condition, members in (("run in", within.runs), ("run not in", within.but_runs), ("kind in", within.kinds)):
        if members:
            conditions.append(f"{condition} ({', '.join('?' * len(members))})")
            values += members
    if within.users:
        conditions.append(f"run in (select id from runs where user in ({', '.join('?' * len(within.users))}))")
        values += within.users
    for condition, time in (("time >= ?", within.since), ("time < ?", within.until)):
        if time is not None:
            conditions.append(condition)
            values.append(time)
    return " and ".join(conditions), values
