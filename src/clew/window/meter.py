"""Token estimates that learn a provider's tokenizer from the usage that it reports."""

import math
from collections.abc import Iterable
from operator import mul

from clew.trace.records import Usage
from clew.trace.size import Size, measure

# Tokens for each unit of a Size. The first guess errs high for today's tokenizers; the doubt is its spread.
FIRST_GUESS = (0.25, 0.42, 0.36, 800.0, 4.0, 0.0)
DOUBT = (0.05, 0.25, 0.3, 600.0, 3.0, 60.0)
LOWEST = (0.13, 0.13, 0.06, 0.0, 0.0, 0.0)  # no tokenizer is thriftier
DRIFT = 0.015  # of the doubt, regained with each report: a run's subject, and so its rates, keep changing
NOISE = 0.002  # of a report; small, so that the latest request is estimated almost exactly
LARGEST_MARGIN = 0.1  # of an estimate; past that, a refusal and a retry cost less than the unused room
SHORTFALL = 0.06  # of a request, that templates may drop (old reasoning) without it counting as truncation


class Meter:
    """A Kalman filter over the rates. English, code and Chinese differ tenfold, so one ratio would not do."""

    def __init__(self, reports: Iterable[Usage] = ()) -> None:
        self._rates = list(FIRST_GUESS)
        self._covariance = [[doubt**2 * (i == j) for j in range(len(DOUBT))] for i, doubt in enumerate(DOUBT)]
        self._last: Usage | None = None
        for report in reports:
            self.learn(report)

    def tokens(self, size: Size) -> float:
        return float(sum(map(mul, self._rates, size)))

    def most(self, size: Size) -> float:
        """The estimate with its likely error, which grows with how unlike the counted requests this one is."""
        tokens = self.tokens(size)
        if self._last is None:
            return tokens  # the first guess errs high already
        variance = sum(map(mul, self._spread(size), size))
        return tokens + min(2 * math.sqrt(max(variance, 0)), LARGEST_MARGIN * tokens)

    def count(self, text: str) -> float:
        return self.tokens(measure(text))

    def is_truncated(self, size: Size, reported: int) -> bool:
        """Whether a report is too low to be of the whole request."""
        least = sum(map(mul, LOWEST, size))
        if self._last:
            growth = [new - old for new, old in zip(size, self._last.size, strict=True)]
            if min(growth) >= 0:
                least = max(least, self._last.tokens + sum(map(mul, LOWEST, growth)))
        return bool(reported < least * (1 - SHORTFALL) - 16)

    def learn(self, report: Usage) -> None:
        if report.truncated:
            return
        self._last = report
        spread = self._spread(report.size)
        variance = sum(map(mul, spread, report.size)) + (NOISE * report.tokens) ** 2 + 1
        error = report.tokens - self.tokens(report.size)
        for i, row in enumerate(self._covariance):
            self._rates[i] = max(self._rates[i] + spread[i] * error / variance, LOWEST[i])
            row[:] = [cell - spread[i] * other / variance for cell, other in zip(row, spread, strict=True)]
            row[i] += (DRIFT * DOUBT[i]) ** 2

    def _spread(self, size: Size) -> list[float]:
        return [sum(map(mul, row, size)) for row in self._covariance]
