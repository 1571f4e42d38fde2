"""The three doses of lessons: what each holds, which one a model gets, and the calibrations in `doses.toml`."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import msgspec
from msgspec import Struct

from clew.decoding import decoded, load_toml
from clew.errors import ClewError
from clew.ledger.speakers import LESSONS, block
from clew.library.lessons import TEXT_READ, Lesson, fitting
from clew.store.disk import write_atomically
from clew.store.interfaces import Lock
from clew.store.store import Store

Dose = Literal["none", "curated", "full"]
DOSES: tuple[Dose, ...] = get_args(Dose)
MEASURED = "measured"  # as the model's latest calibration says; `measured:SPEC` goes by one spec's
FORMAT = 1
MOST_CHANGED = 0.25  # of the lessons, counting those that came, went or were reworded, before a calibration is stale
CURATED_LIMIT = 500  # tokens, which is under 5% of an average request in recorded coding runs
CORE_SHARE = 0.6  # of a curated dose, so that what fits the task always has room
CORE_SUPPORT = 3  # runs
FITTED = 5  # lessons that are chosen for the task, at most
_LEFT_OUT = "\nThere was no room for {} more."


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
        """Return the share of all the lessons, then and now, that are not in both sets."""
        then, now = set(self.lessons), set(wordings(lessons))
        return len(then ^ now) / max(len(then | now), 1)

    def is_stale(self, lessons: Sequence[Lesson]) -> bool:
        return self.change(lessons) > MOST_CHANGED

    def is_for(self, model: str) -> bool:
        # Ollama's tag may be left out.
        return self.model.casefold().removesuffix(":latest") == model.casefold().removesuffix(":latest")


class Prescription(NamedTuple):
    dose: Dose
    notice: str = ""  # what the user should hear, once


class Serving(NamedTuple):
    text: str = ""
    lessons: Sequence[Lesson] = ()


class _DosesFile(Struct):
    calibration: list[Calibration] = []


def wordings(lessons: Sequence[Lesson]) -> list[str]:
    return sorted(lesson.wording for lesson in lessons)


def path_of(store: Store) -> Path:
    return store.home / "doses.toml"


def read_calibrations(store: Store) -> list[Calibration]:
    """Return the calibrations, oldest first."""
    path = path_of(store)
    try:
        table = msgspec.to_builtins(load_toml(path.read_bytes())) if path.exists() else {}  # a bare date becomes text
        if table.get("format", FORMAT) != FORMAT:
            raise ClewError(f"{path} says format {table['format']!r}, and this Clew reads {FORMAT}: upgrade Clew")
        return sorted(msgspec.convert(table, _DosesFile).calibration, key=lambda one: one.time)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise ClewError(f"{path}: {str(error).replace('$.', '')}; fix the file, or delete it") from error


def keep(store: Store, new: Calibration) -> None:
    """Store a calibration in place of one for the same model, spec and lessons. The rest of the file stays."""
    import tomlkit

    path = path_of(store)
    store.create()
    with store.locks.hold(Lock.DOSES):
        read_calibrations(store)  # a file that cannot be read is not written over
        document = tomlkit.parse(decoded(path.read_bytes()).text if path.exists() else f"format = {FORMAT}\n")
        tables = document.setdefault("calibration", tomlkit.aot())
        for at, old in reversed(list(enumerate(tables))):
            if new.is_for(old["model"]) and (old["spec"], sorted(old["lessons"])) == (new.spec, new.lessons):
                del tables[at]
        tables.append(msgspec.to_builtins(new))
        write_atomically(path, tomlkit.dumps(document).encode())


def chosen_dose(choice: str | None, archive: bool) -> str:
    """Return the caller's choice, checked. Lessons come from other runs, so with no archive they must be asked for."""
    if choice is None:
        choice = (os.environ.get("CLEW_DOSE", "").strip() or MEASURED) if archive else "none"
    if choice not in DOSES and str(choice).partition(":")[0] != MEASURED:
        raise ClewError(f"there is no dose {choice!r:.60}; use {', '.join(DOSES)}, {MEASURED} or {MEASURED}:SPEC")
    return choice


def prescribe(
    model: str | None, choice: str, otherwise: Dose | None, known: Sequence[Calibration], lessons: Sequence[Lesson]
) -> Prescription:
    """Return a model's dose. `choice` is the caller's, and `otherwise` the store's for a model that is not measured."""
    if chosen := next((dose for dose in DOSES if dose == choice), None):
        return Prescription(chosen)
    spec = choice.partition(":")[2]
    own = [one for one in reversed(known) if model and one.is_for(model) and spec in ("", one.spec)]
    if fresh := next((one for one in own if not one.is_stale(lessons)), None):
        return Prescription(fresh.dose)
    if own:
        state = f"the lessons have changed much since {model} was calibrated on {own[0].spec}"
    elif otherwise:
        return Prescription(otherwise)
    else:
        state = f"{model} has not been calibrated{spec and f' on {spec}'}" if model else "this run names no model"
    gets = f"the store's dose, {otherwise}" if otherwise else "no standing dose of lessons"
    fix = "`clew calibrate` measures one, or set $CLEW_DOSE to curated or full"
    return Prescription(otherwise or "none", f"{state}, so it gets {gets}; {fix}")


def serve(dose: Dose, lessons: Sequence[Lesson], task: str, limit: float, count: Callable[[str], float]) -> Serving:
    """Return a dose of at most `limit` tokens of these lessons, which come best first."""
    chosen: list[Lesson] = []

    def take(offered: Iterable[Lesson], room: float) -> None:
        room -= count(_text(chosen))
        for lesson in offered:
            if (cost := count(f"\n{_item(lesson)}")) <= room:
                chosen.append(lesson)
                room -= cost

    if dose == "full":
        take(lessons, limit - count(_LEFT_OUT.format(len(lessons))))
        chosen.sort(key=lambda lesson: lesson.ref)  # support changes from day to day, and would change the prefix
    elif dose == "curated":
        lessons, limit = _not_of_other_projects(lessons, task), min(limit, CURATED_LIMIT)
        take((lesson for lesson in lessons if lesson.support >= CORE_SUPPORT), CORE_SHARE * limit)
        take([lesson for lesson in fitting(task, lessons) if lesson not in chosen][:FITTED], limit)
    return Serving(_text(chosen, len(lessons) - len(chosen) if dose == "full" else 0), chosen) if chosen else Serving()


def _not_of_other_projects(lessons: Sequence[Lesson], task: str) -> Sequence[Lesson]:
    """Narrow the lessons to the project that a task names. Its lesson for a situation displaces a general one."""
    words = set(re.findall(r"[\w-]+", task[:TEXT_READ].lower()))
    own = [lesson for lesson in lessons if any(project.lower() in words for project in lesson.projects)]
    covered = {lesson.situation for lesson in own} - {""}
    return [one for one in lessons if not own or one in own or not (one.projects or one.trigger in covered)]


def _text(lessons: list[Lesson], left_out: int = 0) -> str:
    return block("note", "\n".join([LESSONS, *map(_item, lessons)]) + _LEFT_OUT.format(left_out) * bool(left_out))


def _item(lesson: Lesson) -> str:
    return "- " + lesson.told.replace("\n", "\n  ")
