"""The events of each coding agent that Clew's hook is registered for, each with its timeout in seconds."""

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
