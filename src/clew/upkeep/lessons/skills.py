"""A lesson as a folder in the Agent Skills format: `SKILL.md`, and the script that it describes."""

import re
from pathlib import Path

from clew.errors import ClewError
from clew.library.document import Document, decode
from clew.library.lessons import Lesson
from clew.store.history import digest
from clew.store.secrets.masking import mask
from clew.upkeep.file_changes import FileChange, read
from clew.upkeep.lessons.scripts import Script
from clew.words import clip, squeeze

NAME_LENGTH, DESCRIPTION_LENGTH = 64, 1024  # the format's limits
EXAMPLES, EXAMPLE_LENGTH = 4, 120  # of an argument's values, and the characters of each
MANUAL, SCRIPT = "SKILL.md", "scripts/run.sh"
_OWNER = "clew-lesson"  # the metadata by which Clew knows a folder for its own


def skill_name(lesson: Lesson) -> str:
    name = "-".join(re.findall(r"[a-z0-9]+", Path(lesson.ref).stem.lower()))
    return name[:NAME_LENGTH].rstrip("-") or f"lesson-{digest(lesson.ref)[:8]}"


def with_skill(folder: Path, lesson: Lesson, key: str, script: Script) -> list[FileChange]:
    """Return the changes that make a folder the skill of the lesson which `key` names."""
    is_taken = folder.exists() and not _is_own(folder, key) and (folder.is_file() or any(folder.iterdir()))
    if is_taken or folder.is_symlink():
        raise ClewError(f"{folder} is there already, and is not this lesson's; move it, or choose a place with --into")
    summary = f"Use when {lesson.trigger}. " * bool(lesson.trigger) + f"Runs: {'; '.join(script.lines)}"
    summary = re.sub("[<>]", " ", mask(summary))  # some agents refuse a description with angle brackets
    fields = {"name": folder.name, "description": clip(squeeze(summary), DESCRIPTION_LENGTH), "metadata": {_OWNER: key}}
    manual = Document().with_body(mask(_manual(lesson, script))).with_fields(fields)
    return [_change(folder, MANUAL, manual.encode()), _change(folder, SCRIPT, mask(script.text).encode())]


def without_skill(folder: Path, key: str) -> list[FileChange]:
    """Return the changes that remove a skill. What a person has added to its folder stays."""
    return [_change(folder, name, None) for name in (SCRIPT, MANUAL)] if _is_own(folder, key) else []


def _change(folder: Path, name: str, data: bytes | None) -> FileChange:
    if (path := folder / name).resolve() != folder.resolve() / name:
        raise ClewError(f"{path} is behind a link, which Clew did not make; remove the link")
    return FileChange(path, read(path), data, stays=folder.parent, mode=0o755 if name == SCRIPT else 0o644)


def _is_own(folder: Path, key: str) -> bool:
    metadata = decode(read(folder / MANUAL) or b"").fields()[0].get("metadata")
    return isinstance(metadata, dict) and metadata.get(_OWNER) == key


def _manual(lesson: Lesson, script: Script) -> str:
    how = "To do it in one step, run this skill's script from the project's folder. It stops at the first failure."
    arguments = (
        f"- ARG{number}: " + ", ".join(f"`{clip(squeeze(value), EXAMPLE_LENGTH)}`" for value in values[:EXAMPLES])
        for number, values in enumerate(script.arguments, 1)
    )
    return "\n\n".join([lesson.body, how, f"    bash THIS_SKILLS_FOLDER/{SCRIPT}{script.usage}", "\n".join(arguments)])
