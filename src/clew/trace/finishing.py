"""Recording an outcome on the run that earned it, and never over another trial's."""

from typing import NamedTuple

from clew.errors import ClewError
from clew.trace.changes import changes
from clew.trace.history import History
from clew.trace.records import Finish
from clew.trace.trace import Trace, now
from clew.trace.traces import Caller, Traces
from clew.trace.users import user_of


class Ending(NamedTuple):
    """Where a caller's last history ended. Other callers may have moved the trace on since."""

    trace: Trace
    history: History
    before: str | None  # the ref of the step before the last
    last: str
    finished: bool = False  # by this caller, which may therefore correct the outcome


def ending_of(trace: Trace, history: History) -> Ending:
    return Ending(trace, history, trace.path[-2].ref if len(history) > 1 else None, trace.path[-1].ref)


def finish_named(traces: Traces, id: str, caller: Caller, success: bool | None) -> Trace:
    """Finish the run, or that fork of it where the last history under its id went."""
    given = caller.conversation or id
    if not traces.exists(id) and user_of(traces.store, given) in (caller.among.users or ()):
        id = given  # the owner's, of which an outcome gives nothing away
    named = traces.get(id)
    branches = traces.catalogue.latest(caller.among._replace(conversation=id)) if traces.exists(id) else []
    trace = next((branch for branch in map(traces.get, branches) if _descends(branch, id)), named)
    with named.reading():
        if named.finish and trace.finish:  # two trials have ended, and the id is exactly one's
            trace = named
    if not trace.saved:  # before the lock, whose file would be left under the id
        raise ClewError(f"run {id} has no steps to finish; compose a history first")
    with trace.writing():
        _finish(traces, trace, success)
    return trace


def finish_history(traces: Traces, ending: Ending, caller: Caller, success: bool | None) -> Ending:
    """Finish the run where a history ended. If that run has gone another way, the history becomes a fork."""
    trace, history = ending.trace, ending.history
    if trace.saved:
        with trace.writing():
            may_correct = ending.finished or caller.conversation is not None
            if ending.last not in trace.abandoned and (may_correct or not _contradicts(trace, success)):
                _finish(traces, trace, success)
                return ending._replace(finished=True)
    elif success is None:
        return ending  # a look back with no outcome has nothing to add
    for twin in map(traces.get, traces.catalogue.marked(history.chain[-1:], caller.among)):
        with twin.reading():
            if twin.chain[-1:] == history.chain[-1:] and twin.finish and not _contradicts(twin, success):
                return ending_of(twin, history)
    fork = traces.fork(trace, ending.before, caller)
    with fork.writing():
        fork.append(*changes(fork, history, now()), Finish(now(), success))
        traces.catalogue.add(fork, 1)
        return ending_of(fork, history)._replace(finished=True)


def _descends(trace: Trace, id: str) -> bool:
    with trace.reading():
        return trace.saved and id in trace.lineage


def _contradicts(trace: Trace, success: bool | None) -> bool:
    return trace.finish is not None and {trace.finish.success, success} == {True, False}


def _finish(traces: Traces, trace: Trace, success: bool | None) -> None:
    if trace.finish is None or success not in (None, trace.finish.success):
        trace.append(Finish(now(), success))
        traces.catalogue.add(trace, 0)
