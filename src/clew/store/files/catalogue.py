"""A disposable index of runs, which says what few of them are worth comparing with a history."""

import json
import sqlite3
import time
from collections.abc import Sequence
from typing import NamedTuple

from clew.store.differences import likeness, spoken
from clew.store.files.runs import first_record
from clew.store.files.sqlite import Database
from clew.store.history import History, digest
from clew.store.records import NOBODY
from clew.store.step import Step
from clew.store.store import Store
from clew.store.trace import Trace

FILE = "runs-2.sqlite"  # raise the number when the schema or the marks change
CANDIDATES = 4  # runs from each look-up; each may have to be read from disk
WAITING = 12  # the same for runs that end alike, which are many only where conversations have just begun
TURN_SECONDS = 120  # within which such runs are taken up in the order in which they came
TAILS = (4, 2)  # messages at the end of a run by which it is found, if a client keeps no more than its latest
VERDICTS = 300  # of one cue, the latest
_SCHEMA = """
    pragma secure_delete = on;
    create table if not exists runs (
        id text primary key, file text, size integer, user text, conversation text, touched real
    );
    create index if not exists by_conversation on runs (conversation, touched);
    create index if not exists by_user on runs (user, touched);
    create table if not exists marks (digest text, run text, primary key (digest, run)) without rowid;
    create table if not exists ends (run text, kind integer, digest text, primary key (run, kind)) without rowid;
    create index if not exists by_end on ends (digest);
    create table if not exists verdicts (reminder text primary key, cue text, subject text, verdict text, time text);
    create index if not exists by_cue on verdicts (cue, time);
"""


class Among(NamedTuple):
    """The runs that a look-up may give. None stands for any."""

    users: Sequence[str] | None = None
    conversation: str | None = None

    def where(self) -> tuple[str, list[str]]:
        conditions = ["1" if self.users is None else f"user in ({', '.join('?' * len(self.users))})"]
        conditions += ["conversation = ?"] if self.conversation else []
        return " and ".join(conditions), [*(self.users or ()), *filter(None, [self.conversation])]


