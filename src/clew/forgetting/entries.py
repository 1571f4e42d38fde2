"""Forgetting in the library: which entries go, and what the others lose."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from clew.forgetting.lessons import drawing_on, rewrite, weakened
from clew.forgetting.loss import Loss
from clew.library.draft import Draft
from clew.library.entry import Entry
from clew.library.links import target_of
from clew.library.paths import is_overview


class Edited(NamedTuple):
    unsourced: tuple[str, ...] = ()
    unlinked: tuple[str, ...] = ()
    lessons: tuple[str, ...] = ()


def drawn_from(entries: Iterable[Entry], loss: Loss) -> list[Entry]:
    """Those that a model wrote from what goes, and from nothing else."""
    return [entry for entry in entries if entry.by_model and _rests_on(entry, loss)]


def draft_loss(draft: Draft, loss: Loss) -> Edited:
    """Put the library's changes in a draft. An entry that has taken a lost one's ref since the plan is spared."""
    listing, lost = draft.listing, {(entry.ref, entry.id) for entry in loss.entries}
    gone = {ref for ref, id in lost if (entry := listing.get(ref)) and entry.id == id}
    dangling = {ref for ref, _ in lost if not listing.get(ref)}

    def is_lost_source(item: object) -> bool:
        ref = item.get("ref") if isinstance(item, dict) else item
        return isinstance(ref, str) and loss.is_source(ref)

    def is_lost_entry(item: object) -> bool:
        return isinstance(item, str) and (target_of(item) in dangling or listing.resolve(target_of(item)) in gone)

    entries = [entry for entry in listing.under() if entry.ref not in gone]
    taught = {entry.ref: (entry, lesson) for entry in entries if (lesson := drawing_on(entry, loss))}
    citing = [entry.ref for entry in entries if any(is_lost_source(source.ref) for source in entry.sources)]
    linking = [entry.ref for entry in entries if lost and any(is_lost_entry(link.ref) for link in entry.relations)]
    edited = Edited(
        tuple(ref for ref in citing if ref not in taught and _remove(draft, ref, ("sources",), is_lost_source)),
        tuple(ref for ref in linking if _remove(draft, ref, ("relations", "related"), is_lost_entry)),
        tuple(ref for ref, (entry, lesson) in taught.items() if rewrite(draft, entry, lesson, loss)),
    )
    for place in filter(None, map(draft.place, sorted(gone))):
        draft.write(place, None)
    return edited


def write(draft: Draft) -> None:
    """Past the journal, which would keep what goes.

    Entries are removed last: after a crash, links still resolve, and the overviews that go with them are found again.
    """
    for change in sorted(draft.changes(), key=lambda one: (one.after is None, not is_overview(one.place.ref))):
        draft.tree.write(change.place, change.after)


def _rests_on(entry: Entry, loss: Loss) -> bool:
    if (lesson := drawing_on(entry, loss)) and lesson.support:  # it cites only some of the runs that bear it out
        return not weakened(lesson, loss).support
    return bool(entry.sources) and all(loss.is_source(source.ref) for source in entry.sources)


def _remove(draft: Draft, ref: str, names: tuple[str, ...], is_lost: Callable[[object], bool]) -> bool:
    fields = draft.document(ref).fields()[0]
    left = {name: _without(fields[name], is_lost) for name in names if fields.get(name)}
    if changed := {name: value for name, value in left.items() if value != fields[name]}:
        draft.edit(ref, changed)
    return bool(changed)


def _without(value: object, is_lost: Callable[[object], bool]) -> object:
    """None if nothing is left of it."""
    if is_lost(value):
        return None
    if isinstance(value, list) and value:
        return [left for item in value if (left := _without(item, is_lost)) is not None] or None
    if isinstance(value, dict) and value and "ref" not in value:  # relations, by kind
        return {kind: left for kind, item in value.items() if (left := _without(item, is_lost)) is not None} or None
    return value
