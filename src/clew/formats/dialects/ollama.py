"""Ollama's own chat messages: Chat Completions with objects for arguments, images apart, and no ids."""

from collections.abc import Sequence
from typing import Any

from clew.decoding import from_json, mapping, objects
from clew.errors import ClewError
from clew.formats.dialects.dialect import Completion, Piece, Plan, Slot, counted, write_one_each
from clew.formats.messages import Message, as_dict, plain, with_note
from clew.formats.recording import inline, parts

SIGNS = False


def split(history: Sequence[Any]) -> list[Piece]:
    """Pair each message with the number of results just before it, which is what ties a result to its call."""
    pieces, results = [], 0
    for given in history:
        message = mapping(as_dict(given))
        pieces.append(Piece((message, results), given))
        results = results + 1 if message.get("role") == "tool" else 0
    return pieces


def translate(content: Any) -> Message:
    """Return a Chat Completions message. Ids are always made up, since Ollama's SDK drops the server's."""
    message, results = plain(content)
    if not isinstance(given := message.get("images") or [], list):
        raise ClewError('its "images" is not a list')
    images = [inline("image/*", image) for image in given]
    return {
        "role": message.get("role"),
        "content": [*parts(message.get("content")), *images] if images else message.get("content"),
        "reasoning_content": message.get("thinking"),
        "tool_calls": [{**call, "id": f"call_{i}"} for i, call in enumerate(objects(message.get("tool_calls")))],
        "tool_call_id": f"call_{results}",
    }


def write(pieces: Sequence[Piece], plan: Plan) -> list[Any]:
    return write_one_each(pieces, plan, _edited)


def completion(response: Any) -> Completion:
    body = mapping(as_dict(response))
    reply = mapping(body.get("message"))
    spoke = reply.get("content") or reply.get("tool_calls")
    read, written = counted(body.get("prompt_eval_count")), counted(body.get("eval_count"))
    return Completion(translate((reply, 0)) if spoke else None, read, 0, reply_tokens=written)


def _edited(message: Any, slot: Slot) -> Any:
    if short := slot.short:
        message = {name: value for name, value in as_dict(message).items() if name != "thinking"}
        message["content"] = short.text
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [
                {**call, "function": {**call["function"], "arguments": mapping(from_json(arguments))}}
                for call, arguments in zip(plain(calls), short.arguments, strict=True)
            ]
    return with_note(message, slot.note) if slot.note else message