class Catalogue:
    """A run is marked with a digest of each prefix of its history, each reply's key and id, and how it ends."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._database = Database(store, store.cache / FILE, _SCHEMA, self._caught_up)
        self._use = self._database.use

    def close(self) -> None:
        self._database.close()

    def add(self, trace: Trace, newest: int) -> None:
        """Mark the run with its `newest` steps."""
        self._use(lambda db: _index(db, trace, newest, time.time()))

    def resize(self, run: str, size: int) -> None:
        """Take in that a run's file was written anew. Its marks are digests, and are what keeps it recognisable."""

        def update(db: sqlite3.Connection) -> None:
            with db:
                db.execute("update runs set size = ? where id = ?", (size, run))

        self._use(update)

    def drop_deleted(self) -> None:
        """Take in that runs' files have gone, and give back their room."""

        def drop(db: sqlite3.Connection) -> None:
            files = [file for (file,) in db.execute("select file from runs").fetchall()]
            with db:
                gone = [(file,) for file in files if not (self._store.runs / file).exists()]
                db.executemany("delete from runs where file = ?", gone)
                db.execute("delete from marks where run not in (select id from runs)")
                db.execute("delete from ends where run not in (select id from runs)")
                stems = "select id || ':reminder' from runs"
                db.execute(f"delete from verdicts where rtrim(reminder, '0123456789') not in ({stems})")
            db.executescript("vacuum; pragma wal_checkpoint(truncate);")

        self._use(drop)

    def sizes(self, users: Sequence[str] | None = None) -> dict[str, int]:
        """The length of each run's trace, as of its last step; the latest run first."""
        where, values = Among(users).where()
        query = f"select id, size from runs where {where} order by touched desc"
        return self._use(lambda db: dict(db.execute(query, values)))

    def version(self) -> object:
        """Differs after any write, by any process."""
        return self._use(lambda db: (db, db.total_changes, db.execute("pragma data_version").fetchone()))

    def latest(self, among: Among) -> list[str]:
        """The runs that were written last."""
        where, values = among.where()
        query = f"select id from runs where {where} order by touched desc limit {CANDIDATES}"
        return self._use(lambda db: [run for (run,) in db.execute(query, values)])

    def marked(self, digests: Sequence[str], among: Among) -> list[str]:
        """The latest runs with the last of these marks that any run has."""
        where, values = among.where()
        marks = f"marks cross join runs on id = run where {where} and digest ="
        last = f"select value from json_each(?) where exists (select 1 from {marks} value) limit 1"
        query = f"select run from {marks} ({last}) order by touched desc limit {CANDIDATES}"
        given = (*values, json.dumps(digests[::-1]), *values)
        return self._use(lambda db: [run for (run,) in db.execute(query, given)])

    def ending_in(self, history: History, among: Among) -> list[str]:
        """The runs that end where the history's latest reply begins or later: with all its messages, or the last."""
        where, values = among.where()
        ends = "ends cross join runs on id = run where digest in (select value from json_each(?))"
        query = f"select run, touched from {ends} and {where} order by touched desc limit {WAITING}"
        first = max(history.replied, 1)
        steps = [turn.step for turn in history.turns[max(first - 2 * max(TAILS), 0) :]]
        tails = [_tails(steps[: len(steps) - behind]) for behind in range(len(history) - first + 1)]

        def look_up(db: sqlite3.Connection) -> list[tuple[str, float]]:
            wanted = (history.chain[first - 1 :], *zip(*tails, strict=True))
            found = {row for digests in wanted for row in db.execute(query, (json.dumps(digests), *values))}
            return sorted(found, key=lambda row: -row[1])

        found, due = self._use(look_up), time.time() - TURN_SECONDS
        return [run for run, touched in reversed(found) if touched > due] + [run for run, at in found if at <= due]

    def judged(self, trace: Trace) -> None:
        """Take in the verdicts on a run's reminders."""
        self._use(lambda db: _index_verdicts(db, trace))

    def verdicts(self, cue: str, since: str) -> list[tuple[str, str]]:
        """The subject and the verdict of a cue's latest reminders in any run, newest first."""
        query = "select subject, verdict from verdicts where cue = ? and time >= ? order by time desc, rowid desc"
        return self._use(lambda db: db.execute(f"{query} limit ?", (cue, since, VERDICTS)).fetchall())

    def _caught_up(self, db: sqlite3.Connection) -> sqlite3.Connection:
        """A writer may have died between its trace and the catalogue."""
        indexed = dict(db.execute("select file, size from runs"))
        for file in self._store.runs.glob("*.jsonl"):
            try:
                status = file.stat()
            except OSError:  # another process has just deleted it, or it is a link to nothing
                first_record(file)  # which warns of the second
                continue
            if status.st_size == indexed.get(file.name):
                del indexed[file.name]
            elif start := first_record(file):
                indexed.pop(file.name, None)
                trace = Trace(self._store, start.id)
                with trace.reading():
                    _index(db, trace, len(trace.path), status.st_mtime)
                    _index_verdicts(db, trace)
        with db:
            db.executemany("delete from runs where file = ?", [(deleted,) for deleted in indexed])
        return db


def _index(db: sqlite3.Connection, trace: Trace, newest: int, touched: float) -> None:
    first = max(len(trace.path) - newest, 0)
    digests = trace.chain[first:] + [step.key for step in trace.path[first:] if step.role == "assistant"]
    digests += [step.reply_id for step in trace.path[first:] if step.reply_id]
    user, conversation = (trace.start.user, trace.start.conversation) if trace.start else (NOBODY, None)
    row = (trace.id, trace.log.path.name, trace.log.offset, user, conversation, touched)
    ends = [*trace.chain[-1:], *_tails(trace.path)] if newest else []
    with db:
        db.execute("replace into runs values (?, ?, ?, ?, ?, ?)", row)
        db.executemany("insert or ignore into marks values (?, ?)", [(mark, trace.id) for mark in digests])
        db.executemany("replace into ends values (?, ?, ?)", [(trace.id, *end) for end in enumerate(ends)])


def _tails(steps: Sequence[Step]) -> list[str]:
    """A digest of the last messages for each of TAILS, which no clock or counter changes."""
    keys = [likeness(step) for step in spoken(steps[-2 * max(TAILS) :])]
    return [digest(f"{length} {keys[-length:]}") for length in TAILS]


def _index_verdicts(db: sqlite3.Connection, trace: Trace) -> None:
    judged = ((reminder, trace.sequels.get(reminder.ref)) for reminder in trace.reminders[-VERDICTS:])
    rows = [
        (one.ref, one.cue, one.subject, sequel.verdict, sequel.time)
        for one, sequel in judged
        if sequel and sequel.verdict
    ]
    with db:
        db.executemany("insert or ignore into verdicts values (?, ?, ?, ?, ?)", rows)
