"""Subprocesses: ending one with all that it started, and reading the end of what it printed."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

# It leads the group and waits for the end of a pipe, which comes even if the caller is killed.
_GUARD = ["/bin/sh", "-c", "read _; kill -s KILL 0"]


@contextmanager
def tethered(command: Sequence[str], **options: Any) -> Iterator[tuple["subprocess.Popen[bytes]", Callable[[], None]]]:
    """A process that does not outlive its caller, and a function that kills its whole group. Windows has no group."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            guard = stack.enter_context(subprocess.Popen(_GUARD, stdin=subprocess.PIPE, env={}, process_group=0))
            options["process_group"] = guard.pid
        child = subprocess.Popen(command, **options)

        def kill() -> None:
            with suppress(ProcessLookupError, PermissionError):
                child.kill()
                if sys.platform != "win32":
                    os.killpg(guard.pid, signal.SIGKILL)

        try:
            yield child, kill
        finally:
            kill()
            child.wait()
            for pipe in filter(None, (child.stdin, child.stdout)):
                with suppress(OSError):  # with something unsent, and nobody to read it
                    pipe.close()


def kill_group(leader: "subprocess.Popen[bytes]") -> None:
    """For a process that was started in a group of its own."""
    with suppress(ProcessLookupError, PermissionError):
        leader.kill() if sys.platform == "win32" else os.killpg(leader.pid, signal.SIGKILL)
    leader.wait()


def tail(output: IO[bytes], size: int) -> str:
    output.seek(max(output.seek(0, os.SEEK_END) - size, 0))
    return output.read().decode(errors="replace")
