"""Opening the steps that the agent or the user names."""

import re
from collections.abc import Callable, Sequence

from clew.ledger.voices import evidence, readable, voice
from clew.trace.refs import Mention, mentions
from clew.trace.step import Step
from clew.window.meter import Meter
from clew.window.quoting import Quotation, quotation, quote
from clew.window.shortening import shorten_text
from clew.words import lines, terms

AT_ONCE = 3
FOCUS = 400  # characters of the mentioning message, whose words say what matters in an oversized step
_STEP = re.compile(r"\bstep (\d{2,9})\b", re.IGNORECASE)  # "step 3" is nearly always a step of some plan


def opened(
    exchange: Sequence[Step], run: str, find: Callable[[str], Step | None], meter: Meter, room: float
) -> list[Quotation]:
    """The named steps that `find` gives, in `room` tokens together."""
    said = "\n".join(evidence(step.full_text) for step in exchange if voice(step) != "tool")
    asked = " ".join(evidence(step.text) for step in exchange if voice(step) == "user")
    named = [*mentions(said, run), *(Mention(f"{run}:{number}", None) for number in _STEP.findall(asked))]
    wanted: list[tuple[Mention, Step]] = []
    for mention in dict.fromkeys(named):
        if len(wanted) < AT_ONCE and (step := find(mention.ref)):
            wanted.append((mention, step))
    return [_open(mention, step, set(terms(said[:FOCUS])), meter, room / len(wanted)) for mention, step in wanted]


def _open(mention: Mention, step: Step, focus: set[str], meter: Meter, room: float) -> Quotation:
    text, what = readable(step), "opened"
    if mention.lines:
        first, rows, spent = max(mention.lines[0], 1), [], 0.0
        for row in list(lines(text))[first - 1 : mention.lines[1]]:
            spent += meter.count(f"> {row}\n")
            if spent > room:
                break
            rows.append(row)
        text, what = "\n".join(rows), f"lines {first}-{first + len(rows) - 1}" if rows else "no such lines"
    else:
        overhead = meter.count(quote(text)) / max(meter.count(text), 1)
        text = shorten_text(text, step.ref, focus, meter, room / max(overhead, 1))
    return quotation(step.ref, (0, 0), voice(step), text, f", {what}")
