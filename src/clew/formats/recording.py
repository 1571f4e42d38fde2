"""A run as Chat Completions messages, which every transcript is read into and written from."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from clew.decoding import Object, as_list, dig, from_json, mapping, objects, text
from clew.formats.messages import Message
from clew.store.step import IS_ERROR, Media, Reasoning, Step, Text, ToolResult, call_of
from clew.store.trace import Trace
from clew.times import iso

_SHOWS_FAILURE = re.compile(
    r"\s*(<tool_use_error>|<error>|error\b|fatal:|exit code:? -?[1-9]|<returncode>-?[1-9]|\{\s*\"error\"\s*:\s*[\"{])",
    re.IGNORECASE,
)
_PART_KINDS = ("text", "image", "image_url", "document", "input_file", "computer_screenshot")

# What an exported format has no place for travels under this key, so that importing gives the run back.
KEY = "clew"
_CARRIED = {"role", "content", "reasoning_content", "tool_calls", "tool_call_id", "timestamp", "is_error"}


class Recording(NamedTuple):
    id: str
    messages: list[Message]
    tools: Any = None
    model: str | None = None
    success: bool | None = None
    named_by_secret: bool = False  # its id may hold only a clipped part of it, which masking would not know


class RunBuilder:
    """A recording in the making. Calls and results that come without ids are paired here."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.unanswered: dict[str, Object] = {}  # each call's `function`, by its id
        self.model: Any = None
        self._calls = 0

    def say(self, role: str, content: Any, time: Any, reasoning: str = "", onto: Message | None = None) -> Message:
        """Add a message, or with `onto` more of an earlier one."""
        if onto is None:
            self.messages.append(onto := _dated({"role": role, "content": ""}, time))
        onto["content"] = _plain([*parts(onto["content"]), *parts(content)])
        if reasoning:
            onto["reasoning_content"] = joined([onto.get("reasoning_content"), reasoning])
        return onto

    def call(self, message: Message, id: Any, name: Any, arguments: Any) -> str:
        self._calls += 1
        key = text(id) or f"call_{self._calls}"
        call = call_of(key, text(name), text(arguments) or "{}")
        self.unanswered[key] = call["function"]
        message.setdefault("tool_calls", []).append(call)
        return key

    def waiting(self, name: Any = None) -> str:
        """Return the id of the latest reply's first call that has no result yet, and this name if one is given."""
        calls: Any = next((message["tool_calls"] for message in reversed(self.messages) if "tool_calls" in message), [])
        ids = (call["id"] for call in calls if not name or call["function"]["name"] == name)
        return next((id for id in ids if id in self.unanswered), "")

    def result(self, id: Any, content: Any, time: Any, failed: Any = None) -> Message:
        key, pieces = text(id) or self.waiting(), parts(content)
        self.unanswered.pop(key, None)
        if failed and not _SHOWS_FAILURE.match(said(pieces)):
            # A quotation of the result shows that it failed. Stored keys were made from this text, so it cannot change.
            pieces = [*parts(f"Error: {said(pieces)}".rstrip()), *filter(is_media, pieces)]
        if pieces and all(map(is_media, pieces)):
            pieces.insert(0, {"type": "text", "text": ""})  # a step keeps the call's id with the result's text
        self.messages.append(message := _dated({"role": "tool", "tool_call_id": key, "content": _plain(pieces)}, time))
        if failed or failed is False:
            message[IS_ERROR] = bool(failed)
        return message

    def finish(self, id: Any, *, started: Any = None, tools: Any = None, success: Any = None) -> Recording:
        """Return the recording. A message with no time takes the one before it, else the run's, else the first."""
        time = iso(started) or next(filter(None, (iso(message.get("timestamp")) for message in self.messages)), "")
        for message in self.messages if time else []:
            time = message["timestamp"] = iso(message.get("timestamp")) or time
        outcome = success if isinstance(success, bool) else None
        return Recording(text(id), self.messages, tools or None, text(self.model) or None, outcome)


def parts(content: Any) -> list[Object]:
    """Return any protocol's content as Chat Completions parts. An unknown kind of part is kept as it is."""
    if isinstance(content, list) and all(isinstance(piece, str | dict) for piece in content):
        return [part for piece in content if (part := _part(piece)).get("text") != ""]
    return [{"type": "text", "text": text(content)}] if text(content) else []


def output(value: Any) -> Any:
    """Return a tool's output as content: parts if it is made of them, else text."""
    pieces = as_list(value)
    kinds = (text(dig(piece, "type")) for piece in pieces)
    return pieces if all(kind.endswith(_PART_KINDS) for kind in kinds) else text(value)


def image(url: str) -> Object:
    return {"type": "image_url", "image_url": {"url": url}}


