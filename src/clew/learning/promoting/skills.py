"""A lesson as a folder in the Agent Skills format: `SKILL.md`, and the script that it describes."""

import re
from pathlib import Path

from clew.errors import ClewError
from clew.learning.promoting.promotion import File, contents
from clew.learning.promoting.scripting import Script
from clew.lessons.lesson import Lesson
from clew.library.document import Document, decode
from clew.trace.history import digest
from clew.trace.masking import mask
from clew.words import clip, squeeze

NAME_LENGTH, DESCRIPTION_LENGTH = 64, 1024  # the format's limits
EXAMPLES, EXAMPLE_LENGTH = 4, 120  # of an argument's values, and the characters of each
MANUAL, SCRIPT = "SKILL.md", "scripts/run.sh"
_OWNER = "clew-lesson"


def usual_homes(project: Path) -> list[str]:
    """Codex and Gemini CLI read the first. Claude Code reads only its own, which is used if the project shows it."""
    has_claude = (project / ".claude").is_dir() or (project / "CLAUDE.md").exists()
    return [".agents/skills", ".claude/skills"] if has_claude else [".agents/skills"]


def name_of(lesson: Lesson) -> str:
    name = "-".join(re.findall(r"[a-z0-9]+", Path(lesson.ref).stem.lower()))
    return name[:NAME_LENGTH].rstrip("-") or f"lesson-{digest(lesson.ref)[:8]}"


def with_skill(folder: Path, lesson: Lesson, key: str, script: Script) -> list[File]:
    """`key` names the lesson in the skill, which is how Clew knows a folder for its own."""
    if folder.is_symlink() or (
        folder.exists() and not _is_own(folder, key) and (folder.is_file() or any(folder.iterdir()))
    ):
        raise ClewError(f"{folder} is there already, and is not this lesson's; move it, or choose a place with --into")
    fields = {"name": folder.name, "description": _description(lesson, script), "metadata": {_OWNER: key}}
    manual = Document().with_body(mask(_manual(lesson, script))).with_fields(fields)
    return [_file(folder, MANUAL, manual.encode()), _file(folder, SCRIPT, mask(script.text).encode(), 0o755)]


def without_skill(folder: Path, key: str) -> list[File]:
    """What a person has added to the folder stays."""
    return [_file(folder, name, None) for name in (SCRIPT, MANUAL)] if _is_own(folder, key) else []


def _file(folder: Path, name: str, data: bytes | None, mode: int = 0o644) -> File:
    if (path := folder / name).resolve() != folder.resolve() / name:
        raise ClewError(f"{path} is behind a link, which Clew did not make; remove the link")
    return File(path, contents(path), data, mode, folder.parent)


def _is_own(folder: Path, key: str) -> bool:
    metadata = decode(contents(folder / MANUAL) or b"").fields()[0].get("metadata")
    return isinstance(metadata, dict) and metadata.get(_OWNER) == key


def _description(lesson: Lesson, script: Script) -> str:
    """Some agents refuse one with angle brackets."""
    text = f"Use when {lesson.trigger}. " * bool(lesson.trigger) + f"Runs: {'; '.join(script.lines)}"
    return clip(squeeze(re.sub("[<>]", " ", mask(text))), DESCRIPTION_LENGTH)


def _manual(lesson: Lesson, script: Script) -> str:
    how = "To do it in one step, run this skill's script from the project's folder. It stops at the first failure."
    arguments = (
        f"- ARG{number}: " + ", ".join(f"`{clip(squeeze(value), EXAMPLE_LENGTH)}`" for value in values[:EXAMPLES])
        for number, values in enumerate(script.arguments, 1)
    )
    return "\n\n".join([lesson.body, how, f"    bash THIS_SKILLS_FOLDER/{SCRIPT}{script.usage}", "\n".join(arguments)])
