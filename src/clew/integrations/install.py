"""Clew in one agent's settings: what installing or uninstalling would change, and whether an install still works."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import unified_diff
from pathlib import Path

import msgspec

from clew.decoding import ANSI, decoded, load_json
from clew.errors import ClewError
from clew.formats.transcripts.files import NoTranscript, read_recordings
from clew.integrations.agents import AGENTS
from clew.integrations.agents.agent import Agent
from clew.integrations.agents.json_text import Keys
from clew.integrations.agents.settings import NAME, GitExclusion, SettingsFile
from clew.store.git import listed, repository_of
from clew.store.interfaces import Diagnosis, fault, ok, warning
from clew.store.project import FOLDER, holds_home, project_of
from clew.store.records import FORMAT
from clew.store.secrets.masking import mask
from clew.store.store import Store
from clew.upkeep.file_changes import FileChange, read

SCRIPT_HEAD = 2000  # bytes of a script, in which its interpreter is named
_INTERPRETER = re.compile(rb"#!/bin/sh\n'''exec' ['\"]?(/.+?)['\"]? \"\$0\"|#! ?(/\S+)")  # the first is for long paths


class FoundEmpty(msgspec.Struct, omit_defaults=True):
    """What was there and empty before an install. Uninstalling removes what it leaves empty, except for this."""

    paths: list[str] = []  # files and folders
    keys: dict[str, list[Keys]] = {}  # objects and lists, by file


class Installation:
    """For one project or, if that is None, for all of the user's. It only plans changes, and writes nothing."""

    def __init__(self, agent: Agent, project: Path | None) -> None:
        self.agent, self.project = agent, project
        self.files = agent.settings_files(project)  # the first holds the hooks
        self._inside = [
            f"{one.path.parent.name}/{one.path.name}" for one in self.files if one.path.parent.parent == project
        ]
        if project and (repository := repository_of(project)):  # those files hold a path of this machine
            exclusions = [GitExclusion(f"**/{name}") for name in self._inside]
            self.files.append(SettingsFile(repository.git / "info" / "exclude", exclusions))
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        place = hashlib.blake2b(os.fsencode(self.files[0].path), digest_size=8).hexdigest()
        self._receipt = state / "clew" / f"{agent.name}-{place}.json"

    def exists(self) -> bool:
        with suppress(ClewError), _editing(self.files[0]) as (_, text):
            return bool(self.files[0].settings[0].shown(text))
        return False

    def install(self) -> list[FileChange]:
        changes, found = [], self._found_empty()
        for file in self.files:
            with _editing(file) as (before, text):
                edited, name = text, str(file.path)
                for setting in file.settings:
                    edited = setting.put(edited)
                if edited == text:
                    continue
                nearest = next(folder for folder in file.path.parents if folder.exists())
                changes.append(_change(file, before, text, edited, nearest))
                if before is not None and not text.strip():
                    found.paths.append(name)
                if not any(nearest.iterdir()):
                    found.paths.append(str(nearest))
                if empty := [keys for setting in file.settings for keys in setting.found_empty(text)]:
                    found.keys[name] = list(dict.fromkeys([*found.keys.get(name, ()), *empty]))
        found.paths = sorted(set(found.paths) - {str(self.project), str(Path.home())})
        if self.project and not is_root(self.project):  # outside a repository, a store tells hooks that it is a project
            line = f"format = {FORMAT}"
            changes.append(
                FileChange(self.project / FOLDER / "clew.toml", None, f"{line}\n".encode(), [f"+{line}"], self.project)
            )
        return changes + self._receipt_change(found)

    def uninstall(self) -> list[FileChange]:
        changes, found = [], self._found_empty()
        staying = {self.project, Path.home(), *map(Path, found.paths)}
        for file in self.files:
            with _editing(file) as (before, text):
                edited, kept = text, found.keys.get(str(file.path), [])
                if file.path.is_symlink() and file.path not in staying:  # deleting its file would leave it dangling
                    staying.add(file.path)
                    kept.append(())
                for setting in reversed(file.settings):
                    edited = setting.remove(edited, kept)
                if edited != text:
                    stays = next((folder for folder in file.path.parents if folder in staying), file.path.parent.parent)
                    change = _change(file, before, text, edited, stays)
                    changes.append(change if edited or file.path in staying else change._replace(after=None))
        return changes + self._receipt_change(FoundEmpty())

    def next_steps(self) -> list[str]:
        """List what the person must do after installing."""
        project = self.project
        steps = [f"Start {self.agent.title} again{f' in {project}' if project else ''}; `/mcp` should list {NAME}."]
        steps += self.agent.approvals(project)
        if not project:
            steps.append(f"Hooks record in any git repository. In another folder, run `mkdir {FOLDER}` first.")
        elif tracked := listed(project, "--cached", "--", *self._inside):
            names = " and ".join(tracked)
            steps.append(f"Git tracks {names}, which now has a path of this machine. Do not commit it, or use --user.")
        return steps

    def check(self) -> Iterator[Diagnosis | None]:
        """Check each program that the settings name, without running it. None stands for one that is in order."""
        again = f"run `clew install {self.agent.name}{'' if self.project else ' --user'}` again"
        for file in self.files:
            text = ""
            try:
                text = _text_in(read(file.path))
                programs = [program for setting in file.settings for program in setting.programs(text)]
            except (ValueError, OSError):
                if NAME in text:  # any other file is the agent's own business
                    yield warning(
                        "agent-settings", file.path, f"it cannot be read as {self.agent.title}'s settings", "fix it"
                    )
                continue
            for words, program in programs:
                problem = _why_not_runnable(Path(program))
                yield fault("install-gone", file.path, f"{words} {program}, {problem}", again) if problem else None

    def _found_empty(self) -> FoundEmpty:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self._receipt.read_bytes(), type=FoundEmpty)
        return FoundEmpty()

    def _receipt_change(self, found: FoundEmpty) -> list[FileChange]:
        before, after = read(self._receipt), None if found == FoundEmpty() else msgspec.json.encode(found)
        diff = [f"{'+' if after else '-'}(which settings were there but empty, so that uninstalling leaves them)"]
        stays = Path.home() if Path.home() in self._receipt.parents else self._receipt.parents[1]
        return [] if before == after else [FileChange(self._receipt, before, after, diff, stays)]


