"""Plan a `forget`, and carry it out.

The plan is stored until the end, and each part can be done twice, so a crash loses nothing.
"""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import msgspec
from msgspec import structs

from clew.decoding import strings
from clew.errors import ClewError
from clew.library.entry import Entry
from clew.library.library import Library
from clew.library.operations import person
from clew.library.refs import checked_ref
from clew.library.tree import blank_overview
from clew.models.calls import blank_calls, read_calls
from clew.store.interfaces import Cache, Lock, Space, View
from clew.store.migrations import delete_copies
from clew.store.overview import all_runs, in_full, look_up
from clew.store.records import Cut, Item, Note, ReminderRecord
from clew.store.refs import alias, run_of, short
from clew.store.step import Step
from clew.store.store import Store
from clew.store.users import Name, folder_holding, stored_name, user_folder
from clew.upkeep.forget import entries, runs
from clew.upkeep.forget.loss import EXCERPT_LENGTH, Excerpt, ForgetReport, Loss, entry_text, find_echoes, step_text
from clew.upkeep.lessons.extract import FindingsCache
from clew.upkeep.lessons.findings import Finding
from clew.words import clip, squeeze

PLAN = Space.FORGETTING, "plan.json"
SPARED = (Cache.MARKS, Cache.WORKSHOP, Cache.CHECKS)  # the first has no words, and the workshop's are searched for them
logger = logging.getLogger("clew")


class ForgetPlan(NamedTuple):
    report: ForgetReport
    loss: Loss


