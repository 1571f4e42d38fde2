"""The tools by which a model searches, browses and reads memory."""

from bisect import bisect
from collections.abc import Callable
from itertools import accumulate
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from clew.curation.opening import open_ref
from clew.curation.toolbox import Tool
from clew.errors import ClewError
from clew.library.browsing import browse, heading, marks
from clew.library.library import Library
from clew.llm.prompts import read_prompt
from clew.recall.hits import ENTRY, Hit
from clew.recall.passages import KINDS
from clew.trace.traces import Traces
from clew.words import clip, quote

PAGE = 6000  # characters of one result, which leaves room under the toolbox's limit for what stands around them
HITS = 6
DEEPEST = 60  # hits; past that, other words find more than paging does
HIT_LENGTH = 600
ITEMS = 40  # of one level, at a time
ITEM_LENGTH = 140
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
    traces: Traces,
    opened: Callable[[str], object] = id,
    *,
    terse: bool = True,
) -> list[Tool]:
    """`opened` is told of each ref whose text is shown.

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
        ref, head, text, appendix = open_ref(library, traces.store, arguments.ref)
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
    """How many of these go on a page."""
    return max(bisect(list(accumulate(map(len, rows))), PAGE), 1)
