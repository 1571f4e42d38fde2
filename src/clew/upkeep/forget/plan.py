"""Working out what forgetting a ref would take. Nothing is changed here."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec

from clew.errors import ClewError
from clew.library.draft import blank_overview
from clew.library.entry import Entry
from clew.library.library import Library
from clew.library.operations import person
from clew.library.refs import checked_ref
from clew.store.files.pruned import stubs_of
from clew.store.files.runs import problem_with
from clew.store.overview import Ancestry, all_runs, look_up
from clew.store.records import Cut
from clew.store.refs import run_of, short
from clew.store.step import Step
from clew.store.store import Store
from clew.store.users import folder_holding, user_folder
from clew.upkeep.forget import paperwork, workshop
from clew.upkeep.forget.copies import all_traces, find_copies
from clew.upkeep.forget.entries import Edited, copies_of, draft_loss, drawing_on, drawn_from
from clew.upkeep.forget.loss import EXCERPT_LENGTH, Excerpt, ForgetReport, Loss, entry_text, find_echoes, step_text
from clew.upkeep.forget.remnants import remnants
from clew.upkeep.forget.runs import derived, files_of, steps_of
from clew.words import clip, squeeze


class ForgetPlan(NamedTuple):
    report: ForgetReport
    loss: Loss


def make_plan(library: Library, ref: str) -> ForgetPlan:
    store, runs, entries = library.store, all_runs(library.store), _entries(library)
    if problem := problem_with(store.trace_file(ref)) or problem_with(store.trace_file(run_of(ref))):
        raise ClewError(f"nothing was forgotten: {problem}")
    report, steps, pruned = _aim(store, runs, entries, ref)
    report = msgspec.structs.replace(report, unreadable=_unreadable(store))
    lost = frozenset(step.ref for step in steps) | {one.ref for one in pruned}
    whole = (run_of(min(lost)) if lost else ref) if report.kind == "run" else None  # `ref` may be a pruned run's alias
    loss = Loss(lost, whole, pruned=frozenset(run_of(step.ref) for step in pruned))
    gone = _named(library, entries, ref) if report.kind == "entry" else drawn_from(entries, loss)
    if not lost and not gone:
        return _with_copies(store, ForgetPlan(report, loss))
    return _with_copies(store, _completed(library, runs, entries, ForgetPlan(report, loss), steps, pruned, gone))


def make_user_plan(library: Library, user: str) -> ForgetPlan:
    """Plan to take a user's runs and entries, with those entries that a model drew from their runs alone."""
    store, entries = library.store, _entries(library)
    stubs = {stub.run: stub.refs for stub in stubs_of(store, user)}
    own = tuple(dict.fromkeys([*files_of(store, user).values(), *stubs]))
    steps = [step for run in own for step in steps_of(store, run)]
    loss = Loss(frozenset(step.ref for step in steps).union(*stubs.values()), pruned=frozenset(stubs), user=user)
    theirs = (one for one in entries if folder_holding(one.ref, private=one.private) == user_folder(user))
    written = (one for one in theirs if f"{one.text}\n".encode() != blank_overview(one.ref))
    gone = list({entry.ref: entry for entry in (*written, *drawn_from(entries, loss))}.values())
    others = [run for run in all_runs(store) if run.start.id not in own]
    report = ForgetReport(user, "user", runs=own, unreadable=_unreadable(store))
    pruned = remnants(store, others, entries, *stubs)
    return _with_copies(store, _completed(library, others, entries, ForgetPlan(report, loss), steps, pruned, gone))


def _with_copies(store: Store, plan: ForgetPlan) -> ForgetPlan:
    """They are looked for even if all else is forgotten already, since a checkout may have brought one back."""
    report, loss = plan
    runs = {run_of(ref) for ref in (*report.derived, *[report.ref] * (report.kind == "step"))}
    named = [loss.run] if loss.run else []
    found = find_copies(store, loss, {*runs, *named}, () if report.inherited else (*named, *report.runs))
    duplicates, committed, strays = (tuple(_shown(store, file) for file in files) for files in found)
    return ForgetPlan(
        msgspec.structs.replace(report, duplicates=duplicates, committed=committed, strays=strays),
        replace(loss, copies=tuple(map(str, found.duplicates + found.committed))),
    )


def _shown(store: Store, file: Path) -> str:
    return file.relative_to(store.runs).as_posix() if file.is_relative_to(store.runs) else str(file)


def _unreadable(store: Store) -> tuple[str, ...]:
    return tuple(_shown(store, file) for file in all_traces(store) if problem_with(file))


def _entries(library: Library) -> list[Entry]:
    return library.read(lambda listing: list(listing.under())) if library.tree.exists() else []


