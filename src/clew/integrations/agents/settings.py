"""Clew's settings in an agent's files. Each can put itself into a file's text, and take itself out to the byte."""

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
from typing import Any, NamedTuple, Protocol, cast

from clew.decoding import load_toml
from clew.integrations.agents import json_text
from clew.integrations.agents.json_text import Keys, newline, value_at

NAME = "clew"
_AS_MODULE = ("-P", "-m", "clew")  # without -P, a project's own folder named clew would be run
_SCRIPT = re.compile(r"(^|[\\/])clew(\.exe)?$", re.IGNORECASE)


class Setting(Protocol):
    """The methods raise ValueError for a text that they cannot read."""

    def put(self, text: str) -> str: ...

    def remove(self, text: str, kept: Collection[Keys]) -> str:
        """Remove it, and what that leaves empty unless that is in `kept`."""

    def shown(self, text: str) -> list[str]:
        """Return its own values, a line each, and never a word of anyone else's."""

    def found_empty(self, text: str) -> list[Keys]:
        """Return the empty objects and lists that it would fill."""
        return []

    def programs(self, text: str) -> list[tuple[str, str]]:
        """Return each program that it starts, after the words that introduce it in a message."""
        return []


class SettingsFile(NamedTuple):
    path: Path
    settings: Sequence[Setting]
    strict: bool = False  # JSON in which the agent allows no comments


def this_program() -> list[str]:
    """Return the words that start this Clew on any PATH. A link is kept, as it outlives the environment behind it."""
    started = shutil.which(sys.argv[0]) if _SCRIPT.search(sys.argv[0]) else None
    script = started or shutil.which("clew", path=sysconfig.get_path("scripts"))
    return [Path(script).absolute().as_posix()] if script else [Path(sys.executable).as_posix(), *_AS_MODULE]


def hook_handler(agent: str, timeout: int, *, powershell: bool = False) -> dict[str, Any]:
    """Return a hook's settings. `powershell` says that on Windows the agent runs its command in PowerShell."""
    # Any failure becomes status 1, a warning. Every agent takes 2 for a block, and Gemini CLI the shell's 127 too.
    command = f"{shlex.join(this_program())} hook {agent} || exit 1"
    if powershell and sys.platform == "win32":
        quoted = " ".join("'" + word.replace("'", "''") + "'" for word in this_program())
        command = f"& {quoted} hook {agent}; if (-not $?) {{ exit 1 }}"
    return {"type": "command", "command": command, "timeout": timeout}


@dataclass(frozen=True)
class Hooks(Setting):
    agent: str
    handlers: Mapping[str, dict[str, Any]]  # by event

    def put(self, text: str) -> str:
        while stale := next(self._stale(text), None):
            text = json_text.remove_with_parents(text, stale, [()])
        present = {keys[1]: keys for keys, _ in self._own(text)}
        for event, handler in self.handlers.items():
            if event in present:
                text = json_text.update(text, present[event], handler)
            else:
                end = len(value_at(json_text.read(text), ("hooks", event), list))
                text = json_text.put(text, ("hooks", event, end), {"hooks": [handler]})
        return text

    def remove(self, text: str, kept: Collection[Keys]) -> str:
        while own := [keys for keys, _ in self._own(text)]:
            text = json_text.remove_with_parents(text, own[-1], kept)
        return text

    def shown(self, text: str) -> list[str]:
        return [_line(keys[:2], handler, ("command", "timeout")) for keys, handler in self._own(text)]

    def found_empty(self, text: str) -> list[Keys]:
        return [keys for event in self.handlers for keys in json_text.empty_along(text, ("hooks", event))]

    def programs(self, text: str) -> list[tuple[str, str]]:
        commands = (shlex.split(handler["command"]) for _, handler in self._own(text))
        return [("its hooks start", next(w for w in words if not re.match(r"&$|\w+=", w))) for words in commands]

    def _own(self, text: str) -> Iterator[tuple[Keys, dict[str, Any]]]:
        is_own = re.compile(rf"""(^|[\s\\/'"])clew(\.exe)?['"]? hook {self.agent}(?![\w-])""", re.IGNORECASE).search
        for event, groups in value_at(json_text.read(text), ("hooks",), dict).items():
            for number, group in enumerate(groups if isinstance(groups, list) else ()):
                handlers = group.get("hooks") if isinstance(group, dict) else None
                for place, handler in enumerate(handlers if isinstance(handlers, list) else ()):
                    if (
                        isinstance(handler, dict)
                        and isinstance(command := handler.get("command"), str)
                        and is_own(command)
                    ):
                        yield ("hooks", event, number, "hooks", place), handler

    def _stale(self, text: str) -> Iterator[Keys]:
        """Find the handlers of events that Clew no longer uses, duplicates, and those that a matcher narrows."""
        unmet, whole = set(self.handlers), json_text.read(text)
        for keys, _ in self._own(text):
            if keys[1] not in unmet or value_at(whole, keys[:3], dict).get("matcher"):
                yield keys
            else:
                unmet.discard(str(keys[1]))


