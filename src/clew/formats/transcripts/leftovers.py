"""What an exported format has no place for. It travels under one key, so that importing gives the run back."""

from typing import Any

from clew.decoding import Object, dig, from_json, mapping, objects
from clew.formats.messages import Message
from clew.formats.recording import image, is_media, parts

KEY = "clew"
_CARRIED = {"role", "content", "reasoning_content", "tool_calls", "tool_call_id", "timestamp", "is_error"}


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
