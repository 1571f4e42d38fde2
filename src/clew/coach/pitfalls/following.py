"""Reading what is new in a run's trace into the table."""

import msgspec
from msgspec import Struct, field

from clew.coach.pitfalls.course import Course
from clew.coach.pitfalls.slips import Slip
from clew.coach.pitfalls.table import Table
from clew.ledger.attempts import Pairing, moves
from clew.ledger.voices import is_from_user, voice
from clew.trace.log import Log
from clew.trace.records import NOBODY
from clew.trace.step import Step
from clew.trace.store import Store
from clew.trace.users import user_of

RUN_COST = 2000  # what opening and storing a run counts for, in bytes read
UNFINISHED = -1  # in place of the size of a trace that was not read to its end


class Bookmark(Struct):
    """How far a trace has been read, and all that is needed to read on."""

    offset: int = 0
    edition: int | None = None
    time: str = ""
    course: Course = field(default_factory=Course)
    reply: Step | None = None  # the agent's latest, whose results may be yet to come


def follow(table: Table, store: Store, run: str, size: int, budget: float) -> tuple[int, bool]:
    """Take in about `budget` bytes of a trace whose size is given; returns how many, and whether all."""
    stored = table.place(run)
    bookmark = msgspec.json.decode(stored, type=Bookmark) if stored else Bookmark()
    log = Log(store.trace_file(run), bookmark.offset, bookmark.edition)
    if log.lost:
        table.drop(run)
        bookmark, log = Bookmark(), Log(log.path)
    if not log.path.exists():
        table.drop(run)
        return RUN_COST, True
    user = user_of(store, run)
    table = table.of(NOBODY if user is None else user)
    start, pairing = log.offset, Pairing()
    slips: dict[str, Slip] = {}
    tries: dict[str, str | None] = {}
    for move in moves(bookmark.reply, 0) if bookmark.reply else ():
        pairing.called(move)
    for record in log.read():
        if isinstance(record, Step) and not record.forgotten:
            _take(record, bookmark, pairing, slips, tries)
        if log.offset - start >= budget:
            size = UNFINISHED
            break
    bookmark.offset, bookmark.edition = log.offset, log.edition
    project = bookmark.course.project
    table.put_run(run, size, project, bookmark.time, msgspec.json.encode(bookmark))
    table.put_slips(run, project, bookmark.time, slips.values())
    table.put_tries(run, project, bookmark.time, tries)
    return log.offset - start + RUN_COST, size != UNFINISHED


def _take(
    step: Step, bookmark: Bookmark, pairing: Pairing, slips: dict[str, Slip], tries: dict[str, str | None]
) -> None:
    bookmark.time = step.time or bookmark.time
    match voice(step):
        case "agent":
            bookmark.reply = step
            for move in moves(step, 0):
                pairing.called(move)
        case "user" if not bookmark.course.task and is_from_user(step):
            bookmark.course.task = step.key
        case "tool" if attempt := pairing.answered(step):
            outcome = bookmark.course.take(attempt)
            slips.update((slip.ref, slip) for slip in filter(None, [outcome.slip, *outcome.fixed]))
            for key in outcome.slip.keys if outcome.slip else outcome.sound_keys:
                if outcome.slip or not any(folder in key for folder in bookmark.course.made):  # it took the precaution
                    tries.setdefault(key, outcome.slip.ref if outcome.slip else None)
