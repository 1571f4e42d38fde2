"""All the traces of a store: opening them, and finding the one that a history belongs to."""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from clew.trace.catalogue import Catalogue
from clew.trace.changes import changes
from clew.trace.history import History, Turn, shared_length
from clew.trace.keeping import is_too_much
from clew.trace.log import step_in
from clew.trace.masking import mask, mask_id
from clew.trace.matching import Match, Relation, match
from clew.trace.records import FORMAT, Start
from clew.trace.refs import checked_id, new_id, run_of
from clew.trace.size import Size
from clew.trace.step import Step
from clew.trace.store import Store
from clew.trace.summaries import may_open_with_summary
from clew.trace.trace import Trace, now

LATEST_MESSAGES = 8  # of a history, among which are the replies that a compaction would have kept


@dataclass(frozen=True)
class Caller:
    """What a caller says about the run that it means."""

    id: str  # the id for a new run
    named: bool = False  # the caller chose that id, and all that it sends belongs to that run or a fork of it
    conversation: str | None = None
    model: str | None = None
    aside: bool = False  # a side call, which may go on from a run's steps but never moves that run on
    current: Trace | None = None  # where its last history went


class Traces:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._open: OrderedDict[str, Trace] = OrderedDict()
        self._lock = threading.Lock()
        self.catalogue = Catalogue(store)

    def close(self) -> None:
        self.catalogue.close()
        with self._lock:
            self._open.clear()

    def exists(self, id: str) -> bool:
        return self.store.trace_file(id).exists()

    def caller(self, id: str | None, conversation: str | None, model: str | None) -> Caller:
        """With no secret in what is stored of it. A run's own id is its conversation's too."""
        own = conversation if id is None else id
        own = None if own is None else self._stored_id(checked_id(own))
        run = self.unused_id() if id is None or own is None else own
        return Caller(run, id is not None, own, None if model is None else mask(str(model)))

    def _stored_id(self, id: str) -> str:
        """Earlier releases did not mask ids, and their runs go on under them."""
        return id if (masked := mask_id(id)) != id and (self.exists(id) or self.catalogue.latest(id)) else masked

    def unused_id(self) -> str:
        while self.exists(id := new_id()):
            pass
        return id

    def get(self, id: str) -> Trace:
        with self._lock:
            trace = self._open.get(id)
            if trace and trace.log.lost:
                del self._open[id]
                trace = None
        return trace or self._keep(Trace(self.store, id))

    def fork(self, trace: Trace, parent: str | None, caller: Caller) -> Trace:
        """A new run that goes on from one of the trace's steps. It has no file until it has a step of its own."""
        fork = Trace(self.store, self.unused_id())
        conversation = caller.conversation or (trace.start and trace.start.conversation) or None
        fork.append(Start(FORMAT, fork.id, now(), caller.model, conversation, parent, aside=caller.aside))
        fork.forgotten |= trace.forgotten
        return fork

    def step(self, ref: str) -> Step | None:
        """A step of any run. It takes no lock, so it may be called while another run's is held."""
        return step_in(self.store.trace_file(run_of(ref)), ref)

    def held(self, reply: str, caller: Caller) -> History:
        """The history that a provider holds: as far as the reply with that id, or else all of the caller's run."""
        reply = mask_id(reply)
        for id in [*self.catalogue.marked([reply], None), *[caller.id] * caller.named]:
            with (trace := self.get(id)).reading():
                ends = (i + 1 for i in reversed(range(len(trace.path))) if trace.path[i].reply_id == reply)
                end = next(ends, len(trace.path))
                return History([Turn(step, Size()) for step in trace.path[:end]], trace.chain[:end])
        return History()

    @contextmanager
    def recording(self, history: History, caller: Caller) -> Iterator[Trace]:
        """Record what is new in the history, and hold the trace that it went to."""
        while True:
            trace, seen = self._place(history, caller)
            with trace.writing():
                if trace.chain[-1:] != seen or trace.deleted:
                    continue  # another request moved the run on, or its file went, so the choice is made again
                if trace.start is None:
                    trace.append(Start(FORMAT, trace.id, now(), caller.model, caller.conversation, aside=caller.aside))
                records = changes(trace, history, now())
                trace.append(*records)
                try:
                    yield trace
                finally:
                    if trace.saved:
                        self.catalogue.add(trace, len(records))
                        trace.used = time.monotonic()
                        self._keep(trace)
                return

    def _place(self, history: History, caller: Caller) -> tuple[Trace, list[str]]:
        """The trace for a history, and the end of its chain at the time of choosing."""
        best: tuple[Match, Trace, list[str], str | None] | None = None
        for trace in self._candidates(history, caller):
            with trace.reading():
                if trace.start and trace.start.aside and not caller.aside and trace.id != caller.id:
                    continue
                expected = _is_expected(trace, history, caller)
                found = match(trace, history, expected=expected, named=caller.conversation is not None)
                shared = shared_length(trace.chain, history.chain)
                if caller.aside and caller.current is None:
                    found = Match(shared, Relation.FORKS) if shared >= max(history.asked, 1) else None
                elif found is None and caller.named:
                    found = Match(shared, Relation.FORKS if shared >= history.head else Relation.REWRITES)
                if found and trace.path and (best is None or found > best[0]):
                    best = found, trace, trace.chain[-1:], trace.path[shared - 1].ref if shared else None
        if best is None:
            trace = self.get(caller.id if caller.named or not self.exists(caller.id) else self.unused_id())
            return trace, []
        found, trace, seen, parent = best
        if found.relation is not Relation.FORKS:
            return trace, seen
        fork = self.fork(trace, parent, caller)
        return fork, fork.chain[-1:]

    def _candidates(self, history: History, caller: Caller) -> list[Trace]:
        """The runs worth comparing, in the order that wins a tie."""
        conversation, current = caller.conversation, caller.current
        if current and current.saved and not current.deleted and _is_next(current, history):
            return [current]
        ids = [caller.id] if caller.named and self.exists(caller.id) else []
        latest = self.catalogue.latest(conversation) if conversation or may_open_with_summary(history) else None
        if latest != []:  # a new conversation has no marks, and looking for each would slow an import
            ids += [*self._marked(history, conversation), *(latest or [])]
        own = [current] if current and not current.deleted else []
        if current and not own and self.exists(current.saved_id):  # forgetting wrote its file anew
            ids.insert(0, current.saved_id)
        return list(dict.fromkeys(own + [self.get(id) for id in ids]))

    def _marked(self, history: History, conversation: str | None) -> list[str]:
        """The runs that share a prefix or a late reply with the history; failing those, its task."""
        replies = [turn.step.key for turn in history.turns[-LATEST_MESSAGES:] if turn.step.role == "assistant"]
        ids = self.catalogue.marked(history.chain[max(history.asked - 1, 0) :], conversation)
        ids += self.catalogue.marked(replies, conversation)
        if ids or not 0 < history.head < len(history) <= history.head + LATEST_MESSAGES:
            return ids
        return self.catalogue.marked([history.turns[history.head - 1].step.key], conversation)

    def _keep(self, trace: Trace) -> Trace:
        with self._lock:
            trace = self._open.setdefault(trace.id, trace)
            self._open.move_to_end(trace.id)
            size = sum(kept.log.offset for kept in self._open.values())
            for id, oldest in list(self._open.items()):
                if not is_too_much(len(self._open), size, None if oldest.finish else oldest.used):
                    break
                size -= self._open.pop(id).log.offset
            return trace


def _is_expected(trace: Trace, history: History, caller: Caller) -> bool:
    if caller.named or (caller.current is not None and trace.id == caller.current.id):
        return True
    # A client's id may cover its subagents and side calls too; those have system prompts of their own.
    first = history.turns[0].step
    same_prompt = first.role == "user" or (bool(trace.path) and trace.path[0].key == first.key)
    return caller.conversation is not None and same_prompt


def _is_next(trace: Trace, history: History) -> bool:
    """The usual case, which needs no search: the history is the trace's own, with one more exchange at most."""
    with trace.reading():
        known = len(trace.chain)
        return known <= len(history) <= known + 2 and history.chain[known - 1 : known] == trace.chain[-1:]
