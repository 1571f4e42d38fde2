"""The pages on the library, lessons and review."""

from collections import Counter
from contextlib import suppress
from difflib import unified_diff
from itertools import islice

from clew.errors import ClewError
from clew.library.display import browse, marks, past_of, previewed
from clew.library.doses import MEASURED, prescribe, read_calibrations
from clew.library.entry import Entry
from clew.library.lessons import Lesson
from clew.library.library import carry_out, has_failed
from clew.library.operations import Batch, person
from clew.library.refs import folder_of, levels
from clew.store.secrets.masking import mask
from clew.ui.viewer.markdown import rendered
from clew.ui.viewer.render import Links, address
from clew.ui.viewer.site import Missing, Onward, Page, Query, Site, paged
from clew.upkeep.lessons import edit as deciding
from clew.upkeep.lessons.edit import rivals_of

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


def form(site: Site, query: Query) -> Page:
    entry = opened(site, query["ref"])
    return Page(
        "edit", {"fields": Query(_fields(entry), ref=entry.ref, version=entry.version), "problem": "", "diff": ""}
    )


def save(site: Site, fields: Query) -> Page | Onward:
    fields["text"] = fields["text"].replace("\r\n", "\n").strip("\n")
    try:
        entry = opened(site, fields["ref"])
        if entry.version != fields["version"]:
            return _conflict(entry, fields)
        return Onward(address("entry", ref=entry.ref, done=_write(site, entry, fields)))
    except ClewError as error:
        return Page(
            "edit", {"fields": fields, "problem": str(error), "diff": ""}, 409 if isinstance(error, Missing) else 400
        )


def _write(site: Site, entry: Entry, fields: Query) -> str:
    if not fields["text"].strip():
        raise ClewError("the text is empty; `clew forget` or deleting the file removes an entry")
    changed: dict[str, object] = {name: fields[name] for name, old in _fields(entry).items() if fields[name] != old}
    if "tags" in changed:
        changed["tags"] = [tag.strip() for tag in mask(fields["tags"]).split(",") if tag.strip()]
    reason, library = mask(fields["reason"]).strip() or "edited in the viewer", site.shared.library
    operation = {"op": "update", "path": entry.ref, "reason": reason, "version": entry.version, **changed}
    with library.drafting(person()) as draft:  # what it drops needs no review, since a person has just seen to that
        results = carry_out(draft, [operation])[1]
        if has_failed(results):
            raise ClewError(results[0].detail)
        batch = library.journal.commit(draft, [reason], results)
    return f"Saved. `clew undo {batch}` takes it back." if batch else "Nothing had changed."


def _conflict(newer: Entry, fields: Query) -> Page:
    """The form again, on the newer version, with what saving it would now do."""
    theirs, ours = (_lines(one) for one in (_fields(newer), fields))
    diff = "\n".join(unified_diff(theirs, ours, "as it is now", "yours", lineterm=""))
    problem = "this entry has changed since you opened it. Take what you want from the difference, and save again"
    return Page("edit", {"fields": Query(fields, version=newer.version), "problem": problem, "diff": diff}, 409)


def _fields(entry: Entry) -> dict[str, str]:
    return {"title": entry.title, "summary": entry.summary, "tags": ", ".join(entry.tags), "text": entry.text}


def _lines(fields: dict[str, str]) -> list[str]:
    return [*(f"{name}: {fields[name]}" for name in ("title", "summary", "tags")), "", *fields["text"].splitlines()]


LESSONS_LISTED = 40


def listed(site: Site, query: Query) -> Page:
    lessons = site.shared.stock.all()
    chosen = [lesson for lesson in lessons if query["status"] in ("", lesson.status)]
    counts = Counter(lesson.status for lesson in lessons)
    return Page("lessons", {"lessons": paged(chosen, query.number("page"), LESSONS_LISTED), "counts": counts})


def doses(site: Site, query: Query) -> Page:
    known, active, otherwise = read_calibrations(site.store), site.shared.stock.active(), site.store.settings.dose
    models = {next(first.model for first in known if first.is_for(one.model)) for one in known}
    gets = {model: prescribe(model, MEASURED, otherwise, known, active).dose for model in sorted(models)}
    return Page("doses", {"gets": gets, "known": known[::-1], "active": active, "otherwise": otherwise})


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
