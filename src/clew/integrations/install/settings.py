"""Clew's parts of an agent's settings, and how each is added and removed."""

import json
import re
import shlex
import shutil
import sys
import sysconfig
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import tomlkit

from clew.integrations.install import json_text
from clew.integrations.install.json_text import Keys, newline

Program = tuple[str, ...]

_AS_MODULE = ("-P", "-m", "clew")  # -P, or a project's own folder named clew would be run
_SCRIPT = re.compile(r"(^|[\\/])clew(\.exe)?$", re.IGNORECASE)


def this_program() -> Program:
    """Links are not followed: one in ~/.local/bin outlives the environment that it points to."""
    started = shutil.which(sys.argv[0]) if _SCRIPT.search(sys.argv[0]) else None
    script = started or shutil.which("clew", path=sysconfig.get_path("scripts"))
    return (Path(script).absolute().as_posix(),) if script else (Path(sys.executable).as_posix(), *_AS_MODULE)


def hook_command(program: Program, agent: str, *, powershell: bool = False) -> str:
    """Any failure becomes status 1, a warning. Every agent takes 2 for a block, and Gemini CLI the shell's 127 too."""
    if powershell:
        quoted = " ".join("'" + word.replace("'", "''") + "'" for word in program)
        return f"& {quoted} hook {agent}; if (-not $?) {{ exit 1 }}"
    return f"{shlex.join(program)} hook {agent} || exit 1"


def is_hook(handler: object, agent: str) -> bool:
    command = handler.get("command") if isinstance(handler, dict) else None
    pattern = rf"""(^|[\s\\/'"])clew(\.exe)?['"]? hook {agent}(?![\w-])"""
    return isinstance(command, str) and re.search(pattern, command, re.IGNORECASE) is not None


def server_options(server: Mapping[str, Any]) -> Sequence[str] | None:
    """What follows `clew mcp` in an MCP server's entry, or None if it starts something else."""
    command, arguments = server.get("command"), server.get("args")
    if not isinstance(command, str) or not isinstance(arguments, list):
        return None
    lead = ["mcp"] if _SCRIPT.search(command) else [*_AS_MODULE, "mcp"]
    return arguments[len(lead) :] if arguments[: len(lead)] == lead else None


def put(text: str, parent: str, name: str, fields: Mapping[str, Any]) -> str:
    """Set these fields of the table `parent.name`. A new table goes at the end, where `remove` undoes it exactly."""
    end = newline(text)
    if name not in tomllib.loads(text).get(parent, {}):
        table = f"[{parent}.{name}]\n{tomlkit.dumps(fields).strip()}".replace("\n", end)
        last = end if text.endswith("\n") else ""
        longer = f"{text.removesuffix(last)}{end}{end}{table}{last}" if text else table + end
        with suppress(tomllib.TOMLDecodeError):  # the parent is an inline table
            tomllib.loads(longer)
            return longer
    document: Any = tomlkit.parse(text)
    if name in document[parent]:
        document[parent][name].update(fields)
    else:
        document[parent][name] = tomlkit.inline_table()
        document[parent][name].update(fields)
    return tomlkit.dumps(document)


def remove(text: str, parent: str, name: str) -> str:
    """tomlkit would take the comments above the next table along, so it is the second choice."""
    expected = tomllib.loads(text)
    del expected[parent][name]
    fields = r"(?:(?:\r?\n[ \t]*(?:#[^\r\n]*)?)*?\r?\n[ \t]*[^\s#\[][^\r\n]*)*"
    table = rf"[ \t]*\[{parent}\.{name}(?:\.[^\r\n]+)?\][^\r\n]*{fields}"
    shorter = re.sub(rf"\A{table}(?:\r?\n)?", "", re.sub(rf"(?:\r?\n){{1,2}}{table}", "", text))
    with suppress(tomllib.TOMLDecodeError):
        if {parent: {}} | tomllib.loads(shorter) == expected:
            return shorter
    document: Any = tomlkit.parse(text)
    del document[parent][name]
    return tomlkit.dumps(document)


