"""The cues that need nothing but the run."""

from clew.coach.cue import Cue


def conduct_cues() -> list[Cue]:
    """For one run, the most pressing first."""
    return []
