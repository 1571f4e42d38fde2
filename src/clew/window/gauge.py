"""What a run has learnt of its provider: how it counts, and how much it takes."""

import logging
import math
from dataclasses import dataclass

from clew.formats.completions import TooLong
from clew.trace.records import Overflow, Usage
from clew.trace.size import Size
from clew.trace.trace import Trace
from clew.window.budget import RETREAT, room_for_input
from clew.window.meter import Meter

logger = logging.getLogger("clew")


@dataclass(frozen=True)
class Gauge:
    trace: Trace
    meter: Meter
    window: int | None
    model: str | None

    @property
    def limit(self) -> float:
        """The window, or what a refusal showed it to be under these same settings."""
        overflow = self.trace.overflow
        if overflow and (overflow.window, overflow.model) == (self.window, self.model):
            return overflow.limit
        return self.window or math.inf

    def learn(self, sent: Size, tokens: int, cached: int) -> None:
        trace, meter = self.trace, self.meter
        report = Usage(sent, tokens, cached, self.model, meter.is_truncated(sent, tokens))
        if report.truncated and not any(earlier.truncated for earlier in trace.usage):
            logger.warning(
                "run %s: the provider counted %d tokens of about %d sent, so it seems to have truncated the request; "
                "lower the window, or raise the server's (Ollama: OLLAMA_CONTEXT_LENGTH)",
                *(trace.id, tokens, meter.tokens(sent)),
            )
        trace.append(report)
        meter.learn(report)

    def refused(self, sent: Size, reply_tokens: int | None, complaint: TooLong) -> Overflow:
        if complaint.tokens:
            self.learn(sent, complaint.tokens, 0)
        tokens, limit = self.meter.tokens(sent), min(complaint.limit or math.inf, self.limit)
        if tokens <= room_for_input(limit, reply_tokens):  # the figures do not explain the refusal
            limit = RETREAT * tokens + (reply_tokens or 0)
        return Overflow(self.window, int(limit), self.model)
