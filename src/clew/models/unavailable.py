"""The one error that a model raises, whatever library failed beneath it."""

from collections.abc import Iterator
from contextlib import contextmanager

from clew.errors import ModelUnavailable
from clew.words import squeeze

LONGEST_CAUSE = 200  # characters; a library's message can quote a whole page


@contextmanager
def or_unavailable(problem: str, mend: str) -> Iterator[None]:
    """Report any failure inside as one line: the problem, its cause and the mend."""
    try:
        yield
    except ModelUnavailable:
        raise
    except Exception as error:
        cause = squeeze(str(error))[:LONGEST_CAUSE] or type(error).__name__
        raise ModelUnavailable(f"{problem} ({cause}); {mend}") from error
