"""What a request held, block by block."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from clew.formats.dialects.dialect import Said
from clew.ledger.voices import AFTER_LESSONS, untagged
from clew.trace.history import History, Turn
from clew.trace.records import Cut, Note, Request, Short
from clew.trace.size import Size
from clew.trace.step import Call, Step, Text
from clew.trace.trace import Trace
from clew.web.following.timeline import Moment
from clew.window.layout import bridge, carrier


class Shown(NamedTuple):
    step: Step
    short: Step | None  # what was sent in its place
    note: Note | None
    unsigned: bool  # its reasoning was left out


class SentDose(NamedTuple):
    note: Note
    place: Step | None  # the step that it ended, or else that it came before; not known without the request
    answer: str  # the reply that Clew wrote to it, if it was a message of its own


class Sending(NamedTuple):
    lessons: SentDose | None
    task: list[Shown]
    cut: Cut | None
    bridge: list[Said]  # the ledger, with Clew's messages around it
    left_out: Sequence[Step]
    earlier: Sequence[Step]  # recent steps that were sent, and that the page has no room for
    recent: list[Shown]


def sending(moment: Moment, trace: Trace, most: int) -> Sending:
    """With the `most` latest of the recent steps in full."""
    steps, request, cut = moment.path[: moment.length], moment.request, moment.cut
    if request:
        head, first, cut = request.head, request.first, cut if request.cut else None
    else:
        head = History([Turn(step, Size()) for step in steps]).head
        start = (i for i in reversed(range(head, len(steps))) if cut and steps[i].ref == cut.first)
        first = next(start, head)
        cut = cut if first > head else None
    withheld = request.withheld if request else ()
    notes = {ref: note for ref, note in moment.notes.then().items() if note.ref not in withheld}
    shorts = moment.shorts.then() if cut else {}
    unsigned = {step.ref for step in trace.order[: request.unsigned]} if request else set()

    def shown(part: Sequence[Step]) -> list[Shown]:
        return [Shown(step, _short(step, shorts), notes.get(step.ref), step.ref in unsigned) for step in part]

    said = bridge(cut.ledger if cut else "", steps, head, first)
    opened = max(first, len(steps) - most)
    dose = _dose(moment.lessons, steps, request) if moment.lessons else None
    return Sending(dose, shown(steps[:head]), cut, said, steps[head:first], steps[first:opened], shown(steps[opened:]))


def _dose(note: Note, steps: Sequence[Step], request: Request | None) -> SentDose:
    if request is None or request.apart >= len(steps):
        return SentDose(note, None, "")
    if carrier(steps, request.apart, request.head) is None:
        return SentDose(note, steps[request.apart], AFTER_LESSONS)
    return SentDose(replace(note, text=untagged(note.text)), steps[request.apart], "")


def _short(step: Step, shorts: dict[str, Short]) -> Step | None:
    if (short := shorts.get(step.ref)) is None:
        return None
    calls = (Call(call.id, call.name, given) for call, given in zip(step.calls, short.arguments, strict=False))
    return replace(step, parts=(*[Text(short.text)] * bool(short.text), *calls))
