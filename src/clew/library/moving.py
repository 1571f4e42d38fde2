"""Moving, deleting and sharing: what takes an entry from its place, and mends the links to it."""

from collections.abc import Callable
from dataclasses import replace

from clew.errors import ClewError
from clew.library.document import Document
from clew.library.draft import Draft
from clew.library.entry import Entry
from clew.library.links import relinked
from clew.library.operations import Operation, Result
from clew.library.paths import checked_path, checked_ref, is_markdown
from clew.library.tree import Place
from clew.library.writing import new_ref
from clew.trace.users import LOCAL, folder_holding
from clew.words import clip

FACT_SHOWN = 300  # characters of an entry that would be deleted


def move(draft: Draft, operation: Operation) -> Result:
    entry, to = draft.entry(checked_ref(operation.path)), checked_path(operation.to)
    ref = new_ref(draft, to if is_markdown(to) else f"{to}/{entry.ref.rpartition('/')[2]}")
    if ref == entry.ref:
        return Result(operation.op, ref, "unchanged", "it is there already")
    if draft.place(ref):
        raise ClewError(f"{ref} exists; merge into it, or move to another name")
    relocate(draft, entry, ref)
    redirect(draft, entry, ref)
    return Result(operation.op, ref, "moved", f"from {entry.ref}", was=entry.ref)


def relocate(draft: Draft, entry: Entry, ref: str) -> None:
    """Move an entry's file, and mend the links in it."""
    document = draft.document(entry.ref)
    if not entry.is_harness:  # whose code may have what looks like a link
        document = replace(document, text=relinked(document.text, entry.ref, ref, {entry.ref: ref}.get))
    unnamed = entry.id == entry.ref  # its uses are kept under its ref
    draft.save(Place(ref, entry.private), document.with_fields({"id": entry.id}) if unnamed else document)
    draft.write(Place(entry.ref, entry.private), None)


def delete(draft: Draft, operation: Operation) -> Result:
    entry = draft.entry(checked_ref(operation.path))
    draft.write(Place(entry.ref, entry.private), None)
    if draft.author.is_model:
        draft.doubts.append(f"{entry.ref} (version {entry.version}) would be deleted: {clip(entry.gist, FACT_SHOWN)}")
    linked = [link.ref for link in draft.listing.backlinks(entry.ref) if draft.place(link.ref)]
    return Result(operation.op, entry.ref, "deleted", f"still linked from {', '.join(linked)}" if linked else "")


def share(draft: Draft, ref: str) -> Result:
    own, shared = Place(ref, True), Place(ref, False)
    if not draft.entry(ref).private:
        return Result("share", ref, "unchanged", "it is shared already")
    if folder_holding(ref, private=True) != LOCAL:
        raise ClewError(f"{ref} is one user's own; to tell everyone, `clew remember` it with no --user-id")
    draft.write(shared, draft.read(own))
    draft.write(own, None)
    return Result("share", ref, "moved", "it is shared now")


def redirect(draft: Draft, old: Entry, new: str, spares: Callable[[Document], bool] = lambda _: False) -> None:
    """Mend the links to an entry. No shared file is told the name of a private one."""
    for ref in dict.fromkeys([*(link.ref for link in draft.listing.backlinks(old.ref)), *draft.written]):
        if ref != old.ref and (place := draft.place(ref)) and (place.private or not old.private):
            document = draft.document(ref)
            text = relinked(document.text, ref, ref, {old.ref: new}.get, draft.listing.resolve)
            if text != document.text and not (document.obstacle or spares(document) or draft.entry(ref).is_harness):
                draft.save(place, replace(document, text=text))
