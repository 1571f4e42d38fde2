"""Merging one entry into another, so that no fact, source or field of either is lost unseen."""

import re

import msgspec

from clew.errors import ClewError
from clew.library.document import Document, More
from clew.library.draft import Draft
from clew.library.entry import BOOKKEEPING, Entry
from clew.library.facts import Facts, facts_of
from clew.library.links import MENTIONS, MERGED_INTO, relinked
from clew.library.moving import redirect
from clew.library.operations import Operation, Result
from clew.library.paths import checked_ref
from clew.library.tree import Place
from clew.library.writing import refuse_harness, update
from clew.times import utc_iso
from clew.words import terms

_JOINED = {"title", "name", "tags", "keywords", "related", "relations", "files"}  # each in a way of its own
_DESCRIBING = {"summary", "description"}  # they repeat the text, so one can give way to another


def merge(draft: Draft, operation: Operation, *, archive: bool = False) -> Result:
    """The entry at `path` goes into the one at `to`. With no `text`, the parts that add something are appended."""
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
    """The fields that the kept entry gains. One on which the two differ is for a person to see."""
    theirs, ours = draft.document(old.ref), draft.document(kept.ref).fields()[0]
    stated = {name: value for name, value in theirs.fields()[0].items() if name not in BOOKKEEPING | _JOINED}
    differing = (name for name in stated if ours.get(name, stated[name]) != stated[name] and name not in _DESCRIBING)
    draft.doubts += [f"{old.ref} would lose its field {name}: {stated[name]}" for name in differing]
    carried: dict[str, object] = {
        name: lines for name, lines in theirs.written().items() if name in stated.keys() - ours
    }
    if sources := [
        source for source in _listed(theirs, "sources") if source not in _listed(draft.document(kept.ref), "sources")
    ]:
        carried["sources"] = More(sources)
    return carried | ({"files": old.files | kept.files} if old.files else {})


def _listed(document: Document, name: str) -> list[object]:
    value = document.fields()[0].get(name) or []
    return value if isinstance(value, list) else [value]


def _adding(old: Entry, kept: Entry, title: str) -> list[str]:
    """The old text without the paragraphs that the kept one states. Under a heading, a section stays or goes whole."""
    text, known = relinked(old.text, old.ref, kept.ref, lambda _: None), Facts(facts_of(kept.text))
    text = re.sub(r"\A\s*# .*\n*", "", text)
    parts: list[str] = []
    for paragraph in text.split("\n\n"):
        if parts and (parts[-1].count("```") % 2 or (parts[-1].startswith("#") and not paragraph.startswith("#"))):
            parts[-1] += f"\n\n{paragraph}"
        else:
            parts.append(paragraph)
    held = set(terms(f"{kept.title} {kept.ref} {kept.text}"))
    if not text.startswith(title) and not set(terms(title)) <= held | set(terms(text)):
        return [f"## {old.title}", *parts]  # its title says whose facts these are
    return [part for part in parts if not (all(map(known.says, facts_of(part))) and held.issuperset(terms(part)))]
