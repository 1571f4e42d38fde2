"""OpenAI Responses items, which spread one reply over several: its reasoning, its text and each of its calls."""

from typing import Any

from clew.decoding import Object, dig, objects, text
from clew.formats.messages import Message
from clew.formats.recording import RunBuilder, joined, output
from clew.store.step import FROM_AGENT

_RESULTS = ("_output", "_result")
_ARGUMENTS = ("arguments", "input", "action", "operation", "revised_prompt", "queries", "code")


def is_item(item: Object) -> bool:
    kind = text(item.get("type"))
    return kind in ("message", "reasoning", "agent_message") or kind.endswith(("_call", *_RESULTS))


def add(draft: RunBuilder, item: Object, time: Any) -> None:
    kind = text(item.get("type"))
    name = item.get("name") or dig(item, "function", "name")
    if kind == "reasoning":
        if thought := joined(part.get("text") for part in objects(item.get("summary")) + objects(item.get("content"))):
            draft.say("assistant", None, time, thought, _unspoken(draft))
    elif kind.endswith("_call"):
        reply = _reply(draft) or draft.say("assistant", None, time)
        arguments = next(filter(None, map(item.get, _ARGUMENTS)), None)
        draft.call(reply, item.get("call_id") or item.get("id"), name or kind.removesuffix("_call"), arguments)
    elif kind.endswith(_RESULTS):
        returned = next((item[field] for field in ("output", "result", "tools") if field in item), None)
        failed = item.get("status") == "failed" or dig(returned, "success") is False
        draft.result(item.get("call_id") or draft.waiting(name), output(returned), time, failed or None)
    elif kind in ("message", "agent_message"):
        role, content = text(item.get("role")) or "user", item.get("content")
        if isinstance(content, list):
            content = [part for part in content if dig(part, "type") != "encrypted_content"]
        made = draft.say(role, content, time, onto=_unspoken(draft) if role == "assistant" else None)
        if kind == "agent_message" and role == "user":
            made[FROM_AGENT] = True


def _reply(draft: RunBuilder) -> Message | None:
    return draft.messages[-1] if draft.messages and draft.messages[-1].get("role") == "assistant" else None


def _unspoken(draft: RunBuilder) -> Message | None:
    """Return the last reply, if it is nothing but reasoning so far."""
    reply = _reply(draft)
    return reply if reply and not reply.get("content") and not reply.get("tool_calls") else None
