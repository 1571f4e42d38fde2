"""LangChain's messages. Each is one step, and its content may be in a provider's blocks or in LangChain's own."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from clew.decoding import Object, dig, from_json, mapping, objects
from clew.formats.dialects.dialect import Piece, Plan, Said, Slot
from clew.formats.dialects.errors import Completion
from clew.formats.messages import Message
from clew.formats.recording import RunBuilder, joined
from clew.store.records import Short
from clew.store.step import call_of

SIGNS = True
_SIGNED = ("thinking", "redacted_thinking", "reasoning_content")  # by Claude, the last on Bedrock
_CALLS = {"tool_use": "input", "function_call": "arguments", "tool_call": "args"}  # with the field of their arguments
_FILES = ("image", "image_url", "input_image", "audio", "input_audio", "video", "file", "input_file", "document")


def split(history: Sequence[BaseMessage]) -> list[Piece]:
    """Translate each message at once, since the framework edits its messages in place."""
    return [Piece(_step(message), message) for message in history]


def translate(content: Any) -> Any:
    return content


def write(pieces: Sequence[Piece], plan: Plan) -> list[Any]:
    return [
        (HumanMessage if item.role == "user" else AIMessage)(item.text)
        if isinstance(item, Said)
        else _edited(pieces[item.step].origin, item)
        for item in plan
    ]


def completion(response: AIMessage) -> Completion:
    # A server's own tools make it read the prompt several times, and the usage is the sum.
    once = not any(block["type"] == "server_tool_call" for block in response.content_blocks)
    usage = response.usage_metadata if once else None
    return Completion(
        _step(response), dig(usage, "input_tokens") or 0, dig(usage, "input_token_details", "cache_read") or 0
    )


def _step(message: BaseMessage) -> Message:
    blocks = _blocks(message)
    said = [part for block in blocks if (part := _part(block))]
    if isinstance(message, ToolMessage):
        return RunBuilder().result(message.tool_call_id, said, None, message.status == "error" or None)
    if not isinstance(message, AIMessage):
        role = "system" if isinstance(message, SystemMessage) else getattr(message, "role", message.type)
        role = "user" if isinstance(message, HumanMessage) else role
        return {"role": role, "content": said}
    summaries = (summary.get("text") for block in blocks for summary in objects(block.get("summary")))
    thoughts = [*(block.get("thinking") or block.get("reasoning") for block in blocks), *summaries]
    calls: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    return {
        "role": "assistant",
        "content": said,
        "reasoning_content": joined([message.additional_kwargs.get("reasoning_content"), *thoughts]),
        "tool_calls": [call_of(call["id"], call["name"], call["args"]) for call in calls],
    }


def _blocks(message: BaseMessage) -> list[Object]:
    given = message.content if isinstance(message.content, list) else [message.content]
    return [{"type": "text", "text": block} if isinstance(block, str) else block for block in given if block]


def _part(block: Object) -> Object | None:
    """Return a block as a part. A file is recorded by its kind, and not by its bytes."""
    kind = block.get("type")
    if kind == "text":
        return {"type": "text", "text": block.get("text", "")}
    if kind in _FILES:
        return {"type": "file", "file": {"filename": kind}}
    if kind in _CALLS or kind in ("reasoning", "invalid_tool_call") or _is_signed(block):
        return None
    return {name: value for name, value in block.items() if name != "cache_control"}


def _is_signed(block: Object) -> bool:
    """Whether reasoning is bound to what precedes it. OpenAI's is not, and must stay with what follows."""
    standard = block.get("type") == "reasoning" and dig(block, "extras", "signature")
    return bool(standard) or block.get("type") in _SIGNED or dig(block, "value", "type") in _SIGNED


def _edited(message: BaseMessage, slot: Slot) -> BaseMessage:
    blocks = old = _blocks(message)
    changes: dict[str, Any] = {}
    if (slot.unsigned or slot.short) and "google" not in message.response_metadata.get("model_provider", ""):
        blocks = [block for block in blocks if not _is_signed(block)]
    if slot.short:
        arguments = {}
        if isinstance(message, AIMessage):
            briefs = zip(message.tool_calls, slot.short.arguments, strict=False)
            changes["tool_calls"] = [{**call, "args": mapping(from_json(brief))} for call, brief in briefs]
            changes["additional_kwargs"] = {k: v for k, v in message.additional_kwargs.items() if k not in _SIGNED}
            arguments = {call["id"]: call["args"] for call in changes["tool_calls"]}
        blocks = list(_shortened(blocks, slot.short, arguments))
    blocks = [*blocks, {"type": "text", "text": slot.note}] if slot.note else blocks
    if blocks == old and not changes:
        return message
    content = "\n\n".join(block["text"] for block in blocks) if isinstance(message.content, str) else blocks
    return message.model_copy(update={**changes, "content": content})


def _shortened(blocks: list[Object], short: Short, arguments: dict[str, Any]) -> Iterator[Object]:
    """Shorten the blocks, calls too: a call stands in `tool_calls`, and often as a block as well."""
    words = short.text
    for block in blocks:
        field, id = _CALLS.get(block.get("type", "")), block.get("call_id") or block.get("id")
        if field and id in arguments:
            yield {**block, field: json.dumps(arguments[id]) if field == "arguments" else arguments[id]}
        elif block.get("type") == "text":
            yield {**block, "text": words or "…"}  # reasoning may need the block that follows it
            words = ""
        else:
            yield block
