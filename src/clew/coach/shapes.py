"""The shape of an action: the parts of it that an error may blame, and by which two actions are compared."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from clew.ledger.calls import Action, read_arguments
from clew.ledger.reading import Move
from clew.ledger.shell import SCRIPT_READ, WORDS_READ, Command, commands, expects_failure
from clew.store.history import digest
from clew.words import LINE_LIMIT, clip, squeeze

LINES_READ = 80  # of the scripts that an action runs; what keeps one from starting is near its top
WORD_LENGTH = 160  # characters; a longer argument is content, and not a name
# Programs that need the files they are given, and make none.
READERS = frozenset({"cat", "ls", "head", "tail", "nl", "wc", "grep", "rg", "sed", "find", "stat", "diff", "cd"})
FILE_TOOLS = READERS | {"rm", "rmdir", "mkdir", "touch", "cp", "mv", "echo", "printf", "chmod", "which", "pwd"}

_MAKERS = {"mkdir", "touch", "ln", "cp", "mv", "chmod"}
_ENTERS = {"source", ".", "export", "conda", "nvm", "pyenv", "alias"}
_PATH = re.compile(r"[\w@+~.-]*/[\w@+./-]*|[\w@+.-]*\.[a-z]\w{0,7}")
_SUBCOMMAND = re.compile(r"[a-z][a-z-]+")
_INQUIRY = re.compile(r"(?:^|__|\.)(?:get|list|search|find|read|view|show|status|log|diff)(?![a-z])")
_HOME = re.compile(r"^(?:/(?:Users|home)/[^/]+|/root|~)(?=/)")
_VERSION = re.compile(r"[\d.]+$")
_EVERYWHERE = re.compile(r"(?:tests?|testing|docs?|bin|\..*|s)/|/(?:tmp|usr|opt|dev|etc|var|bin)/")


@dataclass(frozen=True)
class Shape:
    """A call of a tool other than a shell is one command: the tool, and its arguments' values."""

    action: Action
    commands: list[Command]
    shell: bool
    whole: str  # the key of this very call
    text: str  # as it is quoted
    arguments: list[tuple[str, str]]
    paths: list[str]  # that it names
    writes: dict[str, str]  # files, each with its text if the call holds that
    code: list[str]  # lines of the scripts that it runs, where the run wrote those

    @property
    def main(self) -> Command:
        """The last command that does more than handle files."""
        return next((one for one in reversed(self.commands) if one.program not in FILE_TOOLS), self.commands[-1])

    @property
    def only_looks(self) -> bool:
        if self.action.changes or self.writes:
            return False
        return all(one.program in READERS for one in self.commands) if self.shell else bool(self.paths)

    @property
    def subcommand(self) -> str:
        """As `pull` is of `git pull`."""
        first = self.main.words[0] if self.shell and self.main.words and self.main.program not in FILE_TOOLS else ""
        return first if _SUBCOMMAND.fullmatch(first) else ""

    @property
    def is_inquiry(self) -> bool:
        """Whether it only looks, or says by its name that it does, as `git status` and `get_order` do."""
        name = self.subcommand if self.shell else self.main.program
        return self.only_looks or (len(self.commands) == 1 and not self.writes and bool(_INQUIRY.search(name)))

    @property
    def enters(self) -> bool:
        """Whether it may change which programs and modules are found."""
        return self.action.installs or any(one.program in _ENTERS for one in self.commands)

    @property
    def makes(self) -> list[str]:
        """The files and folders that it makes or alters."""
        made = (word for one in self.commands if one.program in _MAKERS for word in one.words if word[:1] != "-")
        return [*self.writes, *self.action.files, *made]

    @property
    def is_guarded(self) -> bool:
        return expects_failure(self.commands)

    @cached_property
    def keys(self) -> dict[str, None]:
        """All that a slip may be pinned on, in order."""
        keys = [self.whole]
        for one in self.commands:
            keys += [program_key(one.program), *(word_key(one.program, word) for word in short_words(one))]
            keys += [runs_key(what_runs(one)), *job_keys(one)]
        return dict.fromkeys([*keys, *map(line_key, self.code)])


def program_key(program: str) -> str:
    return f"program {program}"


def word_key(program: str, word: str) -> str:
    """`python` and `python3` are taken for one, as they mostly are where both exist."""
    return f"word {_VERSION.sub('', program)} {word}"


def runs_key(name: str) -> str:
    """Equal for a program and for the module of that name, however each is started."""
    return f"runs {name}"


def job_keys(command: Command) -> list[str]:
    """One for each file that a program is set to work on, equal whatever other files come with it."""
    files = [] if command.program in FILE_TOOLS else list(filter(is_path, command.words))
    manner = " ".join(word for word in short_words(command) if word not in files)
    return [f"job {command.program} {manner} {file}" for file in files]


def path_key(path: str) -> str:
    return f"path {posixpath.normpath(path)}"


def line_key(line: str) -> str:
    return f"line {line}"


def what_runs(command: Command) -> str:
    return command.words[1] if command.words[:1] == ("-m",) and len(command.words) > 1 else command.program


def short_words(command: Command) -> list[str]:
    words = (word.partition("=")[0] if word.startswith("-") else word for word in command.words)
    return [word for word in words if 1 < len(word) <= WORD_LENGTH and "\n" not in word]


def is_path(word: str) -> bool:
    return len(word) <= WORD_LENGTH and _PATH.fullmatch(word) is not None


def folder_of(path: str) -> str | None:
    """The folder that tells which project a path is in: its first, or for an absolute one its second."""
    path = _HOME.sub("", path.removeprefix("./"))
    folders = path.split("/")[2 if path.startswith("/") else 0 : -1]
    return folders[0] if folders and not _EVERYWHERE.match(path) else None


def read_shape(move: Move, scripts: Mapping[str, str]) -> Shape:
    """`scripts` are the files that the run has written, with their text."""
    values, script, paths = read_arguments(move.call)
    action, name = move.action, squeeze(move.call.name)
    if not (paths and "\n" not in script and " " not in script) and (found := commands(script)):
        writes = {posixpath.normpath(file): one.body for one in found for file in one.writes if "/dev/" not in file}
        paths = [word for one in found for word in (one.program, *one.words) if is_path(word)]
        code = list(islice(_code(found, {**scripts, **writes}), LINES_READ))
        text = action.description.removeprefix(f"{name}: ")
        return Shape(action, found, True, f"call {digest(squeeze(script))}", text, [], paths, writes, code)
    command = Command(name, tuple(value for _, value in values[:WORDS_READ]))
    content = max(command.words, key=len, default="")[:SCRIPT_READ]
    writes = {} if script == "view" else {posixpath.normpath(file): content for file in action.files}
    whole = f"call {digest(repr((name, sorted(values))))}"
    return Shape(action, [command], False, whole, action.description, values[:WORDS_READ], paths, writes, [])


def _code(found: list[Command], scripts: Mapping[str, str]) -> Iterator[str]:
    for one in found:
        if one.program not in FILE_TOOLS and one.program not in ("git", "tee"):
            named = (scripts.get(posixpath.normpath(word), "") for word in (one.program, *one.words))
            inline = one.words[1:2] if one.words[:1] in (("-c",), ("-e",)) else ()
            for text in (one.body, *inline, *named):
                yield from code_lines(text)


def code_lines(text: str) -> list[str]:
    return [clip(line, LINE_LIMIT) for line in map(str.strip, text.splitlines()) if line and line[0] != "#"]
