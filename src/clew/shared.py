"""What the runs of one Memory have in common."""

from weakref import WeakKeyDictionary

from clew.formats.reader import Reader
from clew.recall.filling import Filler
from clew.recall.search import Search
from clew.trace.store import Store
from clew.trace.trace import Trace
from clew.trace.traces import Traces
from clew.window.past import Past


class Shared:
    def __init__(self, store: Store) -> None:
        self.traces = Traces(store)
        self.reader = Reader()
        self.search = Search(self.traces)
        self.filler = Filler(self.traces, self.search.models)
        self._pasts: WeakKeyDictionary[Trace, Past] = WeakKeyDictionary()

    def past(self, trace: Trace) -> Past:
        return self._pasts.get(trace) or self._pasts.setdefault(trace, Past())

    def close(self) -> None:
        self.filler.stop()
        self.search.archive.close()
        self.traces.close()
