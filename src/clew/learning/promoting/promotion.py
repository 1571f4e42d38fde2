"""A promotion: all that would be written, so that a person can see it first."""

from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from clew.errors import ClewError
from clew.lessons.lesson import Lesson

Form = Literal["check", "skill", "agents"]
SIZE_LIMIT = 2**22  # bytes; no agent reads instructions of that length


class File(NamedTuple):
    path: Path
    before: bytes | None  # None if there is no file
    after: bytes | None
    mode: int = 0o644  # if it is new
    stays: Path | None = None  # the nearest folder above that stays when the file leaves it empty; by default its own


class Promotion(NamedTuple):
    before: Lesson
    after: Lesson
    files: tuple[File, ...] = ()
    adopts: bool = False  # its check, on this machine


def vouched(lesson: Lesson, person: str) -> Lesson:
    """To promote a lesson is to approve it."""
    if lesson.approved_by and lesson.status == "active":
        return lesson
    return replace(lesson, status="active", approved_by=person, because=f"promoted by {person}")


def contents(path: Path) -> bytes | None:
    if not path.exists():
        return None
    if not path.is_file() or path.stat().st_size > SIZE_LIMIT:
        raise ClewError(f"{path} is not a file of at most {SIZE_LIMIT >> 20} MiB; choose another place with --into")
    return path.read_bytes()


def recorded(path: Path, project: Path) -> str:
    """As a lesson names a place, so that it holds in a clone too."""
    return (path.relative_to(project) if path.is_relative_to(project) else path).as_posix()


def within(project: Path, name: str) -> Path:
    """A place that the person did not name. A clone can bring a link that leads anywhere."""
    path = project / name
    if not path.resolve().is_relative_to(project.resolve()):
        raise ClewError(f"{path} leads out of the project; if that is meant, name it with --into")
    return path
