"""Reading what is new in a run's trace into the table."""

import msgspec
from msgspec import Struct, field

from clew.coach.pitfalls.course import Course
from clew.coach.pitfalls.slips import Slip
from clew.coach.pitfalls.table import Table
from clew.ledger.attempts import Pairing, moves
from clew.ledger.voices import is_from_user, voice
from clew.trace.log import Log
from clew.trace.step import Step
from clew.trace.store import Store

RUN_COST = 2000  # what opening and storing a run counts for, in bytes read
UNFINISHED = -1  # in place of the size of a trace that was not read to its end


class Place(Struct):
    """How far a trace has been read, and all that is needed to read on."""

    offset: int = 0
    edition: int | None = None
    time: str = ""
    course: Course = field(default_factory=Course)
    reply: Step | None = None  # the agent's latest, whose results may be yet to come


def follow(table: Table, store: Store, run: str, size: int, budget: float) -> tuple[int, bool]:
    """Take in about `budget` bytes of a trace whose size is given; returns how many, and whether all."""
    stored = table.place(run)
    place = msgspec.json.decode(stored, type=Place) if stored else Place()
    log = Log(store.trace_file(run), place.offset, place.edition)
    if log.lost:
        table.drop(run)
        place, log = Place(), Log(log.path)
    if not log.path.exists():
        table.drop(run)
        return RUN_COST, True
    start, pairing = log.offset, Pairing()
    slips: dict[str, Slip] = {}
    tries: dict[str, str | None] = {}
    for move in moves(place.reply, 0) if place.reply else ():
        pairing.called(move)
    for record in log.read():
        if isinstance(record, Step) and not record.forgotten:
            _take(record, place, pairing, slips, tries)
        if log.offset - start >= budget:
            size = UNFINISHED
            break
    place.offset, place.edition = log.offset, log.edition
    project = place.course.project
    table.put_run(run, size, project, place.time, msgspec.json.encode(place))
    table.put_slips(run, project, place.time, slips.values())
    table.put_tries(run, project, place.time, tries)
    return log.offset - start + RUN_COST, size != UNFINISHED


def _take(step: Step, place: Place, pairing: Pairing, slips: dict[str, Slip], tries: dict[str, str | None]) -> None:
    place.time = step.time or place.time
    match voice(step):
        case "agent":
            place.reply = step
            for move in moves(step, 0):
                pairing.called(move)
        case "user" if not place.course.task and is_from_user(step):
            place.course.task = step.key
        case "tool" if attempt := pairing.answered(step):
            outcome = place.course.take(attempt)
            slips.update((slip.ref, slip) for slip in filter(None, [outcome.slip, *outcome.fixed]))
            for key in outcome.slip.keys if outcome.slip else outcome.sound_keys:
                if outcome.slip or not any(folder in key for folder in place.course.made):  # it took the precaution
                    tries.setdefault(key, outcome.slip.ref if outcome.slip else None)
