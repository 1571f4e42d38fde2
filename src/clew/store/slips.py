"""The table of every run's slips, and of what each run tried. It is a cache of the runs, which the coach fills."""

import hashlib
import json
import math
import sqlite3
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from clew.bounded import BoundedMap
from clew.store.files.sqlite import Database, shrink
from clew.store.interfaces import Cache, Diagnosis, Lock
from clew.store.records import Record
from clew.store.store import Store
from clew.store.views import Follower, Update

WITNESSES = 12  # the latest runs that tried a thing, by which it is judged
RECENT_RUNS = 100  # of a project, among which its pitfalls are counted
RECENT_SLIPS = 300
ANSWERS_KEPT = 256
QUICK_BYTES = 200_000  # of runs, read at a go when a request may be waiting: two or three
T = TypeVar("T")
_SCHEMA = """
    pragma secure_delete = on;
    create table if not exists runs (
        run text primary key, user text, project text, time text, bookmark text, state blob
    );
    create index if not exists runs_by_project on runs (user, project, time);
    create index if not exists runs_by_time on runs (user, time);
    create table if not exists slips (
        run text, user text, project text, time text, ref text primary key, subject text, slip blob
    );
    create index if not exists slips_by_run on slips (run);
    create index if not exists slips_by_project on slips (user, project, time);
    create index if not exists slips_by_subject on slips (user, subject, time);
    create index if not exists slips_by_time on slips (user, time);
    create table if not exists tries (
        run text, user text, project text, time text, key integer, slip text, unique (run, key)
    );
    create index if not exists tries_by_project on tries (key, user, project, time);
    create index if not exists tries_by_time on tries (key, user, time);
    create index if not exists tries_that_slipped on tries (key) where slip is not null;
"""


class RunSlips(NamedTuple):
    """What some records of a run add to the table."""

    project: str
    time: str
    state: bytes  # all that is needed to read on
    slips: Sequence[tuple[str, str, bytes]]  # each with its ref and its subject
    tries: Mapping[str, str | None]  # for each key, the ref of the slip in which its first try ended, if it did


Learn = Callable[[bytes | None, Sequence[Record]], RunSlips]  # from a run's state so far, and its next records


@dataclass(frozen=True)
class SlipRows:
    """The rows of one user's runs. Each query reads the latest few of an index; a project of "" stands for any."""

    db: sqlite3.Connection
    user: str
    but: tuple[str, ...]  # runs that are left out

    def suspect(self, keys: Collection[str]) -> set[str]:
        """Return those of the keys that some run slipped on."""
        slipped = "select 1 from tries indexed by tries_that_slipped where key = value and slip is not null"
        query = f"select value from json_each(?) where exists ({slipped})"
        numbered = {_number(key): key for key in keys}
        return {numbered[number] for (number,) in self.db.execute(query, (json.dumps(list(numbered)),))}

    def tries(self, key: str, project: str) -> list[bytes | None]:
        """Return how each run's first try at a key ended: in a slip, or well."""
        query = "(select slip from slips where ref = tries.slip) from tries where key = :key and"
        return self._latest(query, project, WITNESSES, key=_number(key))

    def runs(self, project: str) -> list[str]:
        return self._latest("run from runs where", project, RECENT_RUNS)

    def slips(self, project: str, limit: int = RECENT_SLIPS) -> list[bytes]:
        return self._latest("slip from slips where", project, limit)

    def alike(self, subject: str, project: str) -> list[bytes]:
        query = "slip from slips indexed by slips_by_subject where subject = :subject and"
        return self._latest(query, project, WITNESSES, subject=subject)

    def projects(self, words: Collection[str]) -> set[str]:
        """Return those of the words that name a project."""
        query = "select value from json_each(?) where exists (select 1 from runs where user = ? and project = value)"
        return {word for (word,) in self.db.execute(query, (json.dumps(list(words)), self.user))}

    def _latest(self, query: str, project: str, limit: int, **values: object) -> list[Any]:
        where = "user = :user and project = :project" if project else "user = :user"
        statement = f"select run, {query} {where} order by time desc, rowid desc limit {limit:d}"
        rows = self.db.execute(statement, {"user": self.user, "project": project, **values})
        return [value for run, value in rows if run not in self.but]


