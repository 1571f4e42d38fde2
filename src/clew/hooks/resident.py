"""The process that keeps a store loaded between an agent's hooks. It never outlives the agent."""

import json
import os
import select
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clew.hooks.line import PULSE, PULSE_SECONDS, STARTING_SECONDS, WORK_SECONDS, edition
from clew.hooks.processes import agent_above, is_running

if TYPE_CHECKING:
    from clew.hooks.answering import Responder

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
            from clew.hooks.answering import Responder

            self._responder = self._responder or Responder(self._home, stays=True)
            return self._responder

    def _leave(self) -> None:
        from clew.hooks.starting import changing, is_own, remove

        signal.alarm(LEAVING_SECONDS)
        with suppress(OSError), changing(self._address):
            if is_own(self._address):
                remove(self._address)
            self._listener.close()
        if self._responder:
            self._responder.close()


if __name__ == "__main__":
    Resident(sys.argv[1], socket.socket(fileno=int(sys.argv[2]))).serve()
    os._exit(0)  # all is written, and taking a large run apart object by object would only linger
