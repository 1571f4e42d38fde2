"""The catalogue of runs, in SQLite. A run is marked with a digest of each prefix, each reply, and how it ends."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from clew.store.files.sqlite import Database, shrink
from clew.store.interfaces import Among, Cache, Diagnosis, RunHead, Users
from clew.store.matching import ends_of, marks_of
from clew.store.records import NOBODY
from clew.store.trace import Trace
from clew.store.views import Follower, Update

if TYPE_CHECKING:
    from clew.store.store import Store

CANDIDATES = 4  # runs from each look-up; each may have to be read from disk
WAITING = 12  # the same for runs that end alike, which are many only where conversations have just begun
VERDICTS = 300  # of one cue, the latest
_SCHEMA = """
    pragma secure_delete = on;
    create table if not exists runs (
        id text primary key, version text, size integer, touched real, user text, conversation text
    );
    create index if not exists by_conversation on runs (conversation, touched);
    create index if not exists by_user on runs (user, touched);
    create table if not exists marks (digest text, run text, primary key (digest, run)) without rowid;
    create table if not exists ends (run text, kind integer, digest text, primary key (run, kind)) without rowid;
    create index if not exists by_end on ends (digest);
    create table if not exists verdicts (reminder text primary key, cue text, subject text, verdict text, time text);
    create index if not exists by_cue on verdicts (cue, time);
"""
_PURGE = """
    delete from marks where run not in (select id from runs);
    delete from ends where run not in (select id from runs);
    delete from verdicts where rtrim(reminder, '0123456789') not in (select id || ':reminder' from runs);
"""


class SqliteCatalogue:
    """Writers keep it up. It follows the runs whenever it is opened, since one may have died between the two."""

    name = Cache.CATALOGUE

    def __init__(self, store: "Store") -> None:
        self._store = store
        self._database = Database(store, store.cache / self.name, _SCHEMA, lambda db: _Tables(store, db).caught_up())

    def close(self) -> None:
        self._database.close()

    def sync(self) -> None:
        self._database.use(_Tables.caught_up)

    def purge(self) -> None:
        self._database.use(lambda tables: shrink(tables.caught_up().db.executescript(_PURGE).connection))

    def check(self) -> Iterator[Diagnosis]:
        return self._database.check()

    def add(self, trace: Trace, newest: int) -> None:
        if head := self._store.runs.head(trace.id):
            self._database.use(lambda tables: tables.add(trace, newest, head._replace(written=time.time())))

    def judged(self, trace: Trace) -> None:
        self._database.use(lambda tables: tables.judged(trace))

    def rewritten(self, run: str) -> None:
        if head := self._store.runs.head(run):
            self._database.use(lambda tables: tables.rewritten(head))

    def heads(self, users: Users) -> list[RunHead]:
        where, values = _where(Among(users))
        rows = self._rows(f"select id, version, size, touched from runs where {where} order by touched desc", *values)
        return list(map(RunHead._make, rows))

    def version(self) -> object:
        return self._database.use(lambda one: (one.db, one.db.total_changes, *one.db.execute("pragma data_version")))

    def latest(self, among: Among) -> list[str]:
        where, values = _where(among)
        query = f"select id from runs where {where} order by touched desc limit {CANDIDATES}"
        return [run for (run,) in self._rows(query, *values)]

    def marked(self, digests: Sequence[str], among: Among) -> list[str]:
        where, values = _where(among)
        marks = f"marks cross join runs on id = run where {where} and digest ="
        last = f"select value from json_each(?) where exists (select 1 from {marks} value) limit 1"
        query = f"select run from {marks} ({last}) order by touched desc limit {CANDIDATES}"
        return [run for (run,) in self._rows(query, *values, json.dumps(digests[::-1]), *values)]

    def ending_in(self, digests: Sequence[str], among: Among) -> list[tuple[str, float]]:
        where, values = _where(among)
        ends = "ends cross join runs on id = run where digest in (select value from json_each(?))"
        query = f"select run, touched from {ends} and {where} order by touched desc limit {WAITING}"
        return self._rows(query, json.dumps(digests), *values)

    def verdicts(self, cue: str, since: str) -> list[tuple[str, str]]:
        query = "select subject, verdict from verdicts where cue = ? and time >= ? order by time desc, rowid desc"
        return self._rows(f"{query} limit {VERDICTS}", cue, since)

    def _rows(self, query: str, *values: str) -> list[Any]:
        return self._database.use(lambda tables: tables.db.execute(query, values).fetchall())


class _Tables:
    """The open database, as a view. Its bookmarks have no cursor, since a run's marks rest on all of its records."""

    def __init__(self, store: "Store", db: sqlite3.Connection) -> None:
        self._store, self.db = store, db

    def caught_up(self) -> "_Tables":
        Follower(self._store, self, exact=True).catch_up()
        return self

    def bookmarks(self) -> dict[str, str]:
        return dict(self.db.execute("select id, version from runs"))

    def apply(self, updates: Iterable[Update]) -> None:
        for update in updates:
            if update.start and update.head:
                trace = Trace(self._store, update.run)
                trace.take(update.records)
                self.add(trace, len(trace.path), update.head)
                self.judged(trace)
            else:
                with self.db:
                    self.db.execute("delete from runs where id = ?", (update.run,))

    def add(self, trace: Trace, newest: int, head: RunHead) -> None:
        user, conversation = (trace.start.user, trace.start.conversation) if trace.start else (NOBODY, None)
        marks = [(mark, trace.id) for mark in marks_of(trace, newest)]
        ends = [(trace.id, *end) for end in enumerate(ends_of(trace) if newest else ())]
        with self.db:
            self.db.execute("replace into runs values (?, ?, ?, ?, ?, ?)", (*head, user, conversation))
            self.db.executemany("insert or ignore into marks values (?, ?)", marks)
            self.db.executemany("replace into ends values (?, ?, ?)", ends)

    def judged(self, trace: Trace) -> None:
        sequels = ((reminder, trace.sequels.get(reminder.ref)) for reminder in trace.reminders[-VERDICTS:])
        rows = [
            (one.ref, one.cue, one.subject, then.verdict, then.time) for one, then in sequels if then and then.verdict
        ]
        with self.db:
            self.db.executemany("insert or ignore into verdicts values (?, ?, ?, ?, ?)", rows)

    def rewritten(self, head: RunHead) -> None:
        with self.db:
            self.db.execute("update runs set version = ?, size = ? where id = ?", (head.version, head.size, head.id))


def _where(among: Among) -> tuple[str, list[str]]:
    conditions = ["1" if among.users is None else f"user in ({', '.join('?' * len(among.users))})"]
    conditions += ["conversation = ?"] if among.conversation else []
    return " and ".join(conditions), [*(among.users or ()), *filter(None, [among.conversation])]
