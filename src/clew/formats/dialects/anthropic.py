"""Anthropic Messages, where one message may hold several tool results and what the user adds to them."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from clew.decoding import Object, dig, from_json, mapping, objects, text
from clew.formats.dialects.dialect import Completion, Piece, Plan, Said, Slot, counted
from clew.formats.messages import Message, as_dict, plain
from clew.formats.recording import RunBuilder, joined, said
from clew.formats.transcripts.anthropic import THOUGHTS
from clew.store.records import Short

SIGNS = True
MARKER = "cache_control"
_INJECTED = ("<system-reminder>", "<local-command-", "<command-name>")
_RELAYED = "<system-reminder>\nThe user sent"
_ONLY_THOUGHT = "(no reply)"  # a message may not be empty
_PROMPT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class _Origin(NamedTuple):
    place: int  # of the message
    message: Any


def split(history: Sequence[Any]) -> list[Piece]:
    """Split the messages into pieces, each a role and its content."""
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
    role, given = plain(content)
    blocks, draft = _read(given), RunBuilder()
    if role == "tool":
        result = blocks[0]
        return draft.result(result.get("tool_use_id"), _read(result.get("content")), None, result.get("is_error"))
    spoken = [block for block in blocks if block.get("type") not in ("tool_use", *THOUGHTS)]
    message = draft.say(role, spoken, None, joined(block.get("thinking") for block in blocks))
    for block in blocks:
        if block.get("type") == "tool_use":
            draft.call(message, block.get("id"), block.get("name"), block.get("input"))
    return message


def write(pieces: Sequence[Piece], plan: Plan) -> list[Any]:
    written: list[Any] = []
    marker, pending, expected = _marker_of_cut(pieces, plan), _pending(pieces), 0
    last_said = next((item for item in reversed(plan) if isinstance(item, Said)), None)
    for _, group in groupby(plan, lambda item: item if isinstance(item, Said) else pieces[item.step].origin.place):
        first, *others = group
        if isinstance(first, Said):
            written.append({"role": first.role, "content": [_text(first.text, marker if first is last_said else {})]})
            continue
        slots = [first, *(slot for slot in others if isinstance(slot, Slot))]
        # A server's call that was cut comes back with the first reply after it, since its result is yet to come.
        awaited, follows_cut, expected = pending[first.step], first.step > expected, slots[-1].step + 1
        restored = awaited if follows_cut and pieces[first.step].role == "assistant" else []
        written.append(_message(pieces, slots, restored, results_only=bool(awaited)))
    return written


def completion(response: Any) -> Completion:
    body = mapping(plain(as_dict(response)))
    counts = [counted(dig(body, "usage", name)) for name in _PROMPT_COUNTS]
    reply = translate(("assistant", body["content"])) if body.get("content") else None
    # A server's own tools make it read the prompt several times, and the usage is the sum.
    once = not any(_kind(block).endswith("_tool_use") for block in objects(body.get("content")))
    written = counted(dig(body, "usage", "output_tokens"))
    return Completion(reply, sum(counts) if once else 0, counts[1], text(body.get("id")), written)


def _read(content: Any) -> list[Object]:
    """Return the blocks without cache breakpoints and nulls, which clients move or drop between requests."""
    blocks = (block if (words := _words(block)) is None else _text(words) for block in objects(_blocks(content)))
    return [{name: value for name, value in block.items() if name != MARKER and value is not None} for block in blocks]


def _message(pieces: Sequence[Piece], slots: list[Slot], restored: list[Any], *, results_only: bool) -> Any:
    """Write one message. While a server's own tool has yet to answer, the user's may hold nothing but results."""
    origin, after = pieces[slots[0].step].origin, slots[-1].step + 1
    shares = [pieces[i].origin.place == origin.place for i in (slots[0].step - 1, after) if 0 <= i < len(pieces)]
    if not (restored or any(shares)) and all(slot.is_untouched for slot in slots):
        return origin.message
    blocks = [*restored, *(block for slot in slots for block in _edited(pieces[slot.step], slot, results_only))]
    blocks.sort(key=lambda block: not _is_result(block))  # results come first
    given = origin.message if isinstance(origin.message, dict) else {"role": origin.message.role}
    return {**given, "content": blocks or [_text(_ONLY_THOUGHT)]}


def _edited(piece: Piece, slot: Slot, results_only: bool) -> list[Any]:
    """Return a piece's edited blocks. A note gets its own, since clients switch between a string and a block."""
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
    """Put the short text in place of the first text, with the last cache breakpoint among the texts.

    A server's call goes with its result, which cannot be edited.
    """
    read = [mapping(as_dict(block)) for block in blocks]
    texts = [block for block in read if _words(block) is not None]
    marker = next(({MARKER: block[MARKER]} for block in reversed(texts) if block.get(MARKER)), {})
    served = {text(block.get("id")) for block in read} & {text(block.get("tool_use_id")) for block in read} - {""}
    arguments = iter(short.arguments)
    for block, given in zip(read, blocks, strict=True):
        if _kind(block) == "tool_use":
            yield {**block, "input": mapping(from_json(next(arguments)))}
        elif texts and block is texts[0] and short.text.strip():
            yield _text(short.text, marker)
            texts = []
        elif _words(block) is None and text(block.get("id") or block.get("tool_use_id")) not in served:
            yield given


def _marker_of_cut(pieces: Sequence[Piece], plan: Plan) -> Object:
    """Return a cache breakpoint from the cut steps. It moves to the ledger, so their number and order hold."""
    sent = {item.step for item in plan if isinstance(item, Slot)}
    cut = (piece.content[1] for i, piece in enumerate(pieces) if i not in sent)
    return next(({MARKER: block[MARKER]} for content in cut for block in objects(content) if block.get(MARKER)), {})


def _pending(pieces: Sequence[Piece]) -> list[list[Any]]:
    """Return, for each piece, the earlier calls of a server's own tools that have yet to answer."""
    before: list[list[Any]] = []
    calls: dict[str, Any] = {}
    for piece in pieces:
        before.append(list(calls.values()))
        for block in _blocks(piece.content[1]) if piece.role == "assistant" else ():
            if (kind := _kind(block)).endswith("_tool_use"):
                calls[text(as_dict(block).get("id"))] = block
            elif kind.endswith("_tool_result"):
                calls.pop(text(as_dict(block).get("tool_use_id")), None)
    return before


def _words(block: Object) -> str | None:
    """Return the words of a text block, or of a document or a search result that is made of text."""
    source = mapping(block.get("source"))
    match block.get("type"), source.get("type"):
        case "text", _:
            return text(block.get("text"))
        case "document", "text" | "content":
            return joined([block.get("title"), said(source.get("data") or source.get("content"))])
        case "search_result", _:
            return joined([block.get("title"), block.get("source"), said(block.get("content"))])
    return None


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
    return "system" if words.startswith(_INJECTED) and not words.startswith(_RELAYED) else "user"


def _is_result(block: Any) -> bool:
    return _kind(block) == "tool_result"
