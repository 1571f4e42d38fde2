"""What is left of a forgotten record: its ref and its place, without its words."""

from msgspec.structs import replace

from clew.trace.records import Consultation, Cut, Item, Note, Reminder
from clew.trace.step import Call, Result, Step, Text

FORGOTTEN = "[forgotten]"
Derived = Cut | Note | Reminder | Item | Consultation


def tombstone(step: Step) -> Step:
    """The key stays, so that a resent history is still known; so do the ids that pair calls with results."""
    results = [Result(part.call_id, FORGOTTEN) for part in step.parts if isinstance(part, Result)]
    calls = [Call(call.id, "forgotten", "{}") for call in step.calls]
    parts = (results[0] if results else Text(FORGOTTEN), *calls)
    return Step(step.ref, step.role, parts, step.key, step.time, forgotten=True, reply_id=step.reply_id)


def blanked(record: Derived) -> Derived:
    """It keeps its number, and is never sent again."""
    if isinstance(record, Cut):
        return replace(record, ledger=FORGOTTEN, kept=[], passed_over=(), forgotten=True)
    if isinstance(record, Consultation):
        return replace(record, reply="", about="", forgotten=True)
    if isinstance(record, Reminder):
        record = replace(record, about="")
    if isinstance(record, Note):
        record = replace(record, reasons=())
    return replace(record, text=FORGOTTEN, cites=[], forgotten=True)
