"""Planning a lesson's promotion to a check, a skill or instructions. Nothing is written here."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote

from msgspec.structs import replace

from clew.errors import ClewError
from clew.library.document import Document, decode
from clew.library.lessons import Check, Lesson
from clew.store.history import digest
from clew.store.secrets.masking import mask
from clew.store.traces import Traces
from clew.upkeep.lessons.scripts import Script, commands_of, commands_run, script_of
from clew.words import clip, counted, squeeze

Form = Literal["check", "skill", "agents"]
SIZE_LIMIT = 2**22  # bytes; no agent reads instructions of that length


class PromotedFile(NamedTuple):
    path: Path
    before: bytes | None  # None if there is no file
    after: bytes | None
    mode: int = 0o644  # if it is new
    stays: Path | None = None  # the nearest folder above that stays when the file leaves it empty; by default its own


class Promotion(NamedTuple):
    before: Lesson
    after: Lesson
    files: tuple[PromotedFile, ...] = ()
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


USUAL = "AGENTS.md"
_COMMENT = re.compile(r"<(?=!--)")


def with_block(path: Path, lesson: Lesson, key: str) -> PromotedFile:
    """`key` names the lesson in the marks."""
    # A comment of its own could pass for a mark, or hide all that follows.
    text = _COMMENT.sub("&lt;", mask(lesson.told)).replace("\0", "")
    opening, closing = _marks(key)
    return _edited(path, key, [opening, *text.splitlines(), closing])


def without_block(path: Path, key: str) -> PromotedFile:
    return _edited(path, key, [])


def _marks(key: str) -> tuple[str, str]:
    name = quote(key).replace("--", "-%2D")
    return f"<!-- clew lesson {name} -->", f"<!-- end of clew lesson {name} -->"


def _edited(path: Path, key: str, lines: list[str]) -> PromotedFile:
    before = contents(path)
    style = decode(before or b"")
    errors = "surrogatepass" if style.encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
    try:
        text = (before or b"")[len(style.mark) :].decode(style.encoding, errors)
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ClewError(f"{path} is not text that Clew can edit; save it as UTF-8")
    # What its encoding lacks is spelt as Markdown allows. If that is not known, only ASCII is safe.
    spelling = "ascii" if style.lossy else style.encoding
    block = style.newline.join(lines).encode(spelling, "xmlcharrefreplace").decode(spelling)
    if span := _span(text, key, path):
        head, tail = text[: span[0]], text[span[1] :]
        text = head + block + tail if block else _closed_up(head, tail, style.newline)
    elif block:
        text = _appended(text, block, style.newline)
    else:
        return PromotedFile(path, before, before)
    after = style.mark + text.encode(style.encoding, errors)
    return PromotedFile(path, before, after or (b"" if path.is_symlink() else None))


def _span(text: str, key: str, path: Path) -> tuple[int, int] | None:
    opening, closing = _marks(key)
    start, end = text.find(opening), text.find(closing)
    if start == end:
        return None
    if not (text.count(opening) == text.count(closing) == 1 and start < end):
        raise ClewError(f"{path} should have one {opening} and then one {closing}; mend the marks, or delete them")
    return start, end + len(closing)


def _appended(text: str, block: str, newline: str) -> str:
    """A file that did not end its last line still does not, which is how it can be put back exactly."""
    if not text:
        return block + newline
    return text + newline + block + newline if text.endswith("\n") else text + 2 * newline + block


def _closed_up(head: str, tail: str, newline: str) -> str:
    if not tail:
        return head.removesuffix(2 * newline)
    tail = tail.removeprefix(newline)
    if not head:
        return tail.removeprefix(newline)
    has_gap = head.endswith(f"\n{newline}") and (not tail or tail.startswith(newline))
    return (head.removesuffix(newline) if has_gap else head) + tail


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


def with_skill(folder: Path, lesson: Lesson, key: str, script: Script) -> list[PromotedFile]:
    """`key` names the lesson in the skill, which is how Clew knows a folder for its own."""
    if folder.is_symlink() or (
        folder.exists() and not _is_own(folder, key) and (folder.is_file() or any(folder.iterdir()))
    ):
        raise ClewError(f"{folder} is there already, and is not this lesson's; move it, or choose a place with --into")
    fields = {"name": folder.name, "description": _description(lesson, script), "metadata": {_OWNER: key}}
    manual = Document().with_body(mask(_manual(lesson, script))).with_fields(fields)
    return [_file(folder, MANUAL, manual.encode()), _file(folder, SCRIPT, mask(script.text).encode(), 0o755)]


def without_skill(folder: Path, key: str) -> list[PromotedFile]:
    """What a person has added to the folder stays."""
    return [_file(folder, name, None) for name in (SCRIPT, MANUAL)] if _is_own(folder, key) else []


def _file(folder: Path, name: str, data: bytes | None, mode: int = 0o644) -> PromotedFile:
    if (path := folder / name).resolve() != folder.resolve() / name:
        raise ClewError(f"{path} is behind a link, which Clew did not make; remove the link")
    return PromotedFile(path, contents(path), data, mode, folder.parent)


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


INSTRUCT_AT = 2  # runs; what one run met may be that task's alone
SETTLED_AT = 3  # runs, for what costs more when it is wrong: a check, a script, a stated preference


class Suggestion(NamedTuple):
    form: Form | None
    why: str


def suggest(lesson: Lesson, *, check_helps: bool) -> Suggestion:
    """`check_helps` is whether it implies a check that would not have stopped more good calls than bad."""
    runs = counted(lesson.support, "run")
    if lesson.from_tool and lesson.status != "active":
        return Suggestion(None, "its words came from a tool's output, so read its evidence before you trust it")
    if lesson.kind == "procedure" and lesson.support >= SETTLED_AT:
        return Suggestion("skill", f"it is a procedure that {runs} followed")
    if lesson.kind in ("recovery", "correction") and check_helps and lesson.support >= SETTLED_AT:
        return Suggestion("check", f"{runs} needed it, and the mistake can be told from the call")
    needed = SETTLED_AT if lesson.kind in ("procedure", "preference") else INSTRUCT_AT
    if lesson.support >= needed:
        return Suggestion("agents", f"{runs} bear it out, which is enough for a standing instruction")
    if lesson.approved_by:
        return Suggestion("agents", f"{lesson.approved_by} has approved it")
    return Suggestion(None, f"it rests on {runs}, and a lesson of its kind should have {needed}")


@dataclass(frozen=True)
class Planner:
    lesson: Lesson
    key: str  # names it in what is written: its entry's id, which outlasts a move, or else its ref
    project: Path
    into: Path | None
    person: str

    def check(self, check: Check) -> Promotion:
        if not check:
            mend = "say what to stop with --command, --tool, --word or --path"
            raise ClewError(f"no check can be derived from {self.lesson.ref}; {mend}")
        return Promotion(self.lesson, replace(vouched(self.lesson, self.person), check=check), adopts=True)

    def skill(self, traces: Traces) -> Promotion:
        lesson = vouched(self.lesson, self.person)
        if lesson.kind != "procedure":  # the commands in any other may be the very ones to avoid
            raise ClewError(f"only a procedure makes a skill, and {lesson.ref} is a {lesson.kind}; use --to agents")
        if not (commands := commands_of(lesson)):
            raise ClewError(f"{lesson.ref} gives no command; put each in backticks in its advice, or use --to agents")
        script, folders = script_of(commands, commands_run(traces, lesson)), self._folders()
        files = [file for folder in folders for file in with_skill(folder, lesson, self.key, script)]
        return self._writing(replace(lesson, skills=self._with(lesson.skills, folders)), files)

    def block(self) -> Promotion:
        lesson, paths = vouched(self.lesson, self.person), self._files()
        files = [with_block(path, lesson, self.key) for path in paths]
        return self._writing(replace(lesson, instructions=self._with(lesson.instructions, paths)), files)

    def removal(self, forms: Collection[Form]) -> Promotion:
        """The usual places are looked at too, since `clew undo` takes back the lesson's record and not the files."""
        lesson, files = self.lesson, []
        if "check" in forms:
            lesson = replace(lesson, check=None)
        if "skill" in forms:
            folders = self._placed(lesson.skills, self._folders())
            files += [file for folder in folders for file in without_skill(folder, self.key)]
            lesson = replace(lesson, skills=self._without(lesson.skills, folders))
        if "agents" in forms:
            paths = self._placed(lesson.instructions, self._files())
            files += [without_block(path, self.key) for path in paths if path.is_file()]
            lesson = replace(lesson, instructions=self._without(lesson.instructions, paths))
        return self._writing(lesson, files)

    def _folders(self) -> list[Path]:
        homes = [self.into] if self.into else [within(self.project, home) for home in usual_homes(self.project)]
        return [home / name_of(self.lesson) for home in homes]

    def _files(self) -> list[Path]:
        return [self.into or within(self.project, USUAL)]

    def _placed(self, names: Sequence[str], usual: list[Path]) -> list[Path]:
        return usual if self.into else list(dict.fromkeys([*(self.project / name for name in names), *usual]))

    def _with(self, names: Sequence[str], paths: list[Path]) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*names, *(recorded(path, self.project) for path in paths)]))

    def _without(self, names: Sequence[str], paths: list[Path]) -> tuple[str, ...]:
        return tuple(name for name in names if self.project / name not in paths)

    def _writing(self, after: Lesson, files: list[PromotedFile]) -> Promotion:
        changed = {file.path.resolve(): file for file in files if file.before != file.after}  # two may be linked
        return Promotion(self.lesson, after, tuple(changed.values()))
