"""Forgetting in what `clew learn` remembers of each run."""

import msgspec
from msgspec.structs import replace

from clew.models.calls import strings
from clew.store.refs import run_of
from clew.store.store import Store
from clew.upkeep.forget.loss import Loss
from clew.upkeep.lessons import findings as record
from clew.upkeep.lessons.findings import Finding


def erase(store: Store, loss: Loss) -> None:
    """A run that lost a step is read anew. The others stay read, or a forgotten lesson would be learnt again."""
    runs = {loss.run, *map(run_of, loss.steps)}
    record.drop_others(store)
    for reading in record.readings(store):
        if runs & {reading.run, *reading.lineage}:
            record.drop(store, reading.run)
            continue
        # A model may have drawn on another run. What was mined holds only words that its own trace still has.
        left = replace(reading, guidelines=tuple(one for one in reading.guidelines if not _holds(one, loss)))
        if left != reading:
            record.keep(store, [left])


def _holds(finding: Finding, loss: Loss) -> bool:
    cites = any(loss.is_source(source.ref) for source in finding.sources)
    return cites or any(map(loss.is_in, strings(msgspec.to_builtins(finding))))
