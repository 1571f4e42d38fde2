"""Paired differences between arms, with their intervals and verdicts."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from statistics import fmean
from typing import NamedTuple

import numpy as np
from msgspec import Struct, structs

from clew.errors import ClewError
from clew.workshop.spec.schema import Spec
from clew.workshop.trials.trial import TrialResult

RISK = 0.05  # that an interval misses the truth
ROUNDING = 1e-9  # differences that are closer than this share of their size are the same
# Token counts and graded scores have long tails: a task that was not drawn may differ by far more than any that was.
TAIL = 3
Clusters = Sequence[Sequence[float]]  # for each source, its tasks' differences
ArmTrials = Mapping[tuple[str, int], TrialResult]  # one arm's scored trials, by task and repeat


class Measure(NamedTuple):
    read: Callable[[TrialResult], float | None]
    is_share: bool = False  # from 0 to 1, where more is better; otherwise an amount, where less is


SUCCESS, COST = Measure(lambda result: result.score, is_share=True), Measure(lambda result: result.bill.cost)
MEASURES = {
    "success": SUCCESS,
    "evidence": Measure(lambda result: result.evidence, is_share=True),
    "tokens": Measure(lambda result: result.bill.tokens_in + result.bill.tokens_out),
    "cost": COST,
}


class ArmDifference(Struct, frozen=True):
    """An arm less the baseline, for a task."""

    mean: float
    low: float | None  # the 95% interval, taken by itself; one source gives none
    high: float | None
    verdict: str  # better, worse, no detectable difference, or too few sources; it allows for the number of arms
    tasks: int
    sources: int


class ArmSummary(Struct, frozen=True, kw_only=True):
    """One arm's means for a task, over the trials that are paired with the baseline's."""

    name: str
    tasks: int
    trials: int
    success: float | None = None
    evidence: float | None = None
    tokens: float | None = None
    cost: float | None = None  # of the input under prefix caching, in tokens; always an estimate
    dollars: float | None = None
    added: float | None = None  # tokens of Clew's own words
    estimated: bool = False  # whether any tokens were counted by Clew and not by the provider
    failures: dict[str, int] = {}  # trials that scored 0 by failing, by status
    unscored: int = 0  # trials without a score
    unpaired: int = 0  # trials left out because their partners have none
    differences: dict[str, ArmDifference] = {}  # by measure; the baseline has none


class Comparison(Struct, frozen=True):
    baseline: str
    arms: list[ArmSummary]  # the baseline first
    kinds: dict[str, list[ArmSummary]] = {}  # the same for each kind of task, if there are several

    def arm(self, name: str) -> ArmSummary:
        return {arm.name: arm for arm in self.arms}[name]


def compare_results(results: Sequence[TrialResult], baseline: str, spec: Spec | None = None) -> Comparison:
    """Compare each arm with the baseline, in the order of their first results. A spec with prices adds dollars."""
    if len({(result.arm, result.task, result.repeat) for result in results}) < len(results):
        raise ClewError("two trials have the same arm, task and repeat; give each arm and task a name of its own")
    arms = list(dict.fromkeys([baseline, *(result.arm for result in results)]))
    measures = MEASURES | ({"dollars": price_measure(spec)} if spec and spec.agent.is_priced else {})
    kinds = sorted({result.kind for result in results})
    by_kind = {
        kind: _summaries([result for result in results if result.kind == kind], arms, measures, RISK / len(kinds))
        for kind in (kinds if len(kinds) > 1 else ())
    }
    return Comparison(baseline, _summaries(results, arms, measures, RISK) if results else [], by_kind)


def price_measure(spec: Spec) -> Measure:
    """Return the measure by which one arm is the cheaper. Dollars count the replies too, so they come first."""
    return Measure(lambda result: result.bill.dollars(spec)) if spec.agent.is_priced else COST


def trials_of(results: Sequence[TrialResult], arm: str) -> ArmTrials:
    return {(one.task, one.repeat): one for one in results if one.arm == arm and one.score is not None}


def _summaries(
    results: Sequence[TrialResult], arms: list[str], measures: dict[str, Measure], risk: float
) -> list[ArmSummary]:
    scored = {arm: trials_of(results, arm) for arm in arms}
    base, others = scored[arms[0]], {arm: scored[arm] for arm in arms[1:]}
    differences = {label: _differences(base, others, measure, risk) for label, measure in measures.items()}
    summaries = []
    for arm, own in scored.items():
        partners = [base] if arm in others else list(others.values()) or [base]
        kept = [result for key, result in own.items() if any(key in partner for partner in partners)]
        summary = ArmSummary(
            name=arm,
            tasks=len({result.task for result in kept}),
            trials=len(kept),
            added=_mean(kept, lambda result: result.bill.added),
            estimated=any(result.bill.estimated for result in kept),
            failures=dict(Counter(result.status for result in kept if result.status != "ok")),
            unscored=sum(result.arm == arm for result in results) - len(own),
            unpaired=len(own) - len(kept),
            differences={label: by_arm[arm] for label, by_arm in differences.items() if arm in by_arm},
        )
        summaries.append(structs.replace(summary, **{label: _mean(kept, one.read) for label, one in measures.items()}))
    return summaries


def _mean(results: Sequence[TrialResult], read: Callable[[TrialResult], float | None]) -> float | None:
    """Return the mean over tasks, each with its repeats averaged."""
    values = [(result.task, value) for result in results if (value := read(result)) is not None]
    repeats = Counter(task for task, _ in values)
    return sum(value / repeats[task] for task, value in values) / len(repeats) if values else None


def _differences(
    base: ArmTrials, others: Mapping[str, ArmTrials], measure: Measure, risk: float
) -> dict[str, ArmDifference]:
    samples = {arm: paired(own, base, measure) for arm, own in others.items()}
    estimates = {arm: estimate(*sample) for arm, sample in samples.items() if sample[0]}
    # Holm's method: the risk is shared among the arms that have not been told from the baseline yet.
    alike = set(estimates)
    while apart := {arm for arm in alike if estimates[arm].excludes_zero(risk / len(alike))}:
        alike -= apart
    differences = {}
    for arm, each in estimates.items():
        clusters, ends = samples[arm][0], each.interval()
        verdict = "no detectable difference" if ends else "too few sources"
        if arm not in alike:
            verdict = "better" if (each.mean > 0) == measure.is_share else "worse"
        if ends and measure.is_share:
            ends = max(ends[0], -1), min(ends[1], 1)
        low, high = ends or (None, None)
        differences[arm] = ArmDifference(each.mean, low, high, verdict, sum(map(len, clusters)), len(clusters))
    return differences


def paired(own: ArmTrials, base: ArmTrials, measure: Measure) -> tuple[list[list[float]], float, float]:
    """Return what `estimate` takes. A task's difference is the mean over its repeats."""
    sources: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    values: set[float] = set()
    for key, result in own.items():
        if key in base and (a := measure.read(result)) is not None and (b := measure.read(base[key])) is not None:
            sources[result.cluster][result.task].append(a - b)
            values.update((a, b))
    if not (measure.is_share or any(values)):  # nothing was metered
        return [], 0, 1
    clusters = [[sum(repeats) / len(repeats) for repeats in tasks.values()] for tasks in sources.values()]
    if measure.is_share and values <= {0, 1}:
        return clusters, 1, 1
    # With no disagreement to go by, one might span the whole scale. That counts for less with each that is seen.
    seen = [abs(each) for each in chain(*clusters) if each]
    scale = 1 if measure.is_share else max(values)
    unseen = max(*seen, 0, scale / (1 + len(seen)) ** 2)
    return clusters, unseen, min(TAIL, scale / unseen) if measure.is_share else TAIL


