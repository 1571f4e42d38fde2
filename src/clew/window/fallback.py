"""What is sent when the loop itself has failed: the task and the recent steps, with no store and no ledger."""

import json
from typing import Any

from clew.formats.dialects.dialect import Plan, Said, Slot, TooLong
from clew.formats.history_reader import Prompt
from clew.formats.messages import read_message, tools_size
from clew.formats.recording import said
from clew.ledger.speakers import OUT_OF_VIEW
from clew.store.history import MORE_OPENING_MESSAGES
from clew.store.records import Short
from clew.window.meter import DEFAULT_METER, RETREAT, room_for_input

_GAP = Said("assistant", OUT_OF_VIEW)  # many templates want roles to alternate
_LEFT_OUT = "\n[... left out ...]\n"
SHORTEST = 200  # characters that a shortened message keeps


def task_and_recent(prompt: Prompt, window: int | None, tools: Any, reply_tokens: int | None) -> list[Any]:
    if window is None:
        return prompt.history
    return _within(prompt, room_for_input(window, reply_tokens) - DEFAULT_METER.tokens(tools_size(tools)))


def after_refusal(prompt: Prompt, view: Prompt, complaint: TooLong, reply_tokens: int | None) -> list[Any] | None:
    """Return a view that is shorter than the refused one, if there is any."""
    share = RETREAT
    if complaint.limit and complaint.tokens:
        share *= min(room_for_input(complaint.limit, reply_tokens) / complaint.tokens, 1)
    room = share * sum(map(_tokens, _messages(view)))
    if complaint.limit:
        room = min(room, room_for_input(complaint.limit, reply_tokens))
    shorter = _within(prompt, room)
    return None if shorter == view.history else shorter


def unsigned(prompt: Prompt) -> list[Any]:
    """Return the history without any signed reasoning."""
    return prompt.view([Slot(i, unsigned=True) for i in range(len(prompt.contents))])


def _within(prompt: Prompt, room: float) -> list[Any]:
    messages = _messages(prompt)
    roles = [message.get("role") if isinstance(message, dict) else None for message in messages]
    sizes = list(map(_tokens, messages))
    if sum(sizes) <= room or None in roles or "user" not in roles:
        return prompt.history
    head = _head(roles, sizes, room)
    room -= sum(sizes[:head]) + _tokens({"role": _GAP.role, "content": _GAP.text})
    first, spent, answering = len(messages), 0.0, False
    for i in range(len(messages) - 1, head - 1, -1):
        spent += sizes[i]
        if spent > room and first < len(messages):
            break
        answering = roles[i] in ("tool", "function") or (answering and roles[i] != "assistant")
        if not answering:  # coding agents put messages of their own between a call and its result
            first = i
    recent = range(first, len(messages))
    share = room / len(recent) if recent and sum(sizes[first:]) > room else None
    gap = [_GAP] if recent and first > head and roles[first] != "assistant" else []
    slots = (Slot(i, None if share is None else _short(messages[i], share), unsigned=True) for i in recent)
    plan: Plan = [*map(Slot, range(head)), *gap, *slots]
    return prompt.view(plan)


def _head(roles: list[Any], sizes: list[float], room: float) -> int:
    """Return how many messages are the task. Some agents send their rules and surroundings ahead of it."""
    head = roles.index("user") + 1
    for _ in range(MORE_OPENING_MESSAGES):
        head += roles[head : head + 1] == ["user"] and sizes[head] < (room - sum(sizes[:head])) / 2
    return head


def _short(message: dict[str, Any], room: float) -> Short | None:
    """Return the message with the middle of its text left out, as far as is needed."""
    text = said(message.get("content"))
    if message.get("tool_calls") or _tokens(message) <= room or len(text) <= SHORTEST:
        return None
    half = max(int(len(text) * room / _tokens(message)), SHORTEST) // 2
    return Short("", text[:half] + _LEFT_OUT + text[-half:], [])


def _messages(prompt: Prompt) -> list[Any]:
    return [prompt.message(i) for i in range(len(prompt.contents))]


def _tokens(message: Any) -> float:
    try:
        return DEFAULT_METER.tokens(read_message(message).size)
    except Exception:  # the message itself may be what the loop failed on
        return DEFAULT_METER.count(json.dumps(message, ensure_ascii=False))
