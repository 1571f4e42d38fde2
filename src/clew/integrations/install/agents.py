"""Where each agent keeps its settings and transcripts."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from clew.integrations.install.settings import (
    NAME,
    Exclusion,
    Hooks,
    McpEntry,
    Program,
    Setting,
    TomlServer,
    hook_command,
)
from clew.store.git import listed, repository_of
from clew.store.project import FOLDER, holds_home, project_of

Agent = Literal["claude-code", "codex", "gemini"]
Subscriptions = Mapping[str, int]  # each event, with its timeout in seconds
TITLES: dict[Agent, str] = {"claude-code": "Claude Code", "codex": "Codex", "gemini": "Gemini CLI"}
# Codex gives its hooks the whole environment and its MCP servers nearly none, and both must find the same store.
_PASSED_ON = ["CLEW_HOME", "CLEW_MODELS", "CLEW_ENCODER", "CLEW_RERANKER", "XDG_CACHE_HOME"]
STARTUP_SECONDS = 60  # the MCP SDK loads in a second or two, and far more slowly on a busy machine
_PRIVATE_SETTINGS = ".claude/settings.local.json"


class Target(NamedTuple):
    file: Path
    parts: tuple[Setting, ...]
    strict: bool = False  # JSON in which the agent takes no comments


def home_of(agent: Agent) -> Path:
    match agent:
        case "claude-code":
            return _folder("CLAUDE_CONFIG_DIR", Path.home() / ".claude")
        case "codex":
            return _folder("CODEX_HOME", Path.home() / ".codex")
        case "gemini":
            return _folder("GEMINI_CLI_HOME", Path.home()) / ".gemini"


def targets(
    agent: Agent, project: Path | None, program: Program = (), events: Subscriptions | None = None
) -> list[Target]:
    """For a project, or with None for the user. Finding and removing what is there needs no program or events."""
    hooks = _hooks(agent, program, events or {})
    found = _claude_code(project, hooks, program) if agent == "claude-code" else _other(agent, project, hooks, program)
    if project and (repository := repository_of(project)):  # the files hold a path of this machine
        inside = (one.file.relative_to(project) for one in found if one.file.parent.parent == project)
        patterns = tuple(Exclusion(f"**/{file.as_posix()}") for file in inside)
        found.append(Target(repository.git / "info" / "exclude", patterns))
    return found


def _other(agent: Agent, project: Path | None, hooks: Hooks, program: Program) -> list[Target]:
    folder = project / f".{agent}" if project else home_of(agent)
    if agent == "gemini":
        return [Target(folder / "settings.json", (hooks, McpEntry(("mcpServers",), program, {})))]
    server = TomlServer(("mcp_servers",), program, {"env_vars": _PASSED_ON, "startup_timeout_sec": STARTUP_SECONDS})
    return [Target(folder / "hooks.json", (hooks,), strict=True), Target(folder / "config.toml", (server,))]


def left_to_do(agent: Agent, project: Path | None) -> list[str]:
    """What an agent lets nobody but the person do."""
    steps = [f"Start {TITLES[agent]} again{f' in {project}' if project else ''}; `/mcp` should list {NAME}."]
    if project or agent == "gemini":
        steps.append("Trust the folder if it asks, or it will not run Clew there.")
    if agent == "codex":
        steps.append("Open `/hooks` and trust Clew's. Codex skips a new or changed hook until you do.")
    if project and agent != "claude-code" and listed(project, "--cached", "--", f".{agent}"):
        steps.append(f"Git tracks .{agent}/, which now holds a path of this machine. Do not commit it, or use --user.")
    if not project:
        steps.append(f"Hooks record in any git repository. In another folder, run `mkdir {FOLDER}` first.")
    return steps


def _claude_code(project: Path | None, hooks: Hooks, program: Program) -> list[Target]:
    """A project's `settings.json` and `.mcp.json` are shared with teammates, so neither is touched."""
    state = _folder("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"
    settings = project / _PRIVATE_SETTINGS if project else home_of("claude-code") / "settings.json"
    repository = repository_of(project) if project else None
    root = repository and (repository.root if repository.main == repository.git else repository.main)
    scope = ("projects", (root or project).as_posix()) if project else ()
    server = McpEntry((*scope, "mcpServers"), program, {"type": "stdio"})
    return [Target(settings, (hooks,), strict=True), Target(state, (server,), strict=True)]


def _hooks(agent: Agent, program: Program, events: Subscriptions) -> Hooks:
    command = hook_command(program, agent, powershell=sys.platform == "win32" and agent != "claude-code")
    handlers: dict[str, dict[str, Any]] = {}
    for event, seconds in events.items():
        handlers[event] = {"type": "command", "command": command, "timeout": seconds}
        if agent == "gemini":
            handlers[event] |= {"timeout": seconds * 1000, "name": NAME}
    return Hooks(agent, handlers)


def _folder(variable: str, otherwise: Path) -> Path:
    return Path(os.environ.get(variable) or otherwise).expanduser().absolute()


def project_at(folder: Path) -> Path | None:
    """The nearest repository or folder with a store, else the folder itself. The home folder is no project."""
    found = (Path(project_of(str(folder)) or folder), folder)
    return next((one for one in found if not holds_home(str(one))), None)


def is_root(folder: Path) -> bool:
    return project_of(str(folder)) == str(folder)


def is_within(folder: Path, project: Path) -> bool:
    """A repository or a store further down is another project."""
    return folder.is_relative_to(project) and project not in Path(project_of(str(folder)) or project).parents
