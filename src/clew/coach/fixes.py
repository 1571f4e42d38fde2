"""Follow one run's attempts: where it works, how it slips, and what fixes each slip."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from clew.coach.slips import QUOTED_NAME, Fix, Slip, keys_of, read_slip, short_words, started
from clew.ledger.calls import Action
from clew.ledger.reading import Attempt
from clew.ledger.results import ALARM, ran_no_tests
from clew.ledger.shell import FILE_TOOLS
from clew.words import LINE_LIMIT, clip, squeeze

PATIENCE = 6  # actions after a slip; what works later than that is other work
SCRIPTS_KEPT = 6  # the latest written; a script is mostly run at once
LINES_READ = 80  # of the scripts that an action runs; what keeps one from starting is near its top
FOLDERS_KEPT = 50
_SETTINGS = re.compile(r"(?:export )?((?:[A-Z_][A-Z\d_]*=[\w.,:-]+ )+)")
_SUFFIX = re.compile(r"\.[a-z]{1,4}$")  # `a.py` is not another try at `a.json`
_STEM = re.compile(r"([\w-]+)(?:\.\w{1,4})?/?$")
_HOME = re.compile(r"^(?:/(?:Users|home)/[^/]+|/root|~)(?=/)")
_IN_ANY_PROJECT = re.compile(r"(?:tests?|testing|docs?|bin|\..*|.)/|/(?:tmp|usr|opt|dev|etc|var|bin)/")


@dataclass(frozen=True)
class SlipFinding:
    """What one attempt shows."""

    attempt: Attempt
    code: list[str]  # lines of the scripts that it runs, where the run wrote those
    keys: dict[str, None]
    slip: Slip | None
    fixed: list[Slip]  # earlier ones, now with their fixes, or known to have passed

    @property
    def action(self) -> Action:
        return self.attempt.action

    @property
    def sound_keys(self) -> list[str]:
        """Return the keys that proved to be in order. A test that fails has still been found and started."""
        action, outcome = self.action, self.attempt.outcome
        has_started = outcome.worked or (action.commands and not self.slip and outcome.status != "refused")
        # A pipe or a fallback hides how the command before it ended.
        hidden = action.guarded or any(one.then == "|" for one in action.commands)
        return (
            list(self.keys) if has_started and not (hidden and ALARM.search(self.attempt.output[:LINE_LIMIT])) else []
        )

    @property
    def signs(self) -> set[str]:
        """Return what it shows of the actions to come: its tools and files, and the lines and names that it writes."""
        lines = [line for text in written(self.action).values() for line in _code_lines(text)[:LINES_READ]]
        names = (f"name {name}" for line in lines for name in QUOTED_NAME.findall(line))
        paths = (f"path {posixpath.normpath(path)}" for path in self.action.paths)
        return {*self.keys, *paths, *names, *(f"line {line}" for line in lines)}


class OpenSlip(Struct):
    """A slip that is not yet fixed."""

    slip: Slip
    aims: list[str]  # what the action was to work on
    arguments: list[tuple[str, str]]
    change: Fix | None = None  # the latest since that bears on it
    age: int = 0
    next_ref: str = ""  # of the action that came next


class Course(Struct):
    """What is needed to read a run's next attempt. It can be stored, so that a run is taken up where it was left."""

    task: str = ""
    folders: dict[str, int] = {}  # how often each was worked in
    made: list[str] = []  # folders of the run's own, which say nothing of its project
    scripts: dict[str, tuple[str, str]] = {}  # by file, its text and the ref of the step that wrote it
    waiting: list[OpenSlip] = []
    failed: Slip | None = None  # the last action, if it failed in what looked like the course of work

    @property
    def project(self) -> str:
        return max(self.folders, key=self.folders.__getitem__, default="")

    def code_of(self, action: Action) -> list[str]:
        """Return the first lines of the scripts that an action runs, where the run wrote those."""
        scripts = {file: text for file, (text, _) in self.scripts.items()} | written(action)
        return list(islice(_code(action, scripts), LINES_READ))

    def take(self, attempt: Attempt) -> SlipFinding:
        action, code = attempt.action, self.code_of(attempt.action)
        if slip := read_slip(attempt, code):
            slip = self._placed(slip, attempt)
        found = SlipFinding(attempt, code, keys_of(action, code), slip, [])
        found.fixed.extend([*self._settle(found), *self._in_hindsight(found)])
        if slip:
            self.waiting.append(_opened(slip, action))
        else:
            self._count_folders(action)
        if new := {file: (text, attempt.ref) for file, text in written(action).items()}:
            kept = [(file, script) for file, script in self.scripts.items() if file not in new]
            self.scripts = dict([*kept, *new.items()][-SCRIPTS_KEPT:])
        return found

    def _placed(self, slip: Slip, attempt: Attempt) -> Slip:
        """Return a slip with its task, and the steps that it rests on."""
        scripts = self.scripts.values() if slip.kind == "crashed" else ()
        writers = [ref for text, ref in scripts if slip.keys[0].removeprefix("line ") in _code_lines(text)]
        return replace(slip, task=self.task, sources=(attempt.ref, *writers))

    def _settle(self, found: SlipFinding) -> Iterator[Slip]:
        """Yield the open slips that an attempt fixes, or shows to have passed."""
        waiting, self.waiting = self.waiting, []
        worked = bool(waiting) and has_worked(found.attempt)
        for one in waiting:
            one.age, one.next_ref = one.age + 1, one.next_ref or found.attempt.ref
            if not found.slip and (worked or found.action.commands):
                one.change = _change_in(found.attempt, one.slip) or one.change
            if not found.slip and (fix := _fix_in(found, worked, one)):
                yield replace(one.slip, fix=fix, plain=fix.ref == one.next_ref)
            elif worked and one.slip.kind == "refused" and one.slip.keys[0] in found.sound_keys:
                yield replace(one.slip, passed=True)
            elif one.age < PATIENCE:
                self.waiting.append(one)

    def _in_hindsight(self, found: SlipFinding) -> Iterator[Slip]:
        """Yield the last failure as a slip after all, if nothing but a setting made the same command work."""
        attempt, action, line = found.attempt, found.action, found.attempt.outcome.reason
        last, self.failed = self.failed, None
        if line and action.commands and not found.slip:
            slip = Slip("refused", attempt.result.ref, action.text, action.main.program, line, line, (*found.keys,)[:1])
            self.failed = replace(slip, task=self.task, sources=(attempt.ref,))
        if last and settings_of(action.text) and action.text.endswith(f" {last.action}") and has_worked(attempt):
            yield replace(last, fix=Fix(action.text, attempt.ref, action.main.program), plain=True)

    def _count_folders(self, action: Action) -> None:
        made = (_project_folder(f"{folder}/") for folder in action.folders)
        self.made = [*self.made, *(one for one in made if one and one not in self.folders)][-FOLDERS_KEPT:]
        for folder in dict.fromkeys(filter(None, map(_project_folder, action.paths))):
            if folder not in self.made and (folder in self.folders or len(self.folders) < FOLDERS_KEPT):
                self.folders[folder] = self.folders.get(folder, 0) + 1


