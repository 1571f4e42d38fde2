"""An interval for the mean of paired differences, in clusters. docs/workshop.md gives the method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from clew.workshop.student import critical

RISK = 0.05  # that an interval misses the truth


@dataclass(frozen=True)
class Estimate:
    mean: float
    centre: float  # of the interval: the mean, drawn a little towards zero
    error: float
    freedom: float  # 0 with one cluster, which says nothing of how clusters vary

    def interval(self, risk: float = RISK) -> tuple[float, float] | None:
        if not self.freedom:
            return None
        reach = critical(risk, self.freedom) * self.error
        return min(self.centre - reach, self.mean), max(self.centre + reach, self.mean)


def estimate(clusters: Sequence[Sequence[float]], unseen: float) -> Estimate:
    """Each cluster holds its tasks' differences. `unseen` is how far apart the arms might be on a task not drawn.

    A sample's own spread is too small just when it has missed the rare tasks that matter. So two imagined
    disagreements of that size join it, one each way, as in Bonett and Price's interval for paired proportions.
    """
    sizes, totals = [len(cluster) for cluster in clusters], [math.fsum(cluster) for cluster in clusters]
    tasks = sum(sizes)
    mean = math.fsum(totals) / tasks
    if len(clusters) < 2:
        return Estimate(mean, mean, math.inf, 0)
    scatter = sum((total - size * mean) ** 2 / (1 - size / tasks) for size, total in zip(sizes, totals, strict=True))
    heft = _heft(clusters, unseen)
    centre = mean * tasks / (tasks + 2 * heft)
    imagined = 2 * heft**2 * (unseen**2 + centre**2)
    inflation, freedom = design(tuple(sorted(sizes)))
    return Estimate(mean, centre, math.sqrt(scatter * inflation + imagined) / (tasks + 2 * heft), freedom)


def _heft(clusters: Sequence[Sequence[float]], unseen: float) -> float:
    """The tasks that an imagined disagreement stands for: one, or up to a whole cluster if they come in lumps."""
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
