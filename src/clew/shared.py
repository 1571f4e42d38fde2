"""What the runs of one Memory have in common."""

from weakref import WeakKeyDictionary

from clew.formats.reader import Reader
from clew.recall.earlier import Earlier
from clew.recall.filling import Filler
from clew.recall.loading import Models
from clew.recall.search import Search
from clew.trace.store import Store
from clew.trace.trace import Trace
from clew.trace.traces import Traces
from clew.window.past import Past


class Shared:
    def __init__(self, store: Store) -> None:
        self.traces = Traces(store)
        self.reader = Reader()
        models = Models(store.settings)
        # Each has the indexes open for itself, so that a request never waits behind a search or the background.
        self.search = Search(self.traces, models)
        self.earlier = Earlier(self.traces, models)
        self.filler = Filler(self.traces, models)
        self._pasts: WeakKeyDictionary[Trace, Past] = WeakKeyDictionary()

    def past(self, trace: Trace) -> Past:
        return self._pasts.get(trace) or self._pasts.setdefault(trace, Past())

    def close(self) -> None:
        self.filler.stop()
        self.search.archive.close()
        self.earlier.archive.close()
        self.traces.close()
