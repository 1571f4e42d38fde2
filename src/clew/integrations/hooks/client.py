"""The process that an agent starts for each event. It must be quick, so it loads little and hands the event on."""

import _socket  # `socket` adds enums and selectors to it, and a tenth to a hook's time
import json
import os
import stat
import sys
import time
from hashlib import blake2b

from clew.store.project import FOLDER, holds_home, is_within, project_of

# ruff: noqa: PTH100, PTH103, PTH109, PTH111, PTH112, PTH116, PTH118, PTH119, PTH120 - `pathlib` is slow to load

# The agents that have an adapter, each with the variable that holds its session's project, if its `cwd` may leave that.
PROJECT_VARIABLES = {"claude-code": "CLAUDE_PROJECT_DIR", "codex": "", "gemini": ""}
SESSION_END = "SessionEnd"
LARGEST_EVENT = 64_000_000  # bytes; agents cut a tool's output long before that
PULSE = b" "  # sent while a resident works on an answer
PULSE_SECONDS = 0.2
SILENCE_SECONDS = 2  # without a pulse, after which a resident is taken to hang
WORK_SECONDS = 20  # with one; the agent waits 30, which leaves time to do without it
STARTING_SECONDS = 5  # for a new resident's first pulse
LONGEST_ADDRESS = 100  # bytes; macOS allows 104
_SETTINGS = ("CLEW_", "OLLAMA_", "OPENAI_", "HF_")  # prefixes of the variables that Clew reads, beside the keys


def serve(arguments: list[str]) -> None:
    """Answer the event on standard input. Whatever goes wrong, the answer lets the agent go on."""
    try:
        answer = _answer(arguments)
    except (Exception, KeyboardInterrupt) as error:
        answer = json.dumps({"systemMessage": f"Clew's hook did nothing: {str(error) or type(error).__name__}"})
    try:
        sys.stdout.write(answer + "\n")
        sys.stdout.flush()
    except (OSError, AttributeError):  # the agent has gone, and Python would complain again as it exits
        os._exit(0)


def _answer(arguments: list[str]) -> str:
    if len(arguments) != 1 or arguments[0] not in PROJECT_VARIABLES:
        raise ValueError(f"it takes one of {', '.join(PROJECT_VARIABLES)}; run `clew install` again")
    agent, payload = arguments[0], _read()
    home = _home(agent, payload.get("cwd"))
    if home is None:
        return "{}"
    request = json.dumps({"agent": agent, "payload": payload, "parent": os.getppid()}).encode()
    if answer := _ask_resident(home, request, start=payload.get("hook_event_name") != SESSION_END):
        return answer
    from clew.integrations.hooks.responder import Responder

    responder = Responder(home)
    try:
        return responder.answer(agent, payload)
    finally:
        responder.close()


def _read() -> dict[str, object]:
    data = b"" if sys.stdin is None or sys.stdin.isatty() else sys.stdin.buffer.read(LARGEST_EVENT + 1)
    if len(data) > LARGEST_EVENT:
        raise ValueError(f"the event is larger than {LARGEST_EVENT // 10**6} MB")
    try:
        payload = json.loads(data.decode(json.detect_encoding(data), errors="replace"))
    except (ValueError, RecursionError):
        payload = None
    if not isinstance(payload, dict):
        raise ValueError("it expects the agent's event, a JSON object, on standard input")
    return payload


def _home(agent: str, cwd: object) -> str | None:
    """Return the store's folder; None outside any project, where a user-wide install fires too."""
    if chosen := os.environ.get("CLEW_HOME"):
        home = os.path.realpath(os.path.expanduser(chosen))
        if os.path.basename(home) == FOLDER and not os.path.isdir(os.path.dirname(home)):
            raise ValueError(f"the project of $CLEW_HOME, {os.path.dirname(home)}, was moved or deleted; set it again")
        return home
    start = os.path.realpath(cwd if isinstance(cwd, str) and cwd else os.getcwd())
    # A `cwd` that follows the agent's shell may lie in a submodule, and a session must stay in one store.
    began = os.environ.get(PROJECT_VARIABLES[agent])
    project = _project(os.path.realpath(began)) if began and is_within(start, os.path.realpath(began)) else None
    project = project or _project(start)
    if project is None and not os.path.isdir(start):
        raise ValueError(f"{start} was moved or deleted; start the agent again where the project is now")
    return os.path.realpath(os.path.join(project, FOLDER)) if project else None


def _project(start: str) -> str | None:
    project = project_of(start)
    return None if project is None or holds_home(project) else project


def _ask_resident(home: str, request: bytes, *, start: bool) -> str:
    """Return a resident's answer, or nothing. A request may be sent twice, since recording it again changes nothing."""
    address = address_of(home) if sys.platform != "win32" else ""
    for _ in range(2 if address else 0):  # a resident may be leaving just now
        connection = _socket.socket(_socket.AF_UNIX)
        try:
            if not _connect(connection, address, home, start):
                break
            if answer := round_trip(connection, request):
                return answer
        except (ConnectionError, FileNotFoundError):
            continue
        except TimeoutError:
            from clew.integrations.hooks.resident import end_resident

            end_resident(address)
            break
        except OSError:
            break
        finally:
            connection.close()
    return ""


def address_of(home: str) -> str:
    """Return the socket of a store's resident, if one can be had. Callers with other settings get another."""
    uses_model = any(name.endswith("LLM") for name in os.environ if name.startswith("CLEW_"))
    names = (n for n in os.environ if n.startswith("CLEW_") or (uses_model and (n.startswith(_SETTINGS) or "API" in n)))
    identity = [home, sys.executable, __file__, edition(), sorted((name, os.environ[name]) for name in names)]
    name = blake2b(ascii(identity).encode(), digest_size=10).hexdigest()
    # Not in the store: its path may be too long, and a socket upsets file watchers and archivers.
    for place in filter(None, (os.environ.get("XDG_RUNTIME_DIR"), os.environ.get("TMPDIR"), "/tmp")):
        folder = os.path.join(os.path.abspath(place), f"clew-{os.getuid()}")
        if len(os.fsencode(address := os.path.join(folder, name))) <= LONGEST_ADDRESS and _is_private(folder):
            return address
    return ""


def edition() -> int:
    """Return a number that changes when Clew is upgraded."""
    return os.stat(__file__).st_ctime_ns


def _is_private(folder: str) -> bool:
    try:
        if not os.path.lexists(folder):
            os.makedirs(folder, 0o700, exist_ok=True)
        status = os.lstat(folder)
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077


def _connect(connection: _socket.socket, address: str, home: str, start: bool) -> bool:
    """Connect to the resident, starting it if that is allowed, and set how long its first pulse may take."""
    connection.settimeout(SILENCE_SECONDS)
    try:
        connection.connect(address)
    except (ConnectionRefusedError, FileNotFoundError):
        from clew.integrations.hooks.resident import start_resident

        if not (start and start_resident(address, home)):
            return False
        connection.connect(address)
    if time.time() - os.stat(address).st_mtime < STARTING_SECONDS:
        connection.settimeout(STARTING_SECONDS)
    return True


def round_trip(connection: _socket.socket, request: bytes) -> str:
    """Send a request and return the answer, or nothing if the resident went before it had answered in full."""
    connection.sendall(request + b"\n")
    answer, deadline = b"", time.monotonic() + WORK_SECONDS
    while b"\n" not in answer:
        if time.monotonic() > deadline:
            raise TimeoutError
        if not (piece := connection.recv(65536)):
            return ""
        answer += piece
        connection.settimeout(SILENCE_SECONDS)
    return answer.decode().strip()
