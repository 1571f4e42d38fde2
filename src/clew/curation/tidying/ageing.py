"""Maturity, archiving and restoring."""

from typing import get_args

from msgspec.structs import replace

from clew.curation.tidying.desk import Desk, is_merged
from clew.curation.tidying.edits import Edit, stamp_edit
from clew.curation.tidying.report import Done
from clew.library.entry import Entry, Maturity
from clew.library.lifecycle import RECENCY_DAYS, Standing, standing
from clew.library.links import MERGED_INTO
from clew.library.usage import Usage
from clew.times import utc_iso

_RANKS = get_args(Maturity)


def restore(desk: Desk, usage: Usage, edits: dict[str, Edit]) -> None:
    """What was merged lives on in another entry, so only a change brings it back. `archived: true` is a person's."""
    for entry in desk.sound():
        if not utc_iso(entry.archived):
            continue
        used = not is_merged(entry) and any(utc_iso(use) > entry.archived for use in usage.of(entry))
        updated = entry.updated > entry.archived
        if (used or updated) and not _has_decayed(_standing(desk, usage, edits, entry)):
            fields: dict[str, object] = {"archived": None}
            if is_merged(entry) and isinstance(typed := desk.draft.document(entry.ref).fields()[0]["relations"], dict):
                fields["relations"] = {kind: refs for kind, refs in typed.items() if kind != MERGED_INTO} or None
            desk.stamp(entry.ref, fields, "restored", f"{'updated' if updated else 'used'} since it was archived")


def age(desk: Desk, usage: Usage, edits: dict[str, Edit], *, archive_shared: bool) -> None:
    """This machine knows only its own uses, so it lowers a shared entry only when a person asks."""
    written = set(desk.draft.written)
    for entry in desk.sound():
        if entry.archived:
            continue
        now, may_lower = _standing(desk, usage, edits, entry), entry.private or archive_shared
        if entry.ref in edits and (entry.ref in written or _new_maturity(entry, now, may_lower)):
            stamp_edit(desk, entry, edits[entry.ref])  # writing the file wipes the only sign of the edit
            now = _standing(desk, usage, edits, desk.entries[entry.ref])
        if kind := _new_maturity(entry, now, may_lower):
            detail = f"from {entry.maturity} to {now.maturity}, at importance {now.importance:.0f}"
            desk.stamp(entry.ref, {"maturity": now.maturity}, kind, detail)
        detail = f"idle for {now.idle_days:.0f} days, at importance {now.importance:.0f}"
        if _has_decayed(now) and may_lower:
            desk.stamp(entry.ref, {"archived": utc_iso(desk.draft.now)}, "archived", detail)
        elif _has_decayed(now):
            desk.flag("decayed", detail, entry.ref)


def _new_maturity(entry: Entry, now: Standing, may_lower: bool) -> Done | None:
    if _RANKS.index(now.maturity) > _RANKS.index(entry.maturity):
        return "promoted"
    return "demoted" if may_lower and now.maturity != entry.maturity else None


def _standing(desk: Desk, usage: Usage, edits: dict[str, Edit], entry: Entry) -> Standing:
    """An edit that is not sure enough to write down still keeps its entry from ageing."""
    now = standing(entry, usage.of(entry), desk.draft.now)
    if entry.ref in edits and edits[entry.ref].time > entry.updated:
        edited = standing(replace(entry, updated=edits[entry.ref].time), usage.of(entry), desk.draft.now)
        return replace(now, idle_days=edited.idle_days)
    return now


def _has_decayed(now: Standing) -> bool:
    """One use does not lift a faded entry's importance far enough, and it must not be archived again at once."""
    return now.has_decayed and now.idle_days > RECENCY_DAYS
