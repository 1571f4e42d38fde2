"""One run step by step, with what each request held and what the requests cost."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import astuple, dataclass
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from clew.formats.dialects.dialect import Said
from clew.ledger.reading import CALLS_AWAITED, RunReader
from clew.ledger.speakers import AFTER_LESSONS, untagged
from clew.store.history import History, Turn
from clew.store.overview import RunOverview, overview
from clew.store.records import Cut, Item, Note, Record, ReminderRecord, Request, Rewrite, Short, Size, Start, Usage
from clew.store.step import Call, Step, Text
from clew.store.store import Store
from clew.store.trace import Trace
from clew.window.layout import bridge, cached_cost, carrier
from clew.window.meter import DEFAULT_METER

Added = Cut | Note | ReminderRecord | Item  # what Clew adds to a run


@dataclass
class RunBill:
    requests: int = 0
    counted: int = 0  # requests for which the provider gave its own count
    sent: int = 0  # tokens, by that count where there is one
    reported_cached: int = 0
    # Estimates, of what was sent and of sending the whole history each time.
    estimate: int = 0
    cacheable: int = 0
    whole: int = 0
    whole_cacheable: int = 0

    @property
    def cost(self) -> float | None:
        """Return the cost under prefix caching, as a share of that of sending the whole history."""
        whole = cached_cost(self.whole, self.whole_cacheable)
        return cached_cost(self.estimate, self.cacheable) / whole if whole else None


def total(bills: Iterable[RunBill]) -> RunBill:
    return RunBill(*map(sum, zip(*map(astuple, bills), strict=True)))


class Billing:
    """Adds up a run's requests. Each finds the one before it in the cache, unless the past was cut or rewritten.

    With `shadow`, it adds up those that Clew would have sent in shadow mode, and otherwise those that it did send.
    """

    def __init__(self, *, shadow: bool = False) -> None:
        self._shadow = shadow
        self._settled = RunBill()  # up to the last request that the run went on from
        self._last: Request | None = None  # that one
        self._rewritten = False  # since that one
        self._uncounted = False  # the provider has yet to report on that one
        self._open: Request | None = None  # a later one, which is not paid for if a retry takes its place

    @property
    def bill(self) -> RunBill:
        return self._charge(copy(self._settled), self._open) if self._open else self._settled

    def take(self, record: Record) -> None:
        match record:
            case Request() if record.shadow != self._shadow:
                self._last = None  # the provider's cache holds the other kind
            case Request():
                self._open, self._uncounted = record, False
            case Step() | Rewrite():
                if self._open:
                    self._charge(self._settled, self._open)
                    self._last, self._open, self._rewritten = self._open, None, False
                    self._uncounted = not self._shadow  # the provider counts the whole history then
                self._rewritten |= isinstance(record, Rewrite) and record.abandoned is None
            case Usage(truncated=False) if self._last and self._uncounted:  # with no reply, it is a refusal's count
                self._settled.counted += 1
                self._settled.sent += record.tokens - self._last.sent
                self._settled.reported_cached += record.cached
                self._uncounted = False

    def _charge(self, bill: RunBill, request: Request) -> RunBill:
        if last := self._last:
            appended = not self._rewritten and (last.cut, last.lessons) == (request.cut, request.lessons)
            bill.cacheable += min(last.sent, request.sent) if appended else request.opening
            bill.whole_cacheable += min(request.opening if self._rewritten else last.history, request.history)
        bill.requests += 1
        bill.sent += request.sent
        bill.estimate += request.sent
        bill.whole += request.history
        return bill


class SentStep(NamedTuple):
    step: Step
    short: Step | None  # what was sent in its place
    note: Note | None
    unsigned: bool  # its reasoning was left out


class RequestBlocks(NamedTuple):
    lessons: tuple[Note, Step | None, str] | None  # the dose, the step that it went with, and Clew's reply to it
    task: list[SentStep]
    cut: Cut | None
    bridge: list[Said]  # the ledger, with Clew's messages around it
    left_out: Sequence[Step]
    earlier: Sequence[Step]  # recent steps that were sent, and that the page has no room for
    recent: list[SentStep]


class RequestState:
    """A trace as it stood at a request. Without the request's record, it is only known to have preceded a reply."""

    def __init__(self, trace: Trace, at: int, length: int, history: int, request: Request | None) -> None:
        self.at = at  # the place of its newest step among the run's own
        self.history = history  # tokens
        self.request, self.cut = request, trace.cut
        self.usage: Usage | None = None
        # A trace only adds to these, or starts new ones, so their lengths serve in place of copies.
        self.path, self._notes, self._shorts = trace.path, trace.notes, trace.shorts
        self.length, self._noted, self._shortened = length, len(trace.notes), len(trace.shorts)
        self._dose = next((one for one in trace.doses.values() if not request or one.ref == request.lessons), None)

    def blocks(self, trace: Trace, most: int) -> RequestBlocks:
        """Return what the request held, with the `most` latest of its recent steps in full."""
        steps, request, cut = self.path[: self.length], self.request, self.cut
        if request:
            head, first, cut = request.head, request.first, cut if request.cut else None
        else:
            head = History([Turn(step, Size()) for step in steps]).head
            first = next((i for i in reversed(range(head, len(steps))) if cut and steps[i].ref == cut.first), head)
            cut = cut if first > head else None
        withheld = request.withheld if request else ()
        notes = {ref: note for ref, note in islice(self._notes.items(), self._noted) if note.ref not in withheld}
        shorts = dict(islice(self._shorts.items(), self._shortened if cut else 0))
        unsigned = {step.ref for step in trace.order[: request.unsigned if request else 0]}
        opened = max(first, len(steps) - most)
        task, recent = (
            [SentStep(one, _shortened(one, shorts), notes.get(one.ref), one.ref in unsigned) for one in part]
            for part in (steps[:head], steps[opened:])
        )
        ledger = bridge(cut.ledger if cut else "", steps, head, first)
        return RequestBlocks(self._lessons(steps), task, cut, ledger, steps[head:first], steps[first:opened], recent)

    def _lessons(self, steps: Sequence[Step]) -> tuple[Note, Step | None, str] | None:
        dose, request = self._dose, self.request
        if not (dose and request and request.apart < len(steps)):
            return (dose, None, "") if dose else None
        if carrier(steps, request.apart, request.head) is None:
            return dose, steps[request.apart], AFTER_LESSONS
        return replace(dose, text=untagged(dose.text)), steps[request.apart], ""


