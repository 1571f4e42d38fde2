"""Read a Chat Completions message into a step, within the limits on its size."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from clew.errors import ClewError
from clew.store.history import Turn, step_key
from clew.store.records import Short, Size, measure, total
from clew.store.secrets.masking import KEYED, STORED, SecretRules, mask, mask_id, mask_json
from clew.store.step import Call, Media, Part, Reasoning, Step, Text, ToolResult
from clew.times import iso, not_ahead

STEP_LIMIT = 16_000_000  # characters of text, calls included: four times the largest window, of a million tokens
NESTING_LIMIT = 200  # lists and objects within each other; Python's stack would give out at about twice that


def check_length(characters: int) -> None:
    if characters > STEP_LIMIT:
        raise ClewError(f"it has {characters:,} characters, and a step may have {STEP_LIMIT:,}; give a part of it")


def deeper(depth: int) -> int:
    """Return the next depth of nesting, or refuse it."""
    if depth >= NESTING_LIMIT:
        raise ClewError(f"it is nested too deeply; {NESTING_LIMIT} levels are the most")
    return depth + 1


Message = dict[str, Any]

THUMBNAIL_LETTERS = 360  # a low-detail image costs about as much as this much prose
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_READ_FIELDS = {"role", "content", "name", "tool_calls", "function_call", "tool_call_id", *_REASONING_FIELDS}
_BINARY_KINDS = {"image_url", "input_audio", "file"}
_SURROGATE = re.compile("[\ud800-\udfff]")


def as_dict(value: Any) -> Any:
    """Turn an SDK's object into a dictionary. Callers append those to their histories as they are."""
    return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else value


def read_message(raw: Any) -> Turn:
    message = plain(as_dict(raw))
    if not isinstance(message, dict):
        raise ClewError(f"expected an object with a role and content, not {type(raw).__name__}")
    role = message.get("role")
    if not role or not isinstance(role, str):
        raise ClewError('it has no "role"; give one, such as "user"')
    role = "tool" if role == "function" else role
    parts = list(_parts(message, role))
    check_length(sum(map(_length, parts)))
    masked, keyed = tuple(map(_masked, parts)), tuple(map(_keyed, parts))
    speaker = str(message["name"]) if message.get("name") else None
    name, key = speaker and mask(speaker), step_key(role, speaker and mask(speaker, KEYED), keyed)
    time = iso(message.get("timestamp"))
    read = _READ_FIELDS | ({"timestamp"} if time else set())
    extra = {field: value for field, value in message.items() if field not in read and value not in (None, [])}
    step = Step("", mask(role), masked, key, not_ahead(time), name, mask_json(extra) or None)
    return Turn(step, total([measure(name or "", messages=1), *map(_size, parts)]))


def as_given(message: Message) -> Step:
    """Return a message that was read before as a step with nothing masked. It must never be stored."""
    fields = plain(as_dict(message))
    role = "tool" if fields["role"] == "function" else fields["role"]
    return Step("", role, tuple(_parts(fields, role)), "")


def tools_size(tools: Any) -> Size:
    if isinstance(tools, list):  # a deferred tool is not in the prompt
        tools = [tool for tool in tools if not (isinstance(tool, dict) and tool.get("defer_loading"))]
    try:
        return measure(json.dumps(tools, ensure_ascii=False, default=str)) if tools else Size()
    except (RecursionError, ValueError):
        raise ClewError("the tools are nested too deeply, or hold themselves; give plain JSON") from None


def with_note(raw: Any, note: str) -> Message:
    """Append a note to a message. Many chat templates refuse an extra message between a result and the reply."""
    message = as_dict(raw)
    content = message.get("content") or ""
    if isinstance(content, str):
        return {**message, "content": f"{content}\n\n{note}"}
    return {**message, "content": [*content, {"type": "text", "text": note}]}


def shortened(raw: Any, short: Short) -> Message:
    message = {field: value for field, value in as_dict(raw).items() if field not in _REASONING_FIELDS}
    content = message.get("content")
    if isinstance(content, list) and (media := list(filter(_outlasts_shortening, map(as_dict, content)))):
        message["content"] = [{"type": "text", "text": short.text}, *media]
    elif content:
        message["content"] = short.text
    if calls := message.get("tool_calls"):
        message["tool_calls"] = list(map(_with_arguments, map(as_dict, calls), short.arguments))
    return message


def _outlasts_shortening(part: Any) -> bool:
    """Whether a part stays. Pictures and files do; what a provider's own tool returned within a reply does not."""
    return _text_of(part) is None and not (isinstance(part, dict) and str(part.get("type")).endswith("_tool_result"))


