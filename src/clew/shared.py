"""What the runs of one Memory have in common."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from clew.coach.checks.enforcing import Enforcer
from clew.coach.coaching import Coaching
from clew.coach.pitfalls.experience import Experience
from clew.formats.reader import Reader
from clew.lessons.stock import Stock
from clew.recall.earlier import Earlier
from clew.recall.filling import Filler
from clew.recall.loading import Models
from clew.recall.search import Search
from clew.trace.store import Store
from clew.trace.trace import Trace
from clew.trace.traces import Traces
from clew.window.billing import Watcher
from clew.window.past import Past
from clew.window.trust import is_trusted

if TYPE_CHECKING:
    from clew.answers.asker import Asker
    from clew.library.library import Library
    from clew.llm.model import Llm
    from clew.recall.entries.search import EntrySearch

T = TypeVar("T")


class Shared:
    """The library and what rests on it are imported and made at first need, so that a run pays for none of them."""

    def __init__(self, store: Store, llm: object = None) -> None:
        self.traces = Traces(store)
        self.reader = Reader()
        models = Models(store.settings)
        # Each has the indexes open for itself, so that a request never waits behind a search or the background.
        self.search = Search(self.traces, models)
        self.earlier = Earlier(self.traces, models)
        self.stock = Stock(store, self.earlier.shelf)
        self.filler = Filler(self.traces, models, Experience)
        self.coaching = Coaching(self.traces, lambda: self.llm, Enforcer(store, self.stock, is_trusted), self.stock)
        self.watcher: Watcher | None = None
        self._pasts: WeakKeyDictionary[Trace, Past] = WeakKeyDictionary()
        self._choice = llm
        self._made: dict[str, Any] = {}
        self._making = threading.RLock()

    @property
    def library(self) -> "Library":
        return self.search.shelf.library

    @property
    def entries(self) -> "EntrySearch":
        return self.search.shelf.entries

    @property
    def llm(self) -> "Llm | None":
        from clew.llm.model import load_llm

        return self._once("llm", lambda: load_llm(self.traces.store, self._choice))

    @property
    def asker(self) -> "Asker":
        from clew.answers.asker import Asker

        return self._once("asker", lambda: Asker(self.search, lambda: self.llm))

    def past(self, trace: Trace) -> Past:
        return self._pasts.get(trace) or self._pasts.setdefault(trace, Past())

    def close(self) -> None:
        self.filler.stop()
        self.coaching.close()
        if "asker" in self._made:
            self.asker.close()
        self.search.close()
        self.earlier.close()
        self.traces.close()

    def _once(self, name: str, make: Callable[[], T]) -> T:
        with self._making:
            if name not in self._made:
                self._made[name] = make()
            made: T = self._made[name]
            return made