def _completed(
    library: Library,
    runs: list[Ancestry],
    entries: list[Entry],
    begun: ForgetPlan,
    steps: list[Step],
    pruned: list[Excerpt],
    gone: list[Entry],
) -> ForgetPlan:
    """Add to a plan all that quotes the steps and the entries that go."""
    store, (report, loss) = library.store, begun
    refs, ids = {entry.ref for entry in gone}, {entry.id for entry in gone}
    staying = [entry for entry in entries if entry.ref not in refs]
    earlier = paperwork.earlier_versions(library.journal, refs, ids) if gone else ()
    taken = {entry.ref for entry in staying}  # an entry that now has a former name of one that goes is another
    versions = (*gone, *(entry for entry in earlier if entry.ref not in taken))
    texts = (*map(step_text, steps), *(one.text for one in pruned), *(entry_text(entry, Loss()) for entry in versions))
    other_steps = (step for run in runs for step in steps_of(store, run.start.id) if step.ref not in loss.steps)
    others = chain(
        (Excerpt(step.ref, step_text(step)) for step in other_steps),
        (Excerpt(entry.ref, entry_text(entry, loss)) for entry in staying if not drawing_on(entry, loss)),
    )
    echoes = find_echoes(texts, others)
    loss = replace(loss, entries=versions, texts=texts, own_terms=echoes.own_terms, lone_terms=echoes.lone_terms)
    edited = Edited()
    if entries:
        with library.drafting(person()) as draft:
            edited = draft_loss(draft, loss)
    report = msgspec.structs.replace(
        report,
        steps=tuple(_excerpt(step.ref, step.full_text) for step in steps) + _longest(pruned),
        entries=tuple(_excerpt(entry.ref, entry.gist or entry.title) for entry in gone),
        in_git=tuple(
            e.ref
            for e in (*gone, *staying)
            if not e.private and (e.ref in refs or e.ref in edited.unsourced + edited.lessons)
        ),
        unsourced=edited.unsourced,
        unlinked=edited.unlinked,
        lessons=edited.lessons,
        copies=copies_of(entry for entry in entries if entry.ref in refs or entry.ref in edited.lessons),
        derived=tuple(derived(store, runs, loss)),
        batches=tuple(file.stem for file in paperwork.batches(store, loss)),
        proposals=tuple(file.stem for file in paperwork.proposals(store, loss)),
        calls=paperwork.calls(store, loss, dry_run=True),
        workshop=tuple(path.relative_to(store.private).as_posix() for path in workshop.holders(store, loss)),
        echoes=echoes.found,
        more_echoes=echoes.more,
    )
    return ForgetPlan(report, loss)


def _aim(
    store: Store, runs: list[Ancestry], entries: list[Entry], ref: str
) -> tuple[ForgetReport, list[Step], list[Excerpt]]:
    """What the ref names: its steps, and what is left of those that were pruned."""
    left_of = partial(remnants, store, runs, entries)
    if any(run.start.id == ref for run in runs):
        return *_of_run(store, runs, ref), left_of(ref)  # an earlier run may have had its id
    if any(entry.ref == ref for entry in entries):
        return ForgetReport(ref, "entry"), [], []
    if re.search(r":(note|cut|reminder|item)?\d+$", ref) and store.trace_file(run_of(ref)).exists():
        record = look_up(store, ref)
        if isinstance(record, Step):
            forks = tuple(run.start.id for run in runs if run.has_inherited(ref))
            report = ForgetReport(ref, "step", forks=forks)
            if record.forgotten:
                return report, [], [one for one in left_of(run_of(ref)) if one.ref == ref]
            return report, [record], []
        cites = [] if isinstance(record, Cut) else record.cites
        absent = {run for cite in cites if (run := run_of(cite)) and not store.trace_file(run).exists()}
        if pruned := [one for run in sorted(absent) for one in left_of(run) if one.ref in cites]:
            return ForgetReport(ref, "note"), [], pruned
        if record.forgotten:
            return ForgetReport(ref, "note"), [], []
        raise ClewError(f"{ref} only quotes steps and entries; forget the one that it quotes, and it goes too")
    if (pruned := left_of(ref)) or any(find_copies(store, Loss(), (), [ref])):
        return ForgetReport(ref, "run"), [], pruned
    pruned = [one for one in left_of(run_of(ref)) if ref in (one.ref, short(one.ref))] if run_of(ref) else []
    return ForgetReport(ref, "step" if pruned else "entry"), [], pruned


def _of_run(store: Store, runs: list[Ancestry], id: str) -> tuple[ForgetReport, list[Step]]:
    """Steps that a fork inherits are as much the fork's: which of the two came first is chance. So they stay."""
    heirs = {run.start.id: run for run in runs if id in run.inherits and any(steps_of(store, run.start.id))}
    steps = list(steps_of(store, id))
    kept = dict.fromkeys(step.ref for step in steps if any(heir.has_inherited(step.ref) for heir in heirs.values()))
    report = ForgetReport(id, "run", forks=tuple(heirs) if kept else (), inherited=tuple(kept))
    return report, [step for step in steps if step.ref not in kept]


def _named(library: Library, entries: list[Entry], ref: str) -> list[Entry]:
    """The entry at exactly that ref, or one that was deleted and is still in the journal. Nothing is guessed."""
    with suppress(ClewError):
        path, ids = checked_ref(ref), {entry.id for entry in entries}
        deleted = (old for old in paperwork.earlier_versions(library.journal, {path}, set()) if old.id not in ids)
        if found := next((entry for entry in chain(entries, deleted) if entry.ref == path), None):
            return [found]
    mend = (
        "patterns are not taken, so name one" if re.search(r"[*?%]", ref) else "`clew runs` and `clew tree` list them"
    )
    raise ClewError(f"there is no run, step or entry {ref!r:.200}, so nothing was forgotten; {mend}")


def _longest(pruned: list[Excerpt]) -> tuple[Excerpt, ...]:
    texts = {one.ref: one.text for one in sorted(pruned, key=lambda one: len(one.text))}
    return tuple(
        _excerpt(ref, texts[ref] or "(cited, and not quoted)") for ref in sorted(texts, key=lambda ref: (len(ref), ref))
    )


def _excerpt(ref: str, text: str) -> Excerpt:
    return Excerpt(ref, clip(squeeze(text[: 10 * EXCERPT_LENGTH]), EXCERPT_LENGTH))
