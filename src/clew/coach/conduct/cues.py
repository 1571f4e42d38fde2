"""The cues that need nothing but the run."""

from clew.coach.conduct.circling import Circling
from clew.coach.conduct.course import Course
from clew.coach.conduct.standing import StandingAsk
from clew.coach.conduct.superseded import Superseded
from clew.coach.conduct.unfinished import Unfinished
from clew.coach.cue import Cue


def conduct_cues() -> list[Cue]:
    """For one run, the most pressing first."""
    course = Course()
    return [StandingAsk(course), Superseded(course), Unfinished(course), Circling(course)]
