"""A shell script from a procedure's commands. What varied becomes an argument, and every other word is quoted."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple

from clew.errors import ClewError
from clew.ledger.reading import actions_in
from clew.ledger.shell import FILE_TOOLS, SCRIPT_READ
from clew.ledger.speakers import voice
from clew.library.lessons import Lesson
from clew.store.refs import run_of
from clew.store.trace import Trace
from clew.store.traces import Traces

RUNS_READ = 12  # enough to see what varies

_FENCED = re.compile(r"^```\w*\n(.*?)^```", re.MULTILINE | re.DOTALL)
_QUOTED = re.compile(r"^ *> ?(.+)", re.MULTILINE)
_INLINE = re.compile(r"`([^`\n]+)`")


def commands_of(lesson: Lesson) -> list[str]:
    """The lines of its advice's code blocks, or else what it has in backticks, or else its quoted lines."""
    advice = lesson.advice
    fenced = [line for block in _FENCED.findall(advice) for line in block.replace("\\\n", "").splitlines()]
    lines = (line.strip().removeprefix("$ ") for line in fenced or _INLINE.findall(advice) or _QUOTED.findall(advice))
    return [line for line in lines if line and not line.startswith("#")]


def commands_run(traces: Traces, lesson: Lesson) -> list[list[str]]:
    """For each of its runs that this machine has, the cited steps first."""
    cited, stored = [source.ref for source in lesson.sources], traces.catalogue.sizes()
    runs = [run for run in dict.fromkeys([*map(run_of, cited), *lesson.runs]) if run in stored]
    return [_commands(Trace(traces.store, run), cited) for run in runs[:RUNS_READ]]


def _commands(trace: Trace, cited: list[str]) -> list[str]:
    with trace.reading():
        steps = sorted((step for step in trace.order if voice(step) == "agent"), key=lambda step: step.ref not in cited)
    return [line for step in steps for action in actions_in(step) for line in action.script.splitlines()]


USUAL = 0.5  # of the runs; a word that more of them gave belongs to the procedure, whatever the others did

_GAP = r"<[a-zA-Z][\w -]{0,30}>|…"  # as a lesson marks what changes from one time to the next
_TOKEN = re.compile(
    rf"""(?P<comment>\#.*)
       | (?P<operator>&&|\|\||[|;]|\d?>&\d|[\d&]?>>?|<(?=\s))
       | (?P<word>(?:{_GAP}|\$\([^()]*+\)|`[^`]*+`|[^\s"'`\\;|&<>()]|\\.|"(?:[^"\\]|\\.)*+"|'[^']*+')++)
       | (?P<other>\S)""",
    re.VERBOSE,
)
_JOINS = {"&&", "||", "|", ";"}
_CONTROL = {"for", "while", "until", "if", "case", "function", "{", "!", "[["}
_LITERAL = re.compile(r"""'[^']*+'|\\.|("(?:[^"\\]|\\.)*+")""")
_NAMED = re.compile(r"(?:--[a-zA-Z][\w-]*|[A-Za-z_]\w*)=", re.ASCII)
_GLOB = re.compile(r"[\w./*?~-]+", re.ASCII)  # it names files and runs nothing, so it is left to the shell
_SUBCOMMAND = re.compile(r"[a-z][a-z:-]*")


class Script(NamedTuple):
    lines: list[str]
    arguments: list[list[str]]  # each as the lesson has it, and then as the runs did

    @property
    def usage(self) -> str:
        return "".join(f" ARG{number}" for number in range(1, len(self.arguments) + 1))

    @property
    def text(self) -> str:
        guard = f'[ "$#" -eq {len(self.arguments)} ] || {{ echo "usage: $0{self.usage}" >&2; exit 2; }}'
        return "\n".join(["#!/usr/bin/env bash", guard, *(f"{line} || exit" for line in self.lines), ""])


