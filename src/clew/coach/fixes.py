"""Follow one run's attempts, and pair each slip with what fixed it."""

import re
from fnmatch import fnmatch
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from clew.bounded import keep_latest
from clew.coach.shapes import (
    FILE_TOOLS,
    Shape,
    code_lines,
    folder_of,
    line_key,
    program_key,
    read_shape,
    short_words,
    what_runs,
)
from clew.coach.slips import Fix, Slip, read_slip
from clew.ledger.reading import Attempt
from clew.ledger.results import ALARM, ENDS_READ
from clew.words import LINE_LIMIT, clip, squeeze

PATIENCE = 6  # actions after a slip; what works later than that is other work
_NONE_RAN = re.compile(r"\b(?:0 (?:passed|passing|tests|examples)|no tests? (?:ran|found|files|to run))\b", re.I)
_SOME_RAN = re.compile(r"\b[1-9]\d* (?:passed|passing)\b|^ok\s", re.MULTILINE)
_SETTINGS = re.compile(r"(?:export )?((?:[A-Z_][A-Z\d_]*=[\w.,:-]+ )+)")
_SUFFIX = re.compile(r"\.[a-z]{1,4}$")  # `a.py` is not another try at `a.json`
_STEM = re.compile(r"([\w-]+)(?:\.\w{1,4})?/?$")


class OpenSlip(Struct):
    """A slip that is not yet put right."""

    slip: Slip
    aims: list[str]  # what the action was to work on
    arguments: list[tuple[str, str]]
    change: Fix | None = None  # the latest since that bears on it
    age: int = 0
    next_ref: str = ""  # of the action that came next


def opened(slip: Slip, shape: Shape) -> OpenSlip:
    blamed = next((one for one in reversed(shape.commands) if one.program == slip.program), shape.main)
    words = [word for word in short_words(blamed) if word[0] != "-" and word != what_runs(blamed)]
    aims = [found[1] for word in words if (found := _STEM.search(word))]
    return OpenSlip(slip, aims, [(name, clip(value, LINE_LIMIT)) for name, value in shape.arguments])


def has_worked(attempt: Attempt) -> bool:
    """A test runner that is given a wrong name may find nothing to run, and call that a success."""
    ending = attempt.result.text[-ENDS_READ:]
    return attempt.reason is None and not (_NONE_RAN.search(ending) and not _SOME_RAN.search(ending))


def settings_of(action: str) -> str:
    """The environment variables that a command opens with."""
    return found[1].strip() if (found := _SETTINGS.match(action)) else ""


def bears_on(shape: Shape, slip: Slip) -> bool:
    """Whether an action may have removed a slip's cause."""
    if shape.enters:
        return True
    if slip.kind == "rejected":  # a tool may want a file read first, a booking cancelled, or a login
        other = shape.main.program != slip.program and not shape.is_inquiry
        return other or shape.action.changes or any(path in slip.action for path in shape.paths)
    if not slip.culprit:
        return not shape.is_inquiry
    if shape.subcommand and shape.main.program == slip.program and not slip.never_started:
        return shape.subcommand not in slip.action.split() and not shape.is_inquiry  # a pull, after a push
    culprit = slip.culprit.removeprefix("./")
    return any(culprit in path or fnmatch(culprit, path.removeprefix("./")) for path in shape.makes)


def change_in(shape: Shape, ref: str, slip: Slip) -> Fix | None:
    """The part of an action that may have removed a slip's cause."""
    if not bears_on(shape, slip) or (slip.kind == "rejected" and shape.main.program == slip.program and shape.paths):
        return None
    parts = [one for one in shape.commands if slip.culprit and slip.culprit in one.text and one.program != slip.program]
    if not shape.shell or shape.enters or not parts:
        return Fix(shape.text, ref, shape.commands[0].program, prepares=True)
    return Fix(clip(" && ".join(one.text for one in parts), LINE_LIMIT), ref, parts[0].program, prepares=True)


