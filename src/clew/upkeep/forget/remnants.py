"""What the rest of a store still holds of steps that were pruned. With the trace gone, only that tells their words."""

import re
from collections.abc import Iterable, Iterator

from clew.library.entry import Entry
from clew.models.calls import read_calls, strings
from clew.store.files.runs import Log
from clew.store.overview import Ancestry
from clew.store.records import Item, Note, Reminder
from clew.store.refs import alias, is_numbered, run_of, short
from clew.store.step import Step
from clew.store.store import Store
from clew.upkeep.forget import paperwork, workshop
from clew.upkeep.forget.entries import lesson_of
from clew.upkeep.forget.loss import Excerpt


def remnants(store: Store, runs: list[Ancestry], entries: list[Entry], *ids: str) -> list[Excerpt]:
    """Return each citation of a step that these runs no longer have, with the words that it quotes, if any.

    A forgotten step counts, as a trace that quotes it may have been unreadable then.
    An id may be an alias. What draws on a run and names no step of it is put down to the first.
    """
    if not (wanted := set(ids)):
        return []
    found, present = list[Excerpt](), set[str]()
    for record in (record for other in runs for record in Log(store.trace_file(other.start.id)).read()):
        if isinstance(record, Step) and not record.forgotten:
            present.add(short(record.ref))
        elif isinstance(record, Note | Reminder | Item):
            found += (Excerpt(ref, _quoted(record.text, ref)) for ref in record.cites if _is_of(ref, wanted))
    for entry in (*entries, *paperwork.journaled(store)):
        found += (Excerpt(one.ref.partition("#L")[0], one.quote) for one in entry.sources if _is_of(one.ref, wanted))
        if lesson := lesson_of(entry):
            found += (Excerpt(f"{run}:1", "") for run in lesson.runs if run in wanted)
    found += (Excerpt(f"{run}:1", text) for run, text in workshop.texts_of(store, wanted))
    prompts = (text for call in read_calls(store) for text in strings([call.prompt, call.reply]))
    found += _cited(prompts, wanted)
    return [one for one in dict.fromkeys(found) if short(one.ref) not in present]


def _is_of(ref: str, runs: set[str]) -> bool:
    ref = ref.partition("#L")[0]
    is_theirs = run_of(ref) in runs or alias(run_of(ref)) in runs
    return is_theirs and is_numbered(ref) and ref.rpartition(":")[2].isdigit()


def _quoted(note: str, ref: str) -> str:
    """The note's quoted lines that are from that step: those under its ref, and those that end in it."""
    label, is_under, lines = f"[{short(ref)}]", False, []
    for line in note.splitlines():
        if not line.startswith("> "):
            is_under = label in line
        elif is_under or line.endswith(label):
            lines.append(line[2:].removesuffix(label))
    return "\n".join(lines)


def _cited(texts: Iterable[str], runs: set[str]) -> Iterator[Excerpt]:
    named = {name: run for run in runs for name in (run, alias(run))}
    cited = re.compile(rf"\[({'|'.join(map(re.escape, named))}):(\d{{1,9}})\]")
    return (Excerpt(f"{named[name]}:{number}", "") for text in texts for name, number in cited.findall(text))
