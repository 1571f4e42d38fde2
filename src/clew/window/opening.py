"""Opening the steps and entries that the agent or the user names."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from clew.ledger.voices import evidence, readable, voice
from clew.recall.naming import entry_mentions
from clew.trace.refs import Mention, mentions
from clew.trace.step import Step
from clew.window.meter import Meter
from clew.window.quoting import LIBRARY, Quotation, quotation
from clew.window.shortening import shorten_text
from clew.words import lines, quote, terms

if TYPE_CHECKING:
    from clew.library.entry import Entry

AT_ONCE = 3
FOCUS = 400  # characters of the mentioning message, whose words say what matters in an oversized step
_STEP = re.compile(r"\bstep (\d{2,9})\b", re.IGNORECASE)  # "step 3" is nearly always a step of some plan


class Named(NamedTuple):
    mention: Mention
    speaker: str
    text: str


def named_entries(
    exchange: Sequence[Step], find: "Callable[[Collection[str]], Mapping[str, Entry]]"
) -> "list[tuple[Mention, Entry]]":
    """A call to one of memory's own tools needs no help. A bare file name is more likely one of the project's."""
    texts = (
        text
        for step in exchange
        if voice(step) != "tool"
        for text in (step.text, *(call.arguments for call in step.calls if "memory_" not in call.name))
    )
    said = "\n".join(evidence(text) for text in texts if ".md" in text)
    named = [one for one in dict.fromkeys(entry_mentions(said)) if _is_distinct(one.ref) or f"[{one.ref}" in said]
    entries = find({mention.ref for mention in named}) if named else {}
    return [(mention, entries[mention.ref]) for mention in named if mention.ref in entries]


def opened(
    exchange: Sequence[Step],
    run: str,
    find: Callable[[str], Step | None],
    entries: "Sequence[tuple[Mention, Entry]]",
    meter: Meter,
    room: float,
) -> list[Quotation]:
    """The named steps that `find` gives, and these entries, in `room` tokens together."""
    said = "\n".join(evidence(step.full_text) for step in exchange if voice(step) != "tool")
    asked = " ".join(evidence(step.text) for step in exchange if voice(step) == "user")
    named = [*mentions(said, run), *(Mention(f"{run}:{number}", None) for number in _STEP.findall(asked))]
    wanted: list[Named] = []
    for mention in dict.fromkeys(named):
        if len(wanted) < AT_ONCE and (step := find(mention.ref)):
            wanted.append(Named(mention, voice(step), readable(step)))
    wanted += [Named(mention, LIBRARY, entry.text or entry.gist) for mention, entry in entries[: AT_ONCE - len(wanted)]]
    return [_open(one, set(terms(said[:FOCUS])), meter, room / len(wanted)) for one in wanted]


def _is_distinct(ref: str) -> bool:
    return "/" in ref and not ref.endswith("/README.md")


def _open(named: Named, focus: set[str], meter: Meter, room: float) -> Quotation:
    (mention, speaker, text), what = named, "opened"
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
        text = shorten_text(text, mention.ref, focus, meter, room / max(overhead, 1))
    return quotation(mention.ref, (0, 0), speaker, text, f", {what}")