@dataclass(frozen=True)
class McpEntry(Setting):
    """The entry for `clew mcp`. A person's options and variables stay, as does a `clew` that starts something else."""

    parent: tuple[str, ...]
    extras: Mapping[str, Any]  # for a new entry

    def put(self, text: str) -> str:
        entry, (command, *arguments) = self._entry(text), this_program()
        if (options := _options(entry)) is None and entry:
            return text
        fields = {"command": command, "args": [*arguments, "mcp", *(options or ())], **({} if entry else self.extras)}
        changed = {name: value for name, value in fields.items() if entry.get(name) != value}
        return self._write(text, changed, is_new=not entry) if changed else text

    def remove(self, text: str, kept: Collection[Keys]) -> str:
        return json_text.remove_with_parents(text, (*self.parent, NAME), kept) if self.shown(text) else text

    def shown(self, text: str) -> list[str]:
        entry = self._entry(text)
        return (
            [] if _options(entry) is None else [_line((*self.parent, NAME), entry, ("command", "args", *self.extras))]
        )

    def found_empty(self, text: str) -> list[Keys]:
        return json_text.empty_along(text, self.parent)

    def programs(self, text: str) -> list[tuple[str, str]]:
        return [("its MCP server is", self._entry(text)["command"])] if self.shown(text) else []

    def _entry(self, text: str) -> dict[str, Any]:
        return dict(value_at(json_text.read(text), (*self.parent, NAME), dict))

    def _write(self, text: str, fields: dict[str, Any], *, is_new: bool) -> str:
        return (json_text.put if is_new else json_text.update)(text, (*self.parent, NAME), fields)


class TomlMcpEntry(McpEntry):
    """Its table is appended and cut out as text. tomlkit cannot restore a file's bytes: it leaves blank lines, ignores
    CRLF, and moves the comments above the next table. So it only edits what a person has written in another form.
    """

    def remove(self, text: str, kept: Collection[Keys]) -> str:
        import tomlkit

        if not self.shown(text):
            return text
        (parent,), document = self.parent, cast(Any, tomlkit.parse(text))
        del document[parent][NAME]
        fields = r"(?:(?:\r?\n[ \t]*(?:#[^\r\n]*)?)*?\r?\n[ \t]*[^\s#\[][^\r\n]*)*"
        table = rf"[ \t]*\[{parent}\.{NAME}(?:\.[^\r\n]+)?\][^\r\n]*{fields}"
        shorter = re.sub(rf"\A{table}(?:\r?\n)?", "", re.sub(rf"(?:\r?\n){{1,2}}{table}", "", text))
        with suppress(tomllib.TOMLDecodeError):
            if {parent: {}} | tomllib.loads(shorter) == {parent: {}} | document.unwrap():
                return shorter
        return tomlkit.dumps(document)

    def found_empty(self, text: str) -> list[Keys]:
        return []

    def _entry(self, text: str) -> dict[str, Any]:
        return dict(value_at(load_toml(text.encode()), (*self.parent, NAME), dict))

    def _write(self, text: str, fields: dict[str, Any], *, is_new: bool) -> str:
        import tomlkit

        (parent,), end = self.parent, newline(text)
        table = f"[{parent}.{NAME}]\n{tomlkit.dumps(fields).strip()}".replace("\n", end)
        last = end if text.endswith("\n") else ""
        longer = f"{text.removesuffix(last)}{end}{end}{table}{last}" if text else table + end
        with suppress(tomllib.TOMLDecodeError):  # the table is there already, or its parent is an inline one
            tomllib.loads(longer)
            return longer
        document: Any = tomlkit.parse(text)
        document[parent].setdefault(NAME, tomlkit.inline_table()).update(fields)
        return tomlkit.dumps(document)


@dataclass(frozen=True)
class GitExclusion(Setting):
    """A line in git's own list of what to ignore, which is never committed."""

    pattern: str

    def put(self, text: str) -> str:
        return text if self.pattern in text.splitlines() else self._block(text) + text

    def remove(self, text: str, kept: Collection[Keys]) -> str:
        return text.replace(self._block(text), "")

    def shown(self, text: str) -> list[str]:
        return [self.pattern] if self._block(text) in text else []

    def _block(self, text: str) -> str:
        return f"# Added by `clew install`:\n{self.pattern}\n".replace("\n", newline(text))


def _options(server: Mapping[str, Any]) -> Sequence[str] | None:
    """Return what follows `clew mcp` in an MCP server's entry, or None if it starts something else."""
    command, arguments = server.get("command"), server.get("args")
    if not isinstance(command, str) or not isinstance(arguments, list):
        return None
    lead = ["mcp"] if _SCRIPT.search(command) else [*_AS_MODULE, "mcp"]
    return arguments[len(lead) :] if arguments[: len(lead)] == lead else None


def _line(keys: Keys, fields: Mapping[str, Any], wanted: Collection[str]) -> str:
    shown = {name: fields[name] for name in wanted if name in fields}
    return f"{json_text.dotted(keys)}: {json.dumps(shown, ensure_ascii=False)}"