NAME = "clew"


class Setting(Protocol):
    """The methods raise ValueError at a text that they cannot read."""

    def put(self, text: str) -> str: ...

    def remove(self, text: str, kept: Collection[Keys]) -> str:
        """What it leaves empty goes too, unless that is in `kept`."""

    def shown(self, text: str) -> list[str]:
        """Its own settings, a line each, and never a word of anyone else's."""

    def found_empty(self, text: str) -> list[Keys]:
        """The empty objects and lists that it would fill."""


@dataclass(frozen=True)
class Hooks:
    agent: str
    handlers: Mapping[str, dict[str, Any]]  # by event

    def put(self, text: str) -> str:
        text = _with_root(text)
        while stale := next(self._stale(json_text.read(text)), None):
            text = _pruned(text, stale, [()])
        settings = json_text.read(text)
        present = {keys[1]: keys for keys in self._own(settings)}
        for event, handler in self.handlers.items():
            if event in present:
                text = _updated(text, present[event], handler)
            else:
                place = len(_at(settings, ("hooks", event), list))
                text = json_text.put(text, ("hooks", event, place), {"hooks": [handler]})
        return text

    def remove(self, text: str, kept: Collection[Keys]) -> str:
        while own := list(self._own(_settings(text))):
            text = _pruned(text, own[-1], kept)
        return text

    def shown(self, text: str) -> list[str]:
        settings = _settings(text)
        wanted = ("command", "timeout")
        return [_line(keys[:2], _at(settings, keys, dict), wanted) for keys in self._own(settings)]

    def found_empty(self, text: str) -> list[Keys]:
        return [keys for event in self.handlers for keys in _empty_along(text, ("hooks", event))]

    def commands(self, text: str) -> list[str]:
        settings = _settings(text)
        return [_at(settings, keys, dict)["command"] for keys in self._own(settings)]

    def _own(self, settings: object) -> Iterator[Keys]:
        for event, groups in _at(settings, ("hooks",), dict).items():
            for number, group in enumerate(groups if isinstance(groups, list) else ()):
                handlers = group.get("hooks") if isinstance(group, dict) else None
                for place, handler in enumerate(handlers if isinstance(handlers, list) else ()):
                    if is_hook(handler, self.agent):
                        yield "hooks", event, number, "hooks", place

    def _stale(self, settings: object) -> Iterator[Keys]:
        """Handlers for what Clew no longer listens to, second ones, and those that a matcher narrows."""
        unmet = set(self.handlers)
        for keys in self._own(settings):
            if keys[1] not in unmet or _at(settings, keys[:3], dict).get("matcher"):
                yield keys
            else:
                unmet.discard(str(keys[1]))


@dataclass(frozen=True)
class McpEntry:
    """The entry for `clew mcp`. Options and variables that a person has added to it stay."""

    parent: Keys
    program: Program
    extras: Mapping[str, Any]  # for a new entry

    def put(self, text: str) -> str:
        text = _with_root(text)
        if entry := self._entry(text):
            return _updated(text, (*self.parent, NAME), self._fields(entry))
        return json_text.put(text, (*self.parent, NAME), self._fields(entry))

    def remove(self, text: str, kept: Collection[Keys]) -> str:
        return _pruned(text, (*self.parent, NAME), kept) if self.shown(text) else text

    def shown(self, text: str) -> list[str]:
        entry = self._entry(text)
        wanted = ("command", "args", *self.extras)
        return [] if server_options(entry) is None else [_line((*self.parent, NAME), entry, wanted)]

    def found_empty(self, text: str) -> list[Keys]:
        return _empty_along(text, self.parent)

    def command(self, text: str) -> str | None:
        return self._entry(text)["command"] if self.shown(text) else None

    def _entry(self, text: str) -> dict[str, Any]:
        return dict(_at(_settings(text), (*self.parent, NAME), dict))

    def _fields(self, entry: Mapping[str, Any]) -> dict[str, Any]:
        """A server of that name which the person starts in another way is theirs, and stays as it is."""
        if (options := server_options(entry)) is None and entry:
            return {}
        fields = {"command": self.program[0], "args": [*self.program[1:], "mcp", *(options or ())]}
        return fields if entry else fields | dict(self.extras)