class Estimate(NamedTuple):
    mean: float
    centre: float  # of the interval: the mean, drawn a little towards zero
    errors: tuple[float, float]  # below the centre, and above it
    freedom: float  # 0 with one cluster, which says nothing of how clusters vary

    def interval(self, risk: float = RISK) -> tuple[float, float] | None:
        if not self.freedom:
            return None
        below, above = (critical_t(risk, self.freedom) * error for error in self.errors)
        return min(self.centre - below, self.mean), max(self.centre + above, self.mean)

    def excludes_zero(self, risk: float) -> bool:
        low, high = self.interval(risk) or (0, 0)
        return not low <= 0 <= high


def estimate(clusters: Clusters, unseen: float, tail: float = 1) -> Estimate:
    """Estimate the mean difference. `unseen` is how far apart the arms might be on a task that was not drawn.

    A sample's own spread is too small just when it has missed the rare tasks that matter. So two imagined
    disagreements of that size join it, one each way, as in Bonett and Price's interval for paired proportions.
    For the end of the interval that lies further from zero, they are `tail` times as large.
    """
    sizes = [len(cluster) for cluster in clusters]
    tasks, mean = sum(sizes), fmean(chain(*clusters))
    if len(clusters) < 2:
        return Estimate(mean, mean, (math.inf, math.inf), 0)
    scatter = (tasks * standard_error(clusters)) ** 2
    inflation, freedom = design(tuple(sorted(sizes)))
    apart = sum((each - mean) ** 2 for each in chain(*clusters)) * tasks / (tasks - 1)
    together = min(scatter / apart, max(sizes)) if apart > (ROUNDING * unseen) ** 2 else 1  # the design effect
    weight = max(together, _hidden_lump(clusters, unseen))  # the tasks that an imagined disagreement stands for
    centre = mean * tasks / (tasks + 2 * weight)
    near, far = (
        math.sqrt(scatter * inflation + 2 * weight**2 * (size**2 + centre**2)) / (tasks + 2 * weight)
        for size in (unseen, tail * unseen)
    )
    return Estimate(mean, centre, (near if mean > 0 else far, near if mean < 0 else far), freedom)


