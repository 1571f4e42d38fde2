"""Whether runs do worse with a lesson in their dose than runs of the same task and model do without it.

Nobody assigned the doses at random, so this is a sign and no proof: whatever else changed with the dose counts too.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

# How many times likelier harm must make the outcomes than chance does. A likelihood ratio may be looked at after every
# run, where a p-value would in the end cry wolf.
EVIDENCE = 100.0
HARMS = (1 / 2, 1 / 4, 1 / 10)  # the ratios of the odds of success that are weighed, from slight to ruinous


class Ending(NamedTuple):
    setting: Hashable  # equal for runs that can be compared
    dose: frozenset[str]
    success: bool


class Harm(NamedTuple):
    given: tuple[int, int]  # of the comparable runs with the lesson, how many succeeded and how many there were
    spared: tuple[int, int]  # and of those without it
    shared: bool  # another lesson, or the dose as a whole, explains it as well

    def __str__(self) -> str:
        counts = f"{self.given[0]} of {self.given[1]} runs succeeded with it, and {self.spared[0]} of {self.spared[1]}"
        doubt = ", but it came with other lessons, and `clew calibrate` can measure them together" * self.shared
        return f"{counts} of the same tasks and models without it{doubt}"


class _Table(NamedTuple):
    won: int
    given: int
    won_spared: int
    spared: int


def contrasted(endings: Sequence[Ending]) -> list[Ending]:
    """Those whose setting was tried with more than one dose. In most stores that is few."""
    doses = Counter(setting for setting, _ in {(one.setting, one.dose) for one in endings})
    return [one for one in endings if doses[one.setting] > 1]


def harm_of(lesson: str, endings: Sequence[Ending]) -> Harm | None:
    """It is the lesson's own only if it still shows with each other lesson held fixed in turn."""
    tables = list(_tables(lesson, endings))
    if not _shows_harm(tables):
        return None
    others = sorted({other for dose in {one.dose for one in endings} for other in dose} - {lesson})
    shared = not all(_shows_harm(list(_tables(lesson, endings, other))) for other in others)
    won, given, won_spared, spared = map(sum, zip(*tables, strict=True))
    return Harm((won, given), (won_spared, spared), shared)


def _tables(lesson: str, endings: Sequence[Ending], fixed: str | None = None) -> Iterator[_Table]:
    counts: defaultdict[Hashable, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    for setting, dose, success in endings:
        row, at = counts[setting, fixed in dose], 0 if lesson in dose else 2
        row[at] += success
        row[at + 1] += 1
    return (_Table(*row) for row in counts.values() if row[1] and row[3])


def _shows_harm(tables: Sequence[_Table]) -> bool:
    alike = Counter(tables).items()
    logs = (sum(count * _log_ratio(table, odds) for table, count in alike) for odds in HARMS)
    return sum(math.exp(min(log, 50)) for log in logs) / len(HARMS) >= EVIDENCE


def _log_ratio(table: _Table, odds: float) -> float:
    """Fisher's noncentral hypergeometric against the central. Given its successes, a task's difficulty drops out."""
    won, given, won_spared, spared = table
    wins = won + won_spared
    ways = [
        _log_choose(given, k) + _log_choose(spared, wins - k) + (k - won) * math.log(odds)
        for k in range(max(wins - spared, 0), min(wins, given) + 1)
    ]
    most = max(ways)
    return _log_choose(given + spared, wins) - most - math.log(sum(math.exp(way - most) for way in ways))


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
