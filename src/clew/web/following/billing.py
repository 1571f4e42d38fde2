"""What a run's requests add up to, in tokens."""

from collections.abc import Iterable
from copy import copy
from dataclasses import astuple, dataclass

from clew.trace.records import Record, Request, Rewrite, Usage
from clew.trace.step import Step
from clew.window.billing import cached_cost


@dataclass
class Bill:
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


def total(bills: Iterable[Bill]) -> Bill:
    return Bill(*map(sum, zip(*map(astuple, bills), strict=True)))


class Billing:
    """A request is taken to find the one before it in the cache, unless a cut or the caller has changed the past."""

    def __init__(self) -> None:
        self._settled = Bill()  # up to the last request that the run went on from
        self._last: Request | None = None  # that one
        self._rewritten = False  # since that one
        self._open: Request | None = None  # a later one, which is not paid for if another try takes its place
        self._uncounted = False  # the provider has yet to report on the last

    @property
    def bill(self) -> Bill:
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

    def _charge(self, bill: Bill, request: Request) -> None:
        if last := self._last:
            appended = not self._rewritten and (last.cut, last.lessons) == (request.cut, request.lessons)
            bill.cacheable += min(last.sent, request.sent) if appended else request.opening
            bill.whole_cacheable += min(request.opening if self._rewritten else last.history, request.history)
        bill.requests += 1
        bill.sent += request.sent
        bill.estimate += request.sent
        bill.whole += request.history