def is_media(part: Object) -> bool:
    return not isinstance(part.get("text"), str)


def said(content: Any) -> str:
    return "\n".join(part["text"] for part in parts(content) if not is_media(part))


def joined(paragraphs: Iterable[Any]) -> str:
    return "\n\n".join(filter(None, map(text, paragraphs)))


def _part(piece: str | Object) -> Object:
    if isinstance(piece, str) or not is_media(piece):
        return {"type": "text", "text": piece if isinstance(piece, str) else piece["text"]}
    if piece.get("type") in ("input_image", "computer_screenshot") and isinstance(piece.get("image_url"), str):
        return image(piece["image_url"])
    if piece.get("type") == "input_file" and piece.get("file_data"):
        return {"type": "file", "file": {name: piece[name] for name in ("filename", "file_data") if name in piece}}
    source = piece.get("source")
    if piece.get("type") == "image" and (url := dig(source, "url") or dig(source, "path") or dig(source, "uri")):
        return image(text(url))
    if dig(source, "type") == "base64":
        return inline(dig(source, "media_type"), dig(source, "data"))
    return {**piece, "type": text(piece["type"])} if "type" in piece else piece


def inline(media_type: Any, data: Any) -> Object:
    url = f"data:{media_type};base64,{data}"
    return image(url) if url.startswith("data:image/") else {"type": "file", "file": {"file_data": url}}


def _plain(pieces: list[Object]) -> str | list[Object]:
    return pieces if any(map(is_media, pieces)) else said(pieces)


def _dated(message: Message, time: Any) -> Message:
    return {**message, "timestamp": when} if (when := iso(time)) else message


def recording_of(trace: Trace) -> Recording:
    """Return a stored run, with a fork's inherited steps and without replies that the caller did not take up."""
    with trace.reading():
        messages = [_message(step) for step in trace.order if step.ref not in trace.abandoned]
        model, success = trace.start.model if trace.start else None, trace.finish.success if trace.finish else None
    return Recording(trace.id, messages, model=model, success=success)


def _message(step: Step) -> Message:
    content = [
        part.data if isinstance(part, Media) else {"type": "text", "text": part.text}
        for part in step.parts
        if isinstance(part, Text | ToolResult | Media)
    ]
    plain = len(content) < 2 and not any(isinstance(part, Media) for part in step.parts)
    message: Message = {"role": step.role, "content": step.text if plain else content}
    if step.role == "tool":
        message["tool_call_id"] = next((part.call_id for part in step.parts if isinstance(part, ToolResult)), "")
    optional = {
        "name": step.name,
        "reasoning_content": joined(part.text for part in step.parts if isinstance(part, Reasoning)),
        "tool_calls": [call_of(call.id, call.name, call.arguments) for call in step.calls],
        "timestamp": step.time,
    }
    return (step.extra or {}) | message | {field: value for field, value in optional.items() if value}


def leftovers(message: Message, *also: str) -> Object:
    """Return the fields, `also` among them, that plain text, images and calls with named arguments do not hold."""
    odd = {*also, *(message.keys() - _CARRIED)}
    if message["role"] not in ("system", "user", "assistant", "tool"):
        odd.add("role")
    if isinstance(message["content"], list) and not _is_plain(parts(message["content"])):
        odd.add("content")
    if message["role"] != "tool":
        odd.add("is_error")
    if message["role"] != "assistant":
        odd |= {"tool_calls", "reasoning_content"}
    if not all(call["id"] and isinstance(_given(call), dict) for call in message.get("tool_calls", [])):
        odd.add("tool_calls")
    fields = {field: value for field, value in message.items() if field in odd}
    return {KEY: fields} if fields else {}


def restore(message: Message, holder: Any) -> None:
    fields = mapping(dig(holder, KEY))
    message.update(fields)
    if "tool_calls" in fields:
        message["tool_calls"] = [call for call in objects(fields["tool_calls"]) if _is_call(call)]


def error_flag(message: Message) -> Object:
    return {"is_error": message["is_error"]} if "is_error" in message else {}


def named_arguments(call: Object) -> Object:
    given = _given(call)
    return given if isinstance(given, dict) else {"input": call["function"]["arguments"]}


def address(part: Object) -> str:
    """Return the address of a part's image, if it is one."""
    url = dig(part, "image_url", "url")
    return url if isinstance(url, str) else ""


def _is_plain(pieces: list[Object]) -> bool:
    media = list(filter(is_media, pieces))
    return bool(media) and all(address(part) and part == image(address(part)) for part in media)


def _given(call: Object) -> Any:
    return from_json(call["function"]["arguments"])


def _is_call(call: Object) -> bool:
    return isinstance(call.get("id"), str) and isinstance(dig(call, "function", "name"), str)
