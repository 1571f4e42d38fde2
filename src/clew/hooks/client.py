"""The process that an agent starts for each event. It must be quick, so it loads little and hands the event on."""

import json
import os
import sys

from clew.hooks.events import SUBSCRIPTIONS
from clew.hooks.line import Unanswered, ask
from clew.trace.locating import FOLDER, holds_home, is_within, project_of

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
        from clew.hooks.answering import answer_alone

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
