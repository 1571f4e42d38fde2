"""The one follower, which feeds whatever is derived from runs with the records that it has not seen."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple, Protocol

from clew.store.interfaces import Conflict, Cursor, Lock, RunHead, View
from clew.store.records import NOBODY, Record, Start

if TYPE_CHECKING:
    from clew.store.store import Store

RUN_COST = 2000  # what opening and storing a run counts for, in bytes read


class Update(NamedTuple):
    run: str
    start: Start | None
    records: Sequence[Record]
    bookmark: str | None  # for the view to store with what it makes of the records; None if the run has gone
    restarted: bool = False  # the run was rewritten, so these records replace all that the view holds of it
    problem: str = ""  # why the run cannot be read, which makes it count as gone
    head: RunHead | None = None  # as it was listed

    @property
    def user(self) -> str:
        return self.start.user if self.start else NOBODY


class RunView(Protocol):
    def bookmarks(self) -> Mapping[str, str]:
        """Return the latest bookmark of each run that it holds."""

    def apply(self, updates: Iterable[Update]) -> object:
        """Take in all the updates, which are read as it goes. Each must be stored atomically with its bookmark."""


class Follower:
    """Make a new one whenever the view is opened or rebuilt.

    A bookmark is the version that the run was listed with, and on a second line the cursor from which to read on.
    """

    def __init__(self, store: "Store", view: RunView, lock: Lock | None = None, *, exact: bool = False) -> None:
        """Follow the runs for a view, holding `lock` to write it. If `exact`, list them without the catalogue."""
        self._store, self._view, self._lock, self._exact = store, view, lock, exact
        self._current: object = None  # the catalogue's version when the view was last complete
        self._left = 0.0  # of the budget

    def catch_up(
        self,
        budget: float = math.inf,
        *,
        but: Collection[str] = (),
        only: Collection[str] | None = None,
        wait: bool = True,
    ) -> bool:
        """Feed the view about `budget` bytes, the latest runs first, and return whether that was all."""
        version = None if self._exact else self._store.catalogue.version()
        if version is not None and version == self._current:
            return True
        bookmarks = self._view.bookmarks()
        heads = self._heads(bookmarks, only)
        due = {run: head for run, head in heads.items() if run not in but and _is_due(head, bookmarks.get(run))}
        is_done = self._feed(due, budget, wait=wait)
        self._current = version if is_done and not but and only is None else None
        return is_done

    def drop_lost(self) -> None:
        """Feed the view only the runs that were rewritten or deleted. It goes by the runs, and trusts no cache."""
        runs = self._store.runs
        cursors = {run: _cursor(bookmark) for run, bookmark in self._view.bookmarks().items()}
        lost = (run for run, cursor in cursors.items() if not (runs.holds(run, cursor) if cursor else runs.exists(run)))
        self._feed({run: runs.head(run) for run in lost}, math.inf, wait=True)

    def _heads(self, bookmarks: Mapping[str, str], only: Collection[str] | None) -> dict[str, RunHead | None]:
        runs = self._store.runs
        if only is not None:
            return {run: runs.head(run) for run in only}
        listed = {head.id: head for head in (runs if self._exact else self._store.catalogue).heads(None)}
        # What has gone comes first, so that no budget delays it. An unlisted run may also have just been added.
        return {**{run: runs.head(run) for run in bookmarks if run not in listed}, **listed}

    def _feed(self, due: Mapping[str, RunHead | None], budget: float, *, wait: bool) -> bool:
        if not due:
            return True
        with ExitStack() as holding:
            try:
                if self._lock:
                    holding.enter_context(self._store.locks.hold(self._lock, math.inf if wait else 0))
            except TimeoutError:
                return False
            self._left = budget
            self._view.apply(self._updates(due, dict(self._view.bookmarks())))  # another process may have come first
            return self._left > 0

    def _updates(self, due: Mapping[str, RunHead | None], bookmarks: Mapping[str, str]) -> Iterator[Update]:
        for run, head in due.items():
            if self._left <= 0:
                return
            update = self._read(head, _cursor(bookmarks.get(run, ""))) if head else Update(run, None, (), None)
            if update.bookmark != bookmarks.get(run) or update.restarted or (update.problem and self._exact):
                yield update

    def _read(self, head: RunHead, after: Cursor | None) -> Update:
        runs, restarted = self._store.runs, False
        try:
            page = runs.read(head.id, after, self._left)
        except Conflict:
            page, restarted = runs.read(head.id, None, self._left), True
        self._left -= page.size + RUN_COST
        bookmark = page.cursor and f"{'' if page.more else head.version}\n{page.cursor}"
        return Update(head.id, runs.start(head.id), page.records, bookmark, restarted, page.problem, head)


def sync_all(store: "Store", views: Iterable[View]) -> None:
    """Bring views up to date, so that no later search waits for that. A store that does not exist is not made."""
    for view in views if store.exists() else ():
        view.sync()


def _is_due(head: RunHead | None, bookmark: str | None) -> bool:
    return (head and head.version) != (bookmark and bookmark.partition("\n")[0])


def _cursor(bookmark: str) -> Cursor | None:
    return Cursor(bookmark.partition("\n")[2]) or None
