"""The three doses of lessons, the calibrations in `doses.toml`, and which dose a model gets."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import msgspec
from msgspec import Struct

from clew.decoding import load_toml
from clew.errors import ClewError
from clew.library.document import decode
from clew.library.lessons import Lesson
from clew.store.disk import write_atomically
from clew.store.store import Store

Dose = Literal["none", "curated", "full"]
DOSES: tuple[Dose, ...] = get_args(Dose)
MEASURED = "measured"  # as the model's latest calibration says; `measured:SPEC` goes by one spec's


def chosen_dose(choice: str | None, archive: bool) -> str:
    """Lessons come from other runs, so with the archive off only the caller's own word brings them."""
    if choice is None:
        choice = (os.environ.get("CLEW_DOSE", "").strip() or MEASURED) if archive else "none"
    if choice not in DOSES and str(choice).partition(":")[0] != MEASURED:
        raise ClewError(f"there is no dose {choice!r:.60}; use {', '.join(DOSES)}, {MEASURED} or {MEASURED}:SPEC")
    return choice


FORMAT = 1
MOST_CHANGED = 0.25  # of the lessons, counting those that came, went or were reworded, before a calibration is stale


class Measured(Struct, frozen=True, omit_defaults=True):
    """One dose. Success is from 0 to 1, and tokens are a task's."""

    success: float
    gain: float = 0  # over `none`, with its 95% interval
    low: float = 0
    high: float = 0
    tokens: float = 0
    cost: float = 0  # of the input under prefix caching, in tokens at the plain price; an estimate


class Calibration(Struct, frozen=True, kw_only=True):
    """A stored format: add fields with defaults, and never rename one."""

    model: str
    spec: str
    dose: Dose
    time: str = ""
    window: int = 0  # that it was measured in; 0 if that is not known
    margin: float = 0
    tasks: int = 0
    trials: int = 0
    lessons: list[str]  # the `wording` of each that was active
    measured: dict[Dose, Measured] = {}

    def change(self, lessons: Sequence[Lesson]) -> float:
        """The share of all the lessons, then and now, that are not in both sets."""
        then, now = set(self.lessons), set(wordings(lessons))
        return len(then ^ now) / max(len(then | now), 1)

    def is_stale(self, lessons: Sequence[Lesson]) -> bool:
        return self.change(lessons) > MOST_CHANGED

    def is_for(self, model: str) -> bool:
        return _name(self.model) == _name(model)


class _File(Struct):
    format: int = FORMAT
    calibration: list[Calibration] = []


def wordings(lessons: Sequence[Lesson]) -> list[str]:
    return sorted(lesson.wording for lesson in lessons)


def path_of(store: Store) -> Path:
    return store.home / "doses.toml"


def read_calibrations(store: Store) -> list[Calibration]:
    """Oldest first."""
    path = path_of(store)
    try:
        table = msgspec.to_builtins(load_toml(path.read_bytes())) if path.exists() else {}  # a bare date becomes text
        if table.get("format", FORMAT) != FORMAT:
            raise ClewError(f"{path} says format {table['format']!r}, and this Clew reads {FORMAT}: upgrade Clew")
        return sorted(msgspec.convert(table, _File).calibration, key=lambda one: one.time)
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise ClewError(f"{path}: {str(error).replace('$.', '')}; mend the file, or delete it") from error


def keep(store: Store, new: Calibration) -> None:
    """It takes the place of one for the same model, spec and lessons. The rest of the file stays as it was written."""
    import tomlkit

    path = path_of(store)
    store.create()
    with store.lock("doses"):
        read_calibrations(store)  # a file that cannot be read is not written over
        document = tomlkit.parse(decode(path.read_bytes()).text if path.exists() else f"format = {FORMAT}\n")
        tables = document.setdefault("calibration", tomlkit.aot())
        for at, old in reversed(list(enumerate(tables))):
            if new.is_for(old["model"]) and (old["spec"], sorted(old["lessons"])) == (new.spec, new.lessons):
                del tables[at]
        tables.append(msgspec.to_builtins(new))
        write_atomically(path, tomlkit.dumps(document).encode())


def _name(model: str) -> str:
    return model.casefold().removesuffix(":latest")  # Ollama's tag, which may be left out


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
