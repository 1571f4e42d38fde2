"""What a run's requests add up to, in tokens."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass

from clew.trace.records import Record, Request, Rewrite, Usage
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


class Till:
    """A request is taken to find the one before it in the cache, unless a cut or the caller has changed the past."""

    def __init__(self) -> None:
        self.bill = Bill()
        self._last: Request | None = None
        self._rewritten = self._counted = False

    def take(self, record: Record) -> None:
        bill, last = self.bill, self._last
        match record:
            case Request():
                if last:
                    grew = not self._rewritten
                    appended = grew and (last.cut, last.lessons) == (record.cut, record.lessons)
                    bill.cacheable += min(last.sent, record.sent) if appended else record.opening
                    bill.whole_cacheable += min(last.history if grew else record.opening, record.history)
                bill.requests += 1
                bill.sent += record.sent
                bill.estimate += record.sent
                bill.whole += record.history
                self._last, self._rewritten, self._counted = record, False, False
            case Rewrite(abandoned=None):
                self._rewritten = True
            case Usage(truncated=False) if last and not self._counted:
                bill.counted += 1
                bill.sent += record.tokens - last.sent
                bill.reported_cached += record.cached
                self._counted = True
