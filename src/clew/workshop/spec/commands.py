"""Run the commands and functions that a spec or a user names."""

import asyncio
import os
import pkgutil
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import IO, Any

from clew.errors import CannotRun
from clew.workshop.spec.schema import Spec

OUTPUT_KEPT = 20_000  # bytes, from the end of what a process printed
# It leads the group and waits for the end of a pipe, which comes even if the caller is killed.
_GUARD = ["/bin/sh", "-c", "read _; kill -s KILL 0"]


def load_function(name: str, spec: Spec) -> Any:
    """Import `module:function`. The module may lie beside the spec."""
    if spec.folder not in sys.path:
        sys.path.insert(0, spec.folder)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise CannotRun(f"cannot load {name} ({error}); write it as module:function") from error


def awaited(value: Any) -> Any:
    """Return what a function returned, awaited if it is an async one."""
    return asyncio.run(asyncio.wait_for(value, None)) if isinstance(value, Awaitable) else value


def fill_command(command: Sequence[str], spec: Spec, **values: object) -> list[str]:
    """Replace each `{name}` within its own argument, once, so that no text ever reaches a shell or splits."""
    known = {"spec": spec.folder, "python": sys.executable, **values}
    return [re.sub(r"\{(\w+)\}", lambda found: str(known.get(found[1], found[0])), part) for part in command]


def source_of(spec: Spec, name: str) -> bytes:
    """Return the script or the module that a name stands for, if it lies beside the spec."""
    module = name.partition(":")[0] if ":" in name else name.rpartition(".")[0]
    file = name.removeprefix("{spec}/") if name.startswith("{spec}/") else f"{module.replace('.', '/')}.py"
    try:
        return spec.path(file).read_bytes() if spec.path(file).is_file() else b""
    except (OSError, ValueError, RuntimeError):  # any argument of a command comes here
        return b""


def run_command(command: Sequence[str], given: bytes, seconds: float, **options: Any) -> tuple[int, str, str]:
    """Return a command's status, and the ends of its output and its errors. Raise TimeoutExpired if it is too slow.

    Its streams are files, which a child that it leaves behind cannot hold open against us.
    """
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        stdin.write(given)
        stdin.seek(0)
        with tethered(command, stdin=stdin, stdout=out, stderr=errors, **options) as (child, _):
            return child.wait(seconds), end_of(out), end_of(errors)


@contextmanager
def tethered(command: Sequence[str], **options: Any) -> Iterator[tuple["subprocess.Popen[bytes]", Callable[[], None]]]:
    """Start a process that cannot outlive its caller, and yield it with a function that kills its whole group."""
    with ExitStack() as stack:
        if sys.platform != "win32":  # which has no groups
            guard = stack.enter_context(subprocess.Popen(_GUARD, stdin=subprocess.PIPE, env={}, process_group=0))
            options["process_group"] = guard.pid
        try:
            child = subprocess.Popen(command, **options)
        except OSError as error:
            raise CannotRun(f"cannot run {command[0]}: {error.strerror}") from error
        kill = partial(kill_group, child, options.get("process_group", 0))
        try:
            yield child, kill
        finally:
            kill()
            for pipe in filter(None, (child.stdin, child.stdout)):
                with suppress(OSError):  # with something unsent, and nobody to read it
                    pipe.close()


def kill_group(child: "subprocess.Popen[bytes]", group: int) -> None:
    """Kill a process, with all that it started."""
    with suppress(ProcessLookupError, PermissionError):
        child.kill()
        if sys.platform != "win32":
            os.killpg(group, signal.SIGKILL)
    child.wait()


def end_of(output: IO[bytes]) -> str:
    output.seek(max(output.seek(0, os.SEEK_END) - OUTPUT_KEPT, 0))
    return output.read().decode(errors="replace")