def check_installs(_: Store) -> Iterator[Diagnosis]:
    """Check every agent's settings, for this project and for the user."""
    working = []
    for agent in AGENTS.values():
        for project in dict.fromkeys((current_project(), None)):
            found = list(Installation(agent, project).check())
            yield from dict.fromkeys(filter(None, found))
            if found and not any(found):
                working.append(f"{agent.title} ({'this project' if project else 'all projects'})")
    if working:
        yield ok("installs", ", ".join(working))


def current_project() -> Path | None:
    """Return the nearest repository or folder with a store, else the current folder. The home folder is no project."""
    found = (Path(project_of(str(Path.cwd())) or Path.cwd()), Path.cwd())
    return next((folder for folder in found if not holds_home(str(folder))), None)


def is_root(folder: Path) -> bool:
    return project_of(str(folder)) == str(folder)


def has_messages(transcript: Path) -> bool:
    """Return False if the agent was only opened and closed. A broken transcript is left to the import to report."""
    try:
        return next(read_recordings(transcript, lambda _: None), None) is not None
    except ClewError as error:
        return not isinstance(error, NoTranscript)


@contextmanager
def _editing(file: SettingsFile) -> Iterator[tuple[bytes | None, str]]:
    """Yield a file's bytes and text, and explain any failure to read or edit it."""
    try:
        text = _text_in(data := read(file.path))
        if file.strict and text.strip():
            load_json(text)
        yield data, text
    except (ValueError, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise ClewError(f"cannot edit {file.path}: {reason}; fix it and try again. Nothing was changed") from None


def _text_in(data: bytes | None) -> str:
    found = decoded(data or b"")
    if found.lossy or found.encoding == ANSI:  # the agent could not read it either
        raise ValueError("some of it is not Unicode")
    return found.text


def _change(file: SettingsFile, before: bytes | None, text: str, edited: str, stays: Path) -> FileChange:
    # The diff is of Clew's own settings and not of the file's lines, which may hold other servers' keys.
    old, new = ([mask(line) for setting in file.settings for line in setting.shown(one)] for one in (text, edited))
    diff = [line for line in list(unified_diff(old, new, n=0, lineterm=""))[2:] if line[0] != "@"]
    was = decoded(before or b"")
    return FileChange(file.path, before, was.mark + edited.encode(was.encoding), diff, stays)


def _why_not_runnable(program: Path) -> str:
    if not program.is_absolute():  # a bare name is looked up on the agent's PATH, which may not be this one
        return ""
    if not os.path.exists(program):  # noqa: PTH110 - it never raises
        return "which has gone"
    if not os.access(program, os.X_OK):
        return "which may not be run"
    with suppress(OSError), program.open("rb") as file:
        if (named := _INTERPRETER.match(file.read(SCRIPT_HEAD))) and not Path(
            os.fsdecode(named[1] or named[2])
        ).exists():
            return "whose Python has gone"
    return ""