class Planner:
    def __init__(self, library: Library) -> None:
        self._library, self._store = library, library.store
        self._runs = all_runs(library.store)
        self._entries = list(library.listing().under()) if library.store.has_library() else []

    def for_ref(self, ref: str) -> ForgetPlan:
        if (
            problem := self._store.runs.read(ref, limit=0).problem
            or self._store.runs.read(run_of(ref), limit=0).problem
        ):
            raise ClewError(f"nothing was forgotten: {problem}")
        report, steps, pruned = self._named(ref)
        lost = frozenset(step.ref for step in steps) | {one.ref for one in pruned}
        whole = (run_of(min(lost)) if lost else ref) if report.kind == "run" else None  # `ref` may be an alias
        loss = Loss(lost, whole, pruned=frozenset(run_of(step.ref) for step in pruned))
        gone = [self._entry(ref)] if report.kind == "entry" else entries.drawn_from(self._entries, loss)
        plan = ForgetPlan(report, loss)
        return self._with_copies(self._with_quotes(plan, steps, pruned, gone) if lost or gone else plan)

    def for_user(self, user: str) -> ForgetPlan:
        """Plan to take a user's runs and entries, with those entries that a model drew from their runs alone."""
        own, kept = runs.runs_of(self._store, user), self._store.runs.pruned_of(user)
        self._runs = [run for run in self._runs if run.start.id not in own]
        steps = [step for run in own for step in runs.steps_of(self._store, run)]
        refs = [*(step.ref for step in steps), *(f"{one.run}:{n + 1}" for one in kept for n in range(one.steps))]
        loss = Loss(frozenset(refs), pruned=frozenset(one.run for one in kept), user=user)
        theirs = (one for one in self._entries if folder_holding(one.ref, private=one.private) == user_folder(user))
        written = (one for one in theirs if f"{one.text}\n".encode() != blank_overview(one.ref))
        gone = list({entry.ref: entry for entry in (*written, *entries.drawn_from(self._entries, loss))}.values())
        plan = ForgetPlan(ForgetReport(user, "user", runs=tuple(own)), loss)
        return self._with_copies(self._with_quotes(plan, steps, self._remnants(*loss.pruned), gone))

    def _named(self, ref: str) -> tuple[ForgetReport, list[Step], list[Excerpt]]:
        """Return what a ref names: its steps, and what is left of those that were pruned."""
        store, run = self._store, run_of(ref)
        if any(one.start.id == ref for one in self._runs):
            return *self._run(ref), self._remnants(ref)  # an earlier run may have had its id
        if any(entry.ref == ref for entry in self._entries):
            return ForgetReport(ref, "entry"), [], []
        if re.search(r":(note|cut|reminder|item)?\d+$", ref) and store.runs.exists(run):
            if not isinstance(record := look_up(store, ref), Step):
                return ForgetReport(ref, "note"), [], self._quoted_by(record)
            report = ForgetReport(
                ref, "step", forks=tuple(one.start.id for one in self._runs if one.has_inherited(ref))
            )
            if record.forgotten:
                return report, [], [one for one in self._remnants(run) if one.ref == ref]
            return report, [record], []
        if (pruned := self._remnants(ref)) or any(runs.copies_of(store, Loss(), (), [ref])):
            return ForgetReport(ref, "run"), [], pruned
        pruned = [one for one in self._remnants(run) if ref in (one.ref, short(one.ref))] if run else []
        return ForgetReport(ref, "step" if pruned else "entry"), [], pruned

    def _run(self, id: str) -> tuple[ForgetReport, list[Step]]:
        """Return a run's steps, but for those that a fork inherits: which of the two came first is chance."""
        heirs = [run for run in self._runs if id in run.inherits and runs.steps_of(self._store, run.start.id)]
        steps = runs.steps_of(self._store, id)
        kept = dict.fromkeys(step.ref for step in steps if any(heir.has_inherited(step.ref) for heir in heirs))
        report = ForgetReport(id, "run", forks=tuple(heir.start.id for heir in heirs if kept), inherited=tuple(kept))
        return report, [step for step in steps if step.ref not in kept]

    def _quoted_by(self, record: Note | Cut | ReminderRecord | Item) -> list[Excerpt]:
        """Return the pruned steps that a note quotes, which it stands for."""
        cites = [] if isinstance(record, Cut) else record.cites
        absent = {run for cite in cites if (run := run_of(cite)) and not self._store.runs.exists(run)}
        pruned = [one for one in self._remnants(*absent) if one.ref in cites]
        if not (pruned or record.forgotten):
            raise ClewError(
                f"{record.ref} only quotes steps and entries; forget the one that it quotes, and it goes too"
            )
        return pruned

    def _entry(self, ref: str) -> Entry:
        """Return the entry at exactly that ref, or one that was deleted and is in the journal. Nothing is guessed."""
        with suppress(ClewError):
            path, ids = checked_ref(ref), {entry.id for entry in self._entries}
            earlier = entries.earlier_versions(self._library.journal, {path}, set())
            known = chain(self._entries, (old for old in earlier if old.id not in ids))
            if found := next((entry for entry in known if entry.ref == path), None):
                return found
        is_pattern = re.search(r"[*?%]", ref)
        fix = "patterns are not taken, so name one" if is_pattern else "`clew runs` and `clew tree` list them"
        raise ClewError(f"there is no run, step or entry {ref!r:.200}, so nothing was forgotten; {fix}")

    def _with_quotes(
        self, begun: ForgetPlan, steps: list[Step], pruned: list[Excerpt], gone: list[Entry]
    ) -> ForgetPlan:
        """Add to a plan all that quotes the steps and the entries that go."""
        store, (report, loss) = self._store, begun
        refs, ids = {entry.ref for entry in gone}, {entry.id for entry in gone}
        staying = {entry.ref: entry for entry in self._entries if entry.ref not in refs}
        earlier = entries.earlier_versions(self._library.journal, refs, ids) if gone else ()
        versions = (*gone, *(old for old in earlier if old.ref not in staying))  # another may have a former name now
        texts = (*map(step_text, steps), *(one.text for one in pruned), *(entry_text(one, Loss()) for one in versions))
        other_steps = (step for run in self._runs for step in runs.steps_of(store, run.start.id))
        others = chain(
            (Excerpt(step.ref, step_text(step)) for step in other_steps if step.ref not in loss.steps),
            (Excerpt(ref, entry_text(one, loss)) for ref, one in staying.items() if not entries.drawing_on(one, loss)),
        )
        echoes = find_echoes(texts, others)
        loss = replace(loss, entries=versions, texts=texts, own_terms=echoes.own_terms, lone_terms=echoes.lone_terms)
        edited = entries.Edited()
        if self._entries:
            with self._library.drafting(person()) as draft:
                edited = entries.draft_loss(draft, loss)
        changed = {*refs, *edited.lessons}
        report = structs.replace(
            report,
            **edited._asdict(),
            steps=tuple(_excerpt(step.ref, step.full_text) for step in steps) + _longest(pruned),
            entries=tuple(_excerpt(entry.ref, entry.gist or entry.title) for entry in gone),
            in_git=tuple(
                e.ref for e in (*gone, *staying.values()) if not e.private and e.ref in {*changed, *edited.unsourced}
            ),
            copies=entries.promoted_copies(entry for entry in self._entries if entry.ref in changed),
            derived=tuple(runs.derived(store, self._runs, loss)),
            batches=tuple(entries.quoting(store, Space.JOURNAL, loss).values()),
            proposals=tuple(entries.quoting(store, Space.REVIEW, loss).values()),
            calls=quoting_calls(store, loss, blank=False),
            workshop=tuple(path.relative_to(store.private).as_posix() for path in runs.workshop_holders(store, loss)),
            echoes=echoes.found,
            more_echoes=echoes.more,
        )
        return ForgetPlan(report, loss)

    def _with_copies(self, plan: ForgetPlan) -> ForgetPlan:
        """Add the files that the store does not read. A checkout may bring one back after all else is forgotten."""
        report, loss = plan
        holding = {run_of(ref) for ref in (*report.derived, *[report.ref] * (report.kind == "step"))}
        named = [loss.run] if loss.run else []
        found = runs.copies_of(
            self._store, loss, {*holding, *named}, () if report.inherited else (*named, *report.runs)
        )
        shown = {kind: tuple(copy.shown for copy in copies) for kind, copies in found._asdict().items()}
        return ForgetPlan(
            structs.replace(report, **shown, unreadable=tuple(one.name for one in self._store.runs.unreadable())),
            replace(loss, copies=tuple(str(copy.path) for copy in found.duplicates + found.committed)),
        )

    def _remnants(self, *ids: str) -> list[Excerpt]:
        """Return each citation of a step that these runs no longer have, with the words that it quotes, if any.

        With the trace gone, only that tells its words. A forgotten step counts, as a trace that quotes it may have been
        unreadable then. An id may be an alias. What draws on a run and names no step of it is put down to the first.
        """
        if not ids:
            return []
        store, found, present = self._store, list[Excerpt](), set[str]()
        for record in (record for run in self._runs for record in store.runs.read(run.start.id).records):
            if isinstance(record, Step) and not record.forgotten:
                present.add(short(record.ref))
            elif isinstance(record, Note | ReminderRecord | Item):
                found += (Excerpt(ref, _quoted(record.text, ref)) for ref in record.cites if _is_of(ref, ids))
        for entry in (*self._entries, *entries.journaled(store)):
            found += (Excerpt(one.ref.partition("#L")[0], one.quote) for one in entry.sources if _is_of(one.ref, ids))
            if lesson := entries.lesson_of(entry):
                found += (Excerpt(f"{run}:1", "") for run in lesson.runs if run in ids)
        found += (Excerpt(f"{run}:1", text) for run, text in runs.texts_of(store, ids))
        found += _cited_in_calls(store, ids)
        return [one for one in dict.fromkeys(found) if short(one.ref) not in present]


