"""The process that keeps a store loaded between an agent's hooks. It never outlives the agent."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from clew.errors import ClewError
from clew.integrations.hooks.client import PULSE, PULSE_SECONDS, STARTING_SECONDS, WORK_SECONDS, edition
from clew.store.disk import locked
from clew.store.store import find_store

if TYPE_CHECKING:
    from clew.integrations.hooks.responder import Responder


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


IDLE_SECONDS = 300  # longer than most commands and most pauses, as coming back costs a second or so
LEAVING_SECONDS = 3  # for work in the background to stop


class Resident:
    def __init__(self, home: str, listener: socket.socket, idle_seconds: float = IDLE_SECONDS) -> None:
        self._home, self._listener, self._idle_seconds = home, listener, idle_seconds
        self._address: str = listener.getsockname()
        self._began_with = self._surroundings()
        self._agents: dict[str, int] = {}  # the process of each open session
        self._served = False
        self._last_request = time.monotonic()
        self._calls: dict[socket.socket, threading.Thread] = {}
        self._responder: Responder | None = None
        self._loading, self._writing = threading.Lock(), threading.Lock()

    def serve(self) -> None:
        while self._calls or self._is_wanted():
            if select.select([self._listener], [], [], PULSE_SECONDS)[0]:
                self._take_call()
            self._pulse()
            if time.monotonic() - self._last_request > WORK_SECONDS:
                self._calls.clear()  # their hooks have given up
        self._leave()

    def _is_wanted(self) -> bool:
        try:
            is_current = self._surroundings() == self._began_with
        except OSError:
            return False
        idle = time.monotonic() - self._last_request
        is_used = any(map(is_running, set(self._agents.copy().values()))) if self._served else idle < STARTING_SECONDS
        return is_current and is_used and idle < self._idle_seconds and Path(self._address).exists()

    def _surroundings(self) -> tuple[int, int]:
        """They change when Clew is upgraded, and when the store is removed or its project moved."""
        return edition(), Path(self._home).stat().st_ino

    def _take_call(self) -> None:
        line, _ = self._listener.accept()
        line.settimeout(WORK_SECONDS)
        self._last_request = time.monotonic()
        self._calls[line] = thread = threading.Thread(target=self._answer, args=[line], daemon=True)
        thread.start()

    def _pulse(self) -> None:
        self._calls = {line: thread for line, thread in self._calls.items() if thread.is_alive()}
        with self._writing:
            for line in self._calls:
                with suppress(OSError):
                    line.send(PULSE)

    def _answer(self, line: socket.socket) -> None:
        """If this fails, the line closes without an answer, and the hook does the work itself."""
        with line, line.makefile("rb") as file, suppress(OSError, ValueError):
            request: dict[str, Any] = json.loads(file.readline())
            payload, self._served = request["payload"], True
            session = str(payload.get("session_id"))
            if session not in self._agents or not is_running(self._agents[session]):
                self._agents[session] = agent_above(request["parent"])
            responder = self._loaded()
            answer = responder.answer(request["agent"], payload)
            if payload.get("hook_event_name") == "SessionEnd":
                self._agents.pop(session, None)
            if not responder.settings.resident:
                self._agents.clear()
            with self._writing:
                line.sendall(answer.encode() + b"\n")

    def _loaded(self) -> "Responder":
        """Not at the start, as no pulse could be sent meanwhile."""
        with self._loading:
            from clew.integrations.hooks.responder import Responder

            self._responder = self._responder or Responder(self._home, stays=True)
            return self._responder

    def _leave(self) -> None:

        signal.alarm(LEAVING_SECONDS)
        with suppress(OSError), changing(self._address):
            if is_own(self._address):
                remove(self._address)
            self._listener.close()
        if self._responder:
            self._responder.close()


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
            command = [sys.executable, "-P", "-m", "clew.integrations.hooks.resident", home, str(listener.fileno())]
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


if __name__ == "__main__":
    Resident(sys.argv[1], socket.socket(fileno=int(sys.argv[2]))).serve()
    os._exit(0)  # all is written, and taking a large run apart object by object would only linger
