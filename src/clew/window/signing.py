"""Which replies must go without their signed reasoning, since Clew has changed what came before them.

A provider that signs reasoning refuses it under any other prefix. So once an edit reaches back past a reply, every
reply so far loses its reasoning for good. Later ones keep theirs until the next such edit.
"""

import json
from dataclasses import replace

from clew.trace.history import digest
from clew.trace.records import Edits
from clew.trace.trace import Trace
from clew.window.layout import Layout


def resigned(layout: Layout, trace: Trace, *, refused: bool) -> tuple[Layout, list[Edits]]:
    """`refused` says that the provider has found a signature broken, whatever the records show."""
    last = trace.edits or Edits()
    steps = layout.steps
    reply = next((i for i in reversed(range(len(steps))) if steps[i].role == "assistant"), -1)
    now = _digest(layout, len(steps))
    holds = not refused and last.digest in (now, _digest(layout, reply + 1))
    edits = Edits(now, last.unsigned if holds else len(trace.order))
    signed = {step.ref for step in trace.order[edits.unsigned :]} if edits.unsigned else None
    return replace(layout, signed=signed), [edits] if edits != last else []


def _digest(layout: Layout, end: int) -> str:
    """Of the cut, the lessons, and what is changed in the steps before `end`. Empty if nothing is."""
    cut = [layout.steps[layout.first].ref, layout.ledger] if layout.first > layout.head else []
    cut += filter(None, [layout.lessons])
    shown = (step.ref for step in [*layout.steps[: min(layout.head, end)], *layout.steps[layout.first : end]])
    changed = [
        (ref, short and [short.text, short.arguments], note and note.text)
        for ref in (shown if layout.notes or layout.shorts else ())
        if any([short := layout.shorts.get(ref), note := layout.notes.get(ref)])
    ]
    return digest(json.dumps([cut, changed])) if cut or changed else ""
