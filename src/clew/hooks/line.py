"""The line between a hook and the resident process that keeps its store loaded: finding one, or starting it."""

import _socket  # `socket` adds enums and selectors to it, and a tenth to a hook's time
import os
import stat
import sys
import time
from hashlib import blake2b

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
            if answer := _exchange(line, request, patience):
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
        from clew.hooks.starting import start_resident

        if not (start and start_resident(address, home)):
            raise Unanswered from None
        line.connect(address)
        return STARTING_SECONDS
    is_new = time.time() - os.stat(address).st_mtime < STARTING_SECONDS
    return STARTING_SECONDS if is_new else SILENCE_SECONDS


def _exchange(line: _socket.socket, request: bytes, patience: float) -> str:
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
    from clew.hooks.starting import end_resident

    end_resident(address)
