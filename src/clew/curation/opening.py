"""The text behind any ref that Clew prints, for a model to read."""

import re
from typing import NamedTuple

from clew.errors import ClewError
from clew.ledger.voices import readable, speaker_of
from clew.library.browsing import open_entry, particulars
from clew.library.library import Library
from clew.library.paths import names_entry
from clew.recall.episodes import load_episode
from clew.trace.browsing import in_full, record_in, records_of, removals
from clew.trace.records import Cut, Item, Note, Reminder
from clew.trace.refs import run_of
from clew.trace.step import Step
from clew.trace.store import Store
from clew.words import clip, lines, squeeze

STEP_LENGTH = 110  # characters of each step in a run's list, to know it by
_LINES = re.compile(r"(.+)#L(\d{1,9})(?:-L?(\d{1,9}))?")


class Opened(NamedTuple):
    ref: str
    heading: str
    text: str
    appendix: str = ""  # what follows the text, and has no line numbers


def open_ref(library: Library, store: Store, given: str) -> Opened:
    """An entry, a run, a step or what Clew added to a run; after `#L10-20`, those lines of it."""
    if not (ref := in_full(store, given.strip(" []`\n"))):
        raise ClewError("the ref is empty; give one as it was printed, such as RUN:7 or domain/topic/name.md")
    if not (span := _LINES.fullmatch(ref)):
        return _whole(library, store, ref)
    whole, first, last = _whole(library, store, span[1]), max(int(span[2]), 1), int(span[3] or span[2])
    rows = list(lines(whole.text))
    if not (wanted := rows[first - 1 : last]):
        raise ClewError(f"{whole.ref} has lines 1-{len(rows)}; ask for some of those, the lower number first")
    heading = f"{whole.heading}, lines {first}-{first + len(wanted) - 1} of {len(rows)}"
    return Opened(whole.ref, heading, "\n".join(wanted))


def _whole(library: Library, store: Store, ref: str) -> Opened:
    if library.scope.sees_run(store, ref):
        removed = removals(records := records_of(store, ref))
        steps = (record for record in records if isinstance(record, Step) and not removed.get(record.ref))
        listed = (f"[{one.ref}] {speaker_of(one)}: {clip(squeeze(readable(one)[:1000]), STEP_LENGTH)}" for one in steps)
        return Opened(ref, "run", load_episode(store, ref).text, "\n".join(listed))
    if names_entry(ref):
        found = open_entry(library, ref)
        return Opened(found.entry.ref, found.entry.title, found.entry.text, "\n".join(particulars(found)))
    if not library.scope.sees(store, ref):
        raise ClewError(f"there is no run {run_of(ref)!r:.200} to open; give a ref as it was printed")
    if removals(records := records_of(store, run_of(ref))).get(ref):
        raise ClewError(f"{ref} was edited or deleted, so it no longer holds")
    match record := record_in(records, ref):
        case Step():
            return Opened(ref, f"{speaker_of(record)}, {record.time[:10]}", readable(record))
        case Cut():
            return Opened(ref, "ledger", record.ledger or f"The steps before {record.first} were dropped.")
        case Note() | Reminder() | Item():
            return Opened(ref, f"Clew's {type(record).__name__.lower()}", record.text)
