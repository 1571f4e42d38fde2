"""An interval for the mean of paired differences, in clusters. docs/workshop.md gives the method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from clew.workshop.t_distribution import critical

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
