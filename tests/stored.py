"""Writing runs straight to a store."""

from clew.store.records import FORMAT, Start
from clew.store.step import Step, Text
from clew.store.trace import Trace


def step(run, number, text):
    return Step(f"{run}:{number}", "user", (Text(text),), key=text)


def begin(store, run, text, **start):
    return grow(store, run, text, Start(FORMAT, run, "", **start))


def grow(store, run, text, *before):
    with (trace := Trace(store, run)).writing():
        trace.append(*before, step(run, len(trace.order) + 1, text))
        store.catalogue.add(trace, 1)
    return trace


def records_in(home, kind=object):
    """Return the records of every run in a store's folder."""
    from clew.store.store import locate_store

    runs = locate_store(home).runs
    return [record for run in sorted(runs.ids()) for record in runs.read(run).records if isinstance(record, kind)]
