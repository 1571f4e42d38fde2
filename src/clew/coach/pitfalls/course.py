"""Following one run's attempts: where it works, how it slips, and what puts that right."""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from clew.coach.latest import keep_latest
from clew.coach.pitfalls.fixes import PATIENCE, OpenSlip, change_in, fix_in, has_worked, opened, settings_of
from clew.coach.pitfalls.shapes import Shape, code_lines, folder_of, line_key, program_key, read_shape
from clew.coach.pitfalls.slips import Fix, Slip, read_slip
from clew.ledger.attempts import Attempt
from clew.ledger.results import ALARM
from clew.words import LINE_LIMIT

SCRIPTS_KEPT = 6  # the latest written; a script is mostly run at once
FOLDERS_KEPT = 50
TOOLS_KEPT = 3  # the latest, which may be what leads up to a slip


class Outcome(NamedTuple):
    attempt: Attempt
    shape: Shape
    slip: Slip | None
    fixed: list[Slip]  # earlier ones, now with their fixes, or known to have passed

    @property
    def sound_keys(self) -> list[str]:
        """Those that the action showed to be in order. A test that fails has still been found and started."""
        started = self.attempt.reason is None or (self.shape.shell and not self.slip)
        # A pipe or a fallback hides how the command before it ended.
        hidden = self.shape.is_guarded or any(one.then == "|" for one in self.shape.commands)
        return list(self.shape.keys) if started and not (hidden and _has_complaint(self)) else []


class Course(Struct):
    """It is small and can be stored, so that a run is taken up where it was left."""

    task: str = ""
    folders: dict[str, int] = {}  # how often each was worked in
    made: dict[str, None] = {}  # folders of the run's own, which say nothing of its project
    scripts: dict[str, str] = {}
    written_at: dict[str, str] = {}  # the ref of the step that wrote each
    waiting: list[OpenSlip] = []
    tools: dict[str, None] = {}  # the latest that were used, other than a shell
    failed: Slip | None = None  # the last action, if it failed in what looked like the course of work

    @property
    def project(self) -> str:
        return max(self.folders, key=self.folders.__getitem__, default="")

    def take(self, attempt: Attempt) -> Outcome:
        shape = read_shape(attempt.move, self.scripts)
        slip = read_slip(attempt, shape)
        if slip:
            leads = [tool for tool in self.tools if tool != slip.program and not shape.shell and not shape.paths]
            signs = slip.signs or tuple(map(program_key, leads))
            slip = replace(slip, task=self.task, signs=signs, sources=(attempt.move.item.ref, *self._writers(slip)))
        fixed = self._settle(attempt, shape, slip) + self._in_hindsight(attempt, shape, slip)
        if slip:
            self.waiting.append(opened(slip, shape))
        else:
            self._count_folders(shape)
        for file, text in shape.writes.items():
            keep_latest(self.scripts, file, text, SCRIPTS_KEPT)
            keep_latest(self.written_at, file, attempt.move.item.ref, SCRIPTS_KEPT)
        if not shape.shell:
            keep_latest(self.tools, shape.main.program, None, TOOLS_KEPT)
        return Outcome(attempt, shape, slip, fixed)

    def _writers(self, slip: Slip) -> list[str]:
        scripts = self.scripts.items() if slip.kind == "crashed" else ()
        return [self.written_at[file] for file, text in scripts if slip.keys[0] in map(line_key, code_lines(text))]

    def _settle(self, attempt: Attempt, shape: Shape, slip: Slip | None) -> list[Slip]:
        ref, worked, fixed = attempt.move.item.ref, has_worked(attempt), []
        sound = Outcome(attempt, shape, slip, []).sound_keys if self.waiting else []
        for one in self.waiting:
            one.age, one.next_ref = one.age + 1, one.next_ref or ref
            if not slip and (worked or shape.shell):
                one.change = change_in(shape, ref, one.slip) or one.change
            if not slip and (fix := fix_in(shape, ref, worked, one)):
                fixed.append(replace(one.slip, fix=fix, plain=fix.ref == one.next_ref))
                one.age = PATIENCE
            elif worked and one.slip.kind == "refused" and one.slip.keys[0] in sound:
                fixed.append(replace(one.slip, passed=True))
                one.age = PATIENCE
        self.waiting = [one for one in self.waiting if one.age < PATIENCE]
        return fixed

    def _in_hindsight(self, attempt: Attempt, shape: Shape, slip: Slip | None) -> list[Slip]:
        """A failure was a slip after all, if nothing but a setting made the same command work."""
        last, ref, self.failed = self.failed, attempt.move.item.ref, None
        if attempt.reason and shape.shell and not slip:
            line, keys = attempt.reason, (shape.whole,)
            self.failed = Slip("refused", attempt.result.ref, shape.text, shape.main.program, line, line, keys)
            self.failed = replace(self.failed, task=self.task, sources=(ref,))
        if last and has_worked(attempt) and settings_of(shape.text) and shape.text.endswith(f" {last.action}"):
            return [replace(last, fix=Fix(shape.text, ref, shape.main.program), plain=True)]
        return []

    def _count_folders(self, shape: Shape) -> None:
        for word in (word for one in shape.commands if one.program == "mkdir" for word in one.words):
            if (folder := folder_of(f"{word}/")) and folder not in self.folders:
                keep_latest(self.made, folder, None, FOLDERS_KEPT)
        for folder in dict.fromkeys(filter(None, map(folder_of, shape.paths))):
            if folder in self.made:
                continue
            if folder in self.folders or len(self.folders) < FOLDERS_KEPT:
                self.folders[folder] = self.folders.get(folder, 0) + 1


def _has_complaint(outcome: Outcome) -> bool:
    return ALARM.search(outcome.attempt.result.text[:LINE_LIMIT]) is not None
