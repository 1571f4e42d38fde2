"""One tidying: a single batch that deletes nothing, and after which another has nothing to do."""

from clew.curation.tidying.ageing import age, restore
from clew.curation.tidying.citing import check_files
from clew.curation.tidying.contradictions import Claim, contradictions
from clew.curation.tidying.desk import Desk
from clew.curation.tidying.edits import date_entries
from clew.curation.tidying.merging import merge_duplicates
from clew.curation.tidying.report import Report
from clew.curation.tidying.subjects import Subject
from clew.library.library import Library
from clew.library.operations import Author, Result
from clew.library.paths import is_overview
from clew.trace.users import OWNERS
from clew.words import clip

FACT_SHOWN = 200  # characters


def tidy(library: Library, *, dry_run: bool = False, archive_shared: bool = False) -> Report:
    if not library.tree.exists():
        return Report(0, [], [])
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
        return Report(sum(not is_overview(ref) for ref in desk.entries), desk.actions, flags, batch)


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
