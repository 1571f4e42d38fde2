"""Student's t distribution, for any positive degrees of freedom."""

import math
from functools import lru_cache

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