class Timeline:
    def __init__(self, store: Store, run: str) -> None:
        self.trace, self.run, self.billing = Trace(store, run), RunOverview(""), Billing()
        self.shadow_billing = Billing(shadow=True)
        self.steps: list[Step] = []  # its own; a fork's earlier ones are its parent's
        self.places: dict[str, int] = {}  # by ref; for what Clew added, that of the step which it came with
        self.moments: list[RequestState] = []
        self.added: defaultdict[int, list[Added]] = defaultdict(list)
        self.failures: dict[int, str] = {}  # the reason, by place
        self.marks: dict[str, list[int]] = {"cut": [], "recall": [], "reminder": [], "failure": []}
        self._measured: tuple[list[Step], int, float] = [], 0, 0  # a path, so many of its steps, and their tokens
        self._tokens: dict[str, float] = {}  # by ref
        self._reader = RunReader()
        self._is_intact = True  # a request names its steps by their places, which a broken line shifts

    def catch_up(self) -> None:
        for record in self.trace.replay():
            self.run = overview([record], self.run)
            self.billing.take(record)
            self.shadow_billing.take(record)
            self._take(record)

    def moment_of(self, at: int) -> RequestState | None:
        """Return the request that a reply answers, or the first that held any other step."""
        place = attrgetter("at")
        end = bisect_left(self.moments, at, key=place)
        if self.steps[at].role != "assistant":  # of several tries at that request, the last
            end = bisect_right(self.moments, self.moments[end].at, key=place) if end < len(self.moments) else 0
        return self.moments[end - 1] if end else None

    def _take(self, record: Record) -> None:
        at, path = len(self.steps) - 1, self.trace.path
        match record:
            case Start():  # a fork's first results may answer calls that it inherited
                for step in path[-CALLS_AWAITED:]:
                    self._reader.read(step, at)
            case Step():
                self._take_step(record, at + 1)
            case Request() if self._is_intact and path and path[-1].ref == record.step:
                self.moments.append(RequestState(self.trace, at, len(path), record.history, record))
            case Usage() if self.moments and not self.trace.shadow:
                self.moments[-1].usage = record
            case Cut() | Note() | ReminderRecord() | Item():
                self.places[record.ref] = at = max(at, 0)
                self.added[at].append(record)
                if (mark := event_of(record)) and self.marks[mark][-1:] != [at]:
                    self.marks[mark].append(at)

    def _take_step(self, step: Step, at: int) -> None:
        path, last = self.trace.path, self.moments[-1] if self.moments else None
        answers = step.role == "assistant" and len(path) > 1 and path[-2].role != "assistant"
        if answers and (last is None or last.path[last.length - 1] is not path[-2]):
            self.moments.append(RequestState(self.trace, at - 1, len(path) - 1, self._history(len(path) - 1), None))
        self.places[step.ref] = at
        self.steps.append(step)
        self._is_intact &= step.ref.endswith(f":{at + 1}")
        if (attempt := self._reader.read(step, at).attempt) and attempt.outcome.reason:
            self.failures[at] = attempt.outcome.reason
            self.marks["failure"].append(at)

    def _history(self, length: int) -> int:
        """Estimate the tokens in the first steps of the path, going on from the last estimate if it can."""
        path = self.trace.path
        counted, tokens = self._measured[1:] if self._measured[0] is path else (0, 0)
        for step in path[counted:length]:
            if step.ref not in self._tokens:
                self._tokens[step.ref] = DEFAULT_METER.count("".join([step.text, *(c.arguments for c in step.calls)]))
            tokens += self._tokens[step.ref]
        self._measured = path, length, tokens
        return round(tokens)


def event_of(record: Added) -> str | None:
    """Return the mark that a record gets on the timeline."""
    if isinstance(record, Note):
        return "recall" if record.kind in ("recall", "archive", "brief") else None
    return "cut" if isinstance(record, Cut) else "reminder" if isinstance(record, ReminderRecord) else None


def _shortened(step: Step, shorts: dict[str, Short]) -> Step | None:
    if (short := shorts.get(step.ref)) is None:
        return None
    calls = (Call(call.id, call.name, given) for call, given in zip(step.calls, short.arguments, strict=False))
    return replace(step, parts=(*[Text(short.text)] * bool(short.text), *calls))
