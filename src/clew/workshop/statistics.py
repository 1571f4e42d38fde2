"""Paired differences between arms, with their intervals and verdicts."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from clew.errors import ClewError
from clew.workshop.spec.schema import Spec
from clew.workshop.trials.trial import TrialResult

PRECISION = 1e-12
MOST_STEPS = 500  # far more than either loop needs


def tail(t: float, freedom: float) -> float:
    """The chance of lying further than `t` from zero, on either side."""
    return _incomplete_beta(freedom / (freedom + t * t), freedom / 2, 0.5)


@lru_cache(4096)
def critical(risk: float, freedom: float) -> float:
    """The `t` whose tail is `risk`. The tail is convex, so Newton's method climbs to it from zero."""
    peak = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.sqrt(freedom * math.pi)
    t = 0.0
    for _ in range(MOST_STEPS):
        density = peak * (1 + t * t / freedom) ** (-(freedom + 1) / 2)
        step = (tail(t, freedom) - risk) / (2 * density)
        t += step
        if step < math.sqrt(PRECISION) * t:
            break
    return t


def _incomplete_beta(x: float, a: float, b: float) -> float:
    """Regularised, by its continued fraction (DLMF 8.17.22) in Lentz's form."""
    if not 0 < x < 1:
        return x
    if x > (a + 1) / (a + b + 2):
        return 1 - _incomplete_beta(1 - x, b, a)
    fraction, above, below = 1.0, 1.0, 0.0
    for step in range(1, MOST_STEPS):
        m = step // 2
        term = x * (-(a + m) * (a + b + m) if step % 2 else m * (b - m)) / ((a + step - 1) * (a + step))
        above, below = 1 + term / above, 1 / (1 + term * below)
        fraction *= above * below
        if abs(above * below - 1) < PRECISION:
            break
    scale = math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b) + a * math.log(x) + b * math.log1p(-x)
    return math.exp(scale) / (a * fraction)


RISK = 0.05  # that an interval misses the truth
ROUNDING = 1e-9  # differences that are closer than this share of their size are the same


@dataclass(frozen=True)
class Estimate:
    mean: float
    centre: float  # of the interval: the mean, drawn a little towards zero
    errors: tuple[float, float]  # below the centre, and above it
    freedom: float  # 0 with one cluster, which says nothing of how clusters vary

    def interval(self, risk: float = RISK) -> tuple[float, float] | None:
        if not self.freedom:
            return None
        below, above = (critical(risk, self.freedom) * error for error in self.errors)
        return min(self.centre - below, self.mean), max(self.centre + above, self.mean)


def estimate(clusters: Sequence[Sequence[float]], unseen: float, tail: float = 1) -> Estimate:
    """Each cluster holds its tasks' differences. `unseen` is how far apart the arms might be on a task not drawn.

    A sample's own spread is too small just when it has missed the rare tasks that matter. So two imagined
    disagreements of that size join it, one each way, as in Bonett and Price's interval for paired proportions.
    For the end of the interval that lies further from zero, they are `tail` times as large.
    """
    sizes, totals = [len(cluster) for cluster in clusters], [math.fsum(cluster) for cluster in clusters]
    tasks = sum(sizes)
    mean = math.fsum(totals) / tasks
    if len(clusters) < 2:
        return Estimate(mean, mean, (math.inf, math.inf), 0)
    scatter = sum((total - size * mean) ** 2 / (1 - size / tasks) for size, total in zip(sizes, totals, strict=True))
    inflation, freedom = design(tuple(sorted(sizes)))
    apart = sum((each - mean) ** 2 for cluster in clusters for each in cluster) * tasks / (tasks - 1)
    together = min(scatter / apart, max(sizes)) if apart > (ROUNDING * unseen) ** 2 else 1  # the design effect
    heft = max(together, _lump(clusters, unseen))  # the tasks that an imagined disagreement stands for
    centre = mean * tasks / (tasks + 2 * heft)
    near, far = (
        math.sqrt(scatter * inflation + 2 * heft**2 * (size**2 + centre**2)) / (tasks + 2 * heft)
        for size in (unseen, tail * unseen)
    )
    return Estimate(mean, centre, (near if mean > 0 else far, near if mean < 0 else far), freedom)


