"""Chat Completions histories, whose messages are steps as they are."""

from collections.abc import Sequence
from typing import Any

from clew.decoding import dig, objects
from clew.errors import ClewError
from clew.formats.dialects.dialect import Completion, Piece, Plan, Slot, counted, write_one_each
from clew.formats.messages import as_dict, shortened, with_note

SIGNS = False


def split(history: Sequence[Any]) -> list[Piece]:
    return [Piece(message if type(message) is dict else as_dict(message), message) for message in history]


def translate(content: Any) -> Any:
    return content


def write(pieces: Sequence[Piece], plan: Plan) -> list[Any]:
    return write_one_each(pieces, plan, _edited)


def completion(response: Any) -> Completion:
    body = as_dict(response)
    if not isinstance(body, dict) or not body.keys() & {"choices", "usage"}:
        raise ClewError('expected a chat completion, with "choices" or "usage"')
    reply = dig(next(iter(objects(body.get("choices"))), None), "message")
    return Completion(
        {**reply, "role": "assistant"} if isinstance(reply, dict) else None,
        counted(dig(body, "usage", "prompt_tokens")),
        counted(dig(body, "usage", "prompt_tokens_details", "cached_tokens")),
        reply_tokens=counted(dig(body, "usage", "completion_tokens")),
    )


def _edited(message: Any, slot: Slot) -> Any:
    if slot.short:
        message = shortened(message, slot.short)
    return with_note(message, slot.note) if slot.note else message
