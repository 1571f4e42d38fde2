"""The pages on the library, lessons and review. A change holds only for the version that the person saw."""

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
from clew.ui.viewer.render import Links, address, markdown
from clew.ui.viewer.site import Fields, NotFound, Redirect, Site, WebPage, paged
from clew.upkeep.lessons.edit import approve, disputes, retire, rivals_of

UNFOLDED = 200  # entries, up to which a folder is shown with all that lies below it
ENTRIES_LISTED = 100
LESSONS_LISTED = 40
CHANGES_LISTED = 20  # of an entry's history, and of each list in the review


def folder(site: Site, query: Fields) -> WebPage:
    try:
        level = browse(site.memory.library, query["path"])
    except ClewError as error:
        raise NotFound(str(error)) from error
    entries = paged(level.entries, query.number("page"), ENTRIES_LISTED)
    values = {"level": level, "entries": entries, "unfolded": level.count <= UNFOLDED, "marks": marks}
    return WebPage("library", values | {"above": _above(level.path)})


def entry(site: Site, query: Fields) -> WebPage:
    """Show an entry. That does not count as a use of it."""
    library, found = site.memory.library, _entry(site, query["ref"])
    listing, known = library.listing(), site.memory.lessons() if found.lesson is not None else []
    lesson = next((lesson for lesson in known if lesson.ref == found.ref), None)
    body = f"{found.text}\n".removeprefix(f"# {found.title}\n")
    values = {
        "entry": found,
        "body": markdown(body, found.ref, Links(site.store.runs.exists)),
        "above": _above(found.ref),
        "marks": marks(found),
        "standing": library.standing(found),
        "uses": len(library.usage.of(found)),
        "relations": [(one, listing.resolve(one.ref)) for one in found.relations],
        "backlinks": listing.backlinks(found.ref),
        "changes": list(islice(past_of(library, found), CHANGES_LISTED)),
        "lesson": lesson,
        "rivals": rivals_of(lesson, known) if lesson else [],
    }
    return WebPage("entry", values)


def edit_form(site: Site, query: Fields) -> WebPage:
    found = _entry(site, query["ref"])
    return _form(Fields(_editable(found), ref=found.ref, version=found.version))


def save_edit(site: Site, form: Fields) -> WebPage | Redirect:
    """Save an edit, unless the entry has changed meanwhile. What was typed is never lost."""
    form["text"] = form["text"].replace("\r\n", "\n").strip("\n")
    try:
        found = _entry(site, form["ref"])
        if found.version == form["version"]:
            return Redirect(address("entry", ref=found.ref, done=_save(site, found, form)))
    except ClewError as error:
        return _form(form, str(error), 409 if isinstance(error, NotFound) else 400)
    diff = "\n".join(unified_diff(_lines(_editable(found)), _lines(form), "as it is now", "yours", lineterm=""))
    problem = "this entry has changed since you opened it. Take what you want from the diff, and save again"
    return _form(Fields(form, version=found.version), problem, 409, diff)


def lessons(site: Site, query: Fields) -> WebPage:
    known = site.memory.lessons()
    chosen = paged([one for one in known if query["status"] in ("", one.status)], query.number("page"), LESSONS_LISTED)
    return WebPage("lessons", {"lessons": chosen, "counts": Counter(one.status for one in known)})


def doses(site: Site, query: Fields) -> WebPage:
    known, otherwise = read_calibrations(site.store), site.store.settings.dose
    active = [lesson for lesson in site.memory.lessons() if lesson.status == "active"]
    models = {next(first.model for first in known if first.is_for(one.model)) for one in known}
    gets = {model: prescribe(model, MEASURED, otherwise, known, active).dose for model in sorted(models)}
    return WebPage("doses", {"gets": gets, "known": known[::-1], "active": active, "otherwise": otherwise})


def count_pending(site: Site) -> int:
    """Count the changes and contradictions that need a decision. Proposed lessons can wait for evidence instead."""
    with suppress(ClewError):
        return len(site.memory.library.queue.all()) + len(disputes(site.memory.stock.lately()))
    return 0


