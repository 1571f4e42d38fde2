"""One run, step by step, with how things stood at each request."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import Generic, Literal, TypeVar

from clew.ledger.results import failure_reason
from clew.ledger.voices import evidence_in, voice
from clew.trace.browsing import Overview, overview
from clew.trace.records import Cut, Item, Note, Record, Reminder, Request, Short, Usage
from clew.trace.step import Step
from clew.trace.store import Store
from clew.trace.trace import Trace
from clew.web.following.billing import Billing
from clew.window.meter import UNTAUGHT

Mark = Literal["cut", "recall", "reminder", "failure"]
MARKS: tuple[Mark, ...] = ("cut", "recall", "reminder", "failure")
Added = Cut | Note | Reminder | Item
T = TypeVar("T")


class Prefix(Generic[T]):
    """A dictionary as it stood. The trace only adds to it, or takes a new one, so no copy is needed."""

    def __init__(self, table: dict[str, T]) -> None:
        self._table, self._length = table, len(table)

    def then(self) -> dict[str, T]:
        return dict(islice(self._table.items(), self._length))


@dataclass(slots=True)
class Moment:
    """A request. Without its record, it is only known to have come before a reply."""

    at: int  # the place of its newest step among the run's own
    request: Request | None
    history: int  # tokens
    path: list[Step]
    length: int  # of that path, at the time
    cut: Cut | None
    notes: Prefix[Note]
    shorts: Prefix[Short]
    lessons: Note | None
    usage: Usage | None = None


class Timeline:
    def __init__(self, store: Store, run: str) -> None:
        self.trace, self.run, self.billing = Trace(store, run), Overview(""), Billing()
        self.steps: list[Step] = []  # its own; a fork's earlier ones are its parent's
        self.places: dict[str, int] = {}  # by ref; for what Clew added, that of the step which it came with
        self.moments: list[Moment] = []
        self.added: defaultdict[int, list[Added]] = defaultdict(list)
        self.failures: dict[int, str] = {}
        self.marks: dict[Mark, list[int]] = {mark: [] for mark in MARKS}
        self._measured: tuple[list[Step], int, float] = [], 0, 0  # a path, so many of its steps, and their tokens
        self._tokens: dict[str, float] = {}
        self._is_intact = True  # a request names its steps by their places, which a broken line has shifted

    def catch_up(self) -> None:
        records = []
        for record in self.trace.replay():
            records.append(record)
            self.billing.take(record)
            self._take(record)
        self.run = overview(records, self.run)

    def moment_of(self, at: int) -> Moment | None:
        """The request that a reply answers, or the first that held any other step."""
        place = attrgetter("at")
        end = bisect_left(self.moments, at, key=place)
        if self.steps[at].role != "assistant":  # of several tries at that request, the last
            end = bisect_right(self.moments, self.moments[end].at, key=place) if end < len(self.moments) else 0
        return self.moments[end - 1] if end else None

    def _take(self, record: Record) -> None:
        at = len(self.steps) - 1
        match record:
            case Step():
                self._step(record)
            case Request() if self._is_intact and self.trace.path and self.trace.path[-1].ref == record.step:
                self.moments.append(self._moment(record, record.history, len(self.trace.path)))
            case Usage() if self.moments:
                self.moments[-1].usage = record
            case Cut() | Note() | Reminder() | Item():
                self.places[record.ref] = at = max(at, 0)
                self.added[at].append(record)
                if (mark := mark_of(record)) and self.marks[mark][-1:] != [at]:
                    self.marks[mark].append(at)

    def _step(self, step: Step) -> None:
        path, last = self.trace.path, self.moments[-1] if self.moments else None
        answers = step.role == "assistant" and len(path) > 1 and path[-2].role != "assistant"
        if answers and (last is None or last.path[last.length - 1] is not path[-2]):
            self.moments.append(self._moment(None, self._history(len(path) - 1), len(path) - 1))
        self.places[step.ref] = at = len(self.steps)
        self.steps.append(step)
        self._is_intact &= step.ref.endswith(f":{at + 1}")
        if voice(step) == "tool" and (reason := failure_reason(evidence_in(step))):
            self.failures[at] = reason
            self.marks["failure"].append(at)

    def _moment(self, request: Request | None, history: int, length: int) -> Moment:
        trace = self.trace
        notes, shorts = Prefix(trace.notes), Prefix(trace.shorts)
        doses = (note for note in trace.doses.values() if request is None or note.ref == request.lessons)
        at = len(self.steps) - 1
        return Moment(at, request, history, trace.path, length, trace.cut, notes, shorts, next(doses, None))

    def _history(self, length: int) -> int:
        path, (known, counted, tokens) = self.trace.path, self._measured
        counted, tokens = (counted, tokens) if known is path else (0, 0)
        self._measured = path, length, tokens + self._count(path[counted:length])
        return round(self._measured[2])

    def _count(self, steps: Sequence[Step]) -> float:
        for step in steps:
            if step.ref not in self._tokens:
                self._tokens[step.ref] = UNTAUGHT.count("".join([step.text, *(call.arguments for call in step.calls)]))
        return sum(self._tokens[step.ref] for step in steps)


def mark_of(record: Added) -> Mark | None:
    match record:
        case Cut():
            return "cut"
        case Reminder():
            return "reminder"
        case Note(kind="recall" | "archive" | "brief"):
            return "recall"
    return None
