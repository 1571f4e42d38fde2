"""Answers that were given, shared between processes. It is disposable, so its failure costs a warning and no more."""

import logging
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from clew.answers.answer import Answer
from clew.answers.equivalence import equivalent, family
from clew.errors import ClewError
from clew.trace.caches import Database, remove
from clew.trace.store import Store
from clew.trace.users import Scope

FILE = "answers.sqlite"
KEPT = 1000  # answers of models, and as many others, so that free ones never push out those that were paid for
WAIT_SECONDS = 2  # for another writer; past that, answering afresh is quicker
_SCHEMA = """
    pragma secure_delete = on;
    create table if not exists answers (scope text, question text, family text, paid integer, kept blob);
    create unique index if not exists by_question on answers (scope, question);
    create index if not exists by_family on answers (family);
    create index if not exists by_price on answers (paid);
"""
_OLDEST = "select rowid from answers where paid = ? order by rowid desc limit -1 offset ?"
T = TypeVar("T")
logger = logging.getLogger("clew")


class Kept(msgspec.Struct, frozen=True):
    """An answer, with what it was made from."""

    question: str
    answer: Answer
    library: str  # its version when the answer was last known to hold
    runs: str | None  # theirs; None if the library settled it alone
    day: str = ""  # on which alone it holds, if the question has a date such as "yesterday"
    model: str = ""  # that gave it
    cited: dict[str, str] = {}  # the version of each entry that it rests on
    seen: dict[str, dict[str, str]] = {}  # for each search behind a model's answer, the version of each hit


class Cache:
    def __init__(self, store: Store, folder: Path) -> None:
        self._database = Database(store, folder / FILE, _SCHEMA, lambda db: db, WAIT_SECONDS)

    def get(self, scope: Scope, question: str) -> list[Kept]:
        """What was answered to this caller for this question, and then to equivalent ones, the latest first."""
        query = (
            "select question, kept from answers where scope = ? and family = ? order by question = ? desc, rowid desc"
        )
        rows = self._use(lambda db: db.execute(query, (repr(scope), family(question), question)).fetchall()) or []
        with suppress(msgspec.DecodeError):  # another version of Clew wrote it
            same = (kept for asked, kept in rows if asked == question or equivalent(asked, question))
            return [msgspec.json.decode(kept, type=Kept) for kept in same]
        return []

    def put(self, scope: Scope, kept: Kept) -> None:
        def write(db: sqlite3.Connection) -> None:
            with db:
                row = repr(scope), kept.question, family(kept.question), bool(kept.model), msgspec.json.encode(kept)
                db.execute("replace into answers values (?, ?, ?, ?, ?)", row)
                db.execute(f"delete from answers where rowid in ({_OLDEST})", (bool(kept.model), KEPT))

        self._use(write)

    def clear(self) -> None:
        """Leave no trace of any answer, for any of the repository's worktrees."""
        self.close()
        for path in self._database.path.parent.parent.glob(f"*/{FILE}"):
            with suppress(sqlite3.Error), closing(sqlite3.connect(path, timeout=WAIT_SECONDS)) as db:
                db.executescript("pragma secure_delete = on; delete from answers; pragma wal_checkpoint(truncate);")
            try:
                remove(path)
            except OSError as error:
                raise ClewError(f"cannot remove {error.filename}: {error.strerror}") from error

    def close(self) -> None:
        self._database.close()

    def _use(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        try:
            return self._database.use(work)
        except ClewError as error:
            logger.warning("answers are not cached: %s", error)
            return None
