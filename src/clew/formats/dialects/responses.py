"""OpenAI Responses items. All that the model wrote in one go is one step, so reasoning never loses what follows it."""

from collections.abc import Iterator, Sequence
from typing import Any

from clew.decoding import Object, dig, mapping, objects, text
from clew.errors import ClewError
from clew.formats.dialects.dialect import Completion, Piece, Plan, Said, counted
from clew.formats.messages import Message, as_dict, plain
from clew.formats.recording import RunBuilder, joined
from clew.formats.transcripts import responses
from clew.store.records import Short

SIGNS = False
# They stand for more than Clew can see: tools that were added on the way, or all that came before.
_STANDING = ("additional_tools", "compaction", "compaction_summary", "tool_search_call", "tool_search_output")
_REPLY_ITEMS = ("reasoning", "mcp_approval_request", "mcp_list_tools", "item_reference")
_ID_IS_OPTIONAL = ("function_call", "custom_tool_call", "shell_call", "apply_patch_call", "tool_search_call")
_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output")


def split(history: Sequence[Any]) -> list[Piece]:
    """Group the items into pieces, with one piece for each reply."""
    pieces: list[Piece] = []
    replying = False
    for given in history:
        item = mapping(as_dict(given))
        was_replying, replying = replying, _is_reply(item)
        if not (replying and was_replying):
            pieces.append(Piece([], [], "assistant" if replying else _role(item)))
        pieces[-1].content.append(item)
        pieces[-1].origin.append(given)
    return pieces


def translate(content: Any) -> Message:
    items, draft = plain(content), RunBuilder()
    for item in items:
        responses.add(draft, {"type": "message", **item} if "role" in item else item, None)
    if _is_reply(items[0]):
        return _as_one([message for message in draft.messages if message["role"] == "assistant"])
    if draft.messages:
        return draft.messages[0]
    if not _kind(items[0]):
        raise ClewError('it has neither a "type" nor a "role"')
    shown = {name: value for name, value in items[0].items() if name != "encrypted_content"}
    return {"role": _role(items[0]), "content": [shown]}


def write(pieces: Sequence[Piece], plan: Plan) -> list[Any]:
    written: list[Any] = []
    expected, unreasoned = 0, False
    for item in plan:
        if isinstance(item, Said):
            written.append(_message(item.role, item.text))
            continue
        cut, piece, expected = pieces[expected : item.step], pieces[item.step], item.step + 1
        written += _standing(cut)
        items = list(_shortened(piece, item.short)) if item.short else piece.origin
        # A hosted shell answers in the midst of a response, so the reasoning for what follows may have been cut.
        unreasoned = (unreasoned or any(map(_reasons, cut))) and not _reasons(piece)
        items = list(map(_untied, items)) if unreasoned else items
        written += [*items[:-1], *_noted(items[-1], item.note)] if item.note else items
    return written


def completion(response: Any) -> Completion:
    body = mapping(plain(as_dict(response)))
    output = [item for item in objects(body.get("output")) if _is_reply(item)]
    # A server's own tools make it read the prompt several times, and the usage is the sum.
    once = all("call_id" in item for item in output if _kind(item).endswith("_call"))
    tokens = counted(dig(body, "usage", "input_tokens")) if once else 0
    cached = counted(dig(body, "usage", "input_tokens_details", "cached_tokens"))
    written = counted(dig(body, "usage", "output_tokens"))
    return Completion(translate(output) if output else None, tokens, cached, text(body.get("id")), written)


def _as_one(messages: list[Message]) -> Message:
    reply = {"role": "assistant", "content": joined(message["content"] for message in messages)}
    thought = joined(message.get("reasoning_content") for message in messages)
    calls = [call for message in messages for call in message.get("tool_calls", [])]
    return {**reply, "reasoning_content": thought, "tool_calls": calls}


def _standing(cut: Sequence[Piece]) -> Iterator[Any]:
    """Yield the items that outlast a cut."""
    for piece in cut:
        for item, given in zip(piece.content, piece.origin, strict=True):
            if item.get("type") in _STANDING:
                yield _untied(given)


def _reasons(piece: Piece) -> bool:
    return _kind(piece.content[0]) == "reasoning"


def _untied(given: Any) -> Any:
    """Drop the id that ties an item to its reasoning, where the id is optional."""
    item = mapping(as_dict(given))
    if "id" in item and (item.get("role") == "assistant" or _kind(item) in _ID_IS_OPTIONAL):
        return {name: value for name, value in item.items() if name != "id"}
    return given


def _shortened(piece: Piece, short: Short) -> Iterator[Any]:
    """Shorten a piece's items. None is left out, as reasoning needs the item that follows it."""
    arguments, words = iter(short.arguments), short.text
    for item, given in zip(piece.content, piece.origin, strict=True):
        kind = _kind(item)
        if kind.endswith("_call"):
            field, brief = "input" if "input" in item else "arguments", next(arguments)
            yield {**item, field: brief} if isinstance(item.get(field), str) else given
        elif kind in _TEXT_OUTPUTS or isinstance(item.get("output"), str):
            yield {**item, "output": _replaced(item.get("output"), "user", words)}
        elif "role" in item and "content" in item:
            yield {**item, "content": _replaced(item.get("content"), item["role"], words or "…")}
            words = ""
        elif kind == "shell_call_output":
            yield {**item, "output": _shell_output(objects(plain(item.get("output"))), words)}
        else:
            yield given


def _shell_output(outputs: list[Object], words: str) -> list[Object]:
    return [{**one, "stdout": "" if i else words, "stderr": ""} for i, one in enumerate(outputs)]


def _replaced(content: Any, role: str, words: str) -> Any:
    if not isinstance(content, list):
        return words
    return [_part(role, words), *(part for part in content if "text" not in mapping(as_dict(part)))]


def _noted(given: Any, note: str) -> list[Any]:
    """Add a note, within the item if possible, since a user's message would end the turn and its reasoning."""
    item = mapping(as_dict(given))
    field = "content" if "role" in item and "content" in item else "output" if _kind(item) in _TEXT_OUTPUTS else None
    if field is None:
        return [given, _message("user", note)]
    if isinstance(old := item.get(field), list):
        return [{**item, field: [*old, _part(item.get("role", "user"), note)]}]
    return [{**item, field: f"{text(old)}\n\n{note}"}]


def _message(role: str, words: str) -> Object:
    return {"type": "message", "role": role, "content": words}


def _part(role: str, words: str) -> Object:
    if role == "assistant":
        return {"type": "output_text", "text": words, "annotations": []}
    return {"type": "input_text", "text": words}


def _kind(item: Object) -> str:
    return str(item.get("type") or "")


def _role(item: Object) -> str:
    """Return the role of an item outside a reply. An unknown kind sets things up, as a developer's message does."""
    if _kind(item).endswith(("_output", "_result", "_response")):
        return "tool"
    return text(item.get("role")) or ("user" if _kind(item) == "agent_message" else "developer")


def _is_reply(item: Object) -> bool:
    if item.get("role") == "assistant" or item.get("execution") == "server":
        return True
    return (kind := _kind(item)).endswith("_call") or kind in _REPLY_ITEMS
