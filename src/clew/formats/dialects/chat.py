"""Chat Completions histories, whose messages are steps as they are."""

from collections.abc import Sequence
from typing import Any

from clew.formats.dialects.dialect import Piece, Plan, Slot, write_one_each
from clew.formats.dialects.errors import read_completion as completion
from clew.formats.messages import as_dict, shortened, with_note

__all__ = ["SIGNS", "completion", "split", "translate", "write"]

SIGNS = False


def split(history: Sequence[Any]) -> list[Piece]:
    return [Piece(message if type(message) is dict else as_dict(message), message) for message in history]


def translate(content: Any) -> Any:
    return content


def write(pieces: Sequence[Piece], plan: Plan) -> list[Any]:
    return write_one_each(pieces, plan, _edited)


def _edited(message: Any, slot: Slot) -> Any:
    if slot.short:
        message = shortened(message, slot.short)
    return with_note(message, slot.note) if slot.note else message
