"""What is sent when the loop itself has failed: the task and the recent steps, with no store and no ledger."""

import json
from typing import Any

from clew.formats.completions import TooLong
from clew.formats.openai import read_message, tools_size
from clew.ledger.voices import OUT_OF_VIEW
from clew.window.budget import RETREAT, room_for_input
from clew.window.meter import Meter

_METER = Meter()  # it never learns, so its first guess stands
_GAP = {"role": "assistant", "content": OUT_OF_VIEW}  # many templates want roles to alternate
_LEFT_OUT = "\n[... left out ...]\n"
SHORTEST = 200  # characters that a shortened message keeps


def task_and_recent(messages: list[Any], window: int | None, tools: Any, reply_tokens: int | None) -> list[Any]:
    if window is None:
        return messages
    return _within(messages, room_for_input(window, reply_tokens) - _METER.tokens(tools_size(tools)))


def after_refusal(
    messages: list[Any], view: list[Any], complaint: TooLong, reply_tokens: int | None
) -> list[Any] | None:
    """A view that is shorter than the refused one, if there is any."""
    share = RETREAT
    if complaint.limit and complaint.tokens:
        share *= min(room_for_input(complaint.limit, reply_tokens) / complaint.tokens, 1)
    room = share * sum(map(_tokens, view))
    if complaint.limit:
        room = min(room, room_for_input(complaint.limit, reply_tokens))
    shorter = _within(messages, room)
    return None if shorter == view else shorter


def _within(messages: list[Any], room: float) -> list[Any]:
    roles = [message.get("role") if isinstance(message, dict) else None for message in messages]
    sizes = list(map(_tokens, messages))
    if sum(sizes) <= room or None in roles or "user" not in roles:
        return messages
    head = roles.index("user") + 1
    room -= sum(sizes[:head]) + _tokens(_GAP)
    first, spent = len(messages), 0.0
    for i in range(len(messages) - 1, head - 1, -1):
        spent += sizes[i]
        if spent > room and first < len(messages):
            break
        if roles[i] not in ("tool", "function"):
            first = i
    recent = messages[first:]
    if recent and sum(sizes[first:]) > room:
        recent = [_shortened(message, room / len(recent)) for message in recent]
    gap = [_GAP] if recent and first > head and roles[first] != "assistant" else []
    return [*messages[:head], *gap, *recent]


def _shortened(message: dict[str, Any], room: float) -> dict[str, Any]:
    """The message with the middle of its text left out, as far as is needed."""
    text = message.get("content")
    if not isinstance(text, str) or _tokens(message) <= room or len(text) <= SHORTEST:
        return message
    half = max(int(len(text) * room / _tokens(message)), SHORTEST) // 2
    return {**message, "content": text[:half] + _LEFT_OUT + text[-half:]}


def _tokens(message: Any) -> float:
    try:
        return _METER.tokens(read_message(message).size)
    except Exception:  # the message itself may be what the loop failed on
        return _METER.count(json.dumps(message, ensure_ascii=False))
