"""The process that an agent starts for each event. It loads little, and hands the event to the resident."""

import _socket  # `socket` adds enums and selectors to it, and a tenth to a hook's time
import json
import os
import stat
import sys
import time
from hashlib import blake2b

from clew.store.project import FOLDER, holds_home, is_within, project_of

# ruff: noqa: PTH100, PTH103, PTH116, PTH118 - `pathlib` is slow to load

PULSE = b" "  # sent while a resident works on an answer
PULSE_SECONDS = 0.2
SILENCE_SECONDS = 2  # without a pulse, after which a resident is taken to hang
WORK_SECONDS = 20  # with one; the agent waits 30, which leaves time to do without it
STARTING_SECONDS = 5  # for a new resident's first pulse
LONGEST_ADDRESS = 100  # bytes; macOS allows 104
_SETTINGS = ("CLEW_", "OLLAMA_", "OPENAI_", "HF_")  # prefixes of the variables that Clew reads, beside the keys


class Unanswered(Exception):
    """No resident can answer, so the hook must do the work itself."""


def ask(home: str, request: bytes, *, start: bool) -> str:
    """A request may reach two residents, or one and then the hook itself: recording it twice changes nothing."""
    if sys.platform == "win32":
        raise Unanswered
    address = address_of(home)
    for _ in range(2):  # a resident may be leaving just now
        line = _socket.socket(_socket.AF_UNIX)
        try:
            patience = _connect(line, address, home, start)
            if answer := _round_trip(line, request, patience):
                return answer
        except (ConnectionError, FileNotFoundError):
            continue
        except TimeoutError:
            _end_resident(address)
            break
        except OSError:
            break
        finally:
            line.close()
    raise Unanswered


def address_of(home: str) -> str:
    """Settings belong to the caller, so callers whose settings differ have different residents."""
    uses_model = any(name.endswith("LLM") for name in os.environ if name.startswith("CLEW_"))
    names = (n for n in os.environ if n.startswith("CLEW_") or (uses_model and (n.startswith(_SETTINGS) or "API" in n)))
    identity = [home, sys.executable, __file__, edition(), sorted((name, os.environ[name]) for name in names)]
    name = blake2b(ascii(identity).encode(), digest_size=10).hexdigest()
    # Not in the store: its path may be too long, and a socket upsets file watchers and archivers.
    for place in filter(None, (os.environ.get("XDG_RUNTIME_DIR"), os.environ.get("TMPDIR"), "/tmp")):
        folder = os.path.join(os.path.abspath(place), f"clew-{os.getuid()}")
        if len(os.fsencode(address := os.path.join(folder, name))) <= LONGEST_ADDRESS and _is_private(folder):
            return address
    raise Unanswered


def edition() -> int:
    """It changes when Clew is upgraded."""
    return os.stat(__file__).st_ctime_ns


def _is_private(folder: str) -> bool:
    try:
        if not os.path.lexists(folder):
            os.makedirs(folder, 0o700, exist_ok=True)
        status = os.lstat(folder)
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077


def _connect(line: _socket.socket, address: str, home: str, start: bool) -> float:
    """Returns how long the first pulse may take."""
    line.settimeout(SILENCE_SECONDS)
    try:
        line.connect(address)
    except (ConnectionRefusedError, FileNotFoundError):
        from clew.integrations.hooks.resident import start_resident

        if not (start and start_resident(address, home)):
            raise Unanswered from None
        line.connect(address)
        return STARTING_SECONDS
    is_new = time.time() - os.stat(address).st_mtime < STARTING_SECONDS
    return STARTING_SECONDS if is_new else SILENCE_SECONDS


def _round_trip(line: _socket.socket, request: bytes, patience: float) -> str:
    """Empty if the resident went before it had answered in full."""
    line.settimeout(patience)
    line.sendall(request + b"\n")
    answer, deadline = b"", time.monotonic() + WORK_SECONDS
    while b"\n" not in answer:  # a last pulse may follow it
        if time.monotonic() > deadline:
            raise TimeoutError
        if not (piece := line.recv(65536)):
            return ""
        answer += piece
        line.settimeout(SILENCE_SECONDS)
    return answer.decode().strip()


def _end_resident(address: str) -> None:
    from clew.integrations.hooks.resident import end_resident

    end_resident(address)


PATIENT = 30  # the first event of a session loads Clew, and may meet a cold disk
PARTING = 3  # the most that Codex allows a hook as it closes
_COMMON = ("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "SubagentStart", "SubagentStop", "Stop")


def _to(*events: str) -> dict[str, int]:
    return dict.fromkeys(events, PATIENT) | {"SessionEnd": PARTING}


SUBSCRIPTIONS = {
    "claude-code": _to(*_COMMON, "PostToolUseFailure"),
    "codex": _to(*_COMMON),
    "gemini": _to("SessionStart", "BeforeAgent", "BeforeTool", "AfterTool", "AfterAgent"),
}

# ruff: noqa: PTH109, PTH111, PTH112, PTH118, PTH119, PTH120 - `pathlib` is slow to load

LARGEST_EVENT = 64_000_000  # bytes; agents cut a tool's output long before that


def serve(arguments: list[str]) -> None:
    """Whatever goes wrong, the agent gets an answer that lets it go on."""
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
    if len(arguments) != 1 or arguments[0] not in SUBSCRIPTIONS:
        raise ValueError(f"it takes one of {', '.join(SUBSCRIPTIONS)}; run `clew install` again")
    agent, payload = arguments[0], _read()
    home = _home(agent, payload.get("cwd"))
    if home is None:
        return "{}"
    request = {"agent": agent, "payload": payload, "parent": os.getppid()}
    try:
        return ask(home, json.dumps(request).encode(), start=payload.get("hook_event_name") != "SessionEnd")
    except Unanswered:
        from clew.integrations.hooks.responder import answer_alone

        return answer_alone(home, agent, payload)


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
    """The store's folder; None outside any project, where a user-wide install fires too."""
    if chosen := os.environ.get("CLEW_HOME"):
        home = os.path.realpath(os.path.expanduser(chosen))
        if os.path.basename(home) == FOLDER and not os.path.isdir(os.path.dirname(home)):
            raise ValueError(f"the project of $CLEW_HOME, {os.path.dirname(home)}, was moved or deleted; set it again")
        return home
    start = os.path.realpath(cwd if isinstance(cwd, str) and cwd else os.getcwd())
    # Claude Code's cwd follows its shell, perhaps into a submodule, and a session must stay in one store.
    began = os.environ.get("CLAUDE_PROJECT_DIR") if agent == "claude-code" else None
    project = _project(os.path.realpath(began)) if began and is_within(start, os.path.realpath(began)) else None
    project = project or _project(start)
    if project is None and not os.path.isdir(start):
        raise ValueError(f"{start} was moved or deleted; start the agent again where the project is now")
    return os.path.realpath(os.path.join(project, FOLDER)) if project else None


def _project(start: str) -> str | None:
    project = project_of(start)
    return None if project is None or holds_home(project) else project
