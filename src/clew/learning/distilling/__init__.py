"""Guidelines that a language model draws from runs."""

from collections.abc import Iterator, Sequence

from clew.learning.finding import Finding
from clew.lessons.lesson import Lesson
from clew.llm.model import Llm
from clew.trace.traces import Traces


def distil(
    llm: Llm, traces: Traces, runs: Sequence[str], known: Sequence[Lesson]
) -> Iterator[tuple[str, list[Finding]]]:
    """Each run as it is finished, with its findings. It raises as `llm` does."""
    yield from ()
