"""How an agent starts this Clew, whatever its PATH is, and how to know such a command again."""

import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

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
