"""The open traces of a store: finding the one that a history belongs to, recording and finishing it."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import structs

from clew.errors import ClewError
from clew.store.changes import changes
from clew.store.history import History, Turn, digest, may_open_with_summary, shared_length
from clew.store.interfaces import Among
from clew.store.matching import Match, Succession, Tie, best, ends_in, match
from clew.store.migrations import stored_id
from clew.store.overview import removals
from clew.store.records import FORMAT, NOBODY, OWNER, Finish, Size, Start
from clew.store.refs import ID_LIMIT, checked_id, new_id, run_of
from clew.store.secrets.masking import mask, mask_id
from clew.store.step import PROMPT_ROLES, Step
from clew.store.store import Store
from clew.store.trace import Trace, now
from clew.store.users import user_of

TURN_SECONDS = 120  # within which runs that end alike are taken up in the order in which they came
LATEST_MESSAGES = 8  # of a history, among which are the replies that a compaction would have kept


@dataclass(frozen=True)
class Caller:
    """What a caller says about the run that it means."""

    id: str  # the id for a new run
    user: str
    named: bool = False  # the caller chose that id, and all that it sends belongs to that run or a fork of it
    conversation: str | None = None
    model: str | None = None
    aside: bool = False  # a side call, which may go on from a run's steps but never moves that run on
    current: Trace | None = None  # where its last history went

    @property
    def among(self) -> Among:
        """The runs that it may go on with. An id leads from the owner's runs to those with no user, and back."""
        is_unnamed = self.user in (OWNER, NOBODY) and self.conversation
        return Among((OWNER, NOBODY) if is_unnamed else (self.user,), self.conversation)

    def may_join(self, user: str | None) -> bool:
        """Return whether its id is enough to join that user's run. With no user it needs the owner's history too."""
        return user in (None, self.user) or (self.user == OWNER and user in (self.among.users or ()))

    def start(self, id: str, parent: str | None = None) -> Start:
        return Start(FORMAT, id, now(), self.model, self.conversation, parent, aside=self.aside, user=self.user)


