"""The record of a request, by which a person can later see what the model saw."""

import math

from clew.trace.records import Request
from clew.trace.size import Size, measure, total
from clew.trace.trace import Trace
from clew.window.layout import Layout
from clew.window.meter import Meter


def accounted(layout: Layout, trace: Trace, overhead: Size, meter: Meter, window: float) -> list[Request]:
    """The trace has the request's cut and notes already. Composing it twice over gives one record."""

    def tokens(*sizes: Size) -> int:
        return round(meter.tokens(total([overhead, *sizes])))

    is_cut = layout.first > layout.head or layout.shorts
    unsent = trace.notes.keys() - layout.notes.keys()
    new = Request(
        step=layout.steps[-1].ref,
        head=layout.head,
        first=layout.first,
        history=tokens(layout.history.size),
        sent=tokens(layout.sent_size),
        opening=tokens(measure(layout.lessons), *(turn.size for turn in layout.history.turns[: layout.head])),
        window=None if window == math.inf else round(window),
        cut=trace.cut.ref if trace.cut and is_cut else "",
        lessons=next((note.ref for note in trace.doses.values() if note.text and note.text == layout.lessons), ""),
        apart=len(layout.prompt.system),
        withheld=tuple(sorted(trace.notes[step].ref for step in unsent)),
        unsigned=trace.edits.unsigned if trace.edits and layout.signed is not None else 0,
    )
    return [] if new == trace.request else [new]
