"""Read a tool call: what it runs, reads, writes and removes."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from clew.ledger import results as code_mode
from clew.store.step import COMMENTARY_ARGUMENTS, SCRIPT_ARGUMENTS, Call
from clew.words import LINE_LIMIT, clip, lines, squeeze

ARGUMENTS_SHOWN = 8
COMMANDS_READ = 40  # of one script

_EDITING_TOOL = re.compile(r"edit|write|patch|create|replace|insert|delete", re.IGNORECASE)
_PATH_ARGUMENT = re.compile(r"path|file", re.IGNORECASE)
_PATCH = "*** Begin Patch"  # Codex edits files with a patch that names them
_PATCHED = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)", re.MULTILINE)
_HEREDOC = re.compile(r"""<<-? ?["']?(\w+)""")
_SHELL_WRITE = re.compile(
    r"(?:\b(?:cat|echo|printf)\b[^|;&]*?>>?|\btee(?: -a)?) ?([\w./-]+\.\w+)|\bsed -i\b.*?['\"] ([\w./-]+\.\w+)"
)
_SHELL_REMOVAL = re.compile(r"(?:git )?rm (.*)")
_CHAINED = re.compile(r" ?(?:&&|;) ")
_INSTALL = re.compile(r"\b(?:install|(?:uv|yarn|pnpm|cargo|poetry|apk) add|go get)\b")
# A tool is taken to act on the world when its name opens with one of these verbs.
_ACTING_TOOL = re.compile(
    r"(?:^|__|\.)(?:update|modify|set|create|add|delete|remove|cancel|book|send|post|pay|refund|return|exchange|transfer"
    r"|submit|enable|disable|suspend|resume)(?:[_-]|(?=[A-Z]))"
)
_SHELL_CHANGE = re.compile(r"\b(?:install|add|export|mkdir|chmod|mv|cp|checkout|migrate|sed -i)\b")


class Action(NamedTuple):
    description: str  # one line
    purpose: str  # equal for two tries at one thing, whatever was done to prepare for them
    files: list[str]  # that it writes
    changes: bool  # it may change what a later try finds
    chain: tuple[str, ...] = ()  # the purposes of all its commands
    removes: tuple[str, ...] = ()  # files and folders, perhaps as patterns
    installs: bool = False
    acts: bool = False  # on something other than files, as a booking does, so that doing it twice may do harm


class Arguments(NamedTuple):
    values: list[tuple[str, str]]  # each with its name, without the agent's commentary
    script: str  # for a shell
    paths: list[str]


def read_arguments(call: Call) -> Arguments:
    values = [
        (name, value.strip()) for name, value in call.values() if name not in COMMENTARY_ARGUMENTS and value.strip()
    ]
    if len(values) == 1 and not values[0][0] and (used := code_mode.uses(values[0][1])):
        commands = "\n".join(words for name, words in used if name == "cmd")
        values = [(name, words) for name, words in used if name != "cmd"] + [("cmd", commands)] * bool(commands)
    if patched := [path for _, value in values if value.startswith(_PATCH) for path in _PATCHED.findall(value)]:
        return Arguments(values, "", [clip(squeeze(path), LINE_LIMIT) for path in patched])
    script = " ".join(value for name, value in values if name in SCRIPT_ARGUMENTS)
    paths = [clip(squeeze(value), LINE_LIMIT) for name, value in values if _PATH_ARGUMENT.search(name)]
    return Arguments(values, script, paths)


def read_action(call: Call) -> Action:
    values, script, paths = read_arguments(call)
    tool = f"{squeeze(call.name)}:"
    if paths and (_EDITING_TOOL.search(call.name) or values[0][1].startswith(_PATCH)):
        description = clip(" ".join([tool, *paths]), LINE_LIMIT)
        return Action(description, description, paths, changes=True)
    if script:
        return _shell_action(tool, script)
    starts = [(name, squeeze(next(lines(value)))) for name, value in values[:ARGUMENTS_SHOWN]]
    shown = [start if i == 0 else f"{name}={start}" for i, (name, start) in enumerate(starts)]
    description = clip(" ".join([tool, *shown]), LINE_LIMIT)
    acts = _ACTING_TOOL.search(call.name) is not None
    return Action(description, description, [], changes=acts, acts=acts)


def _shell_action(tool: str, script: str) -> Action:
    """A script is known by its first and last commands; the last is the one whose failure is reported."""
    commands = list(_commands(script)) or [clip(squeeze(script), LINE_LIMIT)]
    first, last = commands[0], commands[-1]
    description = f"{tool} {first}" if len(commands) == 1 else f"{tool} {first} … {clip(last, LINE_LIMIT // 2)}"
    purpose = clip(squeeze(script), 4 * LINE_LIMIT) if _HEREDOC.search(last) else _CHAINED.split(last)[-1]
    read = commands[:COMMANDS_READ]
    files = [redirected or edited for command in read for redirected, edited in _SHELL_WRITE.findall(command)]
    chain = [part for command in read for part in _CHAINED.split(command)]
    removals = [found[1] for part in chain if (found := _SHELL_REMOVAL.match(part))]
    installs = any(map(_INSTALL.search, read))
    return Action(
        description,
        f"{tool} {purpose}",
        files,
        changes=bool(files) or installs or any(map(_SHELL_CHANGE.search, read)),
        chain=tuple(f"{tool} {part}" for part in chain),
        removes=tuple(path.strip("'\"").rstrip("/") for paths in removals for path in paths.split() if path[0] != "-"),
        installs=installs,
    )


def _commands(script: str) -> Iterator[str]:
    """The lines of a script, without comments and the bodies of its here-documents."""
    closing = None
    for line in map(str.strip, script.splitlines()):
        if closing:
            closing = None if line == closing else closing
        elif len(line) > 1 and not line.startswith("#"):
            yield clip(squeeze(line), LINE_LIMIT)
            closing = opened[1] if (opened := _HEREDOC.search(line)) else None
