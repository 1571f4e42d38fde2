"""Calls that an agent without tool calling writes out in its reply. Their results come back as user messages."""

import re

from clew.trace.step import Step

END_READ = 4000  # characters of a reply, at whose end the call stands
_CALL = re.compile(
    r"""(?:
        ^Action(?:[ ]Input:(?:(?!\n\n).)+|(?:[ ]\d+)?:\s*(?:[\w.-]+[(\[:][^\n]*|[\w.-]+|```.*```))(?:\nPAUSE)?  # ReAct
      | </(?:\w+[_:][\w:]+|invoke|execute|action|search|tool|function|bash|python)>  # as in Cline
      | ^\{\s*"(?:tool|tool_name|action|function|name)"\s*:.{1,2000}\}(?:\s*```)?
      | ^```(?:tool|action|mswea)\w*\n.{1,2000}```
      | \A\s*THOUGHT:.*```
    )\s*\Z""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
# These hand the turn to the user.
_ASKS_USER = re.compile(r"attempt_completion|ask_followup|ask_?user|plan_mode_respond|final[ _]answer", re.IGNORECASE)


def awaits_result(step: Step) -> bool:
    """Whether a step is a reply that ends in a call, so that the next message is a tool's."""
    if step.role != "assistant":
        return False
    if step.calls:
        return not any(_ASKS_USER.search(call.name) for call in step.calls)
    end = step.text[-END_READ:]
    return _CALL.search(end) is not None and not _ASKS_USER.search(end)
