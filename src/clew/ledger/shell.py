"""Parse a shell script into its commands. Nothing is expanded or run."""

import re
from collections.abc import Iterator
from itertools import dropwhile, islice
from typing import NamedTuple

from clew.ledger.calls import COMMANDS_READ

SCRIPT_READ = 20_000  # characters
WORDS_READ = 60  # of one command

_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*|\\\n)
      | <<-?\ ?["']?(?P<heredoc>\w+)["']?
      | (?P<redirect>[\d&]?>>?&?|<)
      | (?P<end>&&|\|\||[;|&\n()])
      | (?P<word>(?:[^\s"'\\;|&<>()]++|\\.|"(?:[^"\\]++|\\[\s\S])*+"|'[^']*+')++)""",
    re.VERBOSE,
)
_PRELUDE = re.compile(r"\w+=.*|sudo|time|timeout|env|nohup|exec|\d+[smh]?", re.DOTALL)
_LEADS_IN = {"do", "then", "else", "elif", "if", "while", "until", "!", "{", "xargs"}  # the program comes after these
_CONTROL = {"if", "while", "until", "for", "!"}


class Command(NamedTuple):
    program: str
    words: tuple[str, ...]  # those after the program, without their quotes
    writes: tuple[str, ...] = ()  # where its output is sent
    body: str = ""  # of its here-document
    then: str = ""  # the operator after it
    appends: bool = False  # to what it writes
    as_root: bool = False

    @property
    def text(self) -> str:
        return " ".join([self.program, *self.words])

    @property
    def invoked(self) -> list[str]:
        """The program and its words, without a `then` or an `xargs` before them."""
        return list(dropwhile(_LEADS_IN.__contains__, [self.program, *self.words]))


def commands(script: str) -> list[Command]:
    return list(islice(_commands(f"{script[:SCRIPT_READ]}\n"), COMMANDS_READ))


def expects_failure(script: list[Command]) -> bool:
    """Whether a script tests, waits or has a fallback, so that a failure in it is no surprise."""
    return any(one.then == "||" or one.program in _CONTROL or one.program == "sleep" for one in script)


def _commands(script: str) -> Iterator[Command]:
    words: list[str] = []
    writes: list[str] = []
    body, redirect, at, appends = "", "", 0, False
    while token := _TOKEN.search(script, at):
        at = token.end()
        if token["heredoc"]:
            script, body = _without_body(script, at, token["heredoc"])
        elif token["word"] and redirect:
            writes += [_unquoted(token["word"])] if redirect.endswith(">") else []
            appends = appends or redirect.endswith(">>")
        elif token["word"]:
            words.append(_unquoted(token["word"]))
        elif token["end"]:
            if own := list(dropwhile(_PRELUDE.fullmatch, words)):
                as_root = "sudo" in words[: -len(own)]
                yield Command(own[0], tuple(own[1:WORDS_READ]), tuple(writes), body, token["end"], appends, as_root)
            words, writes, body, appends = [], [], "", False
        redirect = token["redirect"]


def _without_body(script: str, at: int, closing: str) -> tuple[str, str]:
    start = script.find("\n", at)
    end = re.compile(rf"^[ \t]*{closing}[ \t\r]*$", re.MULTILINE).search(script, start)
    return script[:start] + (script[end.end() :] if end else "\n"), script[start : end.start() if end else None]


def _unquoted(word: str) -> str:
    return word[1:-1] if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"" else word
