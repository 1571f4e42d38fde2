"""The rule that chooses a dose from paired trials. docs/calibrate.md gives the reasons."""

from collections.abc import Mapping, Sequence
from functools import cmp_to_key
from itertools import permutations

from clew.lessons.dose import DOSES, Dose
from clew.workshop.comparison import MEASURES, Measure, Sample, Trials, paired
from clew.workshop.statistics import RISK, estimate
from clew.workshop.trial import Result

MARGIN = 0.05  # of success, unless the user sets another; half of it would take four times the trials
EARLY_SHARE = 0.1  # of the risk, for all the rounds before the last, which so keeps nearly all its power
AMPLE_RISK = 0.005  # what would pass at this risk as it stands passes at the real one about four times in five
GROWTHS = (2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 50)  # times as many tasks, which a forecast tries in turn
Gaps = Mapping[tuple[Dose, Dose], Sample]  # the first dose's success less the second's


def choose(results: Sequence[Result], margin: float, rounds: int, cost: Measure = MEASURES["cost"]) -> Dose | None:
    """After a whole round, out of `rounds` at most. None if the trials cannot tell."""
    trials, is_last = _by_dose(results), max(result.repeat for result in results) + 1 == rounds
    early = RISK * EARLY_SHARE * (rounds > 1)
    risk = RISK - early if is_last else early / (rounds - 1)
    return _chosen(_cheapest_first(trials, cost), _gaps(trials), margin, risk, is_last)


def growth_needed(results: Sequence[Result], margin: float, cost: Measure = MEASURES["cost"]) -> int | None:
    """How many times as many tasks would probably tell, if they went as these did. None if no such number would."""
    trials = _by_dose(results)
    order, gaps = _cheapest_first(trials, cost), _gaps(trials)
    for growth in GROWTHS:
        grown = {pair: gap._replace(clusters=gap.clusters * growth) for pair, gap in gaps.items()}
        if _chosen(order, grown, margin, AMPLE_RISK, is_last=True):
            return growth
    return None


def _chosen(order: Sequence[Dose], gaps: Gaps, margin: float, risk: float, is_last: bool) -> Dose | None:
    """A dose has to pass against every other, so its tests need not share the risk.

    One that is neither shown to be close nor ruled out blocks the dearer ones: doubt is no reason to pay more.
    """
    estimates = {pair: estimate(*gap) for pair, gap in gaps.items()}
    for dose in order:
        leads = [estimates[other, dose] for other in order if other != dose]
        ends = [(lead.mean, *interval) for lead in leads if (interval := lead.interval(risk))]
        if ends and all(high < margin for _, _, high in ends):
            return dose
        if not any(low > margin or (is_last and low > 0 and mean > margin) for mean, low, _ in ends):
            break
    return None


def _cheapest_first(trials: Mapping[Dose, Trials], cost: Measure) -> list[Dose]:
    """A larger dose goes first only if it is shown to cost less, as when it shortens runs."""

    def is_cheaper(larger: Dose, smaller: Dose) -> bool:
        extra = paired(trials[larger], trials[smaller], cost)
        ends = estimate(*extra).interval() if extra.clusters else None
        return ends is not None and ends[1] < 0

    def compare(one: Dose, other: Dose) -> int:
        if DOSES.index(one) < DOSES.index(other):
            return -compare(other, one)
        return -1 if is_cheaper(one, other) else 1

    return sorted(DOSES, key=cmp_to_key(compare))


def _by_dose(results: Sequence[Result]) -> dict[Dose, Trials]:
    return {dose: {(one.task, one.repeat): one for one in results if one.arm == dose} for dose in DOSES}


def _gaps(trials: Mapping[Dose, Trials]) -> Gaps:
    return {(a, b): paired(trials[a], trials[b], MEASURES["success"]) for a, b in permutations(DOSES, 2)}
