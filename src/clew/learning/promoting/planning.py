"""What each form of promotion writes, and what taking it back removes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from clew.errors import ClewError
from clew.learning.promoting import instructions, skills
from clew.learning.promoting.procedure import commands_of, commands_run
from clew.learning.promoting.promotion import File, Form, Promotion, recorded, vouched, within
from clew.learning.promoting.scripting import script_of
from clew.lessons.check import Check
from clew.lessons.lesson import Lesson
from clew.trace.traces import Traces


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
        files = [file for folder in folders for file in skills.with_skill(folder, lesson, self.key, script)]
        return self._writing(replace(lesson, skills=self._with(lesson.skills, folders)), files)

    def block(self) -> Promotion:
        lesson, paths = vouched(self.lesson, self.person), self._files()
        files = [instructions.with_block(path, lesson, self.key) for path in paths]
        return self._writing(replace(lesson, instructions=self._with(lesson.instructions, paths)), files)

    def removal(self, forms: Collection[Form]) -> Promotion:
        """The usual places are looked at too, since `clew undo` takes back the lesson's record and not the files."""
        lesson, files = self.lesson, []
        if "check" in forms:
            lesson = replace(lesson, check=None)
        if "skill" in forms:
            folders = self._placed(lesson.skills, self._folders())
            files += [file for folder in folders for file in skills.without_skill(folder, self.key)]
            lesson = replace(lesson, skills=self._without(lesson.skills, folders))
        if "agents" in forms:
            paths = self._placed(lesson.instructions, self._files())
            files += [instructions.without_block(path, self.key) for path in paths if path.is_file()]
            lesson = replace(lesson, instructions=self._without(lesson.instructions, paths))
        return self._writing(lesson, files)

    def _folders(self) -> list[Path]:
        homes = [self.into] if self.into else [within(self.project, home) for home in skills.usual_homes(self.project)]
        return [home / skills.name_of(self.lesson) for home in homes]

    def _files(self) -> list[Path]:
        return [self.into or within(self.project, instructions.USUAL)]

    def _placed(self, names: Sequence[str], usual: list[Path]) -> list[Path]:
        return usual if self.into else list(dict.fromkeys([*(self.project / name for name in names), *usual]))

    def _with(self, names: Sequence[str], paths: list[Path]) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*names, *(recorded(path, self.project) for path in paths)]))

    def _without(self, names: Sequence[str], paths: list[Path]) -> tuple[str, ...]:
        return tuple(name for name in names if self.project / name not in paths)

    def _writing(self, after: Lesson, files: list[File]) -> Promotion:
        changed = {file.path.resolve(): file for file in files if file.before != file.after}  # two may be linked
        return Promotion(self.lesson, after, tuple(changed.values()))
