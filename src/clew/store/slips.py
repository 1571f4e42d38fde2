"""The table of every run's slips, and of what each run tried."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Collection, Hashable, Iterable
from contextlib import AbstractContextManager
from copy import copy
from typing import Any, NamedTuple, Self, TypeVar

import msgspec

from clew.bounded import keep_latest
from clew.coach.slips import Slip
from clew.store.records import OWNER

WITNESSES = 12  # the latest runs that tried a thing, by which it is judged
RECENT_RUNS = 100  # of a project, among which its pitfalls are counted
RECENT_SLIPS = 300
ANSWERS_KEPT = 256
T = TypeVar("T")
SCHEMA = """
    pragma secure_delete = on;
    create table if not exists runs (id text primary key, size integer, user text, project text, time text, place blob);
    create index if not exists runs_by_project on runs (user, project, time);
    create index if not exists runs_by_time on runs (user, time);
    create table if not exists slips (
        ref text primary key, run text, user text, project text, time text, subject text, slip blob
    );
    create index if not exists slips_by_run on slips (run);
    create index if not exists slips_by_project on slips (user, project, time);
    create index if not exists slips_by_subject on slips (user, subject, time);
    create index if not exists slips_by_time on slips (user, time);
    create table if not exists tries (
        run text, key integer, user text, project text, time text, slip text, unique (run, key)
    );
    create index if not exists tries_by_project on tries (key, user, project, time);
    create index if not exists tries_by_time on tries (key, user, time);
    create index if not exists tries_that_slipped on tries (key) where slip is not null;
"""
_TABLES = (("runs", "id"), ("slips", "run"), ("tries", "run"))
_decode = msgspec.json.Decoder(Slip).decode


class Witness(NamedTuple):
    run: str
    slip: Slip | None  # how its first try ended


class SlipTable:
    """Every query reads the latest few rows of an index, of one user's runs. A project of None stands for any."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._answers: dict[object, Any] = {}
        self._user = OWNER

    def of(self, user: str) -> Self:
        """Return a view that reads and writes another user's rows."""
        view = copy(self)
        view._user = user
        return view

    def writing(self) -> AbstractContextManager[object]:
        """All or nothing. The caller holds the table's lock."""
        return self._db

    def cached(self, question: Callable[..., T], *arguments: Hashable) -> T:
        """The answer to a question about the table, which is worked out once for as long as nobody writes."""
        version = self._db.total_changes, self._db.execute("pragma data_version").fetchone()
        if (asked := (version, self._user, question, arguments)) not in self._answers:
            keep_latest(self._answers, asked, question(self, *arguments), ANSWERS_KEPT)
        answer: T = self._answers[asked]
        return answer

    def sizes(self) -> dict[str, int]:
        return dict(self._db.execute("select id, size from runs"))

    def place(self, run: str) -> bytes | None:
        return next((place for (place,) in self._db.execute("select place from runs where id = ?", (run,))), None)

    def put_run(self, run: str, size: int, project: str, time: str, place: bytes) -> None:
        if self._db.execute("select 1 from runs where id = ? and project != ?", (run, project)).fetchone():
            for table in ("slips", "tries"):
                self._db.execute(f"update {table} set project = ? where run = ?", (project, run))
        self._db.execute("replace into runs values (?, ?, ?, ?, ?, ?)", (run, size, self._user, project, time, place))

    def put_slips(self, run: str, project: str, time: str, slips: Iterable[Slip]) -> None:
        rows = [(slip.ref, run, self._user, project, time, slip.subject, msgspec.json.encode(slip)) for slip in slips]
        self._db.executemany("replace into slips values (?, ?, ?, ?, ?, ?, ?)", rows)

    def put_tries(self, run: str, project: str, time: str, tries: dict[str, str | None]) -> None:
        """A run's first try at each key stands: a later one that worked may have needed the fix."""
        rows = [(run, _number(key), self._user, project, time, slip) for key, slip in tries.items()]
        self._db.executemany("insert or ignore into tries values (?, ?, ?, ?, ?, ?)", rows)

    def drop(self, run: str) -> None:
        for table, column in _TABLES:
            self._db.execute(f"delete from {table} where {column} = ?", (run,))

    def clear(self) -> None:
        """Leave no word in the file or in its log."""
        self._answers.clear()
        self._db.executescript("".join(f"delete from {table};" for table, _ in _TABLES))
        self.shrink()

    def shrink(self) -> None:
        self._db.executescript("vacuum; pragma wal_checkpoint(truncate);")

    def suspect(self, keys: Collection[str]) -> set[str]:
        """Those of the keys that some run slipped on."""
        slipped = "select 1 from tries indexed by tries_that_slipped where key = value and slip is not null"
        query = f"select value from json_each(?) where exists ({slipped})"
        numbered = {_number(key): key for key in keys}
        return {numbered[number] for (number,) in self._db.execute(query, (json.dumps(list(numbered)),))}

    def witnesses(self, key: str, project: str | None) -> list[Witness]:
        """Newest first."""
        query = "select run, (select slip from slips where ref = tries.slip) from tries where key = :key and"
        rows = self._latest(query, project, WITNESSES, key=_number(key))
        return [Witness(run, _decode(slip) if slip else None) for run, slip in rows]

    def leads_to(self, sign: str, key: str) -> float:
        """Of the latest runs that had one key, the share that had the other too."""
        also = "exists (select 1 from tries as other where other.run = tries.run and other.key = :key)"
        query = f"select {also} from tries where key = :sign and"
        found = [had for (had,) in self._latest(query, None, WITNESSES, key=_number(key), sign=_number(sign))]
        return sum(found) / max(len(found), 1)

    def runs(self, project: str | None) -> list[str]:
        return [run for (run,) in self._latest("select id from runs where", project, RECENT_RUNS)]

    def slips(self, project: str | None, limit: int = RECENT_SLIPS) -> list[Slip]:
        return [_decode(slip) for (slip,) in self._latest("select slip from slips where", project, limit)]

    def alike(self, subject: str, project: str | None) -> list[Slip]:
        query = "select slip from slips indexed by slips_by_subject where subject = :subject and"
        return [_decode(slip) for (slip,) in self._latest(query, project, WITNESSES, subject=subject)]

    def projects(self, words: Collection[str]) -> set[str]:
        """Those of the words that name a project."""
        query = "select value from json_each(?) where exists (select 1 from runs where user = ? and project = value)"
        return {word for (word,) in self._db.execute(query, (json.dumps(list(words)), self._user))}

    def _latest(self, query: str, project: str | None, limit: int, **values: object) -> sqlite3.Cursor:
        where = "user = :user" if project is None else "user = :user and project = :project"
        order = f"order by time desc, rowid desc limit {limit:d}"
        return self._db.execute(f"{query} {where} {order}", {"user": self._user, "project": project, **values})


def _number(key: str) -> int:
    """A run has hundreds of keys, and each is in three indexes."""
    return int.from_bytes(hashlib.blake2b(key.encode(errors="replace"), digest_size=8).digest(), signed=True)
