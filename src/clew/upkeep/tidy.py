"""`clew tidy`: one batch that deletes nothing, and after which another has nothing to do."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from msgspec import Struct
from msgspec.structs import replace

from clew.errors import ClewError
from clew.library.draft import Draft
from clew.library.edits import cited_files, file_digest
from clew.library.entry import Entry, Maturity, read_entry
from clew.library.journal import Journal
from clew.library.library import Library
from clew.library.lifecycle import RECENCY_DAYS, Standing, UsageLog, after_update, standing
from clew.library.moves import merge
from clew.library.operations import Author, Operation, Result
from clew.library.refs import KINDS, MERGED_INTO, is_overview
from clew.library.tree import Place, Tree
from clew.store.secrets.masking import mask
from clew.store.users import OWNERS
from clew.times import utc_iso
from clew.upkeep.duplicates import Claim, Subject, alike, contradictions, may_absorb
from clew.upkeep.file_history import Commit, FileHistory, file_time
from clew.upkeep.import_notes import seal_of
from clew.words import clip

Done = Literal["dated", "edited", "restored", "merged", "cited", "promoted", "demoted", "archived"]
Flagged = Literal["contradiction", "duplicate", "stale", "broken", "problem", "decayed"]


class TidyAction(Struct, frozen=True):
    kind: Done
    ref: str
    detail: str


class Flag(Struct, frozen=True):
    kind: Flagged
    refs: tuple[str, ...]
    detail: str

    @property
    def mend(self) -> str:
        return FIXES[self.kind]


class TidyReport(Struct, frozen=True):
    entries: int  # that were looked at
    actions: list[TidyAction]
    flags: list[Flag]
    batch: str | None = None  # for `undo`; None in a dry run, and if there was nothing to do


FIXES: dict[Flagged, str] = {
    "contradiction": "Correct one, or say in each sentence what it is about. A `supersedes` relation also settles it.",
    "duplicate": "Merge or delete the copies. If each has its own subject, say so in its text, or relate them.",
    "stale": "Check the entry, then edit its text or send an `update` with `files`. Take a lost file out of `files`.",
    "broken": "Correct the link, or write the entry that it names.",
    "problem": "Tidy leaves each as it is until then.",
    "decayed": "Others may still use them. `clew tidy --archive-shared` archives them; a use or an edit keeps one.",
}


class Desk:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        # A harness is kept as it was tried, and `clew learn` keeps the lessons up.
        self.entries = {one.ref: one for one in draft.listing.under() if not one.is_harness and one.lesson is None}
        self.actions: list[TidyAction] = []
        self.flags: list[Flag] = []

    def sound(self) -> list[Entry]:
        """Those that may be changed. An overview has no lifecycle."""
        return [entry for entry in self.entries.values() if not (entry.problem or is_overview(entry.ref))]

    def stamp(self, ref: str, fields: Mapping[str, object], kind: Done | None = None, detail: str = "") -> None:
        try:
            self.draft.edit(ref, fields)
        except ClewError as error:
            self.flag("problem", str(error), ref)
            return
        self.reread(ref)
        if kind:
            self.actions.append(TidyAction(kind, ref, detail))

    def reread(self, ref: str) -> None:
        self.entries[ref] = self.draft.entry(ref)

    def flag(self, kind: Flagged, detail: str, *refs: str) -> None:
        self.flags.append(Flag(kind, refs, mask(detail)))


def is_merged(entry: Entry) -> bool:
    return any(relation.kind == MERGED_INTO for relation in entry.relations)


_LINK = re.compile(r"\[\[[^\]\n]{0,600}\]\]|\]\([^)\n]{0,400}\)|(?<![\w./-])[\w.-]{1,100}(?:/[\w.-]{1,100})+\.md")


class Edit(NamedTuple):
    time: str
    is_sure: bool  # or there is only the file's time to go by, and a copy would have set that too


def date_entries(desk: Desk, journal: Journal) -> dict[str, Edit]:
    """Write down the dates that a stamp or a clone would wipe. Returns the edits that are news."""
    roots, (written, latest) = desk.draft.tree.roots, _written(journal)
    git = {private: FileHistory(root) for private, root in roots.items()}

    def is_ours(entry: Entry) -> bool:
        """Taking out a stamp by hand gives a version that Clew once wrote, too."""
        place = Place(entry.ref, entry.private)
        as_left = latest.get(place) == entry.version or git[entry.private].is_committed(entry.ref)
        return as_left and entry.version in written[place]

    unknown = [entry for entry in desk.sound() if not is_ours(entry)]
    later = {entry.ref: [one for one in git[False].of(entry.ref) if one.time > entry.updated] for entry in unknown}
    blobs = git[False].blobs(id for commits in later.values() for one in commits if one.before for id in one[1:])
    edits = {}
    for entry in unknown:
        known = bool(written[Place(entry.ref, entry.private)])
        if git[entry.private].is_committed(entry.ref):
            time, sure = next(_committed_edits(later[entry.ref], blobs, known), ""), True
        else:
            time, sure = file_time(roots[entry.private] / entry.ref), known or bool(git[False].of(entry.ref))
        if time:
            edits[entry.ref] = Edit(time, sure)
    for entry in desk.sound():
        edit = edits.get(entry.ref)
        if not entry.updated and _add_dates(desk, entry, git[entry.private].dates(entry.ref)):
            continue
        if edit and edit.is_sure:
            stamp_edit(desk, entry, edit)
    return edits


def stamp_edit(desk: Desk, entry: Entry, edit: Edit) -> None:
    if (time := min(edit.time, utc_iso(desk.draft.now))) > entry.updated:
        importance = round(after_update(entry, datetime.fromisoformat(time)), 1)
        desk.stamp(entry.ref, {"updated": time, "importance": importance}, "edited", f"by hand on {time[:10]}")
        if desk.entries[entry.ref].created != entry.created != "":  # `updated` stood for both
            desk.stamp(entry.ref, {"created": entry.created})


def _add_dates(desk: Desk, entry: Entry, dates: tuple[str, str]) -> bool:
    """An import that found no dates left none, and its file's time is only that of the import."""
    document = desk.draft.document(entry.ref)
    times = (min(time, utc_iso(desk.draft.now)) for time in dates)
    own = document.fields()[0]
    fields = {
        name: time for name, time in zip(("created", "updated"), times, strict=True) if time and not own.get(name)
    }
    if not fields or seal_of(document):
        return False
    desk.stamp(entry.ref, fields, "dated", ", ".join(f"{name} {time[:10]}" for name, time in fields.items()))
    return True


