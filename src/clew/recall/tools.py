"""The read-only tools with which a model searches, browses and reads memory."""

import re
from bisect import bisect
from collections.abc import Callable
from itertools import accumulate
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import asdict

from clew.errors import ClewError
from clew.ledger.speakers import readable, speaker_of
from clew.library.display import browse, heading, marks, open_entry, particulars
from clew.library.library import Library
from clew.library.refs import names_entry
from clew.models.llm import read_prompt
from clew.models.toolbox import Tool
from clew.recall.hits import ENTRY, Hit
from clew.recall.passages import KINDS
from clew.recall.search import load_episode
from clew.store.overview import in_full, record_in, records_of, removals
from clew.store.records import Cut, Item, Note, ReminderRecord
from clew.store.refs import run_of
from clew.store.step import Step
from clew.words import clip, lines, quote, squeeze

PAGE = 6000  # characters of one result, which leaves room under the toolbox's limit for what stands around them
HITS = 6
DEEPEST = 60  # hits; past that, other words find more than paging does
HIT_LENGTH = 600
ITEMS = 40  # of one level, at a time
ITEM_LENGTH = 140
STEP_LENGTH = 110  # characters of each step in a run's list, to know it by
_LINES = re.compile(r"(.+)#L(\d{1,9})(?:-L?(\d{1,9}))?")


class OpenedRef(NamedTuple):
    ref: str
    heading: str
    text: str
    appendix: str = ""  # what follows the text, and has no line numbers


def open_ref(library: Library, given: str) -> OpenedRef:
    """Return an entry, a run, a step or what Clew added to a run; after `#L10-20`, those lines of it."""
    if not (ref := in_full(library.store, given.strip(" []`\n"))):
        raise ClewError("the ref is empty; give one as it was printed, such as RUN:7 or domain/topic/name.md")
    if not (span := _LINES.fullmatch(ref)):
        return _whole(library, ref)
    whole, first, last = _whole(library, span[1]), max(int(span[2]), 1), int(span[3] or span[2])
    rows = list(lines(whole.text))
    if not (wanted := rows[first - 1 : last]):
        raise ClewError(f"{whole.ref} has lines 1-{len(rows)}; ask for some of those, the lower number first")
    heading = f"{whole.heading}, lines {first}-{first + len(wanted) - 1} of {len(rows)}"
    return OpenedRef(whole.ref, heading, "\n".join(wanted))


def _whole(library: Library, ref: str) -> OpenedRef:
    store = library.store
    if library.scope.sees_run(store, ref):
        removed = removals(records := records_of(store, ref))
        steps = (record for record in records if isinstance(record, Step) and not removed.get(record.ref))
        listed = (f"[{one.ref}] {speaker_of(one)}: {clip(squeeze(readable(one)[:1000]), STEP_LENGTH)}" for one in steps)
        return OpenedRef(ref, "run", load_episode(store, ref).text, "\n".join(listed))
    if names_entry(ref):
        found = open_entry(library, ref)
        return OpenedRef(found.entry.ref, found.entry.title, found.entry.text, "\n".join(particulars(found)))
    if not library.scope.sees(store, ref):
        raise ClewError(f"there is no run {run_of(ref)!r:.200} to open; give a ref as it was printed")
    if removals(records := records_of(store, run_of(ref))).get(ref):
        raise ClewError(f"{ref} was edited or deleted, so it no longer holds")
    match record := record_in(records, ref):
        case Step():
            return OpenedRef(ref, f"{speaker_of(record)}, {record.time[:10]}", readable(record))
        case Cut():
            return OpenedRef(ref, "ledger", record.ledger or f"The steps before {record.first} were dropped.")
        case Note() | ReminderRecord() | Item():
            return OpenedRef(ref, f"Clew's {type(record).__name__.lower()}", record.text)


Offset = Annotated[int, Meta(ge=0, description="Where to go on from, if an earlier result said that there is more.")]
_KIND = Meta(  # the search checks it, and names the choices when it refuses one
    description="Only library entries, whole runs (episode), or steps of one kind. Leave it out for all.",
    extra_json_schema={"enum": [ENTRY, "episode", *KINDS]},
)


class _Search(Struct):
    query: Annotated[str, Meta(description="A question, or some words.")]


