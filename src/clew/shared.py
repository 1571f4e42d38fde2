"""What the runs of one Memory have in common."""

import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from clew.coach.coaches import Coaches
from clew.coach.cues.checks import Enforcer
from clew.coach.experience import Experience
from clew.formats.history_reader import HistoryReader
from clew.library.lesson_search import LessonCache
from clew.library.trust import is_trusted
from clew.models.encoders import Models
from clew.recall.earlier import Earlier
from clew.recall.indexer import Indexer
from clew.recall.search import Search
from clew.store.store import Store
from clew.store.trace import Trace
from clew.store.traces import Traces
from clew.window.layout import Watcher
from clew.window.run_state import RunState

if TYPE_CHECKING:
    from clew.library.library import Library
    from clew.models.llm import Llm
    from clew.recall.ask import Asker
    from clew.recall.entries.search import EntrySearch


T = TypeVar("T")


class Shared:
    """The library and what rests on it are imported and made at first need, so that a run pays for none of them."""

    def __init__(self, store: Store, llm: object = None) -> None:
        self.traces = Traces(store)
        self.reader = HistoryReader(store.limits)
        models = Models(store.settings)
        # Each has the indexes open for itself, so that a request never waits behind a search or the background.
        search = partial(Search, self.traces, lambda: self.library, models)
        self.search, self.earlier = search(), Earlier(search(quick=True))
        self.filler = Indexer(search(quick=True), Experience(store))
        self.stock = LessonCache(lambda: self.library if store.has_library() else None)
        self.coaching = Coaches(self.traces, lambda: self.llm, Enforcer(store, self.stock, is_trusted), self.stock)
        self.watcher: Watcher | None = None
        self._pasts: WeakKeyDictionary[Trace, RunState] = WeakKeyDictionary()
        self._choice = llm
        self._made: dict[str, Any] = {}
        self._making = threading.RLock()

    @property
    def library(self) -> "Library":
        from clew.library.library import Library

        return self._once("library", lambda: Library(self.traces.store))

    @property
    def entries(self) -> "EntrySearch":
        return self.search.entries

    @property
    def llm(self) -> "Llm | None":
        from clew.models.llm import load_llm

        return self._once("llm", lambda: load_llm(self.traces.store, self._choice))

    @property
    def asker(self) -> "Asker":
        from clew.recall.ask import Asker

        return self._once("asker", lambda: Asker(self.search, lambda: self.llm))

    def past(self, trace: Trace) -> RunState:
        return self._pasts.get(trace) or self._pasts.setdefault(trace, RunState())

    def close(self) -> None:
        self.filler.stop()
        self.coaching.close()
        if "library" in self._made:
            self.library.close()
        self.search.close()
        self.earlier.close()
        self.traces.close()

    def _once(self, name: str, make: Callable[[], T]) -> T:
        with self._making:
            if name not in self._made:
                self._made[name] = make()
            made: T = self._made[name]
            return made
