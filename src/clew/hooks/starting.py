"""Starting a resident, and ending one that hangs. Few hooks need either, so this may load what it likes."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from clew.errors import ClewError
from clew.trace.locks import locked
from clew.trace.store import find_store

LOCK_SECONDS = 2  # starting a process takes a hundredth of that


def changing(address: str) -> AbstractContextManager[None]:
    """Held by whoever makes or removes a socket."""
    return locked(Path(address).with_name("lock"), LOCK_SECONDS)


def start_resident(address: str, home: str) -> bool:
    """Whether one listens now. The socket is made here and handed down, so that nobody has to poll for it."""
    try:
        store = find_store(home)
        if not store.settings.resident:
            return False
        store.create()
        with changing(address), socket.socket(socket.AF_UNIX) as listener:
            if _listens(address):
                return True
            remove(address)
            listener.bind(address)
            listener.listen(socket.SOMAXCONN)
            # -P, or a project's own folder named clew would be run. The agent waits for whoever holds its pipes.
            command = [sys.executable, "-P", "-m", "clew.hooks.resident", home, str(listener.fileno())]
            void = subprocess.DEVNULL
            resident = subprocess.Popen(
                command, stdin=void, stdout=void, stderr=void, pass_fds=[listener.fileno()], start_new_session=True
            )
            _pid_file(address).write_text(str(resident.pid))
            resident.returncode = 0  # it is meant to outlive this process, so Python need not warn of that
    except (ClewError, OSError):
        return False
    return True


def end_resident(address: str) -> None:
    """It may hold a run's lock, which dies with it. While its socket listens, the id on file is still its own."""
    with suppress(OSError, ValueError), changing(address):
        if _listens(address):
            os.kill(int(_pid_file(address).read_text()), signal.SIGKILL)
        remove(address)


def is_own(address: str) -> bool:
    """Whether this process is the resident at an address."""
    with suppress(OSError):
        return Path(address).exists() and _pid_file(address).read_text() == str(os.getpid())
    return False


def remove(address: str) -> None:
    Path(address).unlink(missing_ok=True)
    _pid_file(address).unlink(missing_ok=True)


def _listens(address: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(LOCK_SECONDS)
        return probe.connect_ex(address) == 0


def _pid_file(address: str) -> Path:
    return Path(f"{address}.pid")