def quoting_calls(store: Store, loss: Loss, *, blank: bool) -> int:
    """Count the recorded requests to models that quote the loss, and perhaps blank their texts."""
    texts = {text for call in read_calls(store) for text in strings([call.reason, call.prompt, call.reply])}
    quoting = list(filter(loss.is_copied_in, texts))
    return blank_calls(store, quoting, user=loss.user, dry_run=not blank) if quoting or loss.user else 0


def _cited_in_calls(store: Store, ids: Sequence[str]) -> Iterator[Excerpt]:
    named = {name: run for run in ids for name in (run, alias(run))}
    cited = re.compile(rf"\[({'|'.join(map(re.escape, named))}):(\d{{1,9}})\]")
    texts = (text for call in read_calls(store) for text in strings([call.prompt, call.reply]))
    return (Excerpt(f"{named[name]}:{number}", "") for text in texts for name, number in cited.findall(text))


def _is_of(ref: str, ids: Sequence[str]) -> bool:
    """Return whether a ref names a step of one of these runs."""
    run, _, number = ref.partition("#L")[0].rpartition(":")
    return (run in ids or alias(run) in ids) and bool(re.fullmatch(r"[0-9]{1,18}", number))


def _quoted(note: str, ref: str) -> str:
    """Return a note's quoted lines that are from a step: those under its ref, and those that end in it."""
    label, is_under, lines = f"[{short(ref)}]", False, []
    for line in note.splitlines():
        if not line.startswith("> "):
            is_under = label in line
        elif is_under or line.endswith(label):
            lines.append(line[2:].removesuffix(label))
    return "\n".join(lines)


