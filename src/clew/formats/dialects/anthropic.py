"""Anthropic Messages, where one message may hold several tool results and what the user adds to them."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from clew.formats.completions import Completion, counted
from clew.formats.dialects.dialect import Piece, Plan, Said, Slot
from clew.formats.openai import Message, as_dict, plain
from clew.formats.recording import Draft, joined
from clew.formats.source import Object, decoded, dig, mapping, objects, text
from clew.trace.records import Short

SIGNS = True
MARKER = "cache_control"
THOUGHTS = ("thinking", "redacted_thinking")
_REMINDER = "<system-reminder>"
_ONLY_THOUGHT = "(no reply)"  # a message may not be empty
_PROMPT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class _Origin(NamedTuple):
    place: int  # of the message
    message: Any


def split(history: Sequence[Any]) -> list[Piece]:
    """Each piece is a role and content."""
    pieces = []
    for place, given in enumerate(history):
        message, origin = mapping(as_dict(given)), _Origin(place, given)
        role, content = message.get("role"), message.get("content")
        if role != "user" or not content or not isinstance(content, list):
            pieces.append(Piece((role, content), origin, str(role)))
            continue
        voices: dict[str, list[Any]] = {"tool": [], "system": [], "user": []}
        for block in content:
            voices[_voice(block)].append(block)
        pieces += [Piece(("tool", [result]), origin) for result in voices.pop("tool")]
        pieces += [Piece((voice, blocks), origin, voice) for voice, blocks in voices.items() if blocks]
    return pieces


def translate(content: Any) -> Message:
    role, said = plain(content)
    blocks, draft = [_unmarked(block) for block in objects(_blocks(said))], Draft()
    if role == "tool":
        result = blocks[0]
        returned = [_unmarked(block) for block in objects(_blocks(result.get("content")))]
        return draft.result(result.get("tool_use_id"), returned, None, result.get("is_error"))
    spoken = [block for block in blocks if block.get("type") not in ("tool_use", *THOUGHTS)]
    message = draft.say(role, spoken, None, joined(block.get("thinking") for block in blocks))
    for block in blocks:
        if block.get("type") == "tool_use":
            draft.call(message, block.get("id"), block.get("name"), block.get("input"))
    return message


def write(pieces: Sequence[Piece], plan: Plan) -> list[Any]:
    written: list[Any] = []
    marker = _marker_of_cut(pieces, plan)
    last_said = next((item for item in reversed(plan) if isinstance(item, Said)), None)
    for _, group in groupby(plan, lambda item: item if isinstance(item, Said) else pieces[item.step].origin.place):
        first, *others = group
        if isinstance(first, Said):
            written.append({"role": first.role, "content": [_text(first.text, marker if first is last_said else {})]})
        else:
            written.append(_message(pieces, [first, *(slot for slot in others if isinstance(slot, Slot))]))
    return written


def completion(response: Any) -> Completion:
    body = mapping(plain(as_dict(response)))
    counts = [counted(dig(body, "usage", name)) for name in _PROMPT_COUNTS]
    reply = translate(("assistant", body["content"])) if body.get("content") else None
    # A server's own tools make it read the prompt several times, and the usage is the sum.
    once = not any(_kind(block).endswith("_tool_use") for block in objects(body.get("content")))
    return Completion(reply, sum(counts) if once else 0, counts[1], text(body.get("id")))


def _message(pieces: Sequence[Piece], slots: list[Slot]) -> Any:
    origin, after = pieces[slots[0].step].origin, slots[-1].step + 1
    shares = [pieces[i].origin.place == origin.place for i in (slots[0].step - 1, after) if 0 <= i < len(pieces)]
    if not any(shares) and all(slot.is_untouched for slot in slots):
        return origin.message
    before = pieces[max(slots[0].step - 1, 0)].content[1]
    blocks = [block for slot in slots for block in _edited(pieces[slot.step], slot, _awaits_server(before))]
    blocks.sort(key=lambda block: not _is_result(block))  # results come first
    given = origin.message if isinstance(origin.message, dict) else {"role": origin.message.role}
    return {**given, "content": blocks or [_text(_ONLY_THOUGHT)]}


def _edited(piece: Piece, slot: Slot, results_only: bool) -> list[Any]:
    """A note is always a block of its own, since clients spell one text now as a string and now as a block."""
    role, content = piece.content
    blocks = _blocks(content)
    if slot.unsigned or slot.short:
        blocks = [block for block in blocks if _kind(block) not in THOUGHTS]
    if role != "tool":
        blocks = list(_shortened(blocks, slot.short)) if slot.short else blocks
    elif slot.short or (slot.note and results_only):
        result = as_dict(blocks[0])
        inner = _blocks(result.get("content"))
        inner = list(_shortened(inner, slot.short)) if slot.short else inner
        blocks = [{**result, "content": [*inner, _text(slot.note)] if slot.note and results_only else inner}]
    return [*blocks, _text(slot.note)] if slot.note and not (role == "tool" and results_only) else blocks


def _shortened(blocks: list[Any], short: Short) -> Iterator[Any]:
    """The short text takes the place of the first, and the breakpoint of the last that has one."""
    texts = [as_dict(block) for block in blocks if _kind(block) == "text"]
    marker = next(({MARKER: block[MARKER]} for block in reversed(texts) if block.get(MARKER)), {})
    arguments, said = iter(short.arguments), not short.text.strip()
    for block in blocks:
        if _kind(block) == "tool_use":
            yield {**as_dict(block), "input": mapping(decoded(next(arguments)))}
        elif _kind(block) != "text":
            yield block
        elif not said:
            yield _text(short.text, marker)
            said = True


def _marker_of_cut(pieces: Sequence[Piece], plan: Plan) -> Object:
    """A breakpoint among the steps that were cut moves to the ledger, so that their number and order still hold."""
    sent = {item.step for item in plan if isinstance(item, Slot)}
    cut = (piece.content[1] for i, piece in enumerate(pieces) if i not in sent)
    return next(({MARKER: block[MARKER]} for content in cut for block in objects(content) if block.get(MARKER)), {})


def _awaits_server(reply: Any) -> bool:
    """While a server's own tool has yet to answer, the next message may hold nothing but results."""
    blocks = [mapping(as_dict(block)) for block in _blocks(reply)]
    answered = {block.get("tool_use_id") for block in blocks}
    return any(_kind(block).endswith("_tool_use") and block.get("id") not in answered for block in blocks)


def _blocks(content: Any) -> list[Any]:
    return list(content) if isinstance(content, list | tuple) else [_text(text(content))] if content else []


def _text(words: str, marker: Object | None = None) -> Object:
    return {"type": "text", "text": words, **(marker or {})}


def _kind(block: Any) -> str:
    return str(block.get("type") if isinstance(block, dict) else getattr(block, "type", ""))


def _voice(block: Any) -> str:
    """Claude Code adds blocks of its own to the user's message. It also relays so what the user typed meanwhile."""
    if _is_result(block):
        return "tool"
    words = text(dig(block, "text")).lstrip()
    return "system" if words.startswith(_REMINDER) and not words.startswith(f"{_REMINDER}\nThe user sent") else "user"


def _is_result(block: Any) -> bool:
    return _kind(block) == "tool_result"


def _unmarked(block: Object) -> Object:
    """Clients move their breakpoints at every request, and may leave out the nulls that a provider sent."""
    return {name: value for name, value in block.items() if name != MARKER and value is not None}
