"""A store's library with its search, imported and opened at first need. Learning that there is none loads nothing."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from typing import TYPE_CHECKING, Self

from clew.models.encoders import Models
from clew.store.store import Store
from clew.store.users import EVERYTHING, Scope

if TYPE_CHECKING:
    from clew.library.library import Library
    from clew.models.encoders import Encoder
    from clew.recall.entries.search import EntrySearch


class Shelf:
    def __init__(self, store: Store, models: Models) -> None:
        self._store, self._models = store, models
        self._roots = str(store.home / "library"), str(store.private / "local")  # `Tree.roots`, without its imports
        self._embedded = store.cache / "embedded"  # touched whenever entries gain vectors
        self._opened: list[EntrySearch] = []  # one at most; a list, so that views share it
        self._opening = threading.Lock()
        self.scope = EVERYTHING

    def within(self, scope: Scope) -> Self:
        """Return a view that shows only the entries which a caller may see."""
        view = copy(self)
        view.scope = scope
        return view

    def exists(self) -> bool:
        return any(map(os.path.exists, self._roots))

    @property
    def library(self) -> "Library":
        return self.entries.library

    @property
    def entries(self) -> "EntrySearch":
        return self._open().within(self.scope)

    def version(self) -> str:
        """Differs, in every process, once a search may find something else."""
        if not self.exists():
            return ""
        settings, embedded = self._store.settings, 0
        with suppress(OSError):
            embedded = self._embedded.stat().st_mtime_ns
        return f"{self.library.read(lambda listing: listing.mark)} {settings.encoder} {settings.reranker} {embedded}"

    def embedding(self, encoder: "Encoder") -> Iterator[tuple[int, int]]:
        """Give the entries their vectors, reporting how many passages there are and how many have one."""
        before = None
        for passages, embedded in self.entries.embedding(encoder) if self.exists() else ():
            if before not in (None, embedded):
                with suppress(OSError):
                    self._embedded.touch()
            before = embedded
            yield passages, embedded

    def close(self) -> None:
        if self._opened:
            self.entries.close()
            self.library.close()

    def _open(self) -> "EntrySearch":
        with self._opening:
            if not self._opened:
                from clew.library.library import Library
                from clew.recall.entries.search import EntrySearch

                self._opened.append(EntrySearch(Library(self._store), self._models))
            return self._opened[0]