def script_of(commands: Sequence[str], runs: Sequence[Sequence[str]]) -> Script:
    """`runs` has the commands of each run that followed the procedure, the likeliest first."""
    seen = [[part for command in run for part in _parts(command)] for run in runs]
    arguments: list[list[str]] = []
    lines = []
    for command in commands:
        if not (parts := _parts(command)):
            raise ClewError(f"{command!r:.200} is more than a plain command; edit the lesson, or use --to agents")
        lines.append(" ".join(word for part in parts for word in _written(part, seen, arguments)))
    return Script(lines, [list(dict.fromkeys(filter(None, values))) for values in arguments])


def _parts(command: str) -> list[list[str]]:
    """Its simple commands and the operators between them, each as its words were typed. None, unless it is plain."""
    tokens = [token for token in _TOKEN.finditer(command[:SCRIPT_READ]) if not token["comment"]]
    if "\0" in command or len(command) > SCRIPT_READ or any(token["other"] for token in tokens):
        return []
    parts = [list(words) for _, words in groupby((token[0] for token in tokens), _JOINS.__contains__)]
    is_whole = len(parts) % 2 and all(len(join) == 1 for join in parts[1::2])
    return parts if is_whole and all(map(_is_simple, parts[::2])) else []


def _is_simple(words: list[str]) -> bool:
    dangles = re.fullmatch(r"[\d&]?>>?|<", words[-1])
    is_unknown_program = "=" not in words[0] and _is_open(words[0])
    return not (dangles or words[0] in _JOINS | _CONTROL or is_unknown_program)


def _written(part: list[str], seen: list[list[list[str]]], arguments: list[list[str]]) -> Iterator[str]:
    """It adds to `arguments`. Two words share one only where the runs show that they go together."""
    twins = [min(alike, key=lambda other: _distance(part, other)) for run in seen if (alike := _alike(part, run))]
    for at, word in enumerate(part):
        name, value = _split(word)
        values = [_plain(_split(twin[at])[1]) for twin in twins]
        if _is_operator(word):
            yield word
        elif _is_open(value) or (values and values.count(_plain(value)) <= USUAL * len(values)):
            shown = [_plain(value) if not _is_open(value) else value, *values]
            if len(set(values)) < 2 or shown not in arguments:
                arguments.append(shown)
            number = len(arguments) - arguments[::-1].index(shown)
            yield f'{name}"${{{number}}}"'
        else:
            yield name + (value if _GLOB.fullmatch(value) else shlex.quote(_plain(value)))


def _alike(part: list[str], run: list[list[str]]) -> list[list[str]]:
    """Those with the same program, subcommands and options."""
    program = next((at for at, word in enumerate(part) if not _NAMED.match(word)), 0)
    subcommands = [] if part[program] in FILE_TOOLS else list(takewhile(_SUBCOMMAND.fullmatch, part[program + 1 :]))
    fixed = program + 1 + len(subcommands)

    def outline(words: list[str]) -> list[str]:
        kept = (at < fixed or word.startswith("-") or _is_operator(word) for at, word in enumerate(words))
        return [_split(word)[0] or (word if stays else "") for word, stays in zip(words, kept, strict=True)]

    wanted = outline(part)
    others = (other[:-1] if other[-1] == "2>&1" != part[-1] else other for other in run)
    return [other for other in others if len(other) == len(part) and outline(other) == wanted]


def _distance(one: list[str], other: list[str]) -> int:
    return sum(a != b for a, b in zip(one, other, strict=True))


def _split(word: str) -> tuple[str, str]:
    """`NAME=` or `--option=`, if it has that, and the rest."""
    name = found[0] if (found := _NAMED.match(word)) else ""
    return name, word[len(name) :]


def _is_operator(word: str) -> bool:
    return ((token := _TOKEN.fullmatch(word)) is not None and bool(token["operator"])) or word == "<"


def _is_open(value: str) -> bool:
    """Whether it is a gap, or something that a shell would work out. The script leaves both to its caller."""
    expanded = _LITERAL.sub(lambda found: re.sub(r"\\.", "", found[1] or ""), value)
    return re.search(r"\$[\w{(]|`", expanded) is not None or re.search(_GAP, _LITERAL.sub("", value)) is not None


def _plain(value: str) -> str:
    try:
        return " ".join(shlex.split(value))
    except ValueError:
        return value
