"""Which private entries are ready to share. A lesson that is not active is not, unless it is named by its own ref."""

from clew.lessons.stock import lessons_in
from clew.library.browsing import browse
from clew.library.draft import blank_overview
from clew.library.entry import Entry
from clew.library.library import Library
from clew.library.paths import checked_path
from clew.trace.users import OWNERS


def unshared(library: Library) -> list[Entry]:
    private = [entry for entry in browse(library.within(OWNERS)).all() if entry.private]
    return _without_idle_lessons(library, private)


def refs_to_share(library: Library, path: str) -> list[str]:
    """The private entries of a folder, with its overviews where a person or a model has written one; or the entry."""
    folder = checked_path(path)
    inside = library.read(lambda listing: list(listing.under(folder))) if folder else []
    own = [entry for entry in inside if entry.private and f"{entry.text}\n".encode() != blank_overview(entry.ref)]
    return [entry.ref for entry in _without_idle_lessons(library, own)] if inside else [path]


def _without_idle_lessons(library: Library, entries: list[Entry]) -> list[Entry]:
    if not entries:
        return []
    idle = library.read(lambda listing: {one.ref for one in lessons_in(listing) if one.status != "active"})
    return [entry for entry in entries if entry.ref not in idle]
