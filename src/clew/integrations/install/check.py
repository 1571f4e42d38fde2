"""Whether the Clew that an agent's settings name is still there. Their commands are read, and never run."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from clew.integrations.install.agents import TITLES, Agent, Target, project_at, targets
from clew.integrations.install.settings import Hooks, McpEntry
from clew.store.diagnosis import Diagnosis, fault, ok, warning
from clew.store.store import Store
from clew.upkeep.file_changes import read, text_in

HEAD = 2000  # bytes of a script, in which its interpreter is named
_INTERPRETER = re.compile(rb"#!/bin/sh\n'''exec' ['\"]?(/.+?)['\"]? \"\$0\"|#! ?(/\S+)")  # the first is for long paths


def check(_: Store) -> Iterator[Diagnosis]:
    sound: list[str] = []
    for agent, title in TITLES.items():
        for project in dict.fromkeys((project_at(Path.cwd()), None)):
            found = [one for target in targets(agent, project) for one in _examined(agent, project, target)]
            yield from dict.fromkeys(one for one in found if one)
            if found and not any(found):
                sound.append(f"{title} ({'this project' if project else 'all projects'})")
    if sound:
        yield ok("installs", ", ".join(sound))


def _examined(agent: Agent, project: Path | None, target: Target) -> Iterator[Diagnosis | None]:
    """None for each part that is there and sound."""
    text = ""
    try:
        text = text_in(read(target.file))
        programs = list(_programs(target, text))
    except (ValueError, RecursionError, OSError):
        if "clew" in text:  # any other file is the agent's own affair
            yield warning("agent-settings", target.file, f"it cannot be read as {TITLES[agent]}'s settings", "mend it")
        return
    for part, program in programs:
        trouble = _trouble(Path(program))
        mend = f"run `clew install {agent}{'' if project else ' --user'}` again"
        yield fault("install-gone", target.file, f"{part} {program}, {trouble}", mend) if trouble else None


def _programs(target: Target, text: str) -> Iterator[tuple[str, str]]:
    for part in target.parts:
        if isinstance(part, Hooks):
            for command in part.commands(text):
                yield "its hooks start", next(word for word in shlex.split(command) if not re.match(r"&$|\w+=", word))
        elif isinstance(part, McpEntry) and (program := part.command(text)):
            yield "its MCP server is", program


def _trouble(program: Path) -> str:
    """A bare name is looked up on the agent's PATH, which may not be this one."""
    if not program.is_absolute():
        return ""
    if not os.path.exists(program):  # noqa: PTH110 - it never raises
        return "which has gone"
    if not os.access(program, os.X_OK):
        return "which may not be run"
    with suppress(OSError), program.open("rb") as file:
        if (named := _INTERPRETER.match(file.read(HEAD))) and not Path(os.fsdecode(named[1] or named[2])).exists():
            return "whose Python has gone"
    return ""
