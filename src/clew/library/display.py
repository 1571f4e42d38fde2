"""The library as a person or a model reads it: folders, entries in full, and diffs."""

import re
from collections.abc import Iterable, Iterator
from difflib import unified_diff
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from clew.errors import ClewError
from clew.library.document import decode
from clew.library.entry import Entry, Relation, Standing, version_of
from clew.library.journal import BatchRecord, EntryChange, Proposal
from clew.library.library import Library
from clew.library.refs import checked_path, folder_of, is_overview, levels
from clew.library.tree import Place, blank_overview
from clew.words import clip, squeeze

_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)


class Level(Struct):
    path: str
    overview: str = ""  # what its README.md says
    count: int = 0  # of the entries at any depth
    levels: "list[Level]" = []
    entries: list[Entry] = []

    def all(self) -> Iterator[Entry]:
        yield from self.entries
        for level in self.levels:
            yield from level.all()


class OpenedEntry(Struct, frozen=True):
    entry: Entry
    standing: Standing
    backlinks: list[Relation]


def browse(library: Library, path: str = "") -> Level:
    path = checked_path(path)
    entries = list(library.listing().under(path))
    if path and not entries:
        raise ClewError(f"there is no folder {path} in the library")
    return _level(path, entries)


def open_entry(library: Library, ref: str) -> OpenedEntry:
    """Return an entry in full, which counts as a use of it."""
    entry = library.entry(ref)
    library.note_use([entry])
    return OpenedEntry(entry, library.standing(entry), library.listing().backlinks(entry.ref))


def heading(entry: Entry, length: int) -> str:
    """Return one line: an entry's title, and its gist where that says more."""
    repeats = entry.gist.startswith(entry.title.removesuffix("…")) or not entry.gist
    return clip(entry.gist or entry.title if repeats else f"{entry.title}: {entry.gist}", length)


def marks(entry: Entry) -> list[str]:
    flags = {"private": entry.private, "archived": entry.archived, "needs fixing": entry.problem}
    return [name for name, held in flags.items() if held] + [entry.maturity] * (entry.maturity != "draft")


def particulars(opened: OpenedEntry) -> Iterator[str]:
    """Yield all that is known of an entry besides its text, a line each."""
    entry = opened.entry
    if entry.author or entry.created:
        yield f"Written{_by(entry.author, entry.created)}" + (
            f"; updated{_by(entry.updated_by, entry.updated)}"
            if entry.updated_by or entry.updated != entry.created
            else ""
        )
    yield ", ".join(
        [f"Importance {opened.standing.importance:.0f}", *(marks(entry) or ["draft"]), f"version {entry.version}"]
    )
    yield from [f"Tags: {', '.join(entry.tags)}"] if entry.tags else ()
    yield from (f"Source [{item.ref}]" + (f": {item.quote}" if item.quote else "") for item in entry.sources)
    yield from (f"Cites the file {path}" for path in entry.files)
    yield from (f"Links to {link.ref} ({link.kind})" for link in entry.relations)
    yield from (f"Linked from {link.ref} ({link.kind})" for link in opened.backlinks)
    for old in reversed(entry.superseded):
        yield f"Superseded, held {old.since[:10] or 'from an unknown day'} to {old.until[:10]}: {old.text}"
    yield from [f"To fix: {entry.problem}"] if entry.problem else ()


def _by(author: str, time: str) -> str:
    return (f" by {author}" if author else "") + (f" on {time[:10]}" if time else "")


def _level(path: str, entries: Iterable[Entry]) -> Level:
    known = {path: Level(path)}
    for entry in entries:
        above = [folder for folder in levels(entry.ref) if len(folder) > len(path)]
        for folder in reversed(above):
            if folder not in known:
                known[folder] = Level(folder)
                known[folder_of(folder)].levels.append(known[folder])
        if is_overview(entry.ref):
            prose = (line for line in _COMMENT.sub("", entry.text).splitlines() if not line.startswith("#"))
            known[folder_of(entry.ref)].overview = entry.summary or squeeze(" ".join(prose))
            continue
        known[folder_of(entry.ref)].entries.append(entry)
        for folder in (path, *above):
            known[folder].count += 1
    return known[path]


BATCHES_READ = 500  # the latest; an entry's older changes are in git


class Waiting(Struct):
    id: str
    time: str
    author: str
    reasons: list[str]
    doubts: list[str]
    diff: str


class PastChange(NamedTuple):
    batch: BatchRecord
    diff: str  # empty if the file was edited outside Clew afterwards, so that what the batch wrote is not known


def previewed(library: Library, proposal: Proposal) -> tuple[Waiting, str]:
    """Return what a proposal would do now, and a digest of the files that this rests on."""
    results, _, changes = library.rehearse(proposal.operations, proposal.author)
    stale = [f"It no longer applies: {result.detail}" for result in results if result.status == "failed"]
    reasons = list(dict.fromkeys(operation.reason for operation in proposal.operations))
    diff = "\n".join(filter(None, map(diff_of, changes)))
    author = proposal.author.name + (f" for {proposal.author.user}" if proposal.author.user else "")
    waiting = Waiting(proposal.id, proposal.time, author, reasons, stale or proposal.doubts, diff)
    return waiting, version_of(b"\0".join(change.before or b"" for change in changes))


def past_of(library: Library, entry: Entry) -> Iterator[PastChange]:
    """Yield the batches that changed an entry under its present ref, newest first."""
    after = library.tree.read(Place(entry.ref, entry.private))
    for batch in islice(library.journal.records(), BATCHES_READ):
        if files := [file for file in batch.files if file.place.ref == entry.ref]:  # two, if it was shared
            before = next((file.before for file in files if file.before is not None), None)
            is_known = after is not None and any(file.after == version_of(after) for file in files)
            yield PastChange(batch, diff_of(EntryChange(files[0].place, before, after)) if is_known else "")
            after = before


def diff_of(change: EntryChange) -> str:
    ref = change.place.ref
    if {change.before, change.after} == {None, blank_overview(ref)}:
        return ""
    before, after = (decode(data or b"").text.splitlines() for data in (change.before, change.after))
    return "\n".join(unified_diff(before, after, ref, "deleted" if change.after is None else ref, lineterm=""))
