"""Anthropic Messages: content blocks in, and a whole run out."""

import re
from typing import Any

from clew.decoding import Object, dig, objects, text
from clew.formats.messages import Message
from clew.formats.recording import (
    KEY,
    Recording,
    RunBuilder,
    address,
    error_flag,
    is_media,
    joined,
    leftovers,
    named_arguments,
    output,
    parts,
    restore,
)

_INLINE = re.compile(r"data:([^;,]+);base64,(.*)", re.DOTALL)
THOUGHTS = ("thinking", "redacted_thinking")


def has_blocks(message: Object) -> bool:
    """Whether a message holds anything that Chat Completions spells another way."""
    blocks = objects(message.get("content"))
    return KEY in message or any(
        "source" in block or _is(block, "tool_use", "tool_result", *THOUGHTS) for block in blocks
    )


def add(draft: RunBuilder, message: Object, time: Any, onto: Message | None = None) -> Message | None:
    """Add a message's results, and what else it says as one message, which is returned."""
    role, content = text(message.get("role")) or "user", message.get("content")
    blocks = objects(content)
    results = [block for block in blocks if _is(block, "tool_result")]
    made = onto
    # A server's own tools answer within the reply that calls them; a client's, ahead of what the user adds.
    if role != "assistant":
        _add_results(draft, results, time)
    if not results or len(results) < len(blocks):
        if isinstance(content, list):
            content = [piece for piece in content if not _is(piece, "tool_use", "tool_result", *THOUGHTS)]
        made = draft.say(role, content, time, joined(block.get("thinking") for block in blocks), onto)
        for block in blocks:
            if _is(block, "tool_use"):
                draft.call(made, block.get("id"), block.get("name"), block.get("input"))
        restore(made, message)
    if role == "assistant":
        _add_results(draft, results, time)
    return made


def write(recording: Recording) -> Object:
    messages = list(recording.messages)
    run: Object = {"id": recording.id, "model": recording.model, "success": recording.success}
    if messages[0]["role"] == "system" and messages[0]["content"] and not leftovers(messages[0]):
        first = messages.pop(0)
        run |= {"started": first.get("timestamp"), "system": first["content"]}
    written: list[Object] = []
    for before, message in zip([None, *messages], messages, strict=False):
        if message["role"] != "tool":
            written.append(_message(message))
            continue
        if dig(before, "role") != "tool":
            written.append({"role": "user", "content": []})
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": _blocks(message)}
        written[-1]["content"].append(result | error_flag(message) | leftovers(message, "timestamp"))
    return run | {"messages": written}


def _is(block: Any, *kinds: str) -> bool:
    return text(dig(block, "type")).endswith(kinds)


def _add_results(draft: RunBuilder, blocks: list[Object], time: Any) -> None:
    for block in blocks:
        restore(
            draft.result(block.get("tool_use_id"), output(block.get("content")), time, block.get("is_error")), block
        )


def _message(message: Message) -> Object:
    blocks = _blocks(message)
    if message["role"] == "assistant":
        if thought := message.get("reasoning_content"):
            blocks.insert(0, {"type": "thinking", "thinking": thought})
        blocks += [
            {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": named_arguments(call)}
            for call in message.get("tool_calls", [])
        ]
    role = message["role"] if message["role"] in ("user", "assistant") else "system"
    return {"role": role, "content": blocks, "timestamp": message.get("timestamp"), **leftovers(message)}


def _blocks(message: Message) -> list[Object]:
    pieces = (part for part in parts(message["content"]) if address(part) or not is_media(part))
    return [{"type": "image", "source": _source(address(part))} if address(part) else part for part in pieces]


def _source(url: str) -> Object:
    found = _INLINE.fullmatch(url)
    return {"type": "base64", "media_type": found[1], "data": found[2]} if found else {"type": "url", "url": url}
