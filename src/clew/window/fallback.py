"""What is sent when the loop itself has failed: the task and the recent steps, with no store and no ledger."""

import json
from typing import Any

from clew.formats.openai import tools_size
from clew.window.budget import room_for_input
from clew.window.meter import Meter


def task_and_recent(messages: list[Any], window: int | None, tools: Any, reply_tokens: int | None) -> list[Any]:
    roles = [message.get("role") if isinstance(message, dict) else None for message in messages]
    if window is None or "user" not in roles:
        return messages
    meter, head = Meter(), roles.index("user") + 1
    sizes = [meter.count(json.dumps(message, ensure_ascii=False)) for message in messages]
    left = room_for_input(window, reply_tokens) - meter.tokens(tools_size(tools)) - sum(sizes[:head])
    first = len(messages)
    for i in range(len(messages) - 1, head - 1, -1):
        left -= sizes[i]
        if left < 0 and first < len(messages):
            break
        if roles[i] != "tool":
            first = i
    return messages[:head] + messages[first:]
