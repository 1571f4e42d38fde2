"""What waits for a person: changes to the library, proposed lessons, and entries that are still private."""

from contextlib import suppress
from difflib import unified_diff

from clew.errors import ClewError
from clew.learning import deciding
from clew.lessons.lesson import Lesson
from clew.library.browsing import browse
from clew.library.history import previewed
from clew.library.operations import Batch, person
from clew.web.linking import address
from clew.web.page import Onward, Page, Query, paged
from clew.web.site import Site

LISTED = 20  # of each kind, on a page


def count(site: Site) -> int:
    """Of the changes and disputes, for every page's menu. Other proposals may wait for more evidence instead."""
    with suppress(ClewError):
        return len(site.shared.library.queue.all()) + len(deciding.disputes(site.shared.stock.lately()))
    return 0


def waiting(site: Site, query: Query) -> Page:
    library, lessons = site.shared.library, site.shared.stock.all()
    proposals = paged(library.queue.all(), 1, LISTED)
    proposed = sorted((one for one in lessons if one.status == "proposed"), key=lambda one: not one.contradicts)
    offered = paged(proposed, query.number("page"), LISTED)
    private = [entry for entry in browse(library).all() if entry.private and entry.lesson is None]
    values = {
        "proposals": proposals,
        "changes": [previewed(library, proposal) for proposal in proposals.items],
        "offered": offered,
        "diffs": [_diff(lesson, deciding.rivals_of(lesson, lessons)) for lesson in offered.items],
        "private": paged(private, 1, LISTED),
    }
    return Page("review", values)


def decide(site: Site, form: Query) -> Onward:
    library, ref, version = site.shared.library, form["ref"], form["version"]
    match form["do"]:
        case "approve":
            library.queue.check(ref)
            if previewed(library, library.queue.get(ref))[1] != version:
                raise ClewError("the library has changed since you saw that difference; look at it again")
            done = _done("Approved", library.approve(ref))
        case "reject":
            library.reject(ref)
            done = "Rejected."
        case "activate":
            done = _done("The lesson is active", deciding.approve(library, ref, person(), version=version))
        case "retire":
            done = _done("The lesson is retired", deciding.retire(library, ref, person(), version=version))
        case "share":
            if library.entry(ref).version != version:
                raise ClewError(f"{ref} has changed since you saw it; look at it again")
            done = _done("Shared", library.share([ref], person()))
        case _:
            raise ClewError("that is no decision")
    return Onward(address("entry", ref=ref, done=done) if form["from"] == "entry" else address("review", done=done))


def _done(what: str, batch: Batch) -> str:
    if failed := next((result for result in batch.results if result.status == "failed"), None):
        raise ClewError(failed.detail)
    what += "".join(f"; {rest}" for one in batch.results if (rest := one.detail.partition("retired; ")[2]))
    return f"{what}. `clew undo {batch.id}` takes it back." if batch.id else "Nothing had to change."


def _diff(lesson: Lesson, rivals: list[Lesson]) -> str:
    """What models would be told, against what they are told now."""
    now = [line for rival in rivals for line in rival.told.splitlines()]
    return "\n".join(list(unified_diff(now, lesson.told.splitlines(), lineterm="", n=99))[3:])
