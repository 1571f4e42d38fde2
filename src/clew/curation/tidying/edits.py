"""Telling a person's edits from Clew's own writes, and giving entries the dates that they lack."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from clew.curation.importing.seal import seal_of
from clew.curation.revisions import Revision, Revisions, file_time
from clew.curation.tidying.desk import Desk
from clew.library.entry import Entry, read_entry
from clew.library.journal import Journal
from clew.library.lifecycle import after_update
from clew.library.tree import Place
from clew.times import utc_iso

_LINK = re.compile(r"\[\[[^\]\n]{0,600}\]\]|\]\([^)\n]{0,400}\)|(?<![\w./-])[\w.-]{1,100}(?:/[\w.-]{1,100})+\.md")


class Edit(NamedTuple):
    time: str
    is_sure: bool  # or there is only the file's time to go by, and a copy would have set that too


def date_entries(desk: Desk, journal: Journal) -> dict[str, Edit]:
    """Write down the dates that a stamp or a clone would wipe. Returns the edits that are news."""
    roots, (written, latest) = desk.draft.tree.roots, _written(journal)
    git = {private: Revisions(root) for private, root in roots.items()}

    def is_ours(entry: Entry) -> bool:
        """Taking out a stamp by hand gives a version that Clew once wrote, too."""
        place = Place(entry.ref, entry.private)
        as_left = latest.get(place) == entry.version or git[entry.private].is_committed(entry.ref)
        return as_left and entry.version in written[place]

    unknown = [entry for entry in desk.sound() if not is_ours(entry)]
    later = {entry.ref: [one for one in git[False].of(entry.ref) if one.time > entry.updated] for entry in unknown}
    blobs = git[False].blobs(id for commits in later.values() for one in commits if one.before for id in one[1:])
    edits = {}
    for entry in unknown:
        known = bool(written[Place(entry.ref, entry.private)])
        if git[entry.private].is_committed(entry.ref):
            time, sure = next(_committed_edits(later[entry.ref], blobs, known), ""), True
        else:
            time, sure = file_time(roots[entry.private] / entry.ref), known or bool(git[False].of(entry.ref))
        if time:
            edits[entry.ref] = Edit(time, sure)
    for entry in desk.sound():
        edit = edits.get(entry.ref)
        if not entry.updated and _add_dates(desk, entry, git[entry.private].dates(entry.ref)):
            continue
        if edit and edit.is_sure:
            stamp_edit(desk, entry, edit)
    return edits


def stamp_edit(desk: Desk, entry: Entry, edit: Edit) -> None:
    if (time := min(edit.time, utc_iso(desk.draft.now))) > entry.updated:
        importance = round(after_update(entry, datetime.fromisoformat(time)), 1)
        desk.stamp(entry.ref, {"updated": time, "importance": importance}, "edited", f"by hand on {time[:10]}")
        if desk.entries[entry.ref].created != entry.created != "":  # `updated` stood for both
            desk.stamp(entry.ref, {"created": entry.created})


def _add_dates(desk: Desk, entry: Entry, dates: tuple[str, str]) -> bool:
    """An import that found no dates left none, and its file's time is only that of the import."""
    document = desk.draft.document(entry.ref)
    times = (min(time, utc_iso(desk.draft.now)) for time in dates)
    own = document.fields()[0]
    fields = {
        name: time for name, time in zip(("created", "updated"), times, strict=True) if time and not own.get(name)
    }
    if not fields or seal_of(document):
        return False
    desk.stamp(entry.ref, fields, "dated", ", ".join(f"{name} {time[:10]}" for name, time in fields.items()))
    return True


def _written(journal: Journal) -> tuple[defaultdict[Place, set[str | None]], dict[Place, str | None]]:
    """The versions of each file that Clew made on this machine, and the last that it left there.

    What an undoing puts back may be a person's.
    """
    versions: defaultdict[Place, set[str | None]] = defaultdict(set)
    latest: dict[Place, str | None] = {}
    for record in journal.records():
        for file in record.files:
            latest.setdefault(file.place, file.after)
            if record.undoes is None:
                versions[file.place].add(file.after)
    return versions, latest


def _committed_edits(commits: Sequence[Revision], blobs: dict[str, bytes], known: bool) -> Iterator[str]:
    """A teammate's Clew leaves no journal here, but it sets `updated` whenever it changes the words."""
    for commit in commits:
        if not commit.before:
            if known and len(commits) == 1:  # Clew made it, but not as it was committed
                yield commit.time
            continue
        old, new = (read_entry("a.md", blobs.get(id, b""), private=False) for id in (commit.before, commit.after))
        reworded = _LINK.sub("", old.text).split() != _LINK.sub("", new.text).split()
        if old.updated == new.updated and (reworded or (old.archived and not new.archived)):
            yield commit.time