def fix_in(shape: Shape, ref: str, worked: bool, waiting: OpenSlip) -> Fix | None:
    """The fix, if this action, which did not slip, is another try at what the open one was for."""
    slip, main = waiting.slip, shape.main
    if slip.kind == "rejected":
        return _new_arguments(shape, ref, waiting) if worked and main.program == slip.program else None
    if slip.keys and slip.keys[0] in shape.keys:
        return waiting.change  # without one, nothing shows why it went better
    if not worked or not shape.shell or slip.kind == "crashed":
        return None
    if not slip.culprit and slip.kind == "refused" and any(one.then == "|" for one in shape.commands):
        return None  # the pipe may hide the same error
    if (main.program in FILE_TOOLS or slip.program in FILE_TOOLS or main.program == "git") and (
        main.program != slip.program
    ):
        return None
    alike = (word for word in main.words if all(suffix in slip.action for suffix in _SUFFIX.findall(word)))
    parts = {part for word in alike for part in re.split(r"[^\w-]+", word)}
    again = not parts.isdisjoint(waiting.aims) if waiting.aims else slip.program.rstrip("0123456789") in main.text
    return Fix(shape.text, ref, main.program) if again else None


def _new_arguments(shape: Shape, ref: str, waiting: OpenSlip) -> Fix | None:
    """They are given by name alone: the values were another task's, and must not be copied."""
    old, new = set(waiting.arguments), {(name, clip(value, LINE_LIMIT)) for name, value in shape.arguments}
    if old == new:
        return waiting.change
    if shape.paths:
        return _on_file(shape, ref, waiting, _difference(old, new))
    if waiting.slip.culprit in shape.main.words or (len(new) > 1 and old.isdisjoint(new)):
        return None  # a change elsewhere, or another call altogether
    return Fix(clip(f"{shape.main.program} {_difference(old, new)}", LINE_LIMIT), ref, shape.main.program)


def _difference(old: set[tuple[str, str]], new: set[tuple[str, str]]) -> str:
    before, now = {name for name, _ in old}, {name for name, _ in new}
    changes = {
        "with": now - before,
        "without": before - now,
        "with another": {name for name, _ in new ^ old} & before & now,
    }
    return squeeze("; ".join(f"{how} {', '.join(sorted(names))}" for how, names in changes.items() if names))


def _on_file(shape: Shape, ref: str, waiting: OpenSlip, difference: str) -> Fix | None:
    """The same file, after a look at it; or one that differs only in its suffix. Any other file is other work."""
    path, change, tried = shape.paths[0], waiting.change, [value for _, value in waiting.arguments]
    if path in tried:
        return replace(change, then=clip(difference, LINE_LIMIT)) if change and path in change.text else None
    is_kin = any(_SUFFIX.sub("", value) == _SUFFIX.sub("", path) for value in tried)
    return Fix(shape.text, ref, shape.main.program) if is_kin else None


SCRIPTS_KEPT = 6  # the latest written; a script is mostly run at once
FOLDERS_KEPT = 50
TOOLS_KEPT = 3  # the latest, which may be what leads up to a slip


class SlipFinding(NamedTuple):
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

    def take(self, attempt: Attempt) -> SlipFinding:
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
        return SlipFinding(attempt, shape, slip, fixed)

    def _writers(self, slip: Slip) -> list[str]:
        scripts = self.scripts.items() if slip.kind == "crashed" else ()
        return [self.written_at[file] for file, text in scripts if slip.keys[0] in map(line_key, code_lines(text))]

    def _settle(self, attempt: Attempt, shape: Shape, slip: Slip | None) -> list[Slip]:
        ref, worked, fixed = attempt.move.item.ref, has_worked(attempt), []
        sound = SlipFinding(attempt, shape, slip, []).sound_keys if self.waiting else []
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


def _has_complaint(outcome: SlipFinding) -> bool:
    return ALARM.search(outcome.attempt.result.text[:LINE_LIMIT]) is not None
