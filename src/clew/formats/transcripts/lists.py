"""Lists of OpenAI or Anthropic messages: a message a line, a list, or objects with `messages`."""

from collections.abc import Iterator
from typing import Any

from clew.decoding import Object, dig, objects, text
from clew.formats.recording import Recording, RunBuilder, output
from clew.formats.source import Source
from clew.formats.transcripts import anthropic, responses
from clew.times import iso

# `failed` is a label by which failure detection is scored, so it must never reach what is being scored.
_NOT_COPIED = {"role", "content", "tool_calls", "timestamp", "failed"}


def detect(record: Object) -> bool:
    return any(map(_is_message, [record, *objects(record.get("messages"))]))


def read(source: Source) -> Iterator[Recording]:
    loose = RunBuilder()
    for record in source:
        if not isinstance(record.get("messages"), list):
            if not add(loose, record):
                source.complain('expected a message with a "role"; skipped')
            continue
        draft = RunBuilder()
        if record.get("system"):
            draft.say("system", record["system"], None)
        add_all(draft, record["messages"], source)
        draft.model = record.get("model") or draft.model
        started = _first(record, "started", "timestamp", "created_at", "created")
        id = _first(record, "id", "session_id", "conversation_id")
        yield draft.finish(id, started=started, tools=record.get("tools"), success=record.get("success"))
    yield loose.finish(None)


def add_all(draft: RunBuilder, messages: list[Any], source: Source) -> None:
    for number, message in enumerate(messages, 1):
        if not (isinstance(message, dict) and add(draft, message)):
            source.complain(f'message {number} has no "role"; skipped')


def add(draft: RunBuilder, message: Object) -> bool:
    """Add a message. Returns False if it is neither a message nor a record of some named type."""
    time = next(filter(None, (iso(message.get(field)) for field in ("timestamp", "created_at"))), None)
    draft.model = message.get("model") or draft.model
    has_role = bool(message.get("role")) and isinstance(message["role"], str)
    if has_role and anthropic.has_blocks(message):
        anthropic.add(draft, message, time)
    elif responses.is_item(message) and "tool_calls" not in message and message.get("role") != "tool":
        responses.add(draft, message, time)
    elif has_role:
        _add_chat(draft, message, time)
    return has_role or "type" in message


def write(recording: Recording) -> Object:
    return {"id": recording.id, "model": recording.model, "success": recording.success, "messages": recording.messages}


def _add_chat(draft: RunBuilder, message: Object, time: Any) -> None:
    field = "message" if "content" not in message and isinstance(message.get("message"), str) else "content"
    content = message.get(field)
    if message["role"] == "tool":
        made = draft.result(message.get("tool_call_id"), output(content), time, message.get("is_error"))
    else:
        made = draft.say(message["role"], content, time)
    if isinstance(content, list) and all(dig(part, "type") == "text" for part in content) and len(content) > 1:
        made["content"] = content  # as a proxy would have seen it, so that the two are known for one message
    for call in objects(message.get("tool_calls")):
        function = call.get("function") or call.get("custom") or call
        draft.call(made, call.get("id"), dig(function, "name"), _first(function, "arguments", "input", "args"))
    made.update({key: value for key, value in message.items() if key not in (field, *_NOT_COPIED, *made)})


def _is_message(record: Object) -> bool:
    return bool(text(record.get("role"))) and not record.keys().isdisjoint({"content", "tool_calls", "message"})


def _first(record: Any, *fields: str) -> Any:
    return next((value for field in fields if (value := dig(record, field)) is not None), None)
