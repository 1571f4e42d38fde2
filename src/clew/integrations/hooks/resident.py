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
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from clew.errors import ClewError
from clew.integrations.hooks.client import PULSE, PULSE_SECONDS, SESSION_END, STARTING_SECONDS, WORK_SECONDS, edition
from clew.store.disk import locked
from clew.store.store import find_store

if TYPE_CHECKING:
    from clew.integrations.hooks.responder import Responder

IDLE_SECONDS = 300  # longer than most commands and most pauses, as coming back costs a second or so
WORKERS = 1000  # threads, made at need, so that hooks which wait for a held run keep no other waiting
LEAVING_SECONDS = 3  # for work in the background to stop
LOCK_SECONDS = 2  # starting a process takes a hundredth of that
_LAUNCHERS = {"sh", "ash", "bash", "dash", "zsh", "fish", "ksh", "csh", "tcsh", "env", "timeout", "uv", "uvx"}


class Resident:
    def __init__(
        self,
        home: str,
        listener: socket.socket,
        idle_seconds: float = IDLE_SECONDS,
        edition: Callable[[], int] = edition,
    ) -> None:
        self._home, self._listener, self._idle_seconds, self._edition = home, listener, idle_seconds, edition
        self._address: str = listener.getsockname()
        self._began_with = self._surroundings()
        self._agents: dict[str, psutil.Process] = {}  # of each open session
        self._served = False
        self._last_request = time.monotonic()
        self._calls: list[threading.Thread] = []
        self._responder: Responder | None = None
        self._loading, self._workers = threading.Lock(), ThreadPoolExecutor(WORKERS)

    def serve(self) -> None:
        """Answer hooks for as long as the resident is wanted, and then give up its socket."""
        while self._calls or self._is_wanted():
            if select.select([self._listener], [], [], PULSE_SECONDS)[0]:
                self._last_request = time.monotonic()
                self._calls.append(
                    threading.Thread(target=self._attend, args=[self._listener.accept()[0]], daemon=True)
                )
                self._calls[-1].start()
            self._calls = [call for call in self._calls if call.is_alive()]
        with suppress(OSError), _changing(self._address), self._listener:
            if _pid_file(self._address).read_text() == str(os.getpid()):  # else another has taken its place
                _remove(self._address)

    def close(self) -> None:
        if self._responder:
            self._responder.close()

    def _is_wanted(self) -> bool:
        try:
            is_current = self._surroundings() == self._began_with
        except OSError:
            return False
        idle = time.monotonic() - self._last_request
        is_used = any(map(_is_running, self._agents.copy().values())) if self._served else idle < STARTING_SECONDS
        return is_current and is_used and idle < self._idle_seconds and Path(self._address).exists()

    def _surroundings(self) -> tuple[int, int]:
        """Return what changes when Clew is upgraded, and when the store is removed or its project moved."""
        return self._edition(), Path(self._home).stat().st_ino

    def _attend(self, connection: socket.socket) -> None:
        """Send a hook pulses, and then its answer. If this fails, the hook does the work itself."""
        connection.settimeout(WORK_SECONDS)
        with connection, connection.makefile("rb") as file, suppress(OSError, ValueError):
            answer = self._workers.submit(self._answer, **json.loads(file.readline()))
            while wait([answer], PULSE_SECONDS).not_done:
                connection.send(PULSE)
            connection.sendall(answer.result().encode() + b"\n")

    def _answer(self, agent: str, payload: dict[str, Any], parent: int) -> str:
        session, self._served = str(payload.get("session_id")), True
        if session not in self._agents or not _is_running(self._agents[session]):
            with suppress(psutil.Error):
                self._agents[session] = _agent_above(parent)
        with self._loading:  # not at the start, as no pulse could be sent meanwhile
            from clew.integrations.hooks.responder import Responder

            self._responder = self._responder or Responder(self._home, stays=True)
        answer = self._responder.answer(agent, payload)
        if payload.get("hook_event_name") == SESSION_END:
            self._agents.pop(session, None)
        if not self._responder.store.settings.resident:
            self._agents.clear()
        return answer


def start_resident(address: str, home: str) -> bool:
    """Return whether one listens now. The socket is made here and handed down, so that nobody has to poll for it."""
    try:
        store = find_store(home)
        if not store.settings.resident:
            return False
        store.create()
        with _changing(address), socket.socket(socket.AF_UNIX) as listener:
            if _listens(address):
                return True
            _remove(address)
            listener.bind(address)
            listener.listen(socket.SOMAXCONN)
            # -P, or a project's own folder named clew would be run. The agent waits for whoever holds its pipes.
            command, void = [sys.executable, "-P", "-m", __name__, home, str(listener.fileno())], subprocess.DEVNULL
            resident = subprocess.Popen(
                command, stdin=void, stdout=void, stderr=void, pass_fds=[listener.fileno()], start_new_session=True
            )
            _pid_file(address).write_text(str(resident.pid))
            resident.returncode = 0  # it is meant to outlive this process, so Python need not warn of that
    except (ClewError, OSError):
        return False
    return True


def end_resident(address: str) -> None:
    """Kill one that hangs, and so free any run that it holds. While it listens, the id on file is still its own."""
    with suppress(OSError, ValueError), _changing(address):
        if _listens(address):
            os.kill(int(_pid_file(address).read_text()), signal.SIGKILL)
        _remove(address)


def _agent_above(parent: int) -> psutil.Process:
    """Return the nearest of a hook's ancestors that did more than start it."""
    process = psutil.Process(parent)
    while process.name().lstrip("-") in _LAUNCHERS and process.ppid() > 1:
        process = psutil.Process(process.ppid())
    return process


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def _changing(address: str) -> AbstractContextManager[None]:
    """Return the lock of whoever makes or removes a socket."""
    return locked(Path(address).with_name("lock"), LOCK_SECONDS)


def _remove(address: str) -> None:
    Path(address).unlink(missing_ok=True)
    _pid_file(address).unlink(missing_ok=True)


def _listens(address: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(LOCK_SECONDS)
        return probe.connect_ex(address) == 0


def _pid_file(address: str) -> Path:
    return Path(f"{address}.pid")


if __name__ == "__main__":
    resident = Resident(sys.argv[1], socket.socket(fileno=int(sys.argv[2])))
    resident.serve()
    signal.alarm(LEAVING_SECONDS)
    resident.close()
    os._exit(0)  # all is written, and taking a large run apart object by object would only linger