class _NarrowedSearch(_Search):
    kind: Annotated[str | None, _KIND] = None
    run: Annotated[str | None, Meta(description="Only this run: the part of a step's ref before the colon.")] = None
    since: Annotated[str | None, Meta(description="The earliest day, as 2025-03-01 or yesterday.")] = None
    until: Annotated[str | None, Meta(description="The last day.")] = None
    offset: Offset = 0


class _Read(Struct):
    ref: Annotated[str, Meta(description="An entry, as domain/topic/name.md, or a step, as RUN:N.")]
    offset: Offset = 0


class _Browse(Struct):
    path: Annotated[str, Meta(description="A folder, as domain/topic. Leave it out for the top.")] = ""
    offset: Offset = 0


def reading_tools(
    library: Library,
    search: Callable[..., list[Hit]],
    opened: Callable[[str], object] = id,
    *,
    terse: bool = True,
) -> list[Tool]:
    """Return the tools that search, read and browse. `opened` is told of each ref whose text is shown.

    Terse tools are for a small model: a line describes each, and `search` gets only a query and a count.
    """

    def shown(hits: list[Hit]) -> str:
        for hit in hits:
            opened(hit.ref)
        return "\n".join(_hit(hit, scored=not terse) for hit in hits) or "Nothing in memory matches that."

    def find(arguments: _Search) -> str:
        return shown(search(arguments.query, HITS))

    def narrow(arguments: _NarrowedSearch) -> str:
        within = {name: value for name, value in asdict(arguments).items() if value and name not in ("query", "offset")}
        if (start := arguments.offset) >= DEEPEST:
            raise ClewError(f"only the best {DEEPEST} hits are listed; use other words, or narrow the search")
        hits = search(arguments.query, start + HITS + 1, **within)
        end = start + _fitting([_hit(hit, scored=True) for hit in hits[start : start + HITS]])
        more = [f"Weaker hits follow: search again with offset {end}."] if min(len(hits), DEEPEST) > end else []
        return "\n".join([shown(hits[start:end]), *more])

    def read(arguments: _Read) -> str:
        ref, head, text, appendix = open_ref(library, arguments.ref)
        opened(ref)
        text, start, size = f"{text}\n---\n{appendix}" if appendix else text, arguments.offset, PAGE
        if start and start >= len(text):
            raise ClewError(f"{ref} has {len(text):,} characters; give a lower offset")
        while len(quote(text[start : start + size])) > PAGE * 1.2:  # short lines are mostly quotation marks
            size //= 2
        end = start + size
        more = [f"{len(text) - end:,} more characters: read again with offset {end}."] if len(text) > end else []
        return "\n".join([f"[{ref}] {clip(head, ITEM_LENGTH)}", quote(text[start:end]), *more])

    def look(arguments: _Browse) -> str:
        level, start = browse(library, arguments.path), arguments.offset
        rows = [f"{one.path}/ ({one.count}) {clip(one.overview, ITEM_LENGTH)}".strip() for one in level.levels]
        rows += [
            " ".join([one.ref, *(f"({mark})" for mark in marks(one)), heading(one, ITEM_LENGTH)])
            for one in level.entries
        ]
        if start and start >= len(rows):
            raise ClewError(f"the folder has {len(rows):,} items; give a lower offset")
        end = start + _fitting(rows[start : start + ITEMS])
        more = [f"{len(rows) - end:,} more: browse again with offset {end}."] if len(rows) > end else []
        overview = [quote(clip(level.overview, HIT_LENGTH))] if level.overview else []
        return "\n".join([*overview, *rows[start:end], *more]) or "The library is empty."

    def about(name: str) -> str:
        whole = read_prompt(__package__, f"{name}_tool")
        return whole.partition("\n")[0] if terse else whole

    return [
        Tool("memory_search", about("search"), _Search if terse else _NarrowedSearch, find if terse else narrow),
        Tool("memory_read", about("read"), _Read, read),
        Tool("memory_browse", about("browse"), _Browse, look),
    ]


def _hit(hit: Hit, *, scored: bool) -> str:
    score = f"score {hit.score:.2f}" if scored else ""
    facts = [hit.kind, hit.time[:10], score, hit.superseded_by and f"superseded by {hit.superseded_by}"]
    return f"[{hit.ref}] {', '.join(filter(None, facts))}\n{quote(clip(hit.text, HIT_LENGTH))}"


def _fitting(rows: list[str]) -> int:
    """Return how many of these go on a page."""
    return max(bisect(list(accumulate(map(len, rows))), PAGE), 1)
