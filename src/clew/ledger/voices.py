"""Whose words a step holds."""

import re
from typing import Literal

from clew.trace.step import Step

Voice = Literal["user", "agent", "tool"]

# Agents without tool calling get their results back as user messages, under one of these openings.
_RELAYED = re.compile(
    r"\s*(observation\s*:|(tool|command) (output|result)\s*:|exit code:? -?\d"
    r"|<(returncode|output|observation|tool_response|tool_result|function_results|local-command-stdout)\b)",
    re.IGNORECASE,
)
_OWN_BLOCK = re.compile(r"^<clew-(ledger|note)>\n.*?(^</clew-\1>$|\Z)", re.DOTALL | re.MULTILINE)


def voice(step: Step) -> Voice:
    if step.role == "assistant":
        return "agent"
    return "tool" if step.role == "tool" or (step.role == "user" and _RELAYED.match(step.text)) else "user"


def evidence(text: str) -> str:
    """The text without Clew's own notes, which come back when a caller resends what it was given."""
    return _OWN_BLOCK.sub("", text) if "<clew-" in text else text