class Traces:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._open: OrderedDict[str, Trace] = OrderedDict()
        self._lock = threading.Lock()
        self.catalogue = store.catalogue

    def close(self) -> None:
        self.catalogue.close()
        with self._lock:
            self._open.clear()

    def exists(self, id: str) -> bool:
        return self.store.runs.exists(id)

    def caller(self, id: str | None, conversation: str | None, model: str | None, user: str) -> Caller:
        """Return a caller, with no secret in what is stored of it. A run's id is its conversation's too."""
        own = conversation if id is None else id
        own = None if own is None else stored_id(self.store, checked_id(own))
        run = self.unused_id() if id is None or own is None else own
        return self.settled(Caller(run, user, id is not None, own, None if model is None else mask(str(model))))

    def settled(self, caller: Caller) -> Caller:
        """Return the caller with an id of its own, if the one that it gave is another user's."""
        if not caller.named or not caller.conversation:
            return caller
        ending = digest(f"{caller.user}:{caller.conversation}")
        beside = f"{caller.conversation[: ID_LIMIT - len(ending) - 1]}-{ending}"
        is_taken = self.exists(beside) or not caller.may_join(self._holder(caller.id))
        return replace(caller, id=beside) if is_taken else caller

    def _holder(self, id: str) -> str | None:
        """Return the user whose run has the id, or had it until it was pruned."""
        if self.exists(id):
            return user_of(self.store, id)
        return stub.user if (stub := self.store.runs.pruned(id)) else None

    def is_erased(self, caller: Caller) -> bool:
        """Return whether the caller's run was deleted since its last history, as when its user is forgotten."""
        if not (held := caller.current) or not held.deleted:
            return False
        self.store.check_in_place()  # a project that was moved is a fault
        if user_of(self.store, held.saved_id) not in (caller.among.users or ()):
            return True
        with (again := self.get(held.saved_id)).reading():  # rewritten by `forget`, or begun again under the id
            return any(step.ref not in again.steps or again.steps[step.ref].key != step.key for step in held.path)

    def unused_id(self) -> str:
        while self.exists(id := new_id()) or self.store.runs.pruned(id):
            pass
        return id

    def get(self, id: str) -> Trace:
        with self._lock:
            trace = self._open.get(id)
            if trace and trace.deleted:
                del self._open[id]
                trace = None
        return trace or self._keep(Trace(self.store, id))

    def fork(self, trace: Trace, parent: str | None, caller: Caller) -> Trace:
        """Return a new run that goes on from one of the trace's steps. It is stored with its first own step."""
        fork = Trace(self.store, self.unused_id())
        conversation = caller.conversation or (trace.start and trace.start.conversation) or None
        fork.append(replace(caller, conversation=conversation).start(fork.id, parent))
        fork.forgotten |= trace.forgotten
        return fork

    def step(self, ref: str) -> Step | None:
        """Return a step of any run, unless it was removed. It takes no lock, so another may be held meanwhile."""
        records = self.store.runs.read(run_of(ref)).records
        found = (record for record in records if isinstance(record, Step) and record.ref == ref)
        return None if removals(records).get(ref) else next(found, None)

    def held(self, reply: str, caller: Caller) -> History:
        """Return the history that a provider holds: up to the reply with that id, or else the caller's whole run."""
        reply = mask_id(reply)
        among = caller.among._replace(conversation=None)
        for id in [*self.catalogue.marked([reply], among), *[self.settled(caller).id] * caller.named]:
            with (trace := self.get(id)).reading():
                ends = (i + 1 for i in reversed(range(len(trace.path))) if trace.path[i].reply_id == reply)
                end = next(ends, len(trace.path))
                return History([Turn(step, Size()) for step in trace.path[:end]], trace.chain[:end])
        return History()

    @contextmanager
    def recording(
        self, history: History, caller: Caller, is_result: Callable[[Step], bool] | None = None
    ) -> Iterator[Trace]:
        """Record what is new in the history, and hold the trace that it went to. `is_result` is for `changes`."""
        while True:
            trace, seen = self._place(history, caller)
            with trace.writing():
                if not seen and trace.start and not caller.may_join(trace.start.user):  # their id was taken meanwhile
                    caller = self.settled(caller)
                    continue
                if trace.chain[-1:] != seen or trace.deleted:
                    continue  # another request moved the run on, or deleted it, so the choice is made again
                if trace.start is None:
                    trace.append(caller.start(trace.id))
                trace.is_failed = False
                records = changes(trace, history, now(), is_result)
                trace.append(*records)
                try:
                    yield trace
                finally:
                    if trace.saved:
                        self.catalogue.add(trace, len(records))
                        trace.used = time.monotonic()
                        self._keep(trace)
                return

    def append_steps(self, trace: Trace, steps: Sequence[Step], caller: Caller) -> None:
        """Record steps that a hook reports one by one. The caller holds the trace for writing."""
        if trace.start is None:
            trace.append(caller.start(trace.id))
        if steps:
            time = datetime.now(UTC).isoformat(timespec="milliseconds")  # a transcript's calls are matched by it
            trace.append(*trace.numbered([structs.replace(step, hooked=True) for step in steps], time))
            self.catalogue.add(trace, len(steps))

    def _place(self, history: History, caller: Caller) -> tuple[Trace, list[str]]:
        """Return the trace for a history, and the end of its chain at the time of choosing."""
        places: list[tuple[Match, Trace, list[str], str | None]] = []
        for trace in self._candidates(history, caller):
            with trace.reading():
                if trace.path and (found := _match(trace, history, caller)):
                    shared = shared_length(trace.chain, history.chain)
                    places.append((found, trace, trace.chain[-1:], trace.path[shared - 1].ref if shared else None))
        matches, wary = [place[:2] for place in places], caller.user == NOBODY and not caller.conversation
        goes_on = wary and places and places[0][1] is caller.current and places[0][0].relation is not Succession.FORKS
        if (chosen := 0 if goes_on else best(matches, history, wary=wary)) is None:
            trace = self.get(caller.id if caller.named or not self.exists(caller.id) else self.unused_id())
            return trace, []
        found, trace, seen, parent = places[chosen]
        if found.relation is not Succession.FORKS:
            return trace, seen
        fork = self.fork(trace, parent, caller)
        return fork, fork.chain[-1:]

    def _candidates(self, history: History, caller: Caller) -> list[Trace]:
        """Return the runs worth comparing, in the order that wins a tie."""
        among, current = caller.among, caller.current
        if current and current.saved and not current.deleted and _is_next(current, history):
            return [current]
        ids = [caller.id] if caller.named and self.exists(caller.id) else []
        latest = self.catalogue.latest(among) if among.conversation or may_open_with_summary(history) else None
        if latest != []:  # a new conversation has no marks, and looking for each would slow an import
            ids += [*self._marked(history, among), *(latest or [])]
        own = [current] if current and not current.deleted else []
        if current and not own and self.exists(current.saved_id):  # forgetting rewrote it
            ids.insert(0, current.saved_id)
        return list(dict.fromkeys(own + [self.get(id) for id in ids]))

    def _marked(self, history: History, among: Among) -> list[str]:
        """Return the runs that share a prefix or a late reply with the history, and those that end within it."""
        replies = [turn.step.key for turn in history.turns[-LATEST_MESSAGES:] if turn.step.role == "assistant"]
        ids = self.catalogue.marked(history.chain[max(history.asked - 1, 0) :], among)
        ids += self.catalogue.marked(replies, among)
        found = {row for digests in ends_in(history) for row in self.catalogue.ending_in(digests, among)}
        # Runs that have just been written take turns, the oldest first. The others follow, the latest first.
        due = time.time() - TURN_SECONDS
        ending = [run for run, _ in sorted(found, key=lambda row: (row[1] <= due, abs(row[1] - due)))]
        return [*ending, *ids] if among.users == (NOBODY,) else [*ids, *ending]

    def _keep(self, trace: Trace) -> Trace:
        with self._lock:
            trace = self._open.setdefault(trace.id, trace)
            self._open.move_to_end(trace.id)
            size = sum(kept.size for kept in self._open.values())
            for id, oldest in list(self._open.items()):
                if not self.store.limits.are_passed(len(self._open), size, None if oldest.finish else oldest.used):
                    break
                size -= self._open.pop(id).size
            return trace


