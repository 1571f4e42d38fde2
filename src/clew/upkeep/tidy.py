"""`clew tidy`: one batch that deletes nothing, and after which another has nothing to do."""

from collections.abc import Mapping
from datetime import datetime
from functools import cache, partial
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from clew.errors import ClewError
from clew.library.edits import cited_files, file_digest
from clew.library.entry import RECENCY_DAYS, Entry, Maturity, Standing, after_update, standing
from clew.library.journal import Draft
from clew.library.library import Library
from clew.library.moves import merge
from clew.library.operations import Author, Operation, Result
from clew.library.refs import KINDS, MERGED_INTO, is_overview
from clew.store.secrets.masking import mask
from clew.store.users import OWNERS
from clew.times import utc_iso
from clew.upkeep.duplicates import Subject, alike, contradictions
from clew.upkeep.file_history import FileHistory, file_time, hand_edits, library_history
from clew.upkeep.import_notes import SEAL

Done = Literal["dated", "edited", "restored", "merged", "cited", "promoted", "demoted", "archived"]
Flagged = Literal["contradiction", "duplicate", "stale", "broken", "problem", "decayed"]
FIXES: dict[Flagged, str] = {
    "contradiction": "Correct one, or say in each sentence what it is about. A `supersedes` relation also settles it.",
    "duplicate": "Merge or delete the copies. If each has its own subject, say so in its text, or relate them.",
    "stale": "Check the entry, then edit its text or send an `update` with `files`. Take a lost file out of `files`.",
    "broken": "Correct the link, or write the entry that it names.",
    "problem": "Tidy leaves each as it is until then.",
    "decayed": "Others may still use them. `clew tidy --archive-shared` archives them; a use or an edit keeps one.",
}
_RANKS = get_args(Maturity)


class TidyAction(Struct, frozen=True):
    kind: Done
    ref: str
    detail: str


class Flag(Struct, frozen=True):
    kind: Flagged
    refs: tuple[str, ...]
    detail: str
    mend: str  # how to clear it; the name is part of the report's format


class TidyReport(Struct, frozen=True):
    entries: int  # that were looked at
    actions: list[TidyAction]
    flags: list[Flag]
    batch: str | None = None  # for `undo`; None in a dry run, and if there was nothing to do


def tidy(library: Library, *, dry_run: bool = False, archive_shared: bool = False) -> TidyReport:
    if not library.tree.exists():
        return TidyReport(0, [], [])
    with library.within(OWNERS).drafting(Author("tidy")) as draft:
        job = _Tidy(library, draft)
        job.date()
        job.restore()
        subjects = job.merge_duplicates()
        job.check_files()
        job.age(archive_shared=archive_shared)
        job.flag_faults(subjects)
        results = [Result("tidy", action.ref, "updated", f"{action.kind} {action.detail}") for action in job.actions]
        batch = None if dry_run else library.journal.commit(draft, ["tidy"], results)
    flags = sorted(job.flags, key=lambda flag: (flag.kind, flag.refs, flag.detail))
    return TidyReport(sum(not is_overview(ref) for ref in job.entries), job.actions, flags, batch)


