"""A disposable index of runs, which says what few of them are worth comparing with a history."""

import sqlite3
import time
from collections.abc import Sequence

from clew.trace.caches import Database
from clew.trace.log import first_record
from clew.trace.store import Store
from clew.trace.trace import Trace

CANDIDATES = 4  # runs from each look-up; each may have to be read from disk
VERDICTS = 300  # of one cue, the latest
_SCHEMA = """
    create table if not exists runs (id text primary key, file text, size integer, conversation text, touched real);
    create index if not exists by_conversation on runs (conversation, touched);
    create table if not exists marks (digest text, run text, primary key (digest, run)) without rowid;
    create table if not exists verdicts (reminder text primary key, cue text, subject text, verdict text, time text);
    create index if not exists by_cue on verdicts (cue, time);
"""
_OF_CONVERSATION = f"(?1 is null or conversation = ?1) order by touched desc limit {CANDIDATES}"


class Catalogue:
    """A run is marked with a digest of each prefix of its history, each reply's key and id, and its task's key."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._database = Database(store, store.cache / "runs.sqlite", _SCHEMA, self._caught_up)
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
                stems = "select id || ':reminder' from runs"
                db.execute(f"delete from verdicts where rtrim(reminder, '0123456789') not in ({stems})")
            db.executescript("vacuum; pragma wal_checkpoint(truncate);")

        self._use(drop)

    def sizes(self) -> dict[str, int]:
        """The length of each run's trace, as of its last step; the latest run first."""
        return self._use(lambda db: dict(db.execute("select id, size from runs order by touched desc")))

    def version(self) -> object:
        """Differs after any write, by any process."""
        return self._use(lambda db: (db, db.total_changes, db.execute("pragma data_version").fetchone()))

    def latest(self, conversation: str | None) -> list[str]:
        """The runs of a conversation that were written last; with None, of any."""
        query = f"select id from runs where {_OF_CONVERSATION}"
        return self._use(lambda db: [run for (run,) in db.execute(query, (conversation,))])

    def marked(self, digests: Sequence[str], conversation: str | None) -> list[str]:
        """The latest runs with the last of these marks that any run has."""
        query = f"select run from marks join runs on id = run where digest = ?2 and {_OF_CONVERSATION}"

        def look_up(db: sqlite3.Connection) -> list[str]:
            found = (db.execute(query, (conversation, digest)).fetchall() for digest in reversed(digests))
            return [run for (run,) in next(filter(None, found), [])]

        return self._use(look_up)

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
            except FileNotFoundError:  # another process has just deleted it
                continue
            if status.st_size != indexed.pop(file.name, None) and (start := first_record(file)):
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
    if first == 0 and trace.path and trace.path[-1].role == "user":
        digests.append(trace.path[-1].key)  # until there is a reply, nothing else outlasts a change of system prompt
    row = (trace.id, trace.log.path.name, trace.log.offset, trace.start and trace.start.conversation, touched)
    with db:
        db.execute("replace into runs values (?, ?, ?, ?, ?)", row)
        db.executemany("insert or ignore into marks values (?, ?)", [(digest, trace.id) for digest in digests])


def _index_verdicts(db: sqlite3.Connection, trace: Trace) -> None:
    judged = ((reminder, trace.sequels.get(reminder.ref)) for reminder in trace.reminders[-VERDICTS:])
    rows = [
        (one.ref, one.cue, one.subject, sequel.verdict, sequel.time)
        for one, sequel in judged
        if sequel and sequel.verdict
    ]
    with db:
        db.executemany("insert or ignore into verdicts values (?, ?, ?, ?, ?)", rows)
