"""The files that a run has removed, or was told do not exist."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from clew.bounded import keep_latest
from clew.coach.fixes import SlipFinding
from clew.coach.shapes import FILE_TOOLS, READERS, Shape, is_path
from clew.coach.slips import Slip, mentions
from clew.ledger.shell import Command

FILES_KEPT = 200
_PATTERN_FIRST = {"grep", "rg", "sed"}
_INTERPRETERS = ("python", "node", "bash", "sh", "ruby", "perl", "pytest")


class Absence(NamedTuple):
    path: str
    ref: str
    call: str  # the ref of the call, whose result `ref` is
    line: str = ""  # the error that told of it; empty if the run removed it
    in_passing: bool = False  # it was removed by a command that failed over another file


class Missing:
    def __init__(self) -> None:
        self._gone: dict[str, Absence] = {}
        self._written: dict[str, None] = {}
        self._in_background = False  # a job that may make a file at any time

    def needed_by(self, shape: Shape) -> Absence | None:
        """The first file that the action needs, that is not there, and that it does not make itself."""
        if shape.is_guarded or not self._gone:
            return None
        for command, here in _located(shape):
            # A removal that the script goes on past does not make the call fail.
            harmless = command.program == "rm" and command.then != "&&" and command is not shape.commands[-1]
            for path in () if harmless else _needs(command, here):
                if (absence := self._gone.get(path)) and path not in shape.writes:
                    return absence
            if not _only_uses_files(command):
                break
        return None

    def take(self, outcome: SlipFinding) -> None:
        shape, slip, ref = outcome.shape, outcome.slip, outcome.attempt.result.ref
        call = outcome.attempt.move.item.ref
        self._forget_what_may_be_made(shape, worked=outcome.attempt.reason is None)
        self._in_background |= any(one.then == "&" for one in shape.commands) or any(
            "background" in name and value == "true" for name, value in shape.arguments
        )
        for command, here in _located(shape) if shape.shell and not shape.is_guarded else ():
            failed_here = slip is not None and slip.program == command.program
            if command.program == "rm" and (outcome.attempt.reason is None or failed_here):
                said = outcome.attempt.result.text
                for word in _operands(command):
                    if not mentions(said, word):
                        self._note(Absence(_resolved(here, word), ref, call, in_passing=failed_here))
            if failed_here and slip and slip.culprit and not self._in_background:
                path = _resolved(here, slip.culprit)
                if path in _needs(command, here) and is_path(slip.culprit) and _says_absent(slip.line):
                    self._note(Absence(path, ref, call, slip.line))
            if failed_here:
                break
        if slip and not shape.shell and shape.only_looks and _says_absent(slip.line) and not self._in_background:
            self._note(Absence(_resolved("", shape.paths[0]), ref, call, slip.line))

    def clear(self) -> None:
        self._gone.clear()

    @staticmethod
    def concerns(slip: Slip) -> bool:
        """Whether a slip was over a missing file, so that it stands only as long as the file is known to be gone."""
        return _says_absent(slip.line) and (is_path(slip.culprit) or slip.program in FILE_TOOLS)

    def removed_in_passing(self, slip: Slip) -> list[str]:
        gone = [one.path for one in self._gone.values() if one.ref == slip.ref and one.in_passing]
        return gone if _says_absent(slip.line) else []

    def _note(self, absence: Absence) -> None:
        keep_latest(self._gone, absence.path, absence, FILES_KEPT)

    def _forget_what_may_be_made(self, shape: Shape, *, worked: bool) -> None:
        """A program may make any file, but hardly one that the agent wrote for itself and does not name."""
        for file in shape.writes:
            keep_latest(self._written, file, None, FILES_KEPT)
        if shape.only_looks and not worked:
            return
        passive = shape.only_looks or (shape.shell and all(map(_only_uses_files, shape.commands)))
        moved = shape.commands[0].program == "cd" and worked and len(shape.commands) == 1
        named = [*shape.writes, *shape.code, *(one.text for one in shape.commands if one.program not in FILE_TOOLS)]
        for path in list(self._gone):
            name = posixpath.basename(path)
            made = any(name in text for text in named) and (worked or bool(shape.writes))
            if made or moved or (not passive and (path not in self._written or shape.main.program == "git")):
                del self._gone[path]


def _says_absent(line: str) -> bool:
    """As against a file that is there, and is too large, or a folder, or another's."""
    return any(word in line.lower() for word in ("no such", "not exist", "not found"))


def _only_uses_files(command: Command) -> bool:
    return command.program in READERS or command.program in ("rm", "rmdir", "echo", "pwd")


def _located(shape: Shape) -> Iterator[tuple[Command, str]]:
    """Each command, with the folder that the script has moved to."""
    if not shape.shell:
        yield from ((Command("cat", (path,)), "") for path in shape.paths[:1] if not shape.writes)
        return
    here = ""
    for command in shape.commands:
        yield command, here
        if command.program == "cd" and command.words:
            here = _resolved(here, command.words[0])


def _needs(command: Command, here: str) -> list[str]:
    words = _operands(command)
    if command.program == "rm":
        words = [] if any(word.startswith("-") and "f" in word for word in command.words) else words
    elif command.program in READERS:
        words = words[command.program in _PATTERN_FIRST :]
    else:
        runs = posixpath.basename(command.program).rstrip("0123456789.") in _INTERPRETERS
        words = words[:1] if runs else [command.program] if "/" in command.program else []
    return [_resolved(here, word) for word in words]


def _operands(command: Command) -> list[str]:
    return [word for word in command.words if word and word[0] != "-" and not any(mark in word for mark in "$`")]


def _resolved(here: str, word: str) -> str:
    return posixpath.normpath(posixpath.join(here, word))
