"""Editing an entry. An edit never overwrites a newer one, and what was typed is never lost."""

from difflib import unified_diff

from clew.errors import ClewError
from clew.library.batches import carry_out, has_failed
from clew.library.entry import Entry
from clew.library.operations import person
from clew.trace.masking import mask
from clew.web.linking import address
from clew.web.page import Onward, Page, Query
from clew.web.pages.library import opened
from clew.web.site import Missing, Site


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