def review(site: Site, query: Fields) -> WebPage:
    library, known = site.memory.library, site.memory.lessons()
    proposals = paged(library.queue.all(), 1, CHANGES_LISTED)
    proposed = sorted((one for one in known if one.status == "proposed"), key=lambda one: not one.contradicts)
    offered = paged(proposed, query.number("page"), CHANGES_LISTED)
    values = {
        "proposals": proposals,
        "changes": [previewed(library, proposal) for proposal in proposals.items],
        "offered": offered,
        "diffs": [_advice_diff(lesson, rivals_of(lesson, known)) for lesson in offered.items],
        "private": paged(
            [one for one in browse(library).all() if one.private and one.lesson is None], 1, CHANGES_LISTED
        ),
    }
    return WebPage("review", values)


def decide(site: Site, form: Fields) -> Redirect:
    library, ref, version = site.memory.library, form["ref"], form["version"]
    match form["do"]:
        case "approve":
            library.queue.check(ref)
            if previewed(library, library.queue.get(ref))[1] != version:
                raise ClewError("the library has changed since you saw that diff; look at it again")
            done = _notice("Approved", library.approve(ref))
        case "reject":
            library.reject(ref)
            done = "Rejected."
        case "activate":
            done = _notice("The lesson is active", approve(library, ref, person(), version=version))
        case "retire":
            done = _notice("The lesson is retired", retire(library, ref, person(), version=version))
        case "share":
            if library.entry(ref).version != version:
                raise ClewError(f"{ref} has changed since you saw it; look at it again")
            done = _notice("Shared", library.share([ref], person()))
        case _:
            raise ClewError("the form names no known action")
    return Redirect(address("entry", ref=ref, done=done) if form["from"] == "entry" else address("review", done=done))


def _entry(site: Site, ref: str) -> Entry:
    try:
        return site.memory.library.entry(ref)
    except ClewError as error:
        raise NotFound(f"there is no entry {ref:.200}; if it has moved, search will find it") from error


def _above(path: str) -> list[str]:
    return list(levels(path))[::-1] if folder_of(path) else []


def _form(fields: Fields, problem: str = "", status: int = 200, diff: str = "") -> WebPage:
    return WebPage("edit", {"fields": fields, "problem": problem, "diff": diff}, status)


def _editable(entry: Entry) -> dict[str, str]:
    return {"title": entry.title, "summary": entry.summary, "tags": ", ".join(entry.tags), "text": entry.text}


def _lines(fields: dict[str, str]) -> list[str]:
    return [*(f"{name}: {fields[name]}" for name in ("title", "summary", "tags")), "", *fields["text"].splitlines()]


def _save(site: Site, entry: Entry, form: Fields) -> str:
    if not form["text"].strip():
        raise ClewError("the text is empty; to remove an entry, use `clew forget` or delete its file")
    changed: dict[str, object] = {name: form[name] for name, old in _editable(entry).items() if form[name] != old}
    if "tags" in changed:
        changed["tags"] = [tag.strip() for tag in mask(form["tags"]).split(",") if tag.strip()]
    reason, library = mask(form["reason"]).strip() or "edited in the viewer", site.memory.library
    operation = {"op": "update", "path": entry.ref, "reason": reason, "version": entry.version, **changed}
    with library.drafting(person()) as draft:  # not `apply`: what a person has just deleted needs no review
        results = carry_out(draft, [operation])[1]
        batch = None if has_failed(results) else library.journal.commit(draft, [reason], results)
    return _notice("Saved", Batch(results, batch))


def _notice(what: str, batch: Batch) -> str:
    """Return the message that confirms a change, or raise why it failed."""
    if failed := next((result for result in batch.results if result.status == "failed"), None):
        raise ClewError(failed.detail)
    what += "".join(f"; {rest}" for one in batch.results if (rest := one.detail.partition("retired; ")[2]))
    return f"{what}. `clew undo {batch.id}` reverts it." if batch.id else "Nothing had changed."


def _advice_diff(lesson: Lesson, rivals: list[Lesson]) -> str:
    """Compare what models would be told with what they are told now."""
    now = [line for rival in rivals for line in rival.told.splitlines()]
    return "\n".join(list(unified_diff(now, lesson.told.splitlines(), lineterm="", n=99))[3:])
