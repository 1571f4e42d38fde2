"""The tools by which a model searches, browses and reads memory."""

from collections.abc import Callable
from typing import Annotated

from msgspec import Meta, Struct

from clew.curation.toolbox import Tool
from clew.errors import ClewError
from clew.ledger.voices import readable, voice
from clew.library.browsing import browse, heading, marks, open_entry, particulars
from clew.library.library import Library
from clew.library.paths import names_entry
from clew.recall.hits import Hit
from clew.trace.traces import Traces
from clew.words import clip, quote

PAGE = 6000  # characters of one read
HITS = 6
HIT_LENGTH = 600
ITEMS = 40  # of one level, at a time
ITEM_LENGTH = 140
Offset = Annotated[int, Meta(ge=0, description="Where to go on from, if an earlier result said that there is more.")]


class _Search(Struct):
    query: Annotated[str, Meta(description="A question, or some words.")]


class _Read(Struct):
    ref: Annotated[str, Meta(description="An entry, as domain/topic/name.md, or a step, as RUN:N.")]
    offset: Offset = 0


class _Browse(Struct):
    path: Annotated[str, Meta(description="A folder, as domain/topic. Leave it out for the top.")] = ""
    offset: Offset = 0


def reading_tools(
    library: Library, search: Callable[[str, int], list[Hit]], traces: Traces, opened: Callable[[str], object] = id
) -> list[Tool]:
    """`opened` is told of each ref whose text is shown."""

    def find(arguments: _Search) -> str:
        hits = search(arguments.query, HITS)
        for hit in hits:
            opened(hit.ref)
        return "\n".join(map(_hit, hits)) or "Nothing in memory matches that."

    def read(arguments: _Read) -> str:
        ref, head, text = _whole(library, traces, arguments.ref.strip(" []"))
        opened(ref)
        end = arguments.offset + PAGE
        more = [f"{len(text) - end:,} more characters: read again with offset {end}."] if len(text) > end else []
        return "\n".join([f"[{ref}] {head}", quote(text[arguments.offset : end]), *more])

    def look(arguments: _Browse) -> str:
        level = browse(library, arguments.path)
        rows = [f"{one.path}/ ({one.count}) {clip(one.overview, ITEM_LENGTH)}".strip() for one in level.levels]
        rows += [
            " ".join([one.ref, *(f"({mark})" for mark in marks(one)), heading(one, ITEM_LENGTH)])
            for one in level.entries
        ]
        end = arguments.offset + ITEMS
        more = [f"{len(rows) - end:,} more: browse again with offset {end}."] if len(rows) > end else []
        overview = [quote(clip(level.overview, HIT_LENGTH))] if level.overview else []
        return "\n".join([*overview, *rows[arguments.offset : end], *more]) or "The library is empty."

    return [
        Tool("memory_search", "Search the library of notes and the steps of earlier runs.", _Search, find),
        Tool("memory_read", "Read an entry or a step in full, by its ref.", _Read, read),
        Tool("memory_browse", "List a folder of the library, with its overview.", _Browse, look),
    ]


def _hit(hit: Hit) -> str:
    facts = [hit.kind, hit.time[:10], hit.superseded_by and f"superseded by {hit.superseded_by}"]
    return f"[{hit.ref}] {', '.join(filter(None, facts))}\n{quote(clip(hit.text, HIT_LENGTH))}"


def _whole(library: Library, traces: Traces, ref: str) -> tuple[str, str, str]:
    if names_entry(ref):
        found = open_entry(library, ref)
        return found.entry.ref, found.entry.title, "\n".join([found.entry.text, "---", *particulars(found)])
    if step := traces.step(ref):
        return ref, f"{voice(step)}, {step.time[:10]}", readable(step)
    raise ClewError(f"there is no step {ref}")
