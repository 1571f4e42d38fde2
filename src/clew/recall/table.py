"""Every passage of the store, in numbered rows. The word index and the vectors follow these numbers."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from itertools import filterfalse, groupby
from pathlib import Path
from typing import Any

from clew.ledger.voices import is_preamble
from clew.recall.passages import Passage, Place
from clew.recall.query import Filter
from clew.trace.caches import connect, generation_of
from clew.trace.log import Log

_SCHEMA = """
    pragma cache_size = -32000;
    create table if not exists runs (id text primary key, read integer) without rowid;
    create table if not exists editions (run text primary key, edition integer) without rowid;
    create table if not exists speakers (name text primary key) without rowid;
    create table if not exists passages (
        row integer primary key, run text, step integer, piece integer, kind text, speaker text, time integer, text text
    );
    create index if not exists by_step on passages (run, step, piece, kind, time);
    create index if not exists by_time on passages (time, kind, run);
"""
_COLUMNS = "run, step, piece, kind, speaker, time, text"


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
        query = "select id, read, coalesce(edition, 0) from runs left join editions on id = run"
        return {run: (offset, edition) for run, offset, edition in self._db.execute(query)}

    def speakers(self) -> list[str]:
        return [name for (name,) in self._db.execute("select name from speakers")]

    def latest_time(self) -> int:
        return int(self._one("select coalesce(max(time), 0) from passages"))

    def add(self, run: str, new: list[Passage], log: Log) -> None:
        """Add a run's passages, with the place in its log that they reach."""
        rows = [(row, *passage) for row, passage in enumerate(new, len(self))]
        with self._db:
            self._db.executemany("insert into passages values (?, ?, ?, ?, ?, ?, ?, ?)", rows)
            self._db.executemany("insert or ignore into speakers values (?)", {(p.speaker,) for p in new if p.speaker})
            self._db.execute("replace into runs values (?, ?)", (run, log.offset))
            self._db.execute("replace into editions values (?, ?)", (run, log.edition or 0))

    def copy(self, path: Path, without: Collection[int]) -> str:
        """Write a new table that lacks these rows, and so is numbered anew. Returns its generation."""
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
                new._db.execute("insert into runs select * from old.runs")
                new._db.execute("insert into editions select * from old.editions")
            return new.generation

    def since(self, row: int) -> Iterator[tuple[int, Passage]]:
        for found in self._db.execute(f"select row, {_COLUMNS} from passages where row >= ?", (row,)):
            yield found[0], Passage(*found[1:])

    def get(self, rows: Iterable[int]) -> dict[int, Passage]:
        query = f"select row, {_COLUMNS} from passages where row in (select value from json_each(?))"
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
        found = self._db.execute(f"select {_COLUMNS} from passages where {where} {order}", values)
        return [Passage(*columns) for columns in found]

    def task(self, run: str) -> str:
        """The first of the user's messages that the user wrote."""
        query = "select step, text from passages where run = ? and kind = 'user' order by step, piece"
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
    for condition, time in (("time >= ?", within.since), ("time < ?", within.until)):
        if time is not None:
            conditions.append(condition)
            values.append(time)
    return " and ".join(conditions), values
