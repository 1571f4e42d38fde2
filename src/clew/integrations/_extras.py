"""The error for an extra that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the imports of an extra's packages."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"this needs the `{extra}` extra; run: pip install 'clew-memory[{extra}]'") from error
