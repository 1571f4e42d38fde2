"""Moving, merging, deleting and sharing entries, and fixing the links to them."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import msgspec

from clew.decoding import as_list
from clew.errors import ClewError
from clew.library.document import Document, More, blocks
from clew.library.edits import new_ref, refuse_harness, update
from clew.library.entry import BOOKKEEPING, Entry
from clew.library.facts import FactIndex, facts_of
from clew.library.journal import Draft
from clew.library.operations import Operation, Result
from clew.library.refs import MENTIONS, MERGED_INTO, checked_path, checked_ref, is_markdown, relinked
from clew.library.tree import Place
from clew.store.users import LOCAL, folder_holding
from clew.times import utc_iso
from clew.words import clip, terms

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
    """Move an entry's file, and fix the links in it."""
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
    """Fix the links to an entry. No shared file is told the name of a private one."""
    for ref in dict.fromkeys([*(link.ref for link in draft.listing.backlinks(old.ref)), *draft.written]):
        if ref != old.ref and (place := draft.place(ref)) and (place.private or not old.private):
            document = draft.document(ref)
            text = relinked(document.text, ref, ref, {old.ref: new}.get, draft.listing.resolve)
            if text != document.text and not (document.obstacle or spares(document) or draft.entry(ref).is_harness):
                draft.save(place, replace(document, text=text))


_JOINED = {"title", "name", "tags", "keywords", "related", "relations", "files"}  # each in a way of its own
_DESCRIBING = {"summary", "description"}  # they repeat the text, so one can give way to another


def merge(draft: Draft, operation: Operation, *, archive: bool = False) -> Result:
    """Merge the entry at `path` into the one at `to`. With no `text`, the parts that add something are appended."""
    old, kept = draft.entry(checked_ref(operation.path)), draft.entry(checked_ref(operation.to))
    if old.ref == kept.ref:
        raise ClewError(f"{old.ref} cannot be merged into itself")
    refuse_harness(old, kept)
    if old.private != kept.private:
        raise ClewError(f"{(old if old.private else kept).ref} is private and the other is not; share it first")
    if obstacle := draft.document(old.ref).obstacle:
        raise ClewError(f"{old.ref} cannot be merged: {obstacle}")
    titled = old.text.startswith("# ") or "title" in draft.document(old.ref).written()
    news = _adding(old, kept, old.title.removesuffix("…") if titled else "")
    draft.edit(kept.ref, _carried(draft, old, kept), "\n\n".join([kept.text, *news]))
    links = [link for link in kept.relations + old.relations if link.kind != MENTIONS]
    others = [link for link in dict.fromkeys(links) if link.ref not in (old.ref, kept.ref)]
    kinds = {link.kind: [other.ref for other in others if other.kind == link.kind] for link in links}
    tags = operation.tags or list(dict.fromkeys(kept.tags + old.tags)) or None
    rest = msgspec.structs.replace(operation, path=kept.ref, tags=tags, relations=kinds | (operation.relations or {}))
    updated = update(draft, rest, also=old.superseded)
    redirect(draft, old, kept.ref)
    if archive:
        draft.edit(old.ref, {"archived": utc_iso(draft.now), "relations": {MERGED_INTO: [kept.ref]}})
    else:
        draft.write(Place(old.ref, old.private), None)
    superseded = [updated.detail] if updated.status == "updated" and updated.detail else []
    return Result(operation.op, kept.ref, "merged", "; ".join([f"from {old.ref}", *superseded]), was=old.ref)


def _carried(draft: Draft, old: Entry, kept: Entry) -> dict[str, object]:
    """Return the fields that the kept entry gains. One on which the two differ is for a person to see."""
    theirs, ours = draft.document(old.ref), draft.document(kept.ref).fields()[0]
    stated = {name: value for name, value in theirs.fields()[0].items() if name not in BOOKKEEPING | _JOINED}
    differing = (name for name in stated if ours.get(name, stated[name]) != stated[name] and name not in _DESCRIBING)
    draft.doubts += [f"{old.ref} would lose its field {name}: {stated[name]}" for name in differing]
    carried: dict[str, object] = {
        name: lines for name, lines in theirs.written().items() if name in stated.keys() - ours
    }
    known = as_list(ours.get("sources") or [])
    if sources := [source for source in as_list(theirs.fields()[0].get("sources") or []) if source not in known]:
        carried["sources"] = More(sources)
    return carried | ({"files": old.files | kept.files} if old.files else {})


def _adding(old: Entry, kept: Entry, title: str) -> list[str]:
    """Return the old text's paragraphs that the kept one lacks. Under a heading, a section stays or goes whole."""
    text, known = relinked(old.text, old.ref, kept.ref, lambda _: None), FactIndex(facts_of(kept.text))
    text = re.sub(r"\A\s*# .*\n*", "", text)
    rows, starts, in_section = text.split("\n"), [0], False
    for block in blocks(text):
        if block.start and not rows[block.start - 1].strip() and (block.kind == "heading" or not in_section):
            starts.append(block.start)
        in_section |= block.kind == "heading"
    parts = ["\n".join(rows[start:end]).strip("\n") for start, end in pairwise([*starts, len(rows)])]
    held = set(terms(f"{kept.title} {kept.ref} {kept.text}"))
    if not text.startswith(title) and not set(terms(title)) <= held | set(terms(text)):
        return [f"## {old.title}", *parts]  # its title says whose facts these are
    return [part for part in parts if not (all(map(known.says, facts_of(part))) and held.issuperset(terms(part)))]