class _Tidy:
    """The passes of a tidy, with the entries as those have left them so far."""

    def __init__(self, library: Library, draft: Draft) -> None:
        # A harness is kept as it was tried, and `clew learn` keeps the lessons up.
        self.entries = {one.ref: one for one in draft.listing.under() if not one.is_harness and one.lesson is None}
        self.actions: list[TidyAction] = []
        self.flags: list[Flag] = []
        self._draft, self._usage, self._now = draft, library.usage, utc_iso(draft.now)
        self._git = library_history(draft.tree)
        self._edits = hand_edits(self._sound(), self._git, library.journal)

    def date(self) -> None:
        """Write down the dates that a stamp or a clone would wipe."""
        for entry in self._sound():
            own = {} if entry.updated else self._draft.document(entry.ref).fields()[0]
            # An import that found no dates left none, and its file's time is only that of the import.
            dates = ("", "") if entry.updated or SEAL in own else self._git[entry.private].dates(entry.ref)
            named = zip(("created", "updated"), dates, strict=True)
            if fields := {name: min(time, self._now) for name, time in named if time and not own.get(name)}:
                self._stamp(entry.ref, fields, "dated", ", ".join(f"{name} {fields[name][:10]}" for name in fields))
            elif (edit := self._edits.get(entry.ref)) and edit.is_sure:
                self._stamp_edit(entry)

    def restore(self) -> None:
        """Bring back what was used or updated since it was archived. `archived: true` is a person's, and stays."""
        for entry in (entry for entry in self._sound() if utc_iso(entry.archived)):
            is_merged = any(link.kind == MERGED_INTO for link in entry.relations)  # so it lives on in another entry
            used = not is_merged and any(utc_iso(use) > entry.archived for use in self._usage.of(entry))
            updated = entry.updated > entry.archived
            if (used or updated) and not _has_decayed(self._standing(entry)):
                fields: dict[str, object] = {"archived": None}
                if is_merged and isinstance(typed := self._draft.document(entry.ref).fields()[0]["relations"], dict):
                    fields["relations"] = {kind: refs for kind, refs in typed.items() if kind != MERGED_INTO} or None
                self._stamp(entry.ref, fields, "restored", f"{'updated' if updated else 'used'} since it was archived")

    def merge_duplicates(self) -> list[Subject]:
        """Merge until no pair is left, since a merge can make a new one. Return the entries that remain."""
        subjects = {entry.ref: Subject(entry) for entry in self._sound() if not entry.archived}

        def merit(one: Subject) -> tuple[object, ...]:
            entry = one.entry  # uses do not follow a merge, so an entry that has some is kept
            return not self._usage.of(entry), -len(one.facts), entry.created, len(entry.ref), entry.ref

        before, copies = None, dict[object, set[str]]()
        while len(subjects) != before:
            before, copies = len(subjects), {}
            for pair in alike(list(subjects.values())):
                if any(subjects.get(one.entry.ref) is not one for one in pair):
                    continue
                first, second = sorted(pair, key=merit)
                for kept, old in ((first, second), (second, first)):
                    if kept.may_absorb(old) and (changed := self._merge(old.entry.ref, kept.entry.ref)):
                        subjects |= {ref: Subject(self.entries[ref]) for ref in changed if ref in subjects}
                        del subjects[old.entry.ref]
                        break
                else:
                    if first.facts.keys() == second.facts.keys() and not first.is_related_to(second, KINDS):
                        key = first.entry.private, frozenset(first.facts)
                        copies.setdefault(key, set()).update(one.entry.ref for one in pair)
        for refs in copies.values():
            why = "the same facts, but their names, places or fields may mean other subjects"
            self._flag("duplicate", why, *sorted(refs))
        return list(subjects.values())

    def check_files(self) -> None:
        """Compare entries with the files that they cite. Whoever edits an entry is taken to have looked at those."""
        store = self._draft.tree.store
        project, digest = store.home.parent, cache(partial(file_digest, store))

        @cache
        def changed_at(path: str) -> str:
            # A checkout sets a file's time, and a commit comes after the change, so the earlier of them is nearer.
            return min(file_time(project / path), FileHistory(project, [f":(literal){path}"]).dates(path)[1])

        for entry in (entry for entry in self._sound() if not entry.archived):
            edited = edit.time if (edit := self._edits.get(entry.ref)) and edit.is_sure else ""
            files, stale = {}, []
            for path, was in entry.files.items():
                now = digest(path)
                if now and (was in ("", now) or (edited and edited >= changed_at(path))):
                    files[path] = now
                elif now or not (was and edited) or path in entry.text:
                    files[path] = was
                    stale.append(f"{path} has {'changed' if now else 'gone'}")
            files = files or cited_files(store, (), entry.text)
            if files != entry.files:
                news = [f"{path} as it is now" for path in files if files[path] != entry.files.get(path)]
                news += [f"{path} no longer" for path in entry.files if path not in files]
                self._stamp(entry.ref, {"files": files or None}, "cited", ", ".join(news))
            if stale:
                self._flag("stale", "; ".join(stale), entry.ref)

    def age(self, *, archive_shared: bool) -> None:
        """Write maturity, and archive. This machine knows only its own uses, so it lowers a shared entry on request."""
        written = set(self._draft.written)
        for entry in (entry for entry in self._sound() if not entry.archived):
            now, may_lower = self._standing(entry), entry.private or archive_shared
            if entry.ref in self._edits and (entry.ref in written or _new_maturity(entry, now, may_lower)):
                self._stamp_edit(entry)  # writing the file wipes the only sign of the edit
                now = self._standing(self.entries[entry.ref])
            importance = f"at importance {now.importance:.0f}"
            if kind := _new_maturity(entry, now, may_lower):
                change = f"from {entry.maturity} to {now.maturity}, {importance}"
                self._stamp(entry.ref, {"maturity": now.maturity}, kind, change)
            idle = f"idle for {now.idle_days:.0f} days, {importance}"
            if _has_decayed(now) and may_lower:
                self._stamp(entry.ref, {"archived": self._now}, "archived", idle)
            elif _has_decayed(now):
                self._flag("decayed", idle, entry.ref)

    def flag_faults(self, subjects: list[Subject]) -> None:
        subjects = [*subjects, *(Subject(entry) for entry in self.entries.values() if entry.problem)]
        for subject in subjects:
            subject.entry = self.entries[subject.entry.ref]  # with the dates that it now has
        for old, new in contradictions([subject for subject in subjects if not subject.entry.archived]):
            self._flag("contradiction", f"{old} against {new}", old.subject.entry.ref, new.subject.entry.ref)
        for entry in self.entries.values():
            if entry.problem:
                self._flag("problem", entry.problem, entry.ref)
            targets = dict.fromkeys(
                link.ref for link in entry.relations if "://" not in link.ref and not entry.archived
            )
            if lost := [target for target in targets if self._draft.listing.resolve(target) is None]:
                self._flag("broken", f"no entry, or several, for {', '.join(lost)}", entry.ref)

    def _merge(self, old_ref: str, kept_ref: str) -> list[str]:
        """Merge on a draft of its own, which is dropped if anything would be lost. Return the refs that changed."""
        draft, old, kept = self._draft, self.entries[old_ref], self.entries[kept_ref]
        ours, theirs = draft.document(kept_ref), draft.document(old_ref)
        if any(mask(document.text) != document.text for document in (ours, theirs)):  # they were compared masked
            return []
        trial = draft.branch()
        try:
            merge(trial, Operation("merge", old_ref, "a duplicate", to=kept_ref), archive=True)
            if trial.entry(kept_ref).text == kept.text:  # which is no update: it is as fresh as the fresher of the two
                own = ours.fields()[0]
                fields = {name: own.get(name) for name in ("updated", "updated_by", "importance")}
                if isinstance(fields["importance"], str):
                    fields["importance"] = kept.importance
                if old.updated > kept.updated:
                    fields |= {"created": kept.created or None, "updated": old.updated}
                trial.edit(kept_ref, fields)
        except ClewError:
            return []
        if trial.doubts:
            return []
        changes = [one for one in trial.changes() if one.before and not draft.entry(one.place.ref).problem]
        for place, _, after in changes:
            draft.write(place, after)
            if place.ref in self.entries:
                self.entries[place.ref] = draft.entry(place.ref)
        relinked = [change.place.ref for change in changes if change.place.ref not in (old_ref, kept_ref)]
        detail = f"into {kept_ref}" + (f"; links now lead there from {', '.join(relinked)}" if relinked else "")
        self.actions.append(TidyAction("merged", old_ref, detail))
        return [kept_ref, old_ref, *relinked]

    def _sound(self) -> list[Entry]:
        """Return the entries that may be changed. An overview has no lifecycle."""
        return [entry for entry in self.entries.values() if not (entry.problem or is_overview(entry.ref))]

    def _standing(self, entry: Entry) -> Standing:
        """Return an entry's standing. An edit that is not sure enough to write down still keeps it from ageing."""
        uses, edit = self._usage.of(entry), self._edits.get(entry.ref)
        now = standing(entry, uses, self._draft.now)
        if edit and edit.time > entry.updated:
            return replace(now, idle_days=standing(replace(entry, updated=edit.time), uses, self._draft.now).idle_days)
        return now

    def _stamp_edit(self, entry: Entry) -> None:
        if (time := min(self._edits[entry.ref].time, self._now)) > entry.updated:
            importance = round(after_update(entry, datetime.fromisoformat(time)), 1)
            self._stamp(entry.ref, {"updated": time, "importance": importance}, "edited", f"by hand on {time[:10]}")
            if self.entries[entry.ref].created != entry.created != "":  # `updated` stood for both
                self._stamp(entry.ref, {"created": entry.created})

    def _stamp(self, ref: str, fields: Mapping[str, object], kind: Done | None = None, detail: str = "") -> None:
        try:
            self._draft.edit(ref, fields)
        except ClewError as error:
            self._flag("problem", str(error), ref)
            return
        self.entries[ref] = self._draft.entry(ref)
        if kind:
            self.actions.append(TidyAction(kind, ref, detail))

    def _flag(self, kind: Flagged, detail: str, *refs: str) -> None:
        self.flags.append(Flag(kind, refs, mask(detail), FIXES[kind]))


def _new_maturity(entry: Entry, now: Standing, may_lower: bool) -> Done | None:
    if _RANKS.index(now.maturity) > _RANKS.index(entry.maturity):
        return "promoted"
    return "demoted" if may_lower and now.maturity != entry.maturity else None


def _has_decayed(now: Standing) -> bool:
    # One use does not lift a faded entry's importance far enough, and it must not be archived again at once.
    return now.has_decayed and now.idle_days > RECENCY_DAYS
