"""What the store's runs have learnt about their tools."""

from clew.coach.cue import Cue
from clew.trace.traces import Traces


class Experience:
    def __init__(self, traces: Traces) -> None:
        self._traces = traces

    def cues(self) -> list[Cue]:
        """For one run."""
        return []

    def close(self) -> None:
        pass
