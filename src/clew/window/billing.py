"""What requests cost under prefix caching."""

from collections.abc import Callable
from typing import NamedTuple

from clew.formats.completions import Completion
from clew.trace.size import Size
from clew.window.layout import Layout
from clew.window.meter import Meter

# Prices of a token under prefix caching, against the plain input price, as the large providers set them.
CACHED_PRICE, FRESH_PRICE = 0.1, 1.25


class Sent(NamedTuple):
    """A request that the loop has composed."""

    run: str
    layout: Layout
    overhead: Size
    meter: Meter


Watcher = Callable[[Sent, Completion | None], object]  # told of each request, and again of its answer


def cached_cost(tokens: float, cached: float) -> float:
    """In tokens at the plain price."""
    return CACHED_PRICE * cached + FRESH_PRICE * (tokens - cached)
