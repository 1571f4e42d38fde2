"""The lessons that stand ahead of a run's task. They are chosen once, and never crowd the task out."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from clew.errors import ClewError
from clew.ledger.speakers import LESSONS, task_of
from clew.library.doses import DOSES
from clew.recall.lessons import LessonCache, seen
from clew.store.history import digest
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

    def lessons(self, trace: Trace, opening: Sequence[Step], window: float, room: float, task: float) -> str:
        """The run's dose, which is recorded when it is first given. The opening steps take `task` tokens of `room`."""
        if any(LESSONS in step.text for step in opening):  # a hook put them there, or the caller keeps what it is given
            return ""
        given = trace.doses.get(self.model)
        if given and (not given.text or DEFAULT_METER.count(given.text) + task <= STILL_FITS * room):
            return given.text
        limit = 0 if trace.start and trace.start.aside else min(WINDOW_SHARE * window, WITH_TASK * room - task)
        dose, text, cites = self.served(task_of([*opening, *trace.path[len(opening) :][-1:]]), limit, opening)
        note = Note(trace.next_ref("note"), trace.path[0].ref, text, cites, "lessons", dose=dose, model=self.model)
        trace.doses[self.model] = note  # an empty dose holds for the run too, but is not worth a line of each trace
        trace.append(*[note] * bool(text))
        return text

    def served(self, task: str, limit: float = FULL_LIMIT, opening: Sequence[Step] = ()) -> tuple[str, str, list[str]]:
        """The dose, its text, and its lessons' refs. Lessons only add to a request, so a fault costs a warning."""
        try:
            if self.choice != "none" and limit > 0 and (lessons := seen(self.stock.active(), self.scope)):
                from clew.library.doses import prescribe, read_calibrations
                from clew.recall.lessons import serve

                known = [] if self.choice in DOSES else read_calibrations(self.store)
                dose, notice = prescribe(self.model, self.choice, self.store.settings.dose, known, lessons)
                self._tell_once(notice)
                prompt = squeeze(" ".join(step.text for step in opening))  # it may hold AGENTS.md
                lessons = [one for one in lessons if not (one.instructions and squeeze(one.told) in prompt)]
                text, served = serve(dose, lessons, task, min(limit, FULL_LIMIT), DEFAULT_METER.count)
                return dose, text, [lesson.ref for lesson in served]
        except ClewError as error:
            logger.warning("this run gets no dose of lessons: %s", error)
        return "none", "", []

    def _tell_once(self, notice: str) -> None:
        if notice:
            with suppress(OSError):
                (self.store.cache / f"noticed-{digest(notice)}").touch(exist_ok=False)
                logger.warning("%s", notice)
