"""The smallest difference in success that a comparison would find, by trying its own interval on made-up results."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

import numpy as np
from msgspec import Struct

from clew.workshop.statistics import estimate

POWER = 0.8
EXPERIMENTS = 400  # for each effect that is tried, which knows the power to about two points
HALVINGS = 9  # which finds the effect to within a fiftieth of itself
SMALLEST = 1e-4  # effect; the halving is of logarithms, so that fine scores get fine answers


class Spread(Struct, frozen=True):
    """How the differences between two arms vary."""

    variance: float  # of a task's, with its repeats averaged
    shared: float  # the part of that which the tasks of a source have in common
    unseen: float = 1  # as `estimate` takes it
    discrete: bool = True  # whether a task can only be won, lost or drawn


def spread_of(clusters: Sequence[Sequence[float]], unseen: float, usual: Spread) -> Spread:
    """By a one-way analysis of variance. What the sample is too small to show is as in `usual`."""
    values = [value for cluster in clusters for value in cluster]
    tasks, sources, mean = len(values), len(clusters), fmean(values)
    total = sum((value - mean) ** 2 for value in values)
    variance, shared = (total + unseen**2) / tasks, usual.shared  # a pilot in which all agree has still missed some
    if total and 2 < sources <= tasks / 2:
        between = sum(len(cluster) * (fmean(cluster) - mean) ** 2 for cluster in clusters)
        among, within = between / (sources - 1), (total - between) / (tasks - sources)
        size = (tasks - sum(len(cluster) ** 2 for cluster in clusters) / tasks) / (sources - 1)
        shared = min(max((among - within) / (among + (size - 1) * within), 0), 1)
    return Spread(variance, shared, unseen, unseen == 1 and set(values) <= {-1, 0, 1})


def detectable(sizes: Sequence[int], spread: Spread, risk: float) -> float | None:
    """For clusters of these sizes. None if not even the largest effect would be found."""
    low, high = SMALLEST, 1.0
    if _power(high, sizes, spread, risk) < POWER:
        return None
    for _ in range(HALVINGS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _power(middle, sizes, spread, risk) < POWER else (low, middle)
    return high


def _power(effect: float, sizes: Sequence[int], spread: Spread, risk: float) -> float:
    dice, edges = np.random.default_rng(0), np.cumsum([0, *sizes]).tolist()  # the same luck for every effect
    variance = min(spread.variance, 1 - effect**2)  # as much as differences from -1 to 1 can have
    found = 0
    for _ in range(EXPERIMENTS):
        means = np.repeat(dice.normal(effect, math.sqrt(variance * spread.shared), len(sizes)), sizes)
        if spread.discrete:
            disagreeing, luck = np.maximum(variance + effect**2, abs(means)), dice.random(edges[-1])
            values = (luck < (disagreeing + means) / 2) * 1.0 - (1 - luck < (disagreeing - means) / 2)
        else:
            values = dice.normal(means, math.sqrt(variance * (1 - spread.shared)))
        flat = values.tolist()
        ends = estimate([flat[start:end] for start, end in pairwise(edges)], spread.unseen).interval(risk)
        found += ends is not None and ends[0] > 0
    return found / EXPERIMENTS