def _match(trace: Trace, history: History, caller: Caller) -> Match | None:
    start = trace.start
    if start and start.aside and not caller.aside and trace.id != caller.id:
        return None
    if start and not caller.may_join(start.user) and not (caller.current and caller.current.id == trace.id):
        # An upgraded program goes on with the runs that it had, which are the owner's. An id alone may be a guess.
        shown = match(trace, history, Tie.NONE, named=True) if start.user in (caller.among.users or ()) else None
        return shown if shown and shown.relation is not Succession.FORKS else None
    shared = shared_length(trace.chain, history.chain)
    if caller.aside and caller.current is None:
        return Match(shared, Succession.FORKS) if shared >= max(history.asked, 1) else None
    found = match(trace, history, _tie(trace, history, caller), named=caller.conversation is not None)
    if found is None and caller.named:
        return Match(shared, Succession.FORKS if shared >= history.head else Succession.REWRITES)
    return found


def _tie(trace: Trace, history: History, caller: Caller) -> Tie:
    # A client's id may cover its subagents and side calls too; those have system prompts of their own.
    first = history.turns[0].step
    same_prompt = first.role not in PROMPT_ROLES or trace.path[0].key == first.key
    if caller.named or (caller.conversation is not None and same_prompt):
        return Tie.ID
    if caller.current is not None and trace.id == caller.current.id:
        return Tie.CURRENT
    return Tie.NONE if caller.user == NOBODY and caller.conversation is None else Tie.USER


def _is_next(trace: Trace, history: History) -> bool:
    """Return whether the history is the trace's own with one more exchange at most, which needs no search."""
    with trace.reading():
        known = len(trace.chain)
        return known <= len(history) <= known + 2 and history.chain[known - 1 : known] == trace.chain[-1:]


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
