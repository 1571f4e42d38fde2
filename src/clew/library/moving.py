"""Moving, merging, deleting and sharing: what takes an entry from its place, and mends the links to it."""

import re
from dataclasses import replace

import msgspec

from clew.errors import ClewError
from clew.library.draft import Draft, blank_overview
from clew.library.entry import iso
from clew.library.facts import Facts, facts_of
from clew.library.links import KINDS, MERGED_INTO, relinked
from clew.library.operations import Operation, Result
from clew.library.paths import checked_path, checked_ref, is_markdown
from clew.library.tree import Place
from clew.library.writing import new_ref, update
from clew.words import clip

FACT_SHOWN = 300  # characters of an entry that would be deleted
# What says which entry a file is, and so does not pass to another.
_ITS_OWN = {"title", "name", "summary", "description", "id", "author", "by_model", "archived", "maturity", "importance"}
_ITS_OWN |= {"related", "relations", "superseded", "created", "createdAt", "updated", "updatedAt", "updated_by"}


def move(draft: Draft, operation: Operation) -> Result:
    entry, to = draft.entry(checked_ref(operation.path)), checked_path(operation.to)
    ref = new_ref(draft, to if is_markdown(to) else f"{to}/{entry.ref.rpartition('/')[2]}")
    if ref == entry.ref:
        return Result(operation.op, ref, "unchanged", "it is there already")
    if draft.place(ref):
        raise ClewError(f"{ref} exists; merge into it, or move to another name")
    document = draft.document(entry.ref)
    document = replace(document, text=relinked(document.text, entry.ref, ref, {entry.ref: ref}.get))
    unnamed = entry.id == entry.ref  # its uses are kept under its ref
    draft.save(Place(ref, entry.private), document.with_fields({"id": entry.id}) if unnamed else document)
    draft.write(Place(entry.ref, entry.private), None)
    _redirect(draft, entry.ref, ref)
    return Result(operation.op, ref, "moved", f"from {entry.ref}")


def merge(draft: Draft, operation: Operation, *, archive: bool = False) -> Result:
    """The entry at `path` goes into the one at `to`. With no `text`, the paragraphs that add something are appended."""
    old, kept = draft.entry(checked_ref(operation.path)), draft.entry(checked_ref(operation.to))
    if old.ref == kept.ref:
        raise ClewError(f"{old.ref} cannot be merged into itself")
    if old.private != kept.private:
        raise ClewError(f"{(old if old.private else kept).ref} is private and the other is not; share it first")
    known, text = Facts(facts_of(kept.text)), relinked(old.text, old.ref, kept.ref, lambda _: None)
    news = _adding(text, known)
    relations = [relation for relation in kept.relations + old.relations if relation.ref not in (old.ref, kept.ref)]
    kinds = {kind: [*dict.fromkeys(link.ref for link in relations if link.kind == kind)] for kind in KINDS}
    own = draft.document(kept.ref).fields()[0]
    carried = {
        name: value for name, value in draft.document(old.ref).fields()[0].items() if name not in {*own, *_ITS_OWN}
    }
    sources = msgspec.to_builtins(list(dict.fromkeys(kept.sources + old.sources)))
    carried |= {name: value for name, value in (("sources", sources), ("files", old.files | kept.files)) if value}
    draft.edit(kept.ref, carried, "\n\n".join([kept.text, *news]))
    tags = operation.tags or list(dict.fromkeys(kept.tags + old.tags)) or None
    rest = msgspec.structs.replace(operation, path=kept.ref, tags=tags, relations=kinds | (operation.relations or {}))
    updated = update(draft, rest, also=old.superseded)
    _redirect(draft, old.ref, kept.ref)
    if archive:
        draft.edit(old.ref, {"archived": iso(draft.now), "relations": {MERGED_INTO: [kept.ref]}})
    else:
        draft.write(Place(old.ref, old.private), None)
    superseded = [updated.detail] if updated.status == "updated" and updated.detail else []
    return Result(operation.op, kept.ref, "merged", "; ".join([f"from {old.ref}", *superseded]))


def delete(draft: Draft, operation: Operation) -> Result:
    entry = draft.entry(checked_ref(operation.path))
    draft.write(Place(entry.ref, entry.private), None)
    if draft.author.is_model:
        draft.doubts.append(f"{entry.ref} (version {entry.version}) would be deleted: {clip(entry.gist, FACT_SHOWN)}")
    linked = [link.ref for link in draft.listing.backlinks(entry.ref) if draft.place(link.ref)]
    return Result(operation.op, entry.ref, "deleted", f"still linked from {', '.join(linked)}" if linked else "")


def share(draft: Draft, ref: str) -> Result:
    own, shared = Place(ref, True), Place(ref, False)
    if not draft.entry(ref).private and (draft.read(own) is None or draft.read(shared) != blank_overview(ref)):
        return Result("share", ref, "unchanged", "it is shared already")
    draft.write(shared, draft.read(own))
    draft.write(own, None)
    return Result("share", ref, "moved", "it is shared now")


def _adding(text: str, known: Facts) -> list[str]:
    """The paragraphs that state something new, each with the heading above it. A fenced block is one paragraph."""
    paragraphs: list[str] = []
    for part in text.split("\n\n"):
        if paragraphs and (paragraphs[-1].count("```") % 2 or not facts_of(paragraphs[-1])):
            paragraphs[-1] += f"\n\n{part}"
        else:
            paragraphs.append(re.sub(r"\A# ", "## ", part))
    return [paragraph for paragraph in paragraphs if not all(map(known.says, facts_of(paragraph)))]


def _redirect(draft: Draft, old: str, new: str) -> None:
    for ref in dict.fromkeys([*(link.ref for link in draft.listing.backlinks(old)), *draft.written]):
        if ref != old and (place := draft.place(ref)):
            document = draft.document(ref)
            if (text := relinked(document.text, ref, ref, {old: new}.get, draft.listing.resolve)) != document.text:
                draft.save(place, replace(document, text=text))
