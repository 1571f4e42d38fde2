"""Changes to the library as a person reads them: what a waiting batch would do, and what past ones did."""

from collections.abc import Iterator
from difflib import unified_diff
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from clew.library.document import decode
from clew.library.draft import Change, blank_overview
from clew.library.entry import Entry, version_of
from clew.library.journal import BatchRecord
from clew.library.library import Library
from clew.library.review import Proposal
from clew.library.tree import Place

BATCHES_READ = 500  # the latest; an entry's older changes are in git


class Waiting(Struct):
    id: str
    time: str
    author: str
    reasons: list[str]
    doubts: list[str]
    diff: str


class Past(NamedTuple):
    batch: BatchRecord
    diff: str  # empty if the file was edited outside Clew afterwards, so that what the batch wrote is not known


def previewed(library: Library, proposal: Proposal) -> tuple[Waiting, str]:
    """What it would do now, and a digest of the files that this rests on."""
    results, _, changes = library.rehearse(proposal.operations, proposal.author)
    stale = [f"It no longer applies: {result.detail}" for result in results if result.status == "failed"]
    reasons = list(dict.fromkeys(operation.reason for operation in proposal.operations))
    diff = "\n".join(filter(None, map(diff_of, changes)))
    author = proposal.author.name + (f" for {proposal.author.user}" if proposal.author.user else "")
    waiting = Waiting(proposal.id, proposal.time, author, reasons, stale or proposal.doubts, diff)
    return waiting, version_of(b"\0".join(change.before or b"" for change in changes))


def past_of(library: Library, entry: Entry) -> Iterator[Past]:
    """The batches that changed it under its present ref, newest first."""
    after = library.tree.read(Place(entry.ref, entry.private))
    for batch in islice(library.journal.records(), BATCHES_READ):
        if files := [file for file in batch.files if file.place.ref == entry.ref]:  # two, if it was shared
            before = next((file.before for file in files if file.before is not None), None)
            is_known = after is not None and any(file.after == version_of(after) for file in files)
            yield Past(batch, diff_of(Change(files[0].place, before, after)) if is_known else "")
            after = before


def diff_of(change: Change) -> str:
    ref = change.place.ref
    if {change.before, change.after} == {None, blank_overview(ref)}:
        return ""
    before, after = (decode(data or b"").text.splitlines() for data in (change.before, change.after))
    return "\n".join(unified_diff(before, after, ref, "deleted" if change.after is None else ref, lineterm=""))
