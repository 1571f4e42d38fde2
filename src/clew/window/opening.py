"""Opening the steps and entries that the agent or the user names."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from clew.ledger.voices import evidence, evidence_in, readable, speaker_of, voice
from clew.trace.refs import Mention, entry_mentions, mentions, short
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
_OWN_TOOL = re.compile(r"memory_|clew_|^(show|recall)$")  # as `Memory.tools`, MCP clients and the adapters name them
_OWN_USE = re.compile(r"\bclew (show|recall) |\bmcp__clew__\w+\(")  # in a shell, and in one of Codex's scripts


class Named(NamedTuple):
    mention: Mention
    speaker: str
    text: str


def named_entries(
    exchange: Sequence[Step], find: "Callable[[Collection[str]], Mapping[str, Entry]]"
) -> "list[tuple[Mention, Entry]]":
    """A bare file name is more likely one of the project's."""
    spoken = (step for step in exchange if voice(step) != "tool")
    texts = (text for step in spoken for text in (step.text, *(call.arguments for call in step.calls)))
    said, fetched = "\n".join(evidence(text) for text in texts if ".md" in text), _asked_of_memory(exchange)
    unfetched = (one for one in dict.fromkeys(entry_mentions(said)) if one.ref not in fetched)
    named = [one for one in unfetched if _is_distinct(one.ref) or f"[{one.ref}" in said]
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
    asked = " ".join(evidence_in(step) for step in exchange if voice(step) == "user")
    named = [*mentions(said, run), *(Mention(f"{run}:{number}", None) for number in _STEP.findall(asked))]
    fetched = {short(mention.ref) for mention in mentions(_asked_of_memory(exchange), run)}
    wanted: list[Named] = []
    for mention in {(short(one.ref), one.lines): one for one in named}.values():
        if len(wanted) < AT_ONCE and short(mention.ref) not in fetched and (step := find(mention.ref)):
            wanted.append(Named(mention._replace(ref=step.ref), speaker_of(step), readable(step)))
    wanted += [Named(mention, LIBRARY, entry.text or entry.gist) for mention, entry in entries[: AT_ONCE - len(wanted)]]
    return [_open(one, set(terms(said[:FOCUS])), meter, room / len(wanted)) for one in wanted]


def _asked_of_memory(exchange: Sequence[Step]) -> str:
    """The arguments of the calls to memory's own tools. What they name needs no help."""
    calls = (call for step in exchange for call in step.calls)
    return "\n".join(call.arguments for call in calls if _OWN_TOOL.search(call.name) or _OWN_USE.search(call.arguments))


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
    return quotation(mention.ref, (0, 0), speaker, text, f", {what}").because("its ref was named")