def _with_arguments(call: Message, arguments: str) -> Message:
    kind, field = ("custom", "input") if "custom" in call else ("function", "arguments")
    return {**call, kind: {**call[kind], field: arguments}}


def _parts(message: Message, role: str) -> Iterator[Part]:
    for field in _REASONING_FIELDS:
        if thought := message.get(field):
            yield Reasoning(thought if isinstance(thought, str) else json.dumps(thought))
    content = message.get("content")
    if not isinstance(content, str | list | None):
        raise ClewError(f'its "content" is {type(content).__name__}; give a string or a list of parts')
    pieces = content if isinstance(content, list) else [content or ""]
    if role == "tool" and all(_text_of(piece) is None for piece in pieces):
        pieces = ["", *pieces]  # a result is what carries the call's id
    for piece in pieces:
        text = _text_of(piece)
        if text is None:
            yield Media(str(piece.get("type")) if isinstance(piece, dict) else "unknown", piece)
        elif role == "tool":
            yield ToolResult(str(message.get("tool_call_id") or ""), text)
        elif text:
            yield Text(text)
    calls = message.get("tool_calls") or []
    if not isinstance(calls, list):
        raise ClewError('its "tool_calls" is not a list')
    yield from map(_call, calls)
    if legacy := message.get("function_call"):
        yield _call({"function": legacy})


def _text_of(piece: Any) -> str | None:
    text = piece.get("text") if isinstance(piece, dict) else piece
    return text if isinstance(text, str) else None


def _call(call: Any) -> Call:
    function = (call.get("function") or call.get("custom")) if isinstance(call, dict) else None
    if not isinstance(function, dict):
        raise ClewError('one of its tool calls has no "function" with a name and arguments')
    arguments = function.get("arguments", function.get("input")) or ""
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return Call(str(call.get("id") or ""), str(function.get("name") or ""), arguments)


def _length(part: Part) -> int:
    """Count a part's characters. Pictures, sounds and files are stored and not read, so they count for none."""
    if isinstance(part, Media):
        return 0 if part.kind in _BINARY_KINDS else len(json.dumps(part.data, ensure_ascii=False))
    return len(part.arguments if isinstance(part, Call) else part.text)


def _masked(part: Part) -> Part:
    match part:
        case Text() | Reasoning():
            return type(part)(mask(part.text))
        case ToolResult():
            return ToolResult(mask_id(part.call_id), mask(part.text))
        case Call():
            return Call(mask_id(part.id), mask(part.name), mask(part.arguments))
        case Media(kind="file", data={"file": {"filename": str(name)} as file}):
            return Media(part.kind, {**part.data, "file": {**file, "filename": mask(name)}})
        case Media():
            return Media(mask(part.kind), _masked_media(part.data, STORED))


def _keyed(part: Part) -> Part:
    """Mask a part by the frozen rules. New rules must not change a key, or a stored run would not be recognised."""
    match part:
        case Call():
            return replace(part, arguments=mask(part.arguments, KEYED))
        case Media():
            return replace(part, data=_masked_media(part.data, KEYED))
        case _:
            return replace(part, text=mask(part.text, KEYED))


def _masked_media(data: Any, judge: SecretRules) -> Any:
    if isinstance(data, dict) and str(data.get("type")) in _BINARY_KINDS:
        # Encoded bytes hold no readable secret, and masking could corrupt them. An address may hold one.
        source = data.get("image_url")
        address = source.get("url") if isinstance(source, dict) else source
        if not isinstance(address, str) or address.startswith("data:"):
            return data
    return mask_json(data, judge)


def _size(part: Part) -> Size:
    match part:
        case Call():
            return measure(" ".join([part.name, *(f"{name} {value}" for name, value in part.values())]), messages=1)
        case Media(data={"image_url": {"detail": "low"}}):
            return Size(letters=THUMBNAIL_LETTERS)
        case Media():
            return Size(media=1) if part.kind in _BINARY_KINDS else measure(json.dumps(part.data))
        case _:
            return measure(part.text)


def plain(value: Any, depth: int = 0) -> Any:
    """Plain JSON that UTF-8 can hold. Clients that clip strings by UTF-16 units leave half characters behind."""
    if isinstance(value, str):
        text = str.__str__(value)  # of a subclass, such as an enum's member or the coach's warning
        return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
    if isinstance(value, Mapping):
        return {plain(str(key)): plain(item, deeper(depth)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(as_dict(item), deeper(depth)) for item in value]
    return value if isinstance(value, int | float | None) else str(value)