def _lump(clusters: Sequence[Sequence[float]], unseen: float) -> float:
    """The tasks that a quiet cluster might have disagreed on: all of them, until others show that it is fewer."""
    lumps = [abs(math.fsum(cluster)) / unseen for cluster in clusters if any(cluster)]
    size = sum(map(len, clusters)) / len(clusters)
    lump = (size + sum(each**2 for each in lumps)) / (1 + sum(lumps))
    quiet = 1 - len(lumps) / len(clusters)
    return 1 + quiet * max(lump - 1, 0)


@lru_cache(256)
def design(sizes: tuple[int, ...]) -> tuple[float, float]:
    """How far the clusters' scatter (CR2) falls short of the variance, and its Satterthwaite degrees of freedom.

    Both are for the worst case, in which the tasks of a cluster move as one. Equal clusters give 1 and one
    fewer than their number.
    """
    shares = [size / sum(sizes) for size in sizes]
    square = sum(share**2 for share in shares)
    weights = [share**2 / (1 - share) for share in shares]
    # The residuals of clusters g and h have the covariance [g = h] + lean[g] + lean[h].
    leans = [square / 2 - share for share in shares]
    plain, first, second = (sum(w * lean**power for w, lean in zip(weights, leans, strict=True)) for power in range(3))
    expected = plain + 2 * first
    own = sum(w**2 * (1 + 4 * lean) for w, lean in zip(weights, leans, strict=True))
    return square / expected, max(round(expected**2 / (own + 2 * plain * second + 2 * first**2), 2), 1)


# Token counts and graded scores have long tails: a task that was not drawn may differ by far more than any that was.
TAIL = 3
Verdict = Literal["better", "worse", "no detectable difference", "too few sources"]
Trials = Mapping[tuple[str, int], TrialResult]  # one arm's, by task and repeat


class Measure(Struct, frozen=True):
    read: Callable[[TrialResult], float | None]
    is_share: bool = False  # from 0 to 1, where more is better; otherwise an amount, where less is


MEASURES = {
    "success": Measure(lambda result: result.score, is_share=True),
    "evidence": Measure(lambda result: result.evidence, is_share=True),
    "tokens": Measure(lambda result: result.bill.tokens_in + result.bill.tokens_out),
    "cost": Measure(lambda result: result.bill.cost),
}


class Sample(NamedTuple):
    """What `estimate` takes."""

    clusters: list[list[float]]
    unseen: float
    tail: float


class Difference(Struct, frozen=True):
    """An arm less the baseline, for a task."""

    mean: float
    low: float | None  # the 95% interval, taken by itself; one source gives none
    high: float | None
    verdict: Verdict  # allows for the number of arms
    tasks: int
    sources: int


class Summary(Struct, frozen=True, kw_only=True):
    """One arm. Its means are for a task, over the trials that are paired with the baseline's."""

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
    differences: dict[str, Difference] = {}  # by measure; the baseline has none


class Comparison(Struct, frozen=True):
    baseline: str
    arms: list[Summary]  # the baseline first
    kinds: dict[str, list[Summary]] = {}  # the same for each kind of task, if there are several

    def arm(self, name: str) -> Summary:
        return {arm.name: arm for arm in self.arms}[name]


def compare(results: Iterable[TrialResult], baseline: str, spec: Spec | None = None) -> Comparison:
    """Arms come in the order of their first results. A spec with prices adds dollars."""
    results = list(results)
    names = list(dict.fromkeys(result.arm for result in results))
    if names and baseline not in names:
        names.append(baseline)
    names.sort(key=lambda name: name != baseline)
    if len({(result.arm, result.task, result.repeat) for result in results}) < len(results):
        raise ClewError("two trials have the same arm, task and repeat; give each arm and task a name of its own")
    measures = dict(MEASURES)
    if spec and spec.agent.is_priced:
        measures["dollars"] = Measure(lambda result: result.bill.dollars(spec))
    kinds = _grouped(results, lambda result: result.kind)
    parts = {kind: _summaries(kinds[kind], names, measures, len(kinds)) for kind in sorted(kinds) if len(kinds) > 1}
    return Comparison(baseline, _summaries(results, names, measures, 1) if names else [], parts)


