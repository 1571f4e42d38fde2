"""The library's tree, and one entry with all that is known of it."""

from itertools import islice

from clew.errors import ClewError
from clew.learning.deciding import rivals_of
from clew.library.browsing import browse, marks
from clew.library.entry import Entry
from clew.library.history import past_of
from clew.library.paths import folder_of, levels
from clew.web.linking import Links
from clew.web.markdown import rendered
from clew.web.page import Page, Query, paged
from clew.web.site import Missing, Site

UNFOLDED = 200  # entries, up to which a folder is shown with all that lies below it
ENTRIES_LISTED = 100
CHANGES_LISTED = 20


def folder(site: Site, query: Query) -> Page:
    try:
        level = browse(site.shared.library, query["path"])
    except ClewError as error:
        raise Missing(str(error)) from error
    entries = paged(level.entries, query.number("page"), ENTRIES_LISTED)
    values = {"level": level, "entries": entries, "unfolded": level.count <= UNFOLDED, "marks": marks}
    return Page("library", values | {"above": _above(level.path)})


def entry(site: Site, query: Query) -> Page:
    """Looking at an entry here is no use of it, so it changes nothing."""
    library, found = site.shared.library, opened(site, query["ref"])
    lessons = site.shared.stock.all() if found.lesson is not None else []
    lesson = next((lesson for lesson in lessons if lesson.ref == found.ref), None)
    body = found.text.removeprefix(f"# {found.title}\n") if found.text != f"# {found.title}" else ""
    values = {
        "entry": found,
        "body": rendered(body, found.ref, Links(site.shared.traces.exists)),
        "above": _above(found.ref),
        "marks": marks(found),
        "standing": library.standing(found),
        "uses": len(library.usage.of(found)),
        "relations": library.read(lambda listing: [(one, listing.resolve(one.ref)) for one in found.relations]),
        "backlinks": library.read(lambda listing: listing.backlinks(found.ref)),
        "changes": list(islice(past_of(library, found), CHANGES_LISTED)),
        "lesson": lesson,
        "rivals": rivals_of(lesson, lessons) if lesson else [],
    }
    return Page("entry", values)


def opened(site: Site, ref: str) -> Entry:
    try:
        return site.shared.library.entry(ref)
    except ClewError as error:
        raise Missing(f"there is no entry {ref:.200}; it may have moved, and search would find it") from error


def _above(path: str) -> list[str]:
    return list(levels(path))[::-1] if folder_of(path) else []
