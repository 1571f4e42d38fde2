"""The events of each coding agent that Clew's hook is registered for."""

from typing import NamedTuple


class Subscription(NamedTuple):
    event: str
    matcher: str | None  # None takes every tool and source
    seconds: int  # after which the agent gives up on the hook


PATIENT = 30  # the first event of a session loads Clew, and may meet a cold disk
PARTING = 3  # the most that Codex allows a hook as it closes


def _to(*events: str) -> tuple[Subscription, ...]:
    return tuple(Subscription(event, None, PARTING if event == "SessionEnd" else PATIENT) for event in events)


SUBSCRIPTIONS: dict[str, tuple[Subscription, ...]] = {
    "claude-code": _to(
        "SessionStart",
        "UserPromptSubmit",
        "PreToolUse",
        "PostToolUse",
        "PostToolUseFailure",
        "SubagentStart",
        "SubagentStop",
        "Stop",
        "SessionEnd",
    ),
    "codex": _to(
        "SessionStart",
        "UserPromptSubmit",
        "PreToolUse",
        "PostToolUse",
        "SubagentStart",
        "SubagentStop",
        "Stop",
        "SessionEnd",
    ),
    "gemini": _to("SessionStart", "BeforeAgent", "BeforeTool", "AfterTool", "AfterAgent", "SessionEnd"),
}
