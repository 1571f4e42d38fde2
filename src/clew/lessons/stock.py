"""The lessons that a store has now. Learning that it has none loads nothing."""

import logging
import os
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from clew.recall.shelf import Shelf
from clew.trace.store import Store
from clew.trace.users import Scope

if TYPE_CHECKING:
    from clew.lessons.lesson import Lesson
    from clew.lessons.triggers import Triggers
    from clew.library.listing import Listing, Mark

LOOK_SECONDS = 1.0  # between two looks at the library, for those who ask at every step
WAIT_SECONDS = 2.0
logger = logging.getLogger("clew")


class Stock:
    def __init__(self, store: Store, shelf: Shelf) -> None:
        self._shelf = shelf
        self._folders = str(store.home / "library" / "lessons"), str(store.private / "local" / "lessons")
        self._mark: Mark | None = None
        self._lessons: list[Lesson] = []
        self._triggers: Triggers | None = None
        self._looked = -LOOK_SECONDS

    def all(self) -> "list[Lesson]":
        """Best first. It is the same list until the library changes."""
        return self._shelf.library.read(self._current) if self._exists() else []

    def active(self) -> "list[Lesson]":
        """A run's first request waits for these, so another writer is not waited for long."""
        lessons = self._shelf.library.read(self._current, wait=WAIT_SECONDS) if self._exists() else []
        return [lesson for lesson in lessons if lesson.status == "active"]

    def lately(self) -> "list[Lesson]":
        """`all` as it was a moment ago, for a request that cannot wait."""
        if time.monotonic() - self._looked > LOOK_SECONDS:
            self._looked = time.monotonic()
            try:
                if self._exists():
                    return self._shelf.library.read(self._current, wait=0)
                self._mark, self._lessons = None, []
            except Exception as error:  # it reads whatever people have written, and a request must outlive any of it
                logger.warning("the lessons could not be read: %s", error)
        return self._lessons

    def triggers(self) -> "Triggers":
        """Those of the lessons as they were last read."""
        from clew.lessons.triggers import Triggers

        if self._triggers is None or self._triggers.of is not self._lessons:
            self._triggers = Triggers(self._lessons)
        return self._triggers

    def _exists(self) -> bool:
        return any(map(os.path.exists, self._folders))

    def _current(self, listing: "Listing") -> "list[Lesson]":
        from clew.lessons.lesson import best_first

        if (mark := listing.mark) != self._mark:
            self._mark, self._lessons = mark, sorted(lessons_in(listing), key=best_first)
        return self._lessons


def seen(lessons: "Iterable[Lesson]", scope: Scope) -> "list[Lesson]":
    """Return those that a caller may be told. A lesson is the owner's until it is shared."""
    return [lesson for lesson in lessons if scope.sees_entry(lesson.ref, private=lesson.private)]


def lessons_in(listing: "Listing") -> "Iterator[Lesson]":
    from clew.lessons.lesson import FOLDER, read_lesson

    for entry in listing.under(FOLDER):
        if entry.lesson is not None:
            try:
                yield read_lesson(entry)
            except ValueError as error:
                logger.warning("the lesson %s is passed over, as %s", entry.ref, error)
