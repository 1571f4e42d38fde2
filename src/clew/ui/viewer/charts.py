"""The geometry of the charts."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from clew.ui.viewer.timeline import MARKS, Mark, Moment, Timeline

COLUMNS = 500  # of a line; about as many as a wide page can tell apart
BUCKETS = 100  # of a row of marks
LINEAR_UP_TO = 8  # windows of history; with more, what was sent would lie flat along the bottom
Scale = Callable[[float], float]


class Tick(NamedTuple):
    at: float
    value: float


class Dot(NamedTuple):
    x: float
    ref: str  # of the first step that it stands for
    steps: int


class RunChart(NamedTuple):
    history: str  # the points of a line
    sent: str
    window: Tick | None
    tokens: list[Tick]
    steps: list[Tick]
    marks: dict[Mark, list[Dot]]
    is_logarithmic: bool
    x: Scale


def run_chart(timeline: Timeline) -> RunChart | None:
    moments, last = list(timeline.moments), len(timeline.steps) - 1
    if len(moments) < 2:
        return None
    sent = [(moment.at, _sent(moment)) for moment in moments if moment.request]
    window = next((moment.request.window for moment in reversed(moments) if moment.request), None)
    top = max(*(moment.history for moment in moments), *(tokens for _, tokens in sent), 1)
    window = window if window and window < 2 * top else None  # far above the run, it would only flatten it
    ceiling = max((tokens for _, tokens in sent), default=top)
    if is_logarithmic := top > LINEAR_UP_TO * max(ceiling, 1):
        low, high = math.floor(math.log10(max(ceiling, 80) / 8)), math.log10(top) + 0.1
        y, values = _logarithmic(low, high), [10.0**power for power in range(low, math.floor(high) + 1)]
    else:
        high = 1.06 * max(top, window or 0)
        y, values = linear(high, 0), round_values(0, high)
    x = linear(0, last)
    return RunChart(
        _line(((moment.at, moment.history) for moment in moments), x, y),
        _line(sent, x, y),
        Tick(y(window), window) if window else None,
        [Tick(y(value), value) for value in values],
        [Tick(x(value - 1), value) for value in round_values(1, last + 1) if value.is_integer()],
        {mark: _dots(timeline, timeline.marks[mark], x) for mark in MARKS},
        is_logarithmic,
        x,
    )


def linear(start: float, end: float) -> Scale:
    return lambda value: round(100 * (value - start) / (end - start), 2) if end != start else 50


def around(values: Iterable[float], margin: float = 0.08) -> tuple[float, float]:
    """Ends that leave a margin beside these values."""
    ordered = sorted(values)
    gap = margin * ((ordered[-1] - ordered[0]) or abs(ordered[0]) or 1)
    return ordered[0] - gap, ordered[-1] + gap


def round_values(low: float, high: float, most: int = 5) -> list[float]:
    unit = 10.0 ** math.floor(math.log10(max(high - low, 1e-9) / most))
    step = next(unit * times for times in (1, 2, 5, 10) if (high - low) / (unit * times) <= most)
    return [step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _logarithmic(low: float, high: float) -> Scale:
    scale = linear(high, low)
    return lambda value: min(scale(math.log10(max(value, 1))), 100)


def _sent(moment: Moment) -> int:
    return moment.request.sent if moment.request else 0


def _line(points: Iterable[tuple[int, int]], x: Scale, y: Scale) -> str:
    """Each column keeps its highest and its lowest point, so that no peak and no cut is smoothed away."""
    columns: dict[int, list[tuple[int, int]]] = {}
    for point in points:
        columns.setdefault(int(x(point[0]) * COLUMNS / 100), []).append(point)
    ends = (sorted({pick(column, key=lambda point: point[1]) for pick in (min, max)}) for column in columns.values())
    return " ".join(f"{max(x(at), 0)},{y(tokens)}" for pair in ends for at, tokens in pair)


def _dots(timeline: Timeline, places: Sequence[int], x: Scale) -> list[Dot]:
    buckets: dict[int, list[int]] = {}
    for at in places:
        buckets.setdefault(int(x(at) * BUCKETS / 100), []).append(at)
    return [Dot(x(bucket[0]), timeline.steps[bucket[0]].ref, len(bucket)) for bucket in buckets.values()]