@dataclass(frozen=True)
class _Writer:
    db: sqlite3.Connection
    learn: Learn

    def bookmarks(self) -> dict[str, str]:
        return dict(self.db.execute("select run, bookmark from runs"))

    def apply(self, updates: Iterable[Update]) -> None:
        with self.db:
            for update in updates:
                for table in ("runs", "slips", "tries") if update.restarted or not update.bookmark else ():
                    self.db.execute(f"delete from {table} where run = ?", (update.run,))
                if update.bookmark:
                    self._add(update)

    def _add(self, update: Update) -> None:
        db, run = self.db, update.run
        project, state = db.execute("select project, state from runs where run = ?", (run,)).fetchone() or ("", None)
        new = self.learn(state, update.records)
        for table in ("slips", "tries") if new.project != project else ():
            db.execute(f"update {table} set project = ? where run = ?", (new.project, run))
        place = run, update.user, new.project, new.time
        db.execute("replace into runs values (?, ?, ?, ?, ?, ?)", (*place, update.bookmark, new.state))
        db.executemany("replace into slips values (?, ?, ?, ?, ?, ?, ?)", [(*place, *slip) for slip in new.slips])
        # A run's first try at each key stands: a later one that worked may have needed the fix.
        tries = [(*place, _number(key), slip) for key, slip in new.tries.items()]
        db.executemany("insert or ignore into tries values (?, ?, ?, ?, ?, ?)", tries)


class _Opened(NamedTuple):
    db: sqlite3.Connection
    follower: Follower
    answers: BoundedMap[Hashable, Any]


class SlipTable:
    name = Cache.SLIPS

    def __init__(self, store: Store, learn: Learn) -> None:
        def prepare(db: sqlite3.Connection) -> _Opened:
            return _Opened(db, Follower(store, _Writer(db, learn), Lock.SLIPS), BoundedMap(ANSWERS_KEPT))

        self._database = Database(store, store.cache_folder(self.name), _SCHEMA, prepare)

    def catch_up(self, budget: float = QUICK_BYTES, but: Collection[str] = ()) -> bool:
        """Read about so many bytes of what is new, and return whether that was all. Only `sync` waits for a writer."""
        return self._database.use(lambda opened: opened.follower.catch_up(budget, but=but, wait=budget == math.inf))

    def ask(
        self, user: str, but: Sequence[str], question: Callable[..., T], *arguments: Hashable, keep: bool = False
    ) -> T:
        """Return what a function makes of a user's rows. With `keep`, the answer is reused until somebody writes."""

        def answer(opened: _Opened) -> T:
            rows = SlipRows(opened.db, user, tuple(but))
            if not keep:
                return question(rows, *arguments)
            version = opened.db.total_changes, opened.db.execute("pragma data_version").fetchone()
            if (asked := (version, rows, question, arguments)) not in opened.answers:
                opened.answers[asked] = question(rows, *arguments)
            found: T = opened.answers[asked]
            return found

        return self._database.use(answer)

    def sync(self) -> None:
        self.catch_up(math.inf)

    def purge(self) -> None:
        """Leave no word of what runs have lost, in the file or in its log."""

        def purge(opened: _Opened) -> None:
            opened.follower.drop_lost()
            opened.answers.clear()
            shrink(opened.db)

        if self._database.path.exists():
            self._database.use(purge)

    def check(self) -> Iterator[Diagnosis]:
        return self._database.check()

    def close(self) -> None:
        self._database.close()


def _number(key: str) -> int:
    """Return a key as an integer: a run has hundreds of keys, and each is in three indexes."""
    return int.from_bytes(hashlib.blake2b(key.encode(errors="replace"), digest_size=8).digest(), signed=True)
