"""The geometry of the charts, in percent of their width and height, so that they stretch and their text does not."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple
from weakref import WeakKeyDictionary

from clew.ui.viewer.timeline import Timeline

COLUMNS = 500  # of a line; about as many as a wide page can tell apart
LINEAR_UP_TO = 8  # windows of history; with more, what was sent would lie flat along the bottom
Scale = Callable[[float], float]
Point = tuple[float, float]


class Axis(NamedTuple):
    at: Scale
    ticks: list[float]


class RunChart(NamedTuple):
    x: Axis  # steps, from 0
    y: Axis  # tokens
    is_logarithmic: bool
    history: str  # the points of a line
    sent: str
    window: int | None
    marks: dict[str, list[list[int]]]  # the steps with each kind of event, in groups that are drawn as one dot


class FrontierChart(NamedTuple):
    x: Axis  # cost
    y: Axis  # quality
    stairs: str  # the points of the frontier's line


_drawn: WeakKeyDictionary[Timeline, tuple[int, RunChart | None]] = WeakKeyDictionary()  # each for a size of its run


def run_chart(timeline: Timeline) -> RunChart | None:
    """Return the chart of a run's history against what was sent; None if it has too few requests."""
    if (size := timeline.trace.size) != (drawn := _drawn.get(timeline, (0, None)))[0]:
        drawn = _drawn[timeline] = size, _draw(timeline) if len(timeline.moments) > 1 else None
    return drawn[1]


def frontier_chart(points: Sequence[Point], frontier: Sequence[Point]) -> FrontierChart:
    costs, qualities = around(cost for cost, _ in points), around((quality for _, quality in points), 0.12)
    x, y = linear(*costs), linear(*reversed(qualities))
    steps = zip(frontier, [*(x(cost) for cost, _ in frontier[1:]), 100], strict=True)
    stairs = " ".join(f"{x(cost)},{y(quality)} {end},{y(quality)}" for (cost, quality), end in steps)
    return FrontierChart(Axis(x, _round_values(*costs)), Axis(y, _round_values(*qualities)), stairs)


def linear(start: float, end: float) -> Scale:
    return lambda value: round(100 * (value - start) / (end - start), 2) if end != start else 50


def around(values: Iterable[float], margin: float = 0.08) -> tuple[float, float]:
    """Return the ends of an axis that leaves a margin beside these values."""
    ordered = sorted(values)
    gap = margin * ((ordered[-1] - ordered[0]) or abs(ordered[0]) or 1)
    return ordered[0] - gap, ordered[-1] + gap


def _draw(timeline: Timeline) -> RunChart:
    moments, steps = list(timeline.moments), len(timeline.steps)
    history = [(moment.at, moment.history) for moment in moments]
    sent = [(moment.at, moment.request.sent) for moment in moments if moment.request]
    top = max(1, *(tokens for _, tokens in history + sent))
    window = next((moment.request.window for moment in reversed(moments) if moment.request), None)
    window = window if window and window < 2 * top else None  # far above the run, it would only flatten it
    most_sent = max((tokens for _, tokens in sent), default=top)
    if is_logarithmic := top > LINEAR_UP_TO * max(most_sent, 1):
        low, high = math.floor(math.log10(max(most_sent, 80) / 8)), math.log10(top) + 0.1
        scale, powers = linear(high, low), [10.0**power for power in range(low, math.floor(high) + 1)]
        y = Axis(lambda value: min(scale(math.log10(max(value, 1))), 100), powers)
    else:
        high = 1.06 * max(top, window or 0)
        y = Axis(linear(high, 0), _round_values(0, high))
    x = Axis(linear(0, steps - 1), [number - 1 for number in _round_values(1, steps) if number.is_integer()])
    marks = {
        mark: [list(group) for _, group in groupby(places, lambda place: int(x.at(place)))]
        for mark, places in timeline.marks.items()
    }
    return RunChart(x, y, is_logarithmic, _line(history, x.at, y.at), _line(sent, x.at, y.at), window, marks)


def _round_values(low: float, high: float, most: int = 5) -> list[float]:
    unit = 10.0 ** math.floor(math.log10(max(high - low, 1e-9) / most))
    step = next(unit * times for times in (1, 2, 5, 10) if (high - low) / (unit * times) <= most)
    return [step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _line(points: Iterable[Point], x: Scale, y: Scale) -> str:
    """Return a line's points. Each column keeps its highest and lowest, so that no peak or cut is smoothed away."""
    columns = (list(column) for _, column in groupby(points, lambda point: int(x(point[0]) * COLUMNS / 100)))
    ends = (sorted({pick(column, key=lambda point: point[1]) for pick in (min, max)}) for column in columns)
    return " ".join(f"{max(x(at), 0)},{y(tokens)}" for pair in ends for at, tokens in pair)
