"""Handing a new session what the user told earlier ones, so that it need not be said again."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from clew.ledger.cues import cues
from clew.ledger.lasting import Firmness
from clew.ledger.voices import block
from clew.recall.earlier import Earlier
from clew.recall.episodes import load_episode
from clew.recall.told import Saying, bearing_on, latest_session
from clew.times import local
from clew.window.meter import Meter
from clew.window.quoting import quotation, recounted

STANDING_LIMIT, BEARING_LIMIT = 600, 250  # tokens: about a dozen sayings, and three or four
EPISODE_LINES = 8
OPENING_LENGTH = 200  # characters of a prompt in which it may ask to go on; further down, it describes the task
_TOLD = (
    "The user said this in other sessions on this project, newest first. Where two disagree, the newer holds. "
    "Some of it may have been meant for that session alone."
)
_LATEST = "This is a record of the latest other session on this project."
_GOES_ON = cues(
    r"^(?:please |let's )?(?:continue|carry on|resume)|left off|where (?:were|was|did) (?:we|I)"
    r"|(?:last|previous|yesterday's) (?:session|work)|(?:we|you) (?:\w+ ){1,4}(?:yesterday|last time)"
)


class Telling(NamedTuple):
    text: str = ""
    cites: Sequence[str] = ()


def standing(sayings: Sequence[Saying], meter: Meter) -> Telling:
    """For the start of a session: the firmest that fit."""
    firm = [saying for saying in sayings if saying.firmness > Firmness.REMARK]
    return _fitted(sorted(firm, key=lambda saying: -saying.firmness), sayings, meter, STANDING_LIMIT)


def bearing(prompt: str, sayings: Sequence[Saying], in_view: str, meter: Meter) -> Telling:
    unseen = (saying for saying in bearing_on(prompt, sayings) if saying.text not in in_view)
    return _fitted(unseen, sayings, meter, BEARING_LIMIT)


def handover(prompt: str, earlier: Earlier, own: Sequence[str]) -> Telling:
    """The latest session in brief, if a first prompt asks to go on with it."""
    latest = latest_session(earlier, own) if _GOES_ON.search(prompt[:OPENING_LENGTH]) else None
    if latest is None or not earlier.traces.exists(latest):
        return Telling()
    episode = load_episode(earlier.traces.store, latest)
    lines = list(recounted(episode, episode.lines()[:EPISODE_LINES]))
    text = block("note", "\n".join([_LATEST, *(line for _, line in lines)]))
    return Telling(text, [ref for ref, _ in lines]) if lines else Telling()


def _fitted(wanted: Iterable[Saying], order: Sequence[Saying], meter: Meter, limit: float) -> Telling:
    taken: set[Saying] = set()
    telling = Telling()
    for saying in wanted:
        taken.add(saying)
        more = _worded([one for one in order if one in taken])
        if meter.count(more.text) > limit:
            break
        telling = more
    return telling


def _worded(sayings: list[Saying]) -> Telling:
    quotations = [
        quotation(ref, (0, 0), "user", "\n".join(one.text for one in said), f", {local(max(time, 0)).date()}")
        for (ref, time), said in groupby(sayings, key=lambda saying: (saying.ref, saying.time))
    ]
    return Telling(block("note", "\n".join([_TOLD, *(one.text for one in quotations)])), [q.ref for q in quotations])
