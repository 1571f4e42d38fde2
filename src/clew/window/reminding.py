"""Putting the coach's reminders at the very end of a request, where the model reads last."""

from collections.abc import Sequence

from msgspec.structs import replace

from clew.ledger.voices import block
from clew.trace.records import Note, Reminder
from clew.trace.trace import Trace
from clew.window.meter import Meter

REMINDER_SHARE = 0.2  # of the window, the most; a small one has room for a single reminder


def fitting(reminders: Sequence[Reminder], meter: Meter, room: float) -> Sequence[Reminder]:
    """The first of them, as many as fit."""
    while reminders and cost(reminders, meter) > room:
        reminders = reminders[:-1]
    return reminders


def cost(reminders: Sequence[Reminder], meter: Meter) -> float:
    return meter.count(f"\n{_text(reminders)}") if reminders else 0


def carrying(note: Note | None, reminders: Sequence[Reminder], trace: Trace, *, opening: bool) -> Note | None:
    """The newest step's note with these reminders in it. What lasts and comes with the task is part of the brief."""
    if not reminders:
        return note
    cites = [ref for reminder in reminders for ref in reminder.cites]
    if note:
        return replace(note, text=f"{note.text}\n{_text(reminders)}", cites=note.cites + cites)
    kind = "brief" if opening and any(reminder.lasting for reminder in reminders) else "reminder"
    return Note(trace.next_ref("note"), reminders[0].step, _text(reminders), cites, kind)


def _text(reminders: Sequence[Reminder]) -> str:
    return block("note", "\n".join(reminder.text for reminder in reminders))