def written(action: Action) -> dict[str, str]:
    """Return the files that an action puts text into, each with that text if the call holds it."""
    if action.commands:
        return {posixpath.normpath(file): one.body for one in action.commands for file in one.outputs}
    return {posixpath.normpath(file): action.added for file in (*action.edits, *action.writes)}


def has_worked(attempt: Attempt) -> bool:
    return attempt.outcome.worked and not ran_no_tests(attempt.output)


def settings_of(action: str) -> str:
    """Return the environment variables that a command opens with."""
    return found[1].strip() if (found := _SETTINGS.match(action)) else ""


def bears_on(action: Action, slip: Slip) -> bool:
    """Return whether an action may have removed a slip's cause."""
    main = action.main
    if action.enters:
        return True
    if slip.kind == "rejected":  # a tool may want a file read first, or a login
        other = main.program != slip.program and not action.looks
        return other or action.changes or any(path in slip.action for path in action.paths)
    if not slip.culprit:
        return not action.looks
    if main.subcommand and main.program == slip.program and not slip.never_started:
        return main.subcommand not in slip.action.split() and not action.looks  # a pull, after a push
    altered = [word for one in action.commands if one.is_a("alters") for word in one.operands]
    made, culprit = (*action.edits, *action.writes, *action.folders, *altered), slip.culprit.removeprefix("./")
    return any(culprit.rstrip("/") in path or fnmatch(culprit, path.removeprefix("./")) for path in made)


def _opened(slip: Slip, action: Action) -> OpenSlip:
    blamed = next((one for one in reversed(action.commands) if one.program == slip.program), action.main)
    words = [word for word in short_words(blamed) if word[0] != "-" and word != started(blamed)]
    return OpenSlip(slip, [found[1] for word in words if (found := _STEM.search(word))], _arguments(action))


