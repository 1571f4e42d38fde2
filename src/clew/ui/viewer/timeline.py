"""One run step by step, with what each request held and cost."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import astuple, dataclass
from itertools import islice
from operator import attrgetter
from typing import Generic, Literal, NamedTuple, TypeVar

from msgspec.structs import replace

from clew.formats.dialects.dialect import Said
from clew.ledger.results import read_result
from clew.ledger.speakers import AFTER_LESSONS, evidence_in, untagged, voice
from clew.store.history import History, Turn
from clew.store.overview import RunOverview, overview
from clew.store.records import Cut, Item, Note, Record, Reminder, Request, Rewrite, Short, Size, Usage
from clew.store.step import Call, Step, Text
from clew.store.store import Store
from clew.store.trace import Trace
from clew.window.layout import bridge, cached_cost, carrier
from clew.window.meter import DEFAULT_METER


@dataclass
class RunBill:
    requests: int = 0
    counted: int = 0  # requests that the provider gave its own count for
    sent: int = 0  # by that count where there is one
    reported_cached: int = 0
    # Estimates, of what was sent and of sending the whole history each time.
    estimate: int = 0
    cacheable: int = 0
    whole: int = 0
    whole_cacheable: int = 0

    @property
    def saved(self) -> int:
        return self.whole - self.estimate

    @property
    def cost(self) -> float | None:
        """Under prefix caching, against that of sending the whole history."""
        whole = cached_cost(self.whole, self.whole_cacheable)
        return cached_cost(self.estimate, self.cacheable) / whole if whole else None


def total(bills: Iterable[RunBill]) -> RunBill:
    return RunBill(*map(sum, zip(*map(astuple, bills), strict=True)))


class Billing:
    """A request is taken to find the one before it in the cache, unless a cut or the caller has changed the past."""

    def __init__(self) -> None:
        self._settled = RunBill()  # up to the last request that the run went on from
        self._last: Request | None = None  # that one
        self._rewritten = False  # since that one
        self._open: Request | None = None  # a later one, which is not paid for if another try takes its place
        self._uncounted = False  # the provider has yet to report on the last

    @property
    def bill(self) -> RunBill:
        bill = copy(self._settled)
        if self._open:
            self._charge(bill, self._open)
        return bill

    def take(self, record: Record) -> None:
        match record:
            case Request():
                self._open, self._uncounted = record, False
            case Step() | Rewrite():
                if self._open:
                    self._charge(self._settled, self._open)
                    self._last, self._open, self._rewritten, self._uncounted = self._open, None, False, True
                self._rewritten |= isinstance(record, Rewrite) and record.abandoned is None
            case Usage(truncated=False) if self._last and self._uncounted:  # with no reply, it is a refusal's count
                self._settled.counted += 1
                self._settled.sent += record.tokens - self._last.sent
                self._settled.reported_cached += record.cached
                self._uncounted = False

    def _charge(self, bill: RunBill, request: Request) -> None:
        if last := self._last:
            appended = not self._rewritten and (last.cut, last.lessons) == (request.cut, request.lessons)
            bill.cacheable += min(last.sent, request.sent) if appended else request.opening
            bill.whole_cacheable += min(request.opening if self._rewritten else last.history, request.history)
        bill.requests += 1
        bill.sent += request.sent
        bill.estimate += request.sent
        bill.whole += request.history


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
        self.trace, self.run, self.billing = Trace(store, run), RunOverview(""), Billing()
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
        if voice(step) == "tool" and (reason := read_result(evidence_in(step), step.failed).reason):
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
                self._tokens[step.ref] = DEFAULT_METER.count(
                    "".join([step.text, *(call.arguments for call in step.calls)])
                )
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


class Shown(NamedTuple):
    step: Step
    short: Step | None  # what was sent in its place
    note: Note | None
    unsigned: bool  # its reasoning was left out


class SentDose(NamedTuple):
    note: Note
    place: Step | None  # the step that it ended, or else that it came before; not known without the request
    answer: str  # the reply that Clew wrote to it, if it was a message of its own


class Sending(NamedTuple):
    lessons: SentDose | None
    task: list[Shown]
    cut: Cut | None
    bridge: list[Said]  # the ledger, with Clew's messages around it
    left_out: Sequence[Step]
    earlier: Sequence[Step]  # recent steps that were sent, and that the page has no room for
    recent: list[Shown]


def sending(moment: Moment, trace: Trace, most: int) -> Sending:
    """With the `most` latest of the recent steps in full."""
    steps, request, cut = moment.path[: moment.length], moment.request, moment.cut
    if request:
        head, first, cut = request.head, request.first, cut if request.cut else None
    else:
        head = History([Turn(step, Size()) for step in steps]).head
        start = (i for i in reversed(range(head, len(steps))) if cut and steps[i].ref == cut.first)
        first = next(start, head)
        cut = cut if first > head else None
    withheld = request.withheld if request else ()
    notes = {ref: note for ref, note in moment.notes.then().items() if note.ref not in withheld}
    shorts = moment.shorts.then() if cut else {}
    unsigned = {step.ref for step in trace.order[: request.unsigned]} if request else set()

    def shown(part: Sequence[Step]) -> list[Shown]:
        return [Shown(step, _short(step, shorts), notes.get(step.ref), step.ref in unsigned) for step in part]

    said = bridge(cut.ledger if cut else "", steps, head, first)
    opened = max(first, len(steps) - most)
    dose = _dose(moment.lessons, steps, request) if moment.lessons else None
    return Sending(dose, shown(steps[:head]), cut, said, steps[head:first], steps[first:opened], shown(steps[opened:]))


def _dose(note: Note, steps: Sequence[Step], request: Request | None) -> SentDose:
    if request is None or request.apart >= len(steps):
        return SentDose(note, None, "")
    if carrier(steps, request.apart, request.head) is None:
        return SentDose(note, steps[request.apart], AFTER_LESSONS)
    return SentDose(replace(note, text=untagged(note.text)), steps[request.apart], "")


def _short(step: Step, shorts: dict[str, Short]) -> Step | None:
    if (short := shorts.get(step.ref)) is None:
        return None
    calls = (Call(call.id, call.name, given) for call, given in zip(step.calls, short.arguments, strict=False))
    return replace(step, parts=(*[Text(short.text)] * bool(short.text), *calls))
