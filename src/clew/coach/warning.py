"""What `run.check` takes and gives."""

from collections.abc import Mapping
from typing import Any, Self

from clew.coach.cue import Intent
from clew.errors import ClewError
from clew.formats.dialects.choosing import as_reply
from clew.formats.openai import as_dict, read_message
from clew.ledger.attempts import moves
from clew.ledger.voices import block, evidence
from clew.trace import records


class Reminder(str):
    """A warning, as text that can go to the model in place of the call's result. Clew never takes it for evidence."""

    text: str  # without the tags around it
    cue: str
    refs: list[str]

    @classmethod
    def of(cls, record: records.Reminder) -> Self:
        made = cls(block("warning", record.text))
        made.text, made.cue, made.refs = record.text, record.cue, list(record.cites)
        return made


def read_intent(chosen: Any, position: int) -> Intent:
    """From a tool call, or a whole reply of the agent's."""
    chosen = as_dict(chosen)
    if not isinstance(chosen, Mapping | list) or chosen == []:
        raise ClewError(f"check takes a tool call or the assistant's message, not {type(chosen).__name__}")
    try:
        step = read_message(as_reply(chosen)).step
    except (ClewError, RecursionError) as error:
        raise ClewError(f"check takes a tool call or the assistant's message: {error}") from None
    return Intent(evidence(step.text), moves(step, position))
