"""Ways to break a store, and a store with something in every cache to break."""

import os
import random
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from clew import Memory

DAMAGE = {
    "emptied": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "garbage": lambda data: random.Random(0).randbytes(len(data) or 64),
    "garbled": lambda data: data[: len(data) // 2] + random.Random(0).randbytes(len(data) - len(data) // 2),
}


def errand(name, calls=2):
    """A run's messages, in which the first call fails and the second mends it."""
    messages = [{"role": "user", "content": f"Deploy the {name} service, and keep its port at 8443."}]
    for turn in range(calls):
        command = f"make deploy-{name}" + " --env staging" * min(turn, 1) + f" --batch {turn}" * (turn > 1)
        function = {"name": "bash", "arguments": f'{{"command": "{command}"}}'}
        result = f"deployed {name} in batch {turn}" if turn else "Error: --env is required (exit code 2)"
        messages += [
            {"role": "assistant", "content": "", "tool_calls": [{"id": f"c{turn}", "function": function}]},
            {"role": "tool", "tool_call_id": f"c{turn}", "content": result},
        ]
    return [*messages, {"role": "assistant", "content": f"The {name} service is deployed to staging."}]


def furnish(home):
    """Three runs, two entries, and every cache that needs no model."""
    with Memory(home) as memory:
        for name in ("billing", "search", "mail"):
            memory.add_run(errand(name), id=name, success=True)
        memory.remember("The billing database listens on port 5433.", "infra/database/billing.md")
        memory.remember("Releases are cut on Tuesdays.", "process/shipping/releases.md")
        memory.learn()
        memory.sync()
        memory.recall("deploy", kind="episode")
        memory.ask("Which port does the billing database listen on?")
    return Path(home)


def cache_files(home):
    return sorted(path for path in Path(home, "cache").rglob("*") if path.is_file())


def spoil(path, damage):
    """`damage` is a key of DAMAGE."""
    path.write_bytes(DAMAGE[damage](path.read_bytes()))


def tear(path):
    """Leave half of a line at the end, as a writer that died would."""
    last = path.read_bytes().splitlines()[-1]
    with path.open("ab") as file:
        file.write(last[: len(last) // 2])


@contextmanager
def no_room(size=0):
    """No file of this process can pass that size: the nearest thing to a full disk that needs no privilege."""
    resource = pytest.importorskip("resource", reason="there is no limit on file size here")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def on_own_disk(folder, command, size="16m", **options):
    """Run a command that alone sees a small disk at `folder`, and may `fill` it or make it `read_only`."""
    mounted = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o "size=$0" clew "$1" && shift && exec "$@"', size]
    Path(folder).mkdir(parents=True, exist_ok=True)
    if not shutil.which("unshare") or subprocess.run([*mounted, folder, "true"], capture_output=True).returncode:
        pytest.skip("a disk of one's own needs Linux, and the right to mount")
    return subprocess.run([*mounted, folder, *command], **options)


@contextmanager
def full(disk, but=0):
    """Leave so many bytes free, which count in whole pages."""
    ballast, status = _own(disk) / "ballast", os.statvfs(disk)
    with ballast.open("wb") as file:
        if (size := status.f_bavail * status.f_frsize - but) > 0:
            os.posix_fallocate(file.fileno(), 0, size)
    try:
        yield
    finally:
        ballast.unlink()


@contextmanager
def read_only(disk):
    """A read-only mount is laid over the disk, so what is open stays open."""
    subprocess.run(["mount", "--bind", "-o", "ro", _own(disk), disk], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def _own(disk):
    if f"clew {disk} tmpfs " not in Path("/proc/self/mounts").read_text():
        raise ValueError(f"{disk} is not a disk from on_own_disk")
    return Path(disk)
