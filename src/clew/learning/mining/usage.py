"""A command as a manual would give it, with blanks for what differs from task to task."""

import re
import shlex
from itertools import islice, takewhile
from typing import NamedTuple

from clew.coach.remedies import INTERPRETER
from clew.coach.shell import Command
from clew.words import squeeze

SUBCOMMANDS = 2  # as `gh pr view` has
WORDS_SHOWN = 8
EXAMPLE_LENGTH, ERROR_LENGTH = 100, 160  # characters of each that a model is shown
_SUBCOMMAND = re.compile(r"[a-z]+(?:[:-][a-z\d]+)*")
_OPTION = re.compile(r"--?[A-Za-z][\w-]*(?:=[\w,.-]{1,24})?|--|-\d+")
_TAKES_MORE = {"run", "exec", "pr", "issue", "repo", "compose", "mod", "tool", "pip"}  # subcommands with their own


class Usage(NamedTuple):
    name: str  # what is run, however it is started: `go test`, `pytest`, `tests/runtests.py`
    start: str  # and as it is started
    form: str  # with blanks
    example: str  # without them, where that says more

    @property
    def told(self) -> str:
        return f"`{self.form}`" + (f" (as in: {self.example})" if self.example else "")


def usage_of(command: Command) -> Usage:
    start, name, rest = _parted(command)
    words = rest[: next((at + 1 for at, word in enumerate(rest) if "$(" in word), None)][:WORDS_SHOWN]
    shown = [_blanked(word, before) for before, word in zip(("", *words), words, strict=False)]
    form = re.sub(r"(<path>)(?: \1)+$", r"\1...", " ".join([start, *shown]))
    example = squeeze(shlex.join([*start.split(), *words]))
    is_telling = (
        {"<name>", "<path>", "<value>"}.intersection(shown) and len(example) <= EXAMPLE_LENGTH and "`" not in example
    )
    return Usage(name, start, form, example if is_telling else "")


def _parted(command: Command) -> tuple[str, str, tuple[str, ...]]:
    """How it is started, what that runs, and the other words."""
    program, words = command.program, command.words
    if INTERPRETER.fullmatch(program) and words:
        taken = 2 if words[0] == "-m" and len(words) > 1 else 1
        return " ".join([program, *words[:taken]]), words[taken - 1].removeprefix("./"), words[taken:]
    if words[:1] == ("-C",):  # the folder to work in
        words = words[2:]
    named = [] if "/" in program else list(islice(takewhile(_SUBCOMMAND.fullmatch, words), SUBCOMMANDS))
    named = named if named[:1] and named[0] in _TAKES_MORE else named[:1]
    return " ".join([program, *named]), " ".join([program.removeprefix("./"), *named]), words[len(named) :]


def _blanked(word: str, before: str) -> str:
    if _OPTION.fullmatch(word) or word in (".", "./..."):
        return word
    if re.fullmatch(r"--[a-z]+", before) and not word.startswith("."):  # mostly that option's value
        return "<value>"
    if word.isdigit():
        return "<number>"
    if " " in word:
        return "<text>"
    return "<path>" if "/" in word else "<name>"