def _arguments(action: Action) -> list[tuple[str, str]]:
    return [] if action.commands else [(name, clip(value, LINE_LIMIT)) for name, value in action.arguments]


def _change_in(attempt: Attempt, slip: Slip) -> Fix | None:
    """Return the part of an action that may have removed a slip's cause."""
    action = attempt.action
    if not bears_on(action, slip) or (slip.kind == "rejected" and action.main.program == slip.program and action.paths):
        return None
    parts = [
        one for one in action.commands if slip.culprit and slip.culprit in one.text and one.program != slip.program
    ]
    if action.enters or not parts:
        return Fix(action.text, attempt.ref, (*action.commands, action.main)[0].program, prepares=True)
    return Fix(clip(" && ".join(one.text for one in parts), LINE_LIMIT), attempt.ref, parts[0].program, prepares=True)


def _fix_in(found: SlipFinding, worked: bool, waiting: OpenSlip) -> Fix | None:
    """Return the fix, if this action, which did not slip, is another try at what the open one was for."""
    slip, action, main = waiting.slip, found.action, found.action.main
    if slip.kind == "rejected":
        return _new_arguments(found.attempt, waiting) if worked and main.program == slip.program else None
    if slip.keys and slip.keys[0] in found.keys:
        return waiting.change  # without one, nothing shows why it went better
    if not worked or not action.commands or slip.kind == "crashed":
        return None
    if not slip.culprit and slip.kind == "refused" and any(one.then == "|" for one in action.commands):
        return None  # the pipe may hide the same error
    if main.program != slip.program and (main.program in (*FILE_TOOLS, "git") or slip.program in FILE_TOOLS):
        return None
    alike = (word for word in main.words if all(suffix in slip.action for suffix in _SUFFIX.findall(word)))
    parts = {part for word in alike for part in re.split(r"[^\w-]+", word)}
    again = not parts.isdisjoint(waiting.aims) if waiting.aims else slip.program.rstrip("0123456789") in main.text
    return Fix(action.text, found.attempt.ref, main.program) if again else None


def _new_arguments(attempt: Attempt, waiting: OpenSlip) -> Fix | None:
    """Return how a rejected call was made to work. Arguments go by name alone: their values were another task's."""
    action, tool, change = attempt.action, attempt.action.main.program, waiting.change
    old, new = set(waiting.arguments), set(_arguments(action))
    if old == new:
        return change
    if action.paths:  # the same file, after a look at it; or one with another suffix. Any other file is other work.
        path, tried = action.paths[0], [value for _, value in old]
        if path in tried:
            return replace(change, then=_difference(old, new)) if change and path in change.text else None
        is_kin = any(_SUFFIX.sub("", value) == _SUFFIX.sub("", path) for value in tried)
        return Fix(action.text, attempt.ref, tool) if is_kin else None
    if waiting.slip.culprit in action.main.words or (len(new) > 1 and old.isdisjoint(new)):
        return None  # a change elsewhere, or another call altogether
    return Fix(clip(f"{tool} {_difference(old, new)}", LINE_LIMIT), attempt.ref, tool)


def _difference(old: set[tuple[str, str]], new: set[tuple[str, str]]) -> str:
    before, now, changed = ({name for name, _ in arguments} for arguments in (old, new, old ^ new))
    changes = {"with": now - before, "without": before - now, "with another": changed & before & now}
    told = "; ".join(f"{how} {', '.join(sorted(names))}" for how, names in changes.items() if names)
    return clip(squeeze(told), LINE_LIMIT)


def _code(action: Action, scripts: dict[str, str]) -> Iterator[str]:
    for one in action.commands:
        if one.program not in FILE_TOOLS and one.program not in ("git", "tee"):
            named = (scripts.get(posixpath.normpath(word), "") for word in (one.program, *one.words))
            inline = one.words[1:2] if one.words[:1] in (("-c",), ("-e",)) else ()
            for text in (one.body, *inline, *named):
                yield from _code_lines(text)


def _code_lines(text: str) -> list[str]:
    return [clip(line, LINE_LIMIT) for line in map(str.strip, text.splitlines()) if line and line[0] != "#"]


def _project_folder(path: str) -> str | None:
    """Return the folder that tells which project a path is in: its first, or for an absolute one its second."""
    path = _HOME.sub("", path.removeprefix("./"))
    folders = path.split("/")[2 if path.startswith("/") else 0 : -1]
    return folders[0] if folders and not _IN_ANY_PROJECT.match(path) else None
