"""The lessons that stand ahead of a run's task. They are chosen once, and never crowd the task out."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from clew.errors import ClewError
from clew.ledger.speakers import LESSONS, task_of
from clew.library.doses import DOSES, prescribe, read_calibrations, serve
from clew.library.lessons import LessonCache
from clew.store.records import Note
from clew.store.step import Step
from clew.store.store import Store
from clew.store.trace import Trace
from clew.store.users import Scope
from clew.window.meter import DEFAULT_METER
from clew.words import squeeze

WINDOW_SHARE = 0.4  # the most for a dose. It goes by the window alone, so that a full one is the same in every run
WITH_TASK = 0.7  # of the room, the most for the lessons and the task together; the rest is for the work
STILL_FITS = 0.85  # of the room, up to which a dose that was given stays, though the estimates have moved
FULL_LIMIT = 50_000  # tokens, where the window is not known
logger = logging.getLogger("clew")


@dataclass(frozen=True)
class Dosing:
    store: Store
    stock: LessonCache
    model: str | None
    choice: str
    scope: Scope

    def for_run(
        self, trace: Trace, opening: Sequence[Step], window: float, room: float, task: float
    ) -> tuple[Note | None, str]:
        """Return the run's dose, old or new, and any notice. The opening steps take `task` tokens of `room`."""
        if any(LESSONS in step.text for step in opening):  # a hook put them there, or the caller keeps what it is given
            return None, ""
        given = trace.doses.get(self.model)
        if given and (not given.text or DEFAULT_METER.count(given.text) + task <= STILL_FITS * room):
            return given, ""
        limit = 0 if trace.start and trace.start.aside else min(WINDOW_SHARE * window, WITH_TASK * room - task)
        note, notice = self.for_task(task_of([*opening, *trace.path[len(opening) :][-1:]]), limit, opening)
        return replace(note, ref=trace.next_ref("note"), step=trace.path[0].ref), notice

    def for_task(self, task: str, limit: float = FULL_LIMIT, opening: Sequence[Step] = ()) -> tuple[Note, str]:
        """Return a dose of `limit` tokens at most, as a note with no place yet, and any notice for the user."""
        note = Note("", "", "", [], "lessons", dose="none", model=self.model)
        try:
            active = self.stock.active() if self.choice != "none" and limit > 0 else []
            if not (lessons := [lesson for lesson in active if lesson.is_seen_in(self.scope)]):
                return note, ""
            known = [] if self.choice in DOSES else read_calibrations(self.store)
        except ClewError as error:  # lessons only add to a request
            logger.warning("this run gets no dose of lessons: %s", error)
            return note, ""
        dose, notice = prescribe(self.model, self.choice, self.store.settings.dose, known, lessons)
        prompt = squeeze(" ".join(step.text for step in opening))  # it may hold AGENTS.md
        lessons = [one for one in lessons if not (one.instructions and squeeze(one.told) in prompt)]
        text, served = serve(dose, lessons, task, min(limit, FULL_LIMIT), DEFAULT_METER.count)
        return replace(note, text=text, cites=[lesson.ref for lesson in served], dose=dose), notice