def _written(journal: Journal) -> tuple[defaultdict[Place, set[str | None]], dict[Place, str | None]]:
    """The versions of each file that Clew made on this machine, and the last that it left there.

    What an undoing puts back may be a person's.
    """
    versions: defaultdict[Place, set[str | None]] = defaultdict(set)
    latest: dict[Place, str | None] = {}
    for record in journal.records():
        for file in record.files:
            latest.setdefault(file.place, file.after)
            if record.undoes is None:
                versions[file.place].add(file.after)
    return versions, latest


def _committed_edits(commits: Sequence[Commit], blobs: dict[str, bytes], known: bool) -> Iterator[str]:
    """A teammate's Clew leaves no journal here, but it sets `updated` whenever it changes the words."""
    for commit in commits:
        if not commit.before:
            if known and len(commits) == 1:  # Clew made it, but not as it was committed
                yield commit.time
            continue
        old, new = (read_entry("a.md", blobs.get(id, b""), private=False) for id in (commit.before, commit.after))
        reworded = _LINK.sub("", old.text).split() != _LINK.sub("", new.text).split()
        if old.updated == new.updated and (reworded or (old.archived and not new.archived)):
            yield commit.time


_RANKS = get_args(Maturity)


def restore(desk: Desk, usage: UsageLog, edits: dict[str, Edit]) -> None:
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


def age(desk: Desk, usage: UsageLog, edits: dict[str, Edit], *, archive_shared: bool) -> None:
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