def _longest(pruned: list[Excerpt]) -> tuple[Excerpt, ...]:
    texts = {one.ref: one.text or "(cited, and not quoted)" for one in sorted(pruned, key=lambda one: len(one.text))}
    return tuple(_excerpt(ref, texts[ref]) for ref in sorted(texts, key=lambda ref: (len(ref), ref)))


def _excerpt(ref: str, text: str) -> Excerpt:
    return Excerpt(ref, clip(squeeze(text[: 10 * EXCERPT_LENGTH]), EXCERPT_LENGTH))


def plan_for_ref(library: Library, ref: str) -> ForgetPlan:
    if not isinstance(ref, str) or not ref.strip():
        raise ClewError("the ref is empty, so nothing was forgotten; name a run, a step or an entry")
    ref = in_full(library.store, ref)
    return _resumed(library.store, ref, is_user=False) or Planner(library).for_ref(ref)


def plan_for_user(library: Library, name: Name) -> ForgetPlan:
    user = stored_name(name)
    return _resumed(library.store, user, is_user=True) or Planner(library).for_user(user)


def unfinished_plan(store: Store) -> ForgetPlan | None:
    try:
        return None if (data := store.documents.get(*PLAN)) is None else msgspec.json.decode(data, type=ForgetPlan)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        place = store.documents.place(*PLAN)
        raise ClewError(f"{place} cannot be read; delete it, and forget its ref again") from error


def carry_out(library: Library, views: Sequence[View], planned: ForgetPlan) -> ForgetReport:
    """Erase what a plan names. Callers then sync the views, so that no later search has to wait for that."""
    store = library.store
    try:
        with store.locks.hold(Lock.FORGET, math.inf), store.locks.hold(Lock.LEARNING, math.inf):
            if unfinished := unfinished_plan(store):
                _erase(library, views, unfinished.loss)
            if planned != unfinished and not planned.report.is_empty:
                store.documents.put(*PLAN, msgspec.json.encode(planned))
                _erase(library, views, planned.loss)
            store.documents.put(*PLAN, None)
    except (OSError, ClewError) as error:
        cause = store.unusable(error) if isinstance(error, OSError) else error
        raise ClewError(f"forgetting {planned.report.ref} is not finished: {cause}; then run it again") from error
    return structs.replace(planned.report, done=True)


def _resumed(store: Store, ref: str, *, is_user: bool) -> ForgetPlan | None:
    if unfinished := unfinished_plan(store):
        if (unfinished.report.ref, bool(unfinished.loss.user)) == (ref, is_user):
            return unfinished
        earlier = unfinished.report.ref
        logger.warning("forgetting %s is not finished; the next `clew forget` that is done finishes it", earlier)
    return None


def _erase(library: Library, views: Sequence[View], loss: Loss) -> None:
    """Erase sources before their views, which would read them again; and those before what a search may yet write."""
    store = library.store
    _erase_findings(store, loss)  # first, since an earlier release's findings go by the traces as they were
    if loss.user:
        runs.delete_all(store, loss.user)
    delete_copies(loss.copies)
    runs.sweep(store, loss)
    entries.erase(library, loss)
    for view in views:
        view.purge()
    runs.sweep(store, loss)  # a request that was under way may have quoted the old index
    with store.locks.hold(Lock.LIBRARY, math.inf):  # or a draft might be a batch that is being written
        store.documents.drop_drafts()
        store.documents.drop_caches(keep=[*SPARED, *(view.name for view in views)])
    runs.erase_in_workshop(store, loss)
    quoting_calls(store, loss, blank=True)


def _erase_findings(store: Store, loss: Loss) -> None:
    """Have a run that lost a step read again. The others stay read, or a forgotten lesson would be learnt again."""

    def holds(finding: Finding) -> bool:
        cites = any(loss.is_source(source.ref) for source in finding.sources)
        return cites or any(map(loss.is_in, strings(msgspec.to_builtins(finding))))

    cache, changed = FindingsCache(store), {loss.run, *map(run_of, loss.steps)}
    for found in cache.all():
        if changed & {found.run, *found.lineage}:
            cache.drop(found.run)
        # A model may have drawn on another run. What was mined holds only words that its own trace still has.
        elif any(map(holds, found.guidelines)):
            cache.put(structs.replace(found, guidelines=tuple(one for one in found.guidelines if not holds(one))))
