"""Which process is the agent behind a hook, and whether it still runs."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_GO_BETWEENS = {"sh", "ash", "bash", "dash", "zsh", "fish", "ksh", "csh", "tcsh", "env", "timeout", "uv", "uvx"}
_PROC = Path("/proc")


class _Process(NamedTuple):
    name: str
    state: str
    parent: int


def agent_above(parent: int) -> int:
    """The nearest of a hook's ancestors that did more than start it. The hook is waiting, so all are alive."""
    while (process := _process(parent)) and process.name in _GO_BETWEENS and process.parent > 1:
        parent = process.parent
    return parent


def is_running(pid: int) -> bool:
    if _has_proc():
        process = _process(pid)
        return process is not None and process.state != "Z"
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _has_proc() -> bool:
    return (_PROC / "self" / "stat").exists()


def _process(pid: int) -> _Process | None:
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        if _has_proc():
            name, _, rest = (_PROC / str(pid) / "stat").read_text(errors="replace").partition("(")[2].rpartition(")")
            state, parent = rest.split()[:2]
        else:
            listed = subprocess.check_output(["/bin/ps", "-o", "state=,ppid=,comm=", "-p", str(pid)], timeout=1)
            state, parent, name = os.fsdecode(listed).strip().split(maxsplit=2)
        return _Process(Path(name).name.lstrip("-"), state[0], int(parent))
    return None
