"""`doses.toml`: the dose that was measured for a model, on a spec, with a set of lessons."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from clew.decoding import toml_in
from clew.errors import ClewError
from clew.lessons.dose import Dose
from clew.lessons.lesson import Lesson
from clew.library.document import decode
from clew.trace.replacing import write_whole
from clew.trace.store import Store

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
        table = msgspec.to_builtins(toml_in(path.read_bytes())) if path.exists() else {}  # a bare date becomes text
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
        write_whole(path, tomlkit.dumps(document).encode())


def _name(model: str) -> str:
    return model.casefold().removesuffix(":latest")  # Ollama's tag, which may be left out
