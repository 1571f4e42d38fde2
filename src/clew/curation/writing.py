"""The tools by which the calling agent curates the library itself."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from clew.curation.filing import remember
from clew.curation.toolbox import Tool
from clew.errors import ClewError
from clew.library.library import Library
from clew.library.operations import Author, Batch, Operation
from clew.llm.prompts import read_prompt
from clew.recall.entries.search import EntrySearch

BATCH_LIMIT = 100  # operations in one call; what a person can still review as one change


class _Remember(Struct, forbid_unknown_fields=True):
    text: Annotated[str, Meta(description="The fact, decision or rule, in sentences that make sense on their own.")]
    path: Annotated[str | None, Meta(description="A folder, as domain/topic. Leave it out to have one chosen.")] = None
    sources: Annotated[list[str] | None, Meta(description="Refs of the steps, or the files, that it came from.")] = None


class _Curate(Struct, forbid_unknown_fields=True):
    # Read one by one later, so that a bad operation gets a result of its own.
    operations: Annotated[list[Any], Meta(min_length=1, max_length=BATCH_LIMIT)]


class _CurateAsShown(Struct):
    operations: list[Operation]


def writing_tools(library: Library, entries: EntrySearch, author: Author) -> list[Tool]:
    def keep(arguments: _Remember) -> str:
        return str(remember(library, entries, author, **msgspec.structs.asdict(arguments)))

    def curate(arguments: _Curate) -> str:
        batch = library.apply(arguments.operations, author)
        if failed := [f"operation {n} {one}" for n, one in enumerate(batch.results, 1) if one.status == "failed"]:
            raise ClewError("\n".join([*failed, "Nothing was written. Mend that, and send the whole batch again."]))
        return _told(batch)

    return [
        Tool("memory_remember", read_prompt(__package__, "remember_tool"), _Remember, keep),
        Tool("memory_curate", read_prompt(__package__, "curate_tool"), _Curate, curate, shown=_CurateAsShown),
    ]


def _told(batch: Batch) -> str:
    """All of a batch waits for one reason, which is given once."""
    first, *rest = batch.results
    rest = [msgspec.structs.replace(one, detail="") if one.status == "waiting" else one for one in rest]
    return str(Batch([first, *rest]))
