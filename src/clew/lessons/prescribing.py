"""Which dose a model gets, and why."""

from collections.abc import Sequence
from typing import NamedTuple

from clew.lessons.calibrations import Calibration
from clew.lessons.dose import DOSES, Dose
from clew.lessons.lesson import Lesson


class Prescription(NamedTuple):
    dose: Dose
    notice: str = ""  # what the user should hear, once


def prescribe(
    model: str | None, choice: str, otherwise: Dose | None, known: Sequence[Calibration], lessons: Sequence[Lesson]
) -> Prescription:
    """`choice` is the caller's, and `otherwise` the store's for a model that has not been measured."""
    if chosen := next((dose for dose in DOSES if dose == choice), None):
        return Prescription(chosen)
    spec = choice.partition(":")[2]
    own = [one for one in reversed(known) if model and one.is_for(model) and spec in ("", one.spec)]
    if fresh := next((one for one in own if not one.is_stale(lessons)), None):
        return Prescription(fresh.dose)
    if otherwise and not own:
        return Prescription(otherwise)
    if own:
        state = f"the lessons have changed much since {model} was calibrated on {own[0].spec}"
    else:
        state = f"{model} has not been calibrated{spec and f' on {spec}'}" if model else "this run names no model"
    gets = f"the store's dose, {otherwise}" if otherwise else "no standing dose of lessons"
    mend = "`clew calibrate` measures one, or set $CLEW_DOSE to curated or full"
    return Prescription(otherwise or "none", f"{state}, so it gets {gets}; {mend}")
