"""A command as a manual would give it, with blanks for what differs from task to task."""

import posixpath
import re
import shlex
from itertools import islice, takewhile
from typing import NamedTuple

from clew.coach.pitfalls.shapes import is_path
from clew.coach.shell import Command
from clew.words import clip, squeeze

SUBCOMMANDS = 2  # as `gh pr view` has
WORDS_SHOWN = 8
EXAMPLE_LENGTH = 70  # characters
_INTERPRETER = re.compile(r"(?:python|node|ruby|perl|php|bash|sh)[\d.]*")
_SUBCOMMAND = re.compile(r"[a-z]+(?:[:-][a-z\d]+)*")
_OPTION = re.compile(r"--?[A-Za-z][\w-]*(?:=[\w,.-]{1,24})?|--")
_TAKES_MORE = {"run", "exec", "pr", "issue", "repo", "compose", "mod", "tool", "pip"}  # subcommands with their own


class Usage(NamedTuple):
    name: str  # what is run, however it is started: `go test`, `pytest`, `tests/runtests.py`
    form: str  # with blanks
    example: str  # what stood in the blanks
    area: str  # the first folder that it was set to work on, with the options that choose what is done

    @property
    def told(self) -> str:
        return f"`{self.form}`" + (f" (with {self.example})" if self.example else "")


def usage_of(command: Command) -> Usage:
    start, name, rest = _parted(command)
    shown: list[str] = []
    examples: dict[str, str] = {}
    for word in rest[:WORDS_SHOWN]:
        if _OPTION.fullmatch(word) or word in (".", "./..."):
            shown.append(word)
        elif (blank := _blank(word)) not in shown[-1:]:
            shown.append(blank)
            examples.setdefault(blank, shlex.quote(clip(squeeze(word), EXAMPLE_LENGTH)).replace("`", ""))
    folders = [word.removeprefix("./").partition("/")[0] for word in rest if is_path(word) and "/" in word]
    chosen = [word for word in shown if "=" in word and not word[-1].isdigit()]
    example = ", ".join(f"{blank} such as {word}" for blank, word in examples.items())
    return Usage(name, " ".join([start, *shown]), example, " ".join([*folders[:1], *chosen]).strip(". "))


def _parted(command: Command) -> tuple[str, str, tuple[str, ...]]:
    """How it is started, what that runs, and the other words."""
    program, words = command.program, command.words
    if _INTERPRETER.fullmatch(posixpath.basename(program)) and words:
        taken = 2 if words[0] == "-m" and len(words) > 1 else 1
        return " ".join([program, *words[:taken]]), words[taken - 1].removeprefix("./"), words[taken:]
    if words[:1] == ("-C",):  # the folder to work in
        words = words[2:]
    named = [] if "/" in program else list(islice(takewhile(_SUBCOMMAND.fullmatch, words), SUBCOMMANDS))
    named = named if named[:1] and named[0] in _TAKES_MORE else named[:1]
    return " ".join([program, *named]), " ".join([program.removeprefix("./"), *named]), words[len(named) :]


def _blank(word: str) -> str:
    return "<number>" if word.isdigit() else "<path>" if "/" in word and " " not in word else "<name>"
