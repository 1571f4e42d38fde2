"""Merging duplicates, and flagging those that only a person can tell from siblings."""

from clew.curation.tidying.desk import Desk
from clew.curation.tidying.duplicates import alike, may_absorb
from clew.curation.tidying.report import Action
from clew.curation.tidying.subjects import Subject
from clew.errors import ClewError
from clew.library.draft import Draft
from clew.library.entry import Entry
from clew.library.links import KINDS
from clew.library.merging import merge
from clew.library.operations import Operation
from clew.library.tree import Place, Tree
from clew.library.usage import Usage
from clew.trace.masking import mask


def merge_duplicates(desk: Desk, usage: Usage) -> list[Subject]:
    """Returns the entries that are left. A merge can make a new pair, so it goes on until there is none."""
    subjects = {entry.ref: Subject(entry) for entry in desk.sound() if not entry.archived}

    def merit(one: Subject) -> tuple[object, ...]:
        """Uses do not follow a merge, so an entry that has some is kept."""
        return not usage.of(one.entry), -len(one.facts), one.entry.created, len(one.entry.ref), one.entry.ref

    while True:
        before, doubtful = len(subjects), []
        for pair in alike(list(subjects.values())):
            first, second = sorted(pair, key=merit)
            if any(subjects.get(one.entry.ref) is not one for one in pair):
                continue
            for kept, old in ((first, second), (second, first)):
                if may_absorb(kept, old) and (changed := _merge(desk, old.entry.ref, kept.entry.ref)):
                    subjects |= {ref: Subject(desk.entries[ref]) for ref in changed if ref in subjects}
                    del subjects[old.entry.ref]
                    break
            else:
                doubtful.append((first, second))
        if len(subjects) == before:
            _flag(desk, doubtful)
            return list(subjects.values())


def _merge(desk: Desk, old_ref: str, kept_ref: str) -> list[str]:
    """The refs that it changed. It is tried on a draft of its own, which is dropped if anything would be lost."""
    draft, old, kept = desk.draft, desk.entries[old_ref], desk.entries[kept_ref]
    ours, theirs = (draft.document(ref) for ref in (kept_ref, old_ref))
    own = ours.fields()[0]
    if any(mask(document.text) != document.text for document in (ours, theirs)):  # they were compared masked
        return []
    rehearsal = Draft(_Drafted(draft), draft.listing, draft.author, draft.now, desk.draft.scope)
    try:
        merge(rehearsal, Operation("merge", old_ref, "a duplicate", to=kept_ref), archive=True)
        if rehearsal.entry(kept_ref).text == kept.text:
            rehearsal.edit(kept_ref, _activity(own, kept, old))
    except ClewError:
        return []
    if rehearsal.doubts:
        return []
    changes = [change for change in rehearsal.changes() if change.before and not desk.entries[change.place.ref].problem]
    for place, _, after in changes:
        draft.write(place, after)
        desk.reread(place.ref)
    relinked = [change.place.ref for change in changes if change.place.ref not in (old_ref, kept_ref)]
    detail = f"into {kept_ref}" + (f"; links now lead there from {', '.join(relinked)}" if relinked else "")
    desk.actions.append(Action("merged", old_ref, detail))
    return [kept_ref, old_ref, *relinked]


def _activity(own: dict[str, object], kept: Entry, old: Entry) -> dict[str, object]:
    """A merge that adds no words is no update. The entry is as fresh as the fresher of the two."""
    fields = {name: own.get(name) for name in ("updated", "updated_by", "importance")}
    if isinstance(fields["importance"], str):
        fields["importance"] = kept.importance
    return fields | ({"created": kept.created or None, "updated": old.updated} if old.updated > kept.updated else {})


def _flag(desk: Desk, pairs: list[tuple[Subject, Subject]]) -> None:
    """One flag for all the entries with the very same facts."""
    groups: dict[object, set[str]] = {}
    for one, other in pairs:
        if one.facts.keys() == other.facts.keys() and not one.is_related_to(other, KINDS):
            groups.setdefault((one.entry.private, frozenset(one.facts)), set()).update((one.entry.ref, other.entry.ref))
    for refs in groups.values():
        desk.flag(
            "duplicate", "the same facts, but their names, places or fields may mean other subjects", *sorted(refs)
        )


class _Drafted(Tree):
    """The tree as a draft would leave it."""

    def __init__(self, draft: Draft) -> None:
        super().__init__(draft.tree.store)
        self._draft = draft

    def read(self, place: Place) -> bytes | None:
        return self._draft.read(place)