class TomlServer(McpEntry):
    def put(self, text: str) -> str:
        entry = self._entry(text)
        news = {name: value for name, value in self._fields(entry).items() if entry.get(name) != value}
        return put(text, str(self.parent[0]), NAME, news) if news else text

    def remove(self, text: str, kept: Collection[Keys]) -> str:
        return remove(text, str(self.parent[0]), NAME) if self.shown(text) else text

    def found_empty(self, text: str) -> list[Keys]:
        return []

    def _entry(self, text: str) -> dict[str, Any]:
        return dict(_at(tomllib.loads(text), (*self.parent, NAME), dict))


@dataclass(frozen=True)
class Exclusion:
    """A line in git's own list of what to ignore, which is never committed."""

    pattern: str

    def put(self, text: str) -> str:
        return text if self.pattern in text.splitlines() else self._block(text) + text

    def remove(self, text: str, kept: Collection[Keys]) -> str:
        return text.replace(self._block(text), "")

    def shown(self, text: str) -> list[str]:
        return [self.pattern] if self._block(text) in text else []

    def found_empty(self, text: str) -> list[Keys]:
        return []

    def _block(self, text: str) -> str:
        return f"# Added by `clew install`:\n{self.pattern}\n".replace("\n", json_text.newline(text))


def _settings(text: str) -> Any:
    return json_text.read(_with_root(text))


def _with_root(text: str) -> str:
    return text if text.strip() else "{}" + json_text.newline(text) + text


def _at(value: Any, keys: Keys, kind: type) -> Any:
    """The object or list under these keys, or an empty one if they are not there."""
    for depth, key in enumerate(keys):
        if isinstance(key, str) and not isinstance(value, dict):
            raise ValueError(f"{_dotted(keys[:depth]) or 'the whole'} should be an object")
        if isinstance(key, str) and key not in value:
            return kind()
        value = value[key]
    if not isinstance(value, kind):
        raise ValueError(f"{_dotted(keys)} should be {'a list' if kind is list else 'an object'}")
    return value


def _updated(text: str, keys: Keys, fields: Mapping[str, Any]) -> str:
    present = _at(json_text.read(text), keys, dict)
    for name, value in fields.items():
        if present.get(name) != value:
            text = json_text.put(text, (*keys, name), value)
    return text


def _pruned(text: str, keys: Keys, kept: Collection[Keys]) -> str:
    """Remove a value, and then each object or list that held nothing else. A group's matcher is nothing else."""
    text, above = json_text.remove(text, keys), keys[:-1]
    if above in kept:
        return text
    if not above:
        return text.removeprefix("{}" + json_text.newline(text)) if text.strip() == "{}" else text
    left = _at(json_text.read(text), above, object)
    is_spent = "hooks" not in left if isinstance(above[-1], int) else not left
    return _pruned(text, above, kept) if is_spent else text


def _empty_along(text: str, keys: Keys) -> list[Keys]:
    value = json_text.read(text) if text.strip() else None
    for depth in range(len(keys) + 1):
        if value in ({}, []):
            return [keys[:depth]]
        value = value.get(keys[depth]) if isinstance(value, dict) and depth < len(keys) else None
    return []


def _line(keys: Keys, fields: Mapping[str, Any], wanted: Collection[str]) -> str:
    return (
        f"{_dotted(keys)}: {json.dumps({name: fields[name] for name in wanted if name in fields}, ensure_ascii=False)}"
    )


def _dotted(keys: Keys) -> str:
    return ".".join(map(str, keys))
