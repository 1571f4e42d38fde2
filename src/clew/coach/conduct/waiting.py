"""Telling a wait from a loop."""

from collections.abc import Sequence

from clew.coach.conduct.conduct import Turn
from clew.coach.conduct.requests import Request
from clew.coach.shell import commands
from clew.ledger.cues import cues
from clew.words import ends

WAITS = cues(
    r"sleep|wait(?!,)\w*|poll\w*|watch|health\w*|ping|flak\w+|task output|bash output|tail|status|progress|logs|ps"
    r"|gh (?:run|pr checks)|still (?:running|going|building|starting)|not (?:yet|ready|finished|done)"
)
_UNDER_WAY = cues(
    r"pending|queued|running|in.progress|processing|starting|waiting|not.ready"
    r"|(?:container|pod)?(?:creating|initiali[sz]ing)|provisioning|terminating",
    r"\d%",
)
_PASSING = cues(r"not.ready|starting up|try again|retry|rate.limit\w*|429|503")
_NOT_UP = cues(r"refused|econnrefused|(?:failed to|could not|couldn't|cannot) connect|empty reply|connection reset|502")
_ASKS_TO_WAIT = cues(
    r"wait (?:for|until|till)|poll|monitor|keep (?:checking|trying|an eye)|(?:me|us)(?: know)? (?:when|once)"
)
_MOVES_ON = {"next", "scroll", "click", "press", "key", "step", "pop", "roll"}
_LAUNCHES = {"start", "restart", "up", "-d", "--detach"}


def is_patient(turn: Turn) -> bool:
    """It waits for something, or is of a kind that moves on each time."""
    effect, result = turn.effect, turn.attempt.result.text
    return bool(
        WAITS.search(f"{' '.join(effect.tool)} {effect.given[:300].partition('|')[0]} {turn.words[-300:]}")
        or (_PASSING if turn.failed else _UNDER_WAY).search(ends(result, 200))
        or (not turn.failed and not _MOVES_ON.isdisjoint(effect.tool))
    )


def has_cause_to_wait(turns: Sequence[Turn], request: Request | None) -> bool:
    """The user asked for a wait, or the latest turn knocks at something that was only just started."""
    last = turns[-1]
    asked = request is not None and not request.is_document and any(map(_ASKS_TO_WAIT.search, request.said))
    if not last.failed:
        return asked and not last.effect.changed
    return bool(_NOT_UP.search(ends(last.attempt.result.text, 200))) and (asked or any(map(_launches, turns)))


def _launches(turn: Turn) -> bool:
    script = commands(turn.effect.given) if turn.effect.commands and not turn.failed else []
    return any(one.then == "&" or not _LAUNCHES.isdisjoint(one.words) for one in script)