def _standing(desk: Desk, usage: UsageLog, edits: dict[str, Edit], entry: Entry) -> Standing:
    """An edit that is not sure enough to write down still keeps its entry from ageing."""
    now = standing(entry, usage.of(entry), desk.draft.now)
    if entry.ref in edits and edits[entry.ref].time > entry.updated:
        edited = standing(replace(entry, updated=edits[entry.ref].time), usage.of(entry), desk.draft.now)
        return replace(now, idle_days=edited.idle_days)
    return now


def _has_decayed(now: Standing) -> bool:
    """One use does not lift a faded entry's importance far enough, and it must not be archived again at once."""
    return now.has_decayed and now.idle_days > RECENCY_DAYS


def check_files(desk: Desk, edits: Mapping[str, Edit]) -> None:
    """A person who edits an entry after its file has changed is taken to have looked at that."""
    store = desk.draft.tree.store
    project, digest = store.home.parent, cache(partial(file_digest, store))
    changed_at = cache(partial(_changed_at, project))
    for entry in desk.sound():
        if entry.archived:
            continue
        edited = edits[entry.ref].time if entry.ref in edits and edits[entry.ref].is_sure else ""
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
            desk.stamp(entry.ref, {"files": files or None}, "cited", ", ".join(news))
        if stale:
            desk.flag("stale", "; ".join(stale), entry.ref)


def _changed_at(project: Path, path: str) -> str:
    """A checkout sets a file's time, and a commit comes after the change, so the earlier of them is nearer."""
    own = file_time(project / path)
    return min(own, FileHistory(project, [f":(literal){path}"]).dates(path)[1])


def merge_duplicates(desk: Desk, usage: UsageLog) -> list[Subject]:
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
    desk.actions.append(TidyAction("merged", old_ref, detail))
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


FACT_SHOWN = 200  # characters


def tidy(library: Library, *, dry_run: bool = False, archive_shared: bool = False) -> TidyReport:
    if not library.tree.exists():
        return TidyReport(0, [], [])
    with library.within(OWNERS).drafting(Author("tidy")) as draft:
        desk = Desk(draft)
        edits = date_entries(desk, library.journal)
        restore(desk, library.usage, edits)
        subjects = merge_duplicates(desk, library.usage)
        check_files(desk, edits)
        age(desk, library.usage, edits, archive_shared=archive_shared)
        _flag_contradictions(desk, subjects)
        _flag_faults(desk)
        results = [Result("tidy", action.ref, "updated", f"{action.kind} {action.detail}") for action in desk.actions]
        batch = None if dry_run else library.journal.commit(draft, ["tidy"], results)
        flags = sorted(desk.flags, key=lambda flag: (flag.kind, flag.refs, flag.detail))
        return TidyReport(sum(not is_overview(ref) for ref in desk.entries), desk.actions, flags, batch)


def _flag_contradictions(desk: Desk, sound: list[Subject]) -> None:
    def quoted(claim: Claim) -> str:
        entry = claim.subject.entry
        return f'"{clip(claim.fact.text, FACT_SHOWN)}" ({entry.ref}, {entry.updated[:10] or "undated"})'

    subjects = [*sound, *(Subject(entry) for entry in desk.entries.values() if entry.problem)]
    for subject in subjects:
        subject.entry = desk.entries[subject.entry.ref]  # with the dates that it now has
    for old, new in contradictions([subject for subject in subjects if not subject.entry.archived]):
        desk.flag("contradiction", f"{quoted(old)} against {quoted(new)}", old.subject.entry.ref, new.subject.entry.ref)


def _flag_faults(desk: Desk) -> None:
    for entry in desk.entries.values():
        if entry.problem:
            desk.flag("problem", entry.problem, entry.ref)
        targets = dict.fromkeys(link.ref for link in entry.relations if "://" not in link.ref and not entry.archived)
        if lost := [target for target in targets if desk.draft.listing.resolve(target) is None]:
            desk.flag("broken", f"no entry, or several, for {', '.join(lost)}", entry.ref)
