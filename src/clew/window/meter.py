"""Token estimates that learn a provider's tokenizer and its limit from what it reports."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from operator import mul

from clew.formats.dialects.dialect import TooLong
from clew.store.records import Overflow, Size, Usage, measure

# Tokens for each unit of a Size. The first guess errs high for today's tokenizers; the doubt is its spread.
FIRST_GUESS = (0.25, 0.5, 0.42, 0.36, 800.0, 4.0, 0.0)
DOUBT = (0.05, 0.3, 0.2, 0.3, 600.0, 3.0, 60.0)
LOWEST = (0.13, 0.13, 0.13, 0.06, 0.0, 0.0, 0.0)  # no tokenizer is thriftier
HIGHEST = (1.0, 1.0, 1.0, 1.0, math.inf, 50.0, math.inf)  # nor does any spend more than a token on a byte
DRIFT = 0.04  # of the doubt, regained with each report: a run's subject, and so its rates, keep changing
NOISE = 0.005  # of a report; small, so that the latest request is estimated almost exactly
SURE = 3  # standard errors; a shortened step fills the window to the brim, so two are passed now and then
MISSES_KEPT = 16  # latest errors, the worst of which is allowed for
LARGEST_MARGIN = 0.1  # of an estimate; past that, a refusal and a retry cost less than the unused room
SHORTFALL = 0.06  # of a request, that templates may drop (old reasoning) without it counting as truncation
REPLY_SHARE, REPLY_LIMIT = 1 / 8, 4096  # kept for a reply whose length the caller does not state
LARGEST_REPLY_SHARE = 1 / 2  # many clients ask for more than a small window holds, and never use it
NEARING = 0.4  # of the window, from which a history is likely to outgrow it
RETREAT = 0.75  # of a refused request's size, that the provider is taken to accept when it gives no figures


class Meter:
    """A Kalman filter over the rates. English, code and Chinese differ tenfold, so one ratio would not do."""

    def __init__(self, reports: Iterable[Usage] = ()) -> None:
        self._rates = list(FIRST_GUESS)
        self._covariance = [[doubt**2 * (i == j) for j in range(len(DOUBT))] for i, doubt in enumerate(DOUBT)]
        self._last: Usage | None = None
        self._misses: deque[float] = deque([0.0], maxlen=MISSES_KEPT)
        for report in reports:
            self.learn(report)

    def tokens(self, size: Size) -> float:
        return float(sum(map(mul, self._rates, size)))

    def most(self, size: Size) -> float:
        """Return the estimate with its likely error, which grows with how unlike the counted requests this one is."""
        tokens = self.tokens(size)
        if self._last is None:
            return tokens  # the first guess errs high already
        variance = sum(map(mul, self._spread(size), size))
        return tokens + min(max(SURE * math.sqrt(max(variance, 0)), *self._misses), LARGEST_MARGIN * tokens)

    def count(self, text: str) -> float:
        return self.tokens(measure(text))

    def is_truncated(self, size: Size, reported: int) -> bool:
        """Whether a report is too low to be of the whole request."""
        return reported < self._least(size) * (1 - SHORTFALL) - 16

    def learn(self, report: Usage) -> None:
        if report.truncated or report.tokens < self._least(report.size):
            return
        self._misses.append(report.tokens - self.tokens(report.size) if self._last else 0)
        self._last = report
        self._observe(report.size, report.tokens, (NOISE * report.tokens) ** 2 + 1)
        for i, (lowest, highest) in enumerate(zip(LOWEST, HIGHEST, strict=True)):
            if (bounded := min(max(self._rates[i], lowest), highest)) != self._rates[i]:
                # Taken as a measurement, so that the other rates make up the difference.
                self._observe([float(i == j) for j in range(len(DOUBT))], bounded, 1e-12)
        for i, row in enumerate(self._covariance):
            self._rates[i] = min(max(self._rates[i], LOWEST[i]), HIGHEST[i])
            row[i] += (DRIFT * DOUBT[i]) ** 2

    def _observe(self, size: Sequence[float], tokens: float, noise: float) -> None:
        spread = self._spread(size)
        variance = sum(map(mul, spread, size)) + noise
        error = tokens - sum(map(mul, self._rates, size))
        for i, row in enumerate(self._covariance):
            self._rates[i] += spread[i] * error / variance
            row[:] = [cell - spread[i] * other / variance for cell, other in zip(row, spread, strict=True)]

    def _least(self, size: Size) -> float:
        """Return the lowest believable count. A request that only grew cannot count less than the last one did."""
        floors = [sum(map(mul, LOWEST, size))]
        if self._last and min(growth := [new - old for new, old in zip(size, self._last.size, strict=True)]) >= 0:
            floors.append(self._last.tokens + sum(map(mul, LOWEST, growth)))
        return float(max(floors))

    def _spread(self, size: Sequence[float]) -> list[float]:
        return [sum(map(mul, row, size)) for row in self._covariance]


DEFAULT_METER = Meter()  # never told of any usage, so it errs high, and counts a text alike in every run


def room_for_input(window: float, reply_tokens: int | None) -> float:
    if reply_tokens is None:
        return window - min(window * REPLY_SHARE, REPLY_LIMIT)
    return window - min(reply_tokens, window * LARGEST_REPLY_SHARE)


def limit_of(overflow: Overflow | None, window: int | None, model: str | None) -> float:
    """Return the window, or what a refusal showed it to be under these same settings."""
    if overflow and (overflow.window, overflow.model) == (window, model):
        return overflow.limit
    return window or math.inf


def limit_after(complaint: TooLong, tokens: float, limit: float, reply_tokens: int | None) -> int:
    """Return the window to go by once a request of so many tokens has been refused as too long."""
    limit = min(complaint.limit or math.inf, limit)
    if tokens <= room_for_input(limit, reply_tokens):  # the figures do not explain the refusal
        limit = RETREAT * tokens + (reply_tokens or 0)
    return int(limit)