def _summaries(
    results: list[TrialResult], names: list[str], measures: dict[str, Measure], families: int
) -> list[Summary]:
    arms = _grouped(results, lambda result: result.arm)
    scored = {name: {(r.task, r.repeat): r for r in arms[name] if r.score is not None} for name in names}
    base, others = scored[names[0]], {name: scored[name] for name in names[1:]}
    found = {label: _against(base, others, measure, RISK / families) for label, measure in measures.items()}
    summaries = []
    for name in names:
        partners = [base] if name in others else list(others.values()) or [base]
        kept = [result for key, result in scored[name].items() if any(key in partner for partner in partners)]
        summaries.append(
            structs.replace(
                _means(name, kept, measures),
                unscored=len(arms[name]) - len(scored[name]),
                unpaired=len(scored[name]) - len(kept),
                differences={label: each[name] for label, each in found.items() if name in each},
            )
        )
    return summaries


def _means(name: str, results: list[TrialResult], measures: dict[str, Measure]) -> Summary:
    def mean(read: Callable[[TrialResult], float | None]) -> float | None:
        values = [(result.task, value) for result in results if (value := read(result)) is not None]
        repeats = Counter(task for task, _ in values)
        return sum(value / repeats[task] for task, value in values) / len(repeats) if values else None

    summary = Summary(
        name=name,
        tasks=len({result.task for result in results}),
        trials=len(results),
        added=mean(lambda result: result.bill.added),
        estimated=any(result.bill.estimated for result in results),
        failures=dict(Counter(result.status for result in results if result.status != "ok")),
    )
    return structs.replace(summary, **{label: mean(measure.read) for label, measure in measures.items()})


def _against(base: Trials, others: Mapping[str, Trials], measure: Measure, risk: float) -> dict[str, Difference]:
    samples = {name: paired(own, base, measure) for name, own in others.items()}
    estimates = {name: estimate(*sample) for name, sample in samples.items() if sample.clusters}
    apart, differences = _told_apart(estimates, risk), {}
    for name, each in estimates.items():
        clusters, ends = samples[name].clusters, each.interval()
        verdict: Verdict = "no detectable difference" if ends else "too few sources"
        if name in apart:
            verdict = "better" if (each.mean > 0) == measure.is_share else "worse"
        if ends and measure.is_share:
            ends = max(ends[0], -1), min(ends[1], 1)
        low, high = ends or (None, None)
        differences[name] = Difference(each.mean, low, high, verdict, sum(map(len, clusters)), len(clusters))
    return differences


def paired(own: Trials, base: Trials, measure: Measure) -> Sample:
    """Each task's difference, with its repeats averaged, by cluster; and how large an unseen one might be."""
    tasks: dict[tuple[str, str], list[float]] = defaultdict(list)
    values: set[float] = set()
    for key, result in own.items():
        if key in base and (a := measure.read(result)) is not None and (b := measure.read(base[key])) is not None:
            tasks[result.cluster, result.task].append(a - b)
            values.update((a, b))
    if not (measure.is_share or any(values)):  # nothing was metered
        return Sample([], 0, 1)
    clusters = defaultdict(list)
    for (cluster, _), repeats in tasks.items():
        clusters[cluster].append(sum(repeats) / len(repeats))
    if measure.is_share and values <= {0, 1}:
        return Sample(list(clusters.values()), 1, 1)
    # With no disagreement to go by, one might span the whole scale. That counts for less with each that is seen.
    seen = [abs(each) for cluster in clusters.values() for each in cluster if each]
    scale = 1 if measure.is_share else max(values)
    unseen = max(*seen, 0, scale / (1 + len(seen)) ** 2)
    return Sample(list(clusters.values()), unseen, min(TAIL, scale / unseen) if measure.is_share else TAIL)


def _told_apart(estimates: Mapping[str, Estimate], risk: float) -> set[str]:
    """Holm's method: the risk is shared among the arms that have not been told from the baseline yet."""
    apart: set[str] = set()
    while rest := estimates.keys() - apart:
        intervals = {name: estimates[name].interval(risk / len(rest)) for name in rest}
        if not (clear := {name for name, ends in intervals.items() if ends and not ends[0] <= 0 <= ends[1]}):
            break
        apart |= clear
    return apart


def _grouped(results: Sequence[TrialResult], key: Callable[[TrialResult], str]) -> dict[str, list[TrialResult]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return groups