def standard_error(clusters: Clusters) -> float:
    """Return the cluster-robust standard error of the mean (CR2)."""
    tasks, mean = sum(map(len, clusters)), fmean(chain(*clusters))
    return math.sqrt(sum((math.fsum(own) - len(own) * mean) ** 2 / (1 - len(own) / tasks) for own in clusters)) / tasks


def _hidden_lump(clusters: Clusters, unseen: float) -> float:
    """Return the tasks that a quiet cluster might have disagreed on: all, until others show that it is fewer."""
    lumps = [abs(math.fsum(cluster)) / unseen for cluster in clusters if any(cluster)]
    lump = (fmean(map(len, clusters)) + sum(each**2 for each in lumps)) / (1 + sum(lumps))
    quiet = 1 - len(lumps) / len(clusters)
    return 1 + quiet * max(lump - 1, 0)


@lru_cache(256)
def design(sizes: tuple[int, ...]) -> tuple[float, float]:
    """Return how far CR2 falls short of the variance, and its Satterthwaite degrees of freedom.

    Both are for the worst case, in which the tasks of a cluster move as one. Equal clusters give 1 and one
    fewer than their number.
    """
    shares = np.array(sizes) / sum(sizes)
    square, weights = shares @ shares, shares**2 / (1 - shares)
    leans = square / 2 - shares  # the residuals of clusters g and h have the covariance [g = h] + lean[g] + lean[h]
    plain, first, second = (weights @ leans**power for power in range(3))
    expected = plain + 2 * first
    freedom = expected**2 / (weights**2 @ (1 + 4 * leans) + 2 * plain * second + 2 * first**2)
    return float(square / expected), max(round(float(freedom), 2), 1)


@lru_cache(4096)
def critical_t(risk: float, freedom: float) -> float:
    """Return the value that Student's t exceeds, on either side, with this chance. It is good to six digits."""
    x = 30 * np.linspace(1, 0, 100_000) ** 2  # t is sinh(x), which brings even the longest tail within reach
    density = np.cosh(x) * np.exp(-(freedom + 1) / 2 * np.log1p(np.sinh(x) ** 2 / freedom))
    tail = np.cumsum((density[:-1] + density[1:]) * -np.diff(x))
    return math.sinh(np.interp(risk * tail[-1], tail, x[1:]))
