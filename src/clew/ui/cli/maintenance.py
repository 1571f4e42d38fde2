"""`clew doctor`, `forget` and `prune`."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from clew.errors import ClewError
from clew.integrations.install import check_installs
from clew.memory import Memory
from clew.store.health import beside_traces, readable_size
from clew.store.store import locate_store
from clew.store.views import sync_all
from clew.ui.cli.arguments import DryRun, Json, Switch, UserId, Yes
from clew.ui.cli.output import LISTED, Report, agrees, declined, echo, first_few, has_terminal, print_report
from clew.upkeep import prune as pruning
from clew.upkeep.doctor import DoctorReport, examine
from clew.upkeep.forget.loss import Excerpt, ForgetReport
from clew.upkeep.forget.plan import carry_out, plan_for_ref, plan_for_user
from clew.words import counted

FINDINGS_LISTED = 5  # of one kind; --json has them all
_WHY_KEPT = {
    "in use": "still being written",
    "inherited": "a fork that stays inherits from it",
    "forgotten": "it marks steps as forgotten, which keeps a second import from bringing them back",
    "unreadable": "its trace cannot be read; `clew doctor` says why",
}


def doctor(*, fix: Switch = False, json: Json = False) -> int:
    """Check the store, the models and the installs, and say how to fix problems. It exits with 1 if there is a fault.

    Args:
        fix: Rebuild corrupt caches and remove outdated ones. Nothing else is ever changed.
    """
    with Memory(locate_store()) as memory:
        report = examine(memory.store, memory.views, check_installs, fix=fix)
    print_report(report, _doctor_report(report, fix=fix), json)
    return int(not report.healthy)


def forget(
    ref: str | None = None, /, *, user_id: UserId = None, yes: Yes = False, dry_run: DryRun = False, json: Json = False
) -> None:
    """Erase an entry, a step, a run or a user from the whole store, after showing what will go. It cannot be undone.

    Args:
        ref: An entry's path, a step such as `RUN:7`, or a run's id.
        user_id: Instead of a ref: erase all of this user's runs and entries.
    """
    if (ref is None) == (user_id is None):
        raise ClewError("nothing was forgotten; give either a ref or --user-id")
    with Memory() as memory:
        library = memory.library
        plan = plan_for_ref(library, ref or "") if user_id is None else plan_for_user(library, user_id)
        report, asks = plan.report, not (yes or dry_run or plan.report.is_empty)
        _confirm("Forget it?", "nothing was forgotten", report, _forget_report(report), asks=asks, json=json)
        if asks or (yes and not dry_run):  # even an empty plan finishes one that was interrupted
            report = carry_out(library, memory.views, plan)
        outcome = "Nothing was changed." if dry_run else "Forgotten. Indexing the rest again."
        print_report(report, [] if report.is_empty else [outcome], json)
        if report.done:
            sync_all(memory.store, memory.views)


def prune(
    *,
    older_than: str | None = None,
    max_size: str | None = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Delete old runs, oldest first, after showing which. Entries and lessons stay. It cannot be undone.

    Args:
        older_than: The time since a run's last step, such as `90d`, `12w` or `36h`. Imported runs keep their dates.
        max_size: The most that the remaining traces may take, such as `2GB`.
    """
    with Memory() as memory:
        plan = pruning.plan(memory.store, older_than, max_size)
        planned, asks = plan.report, bool(plan.report.runs) and not (yes or dry_run)
        _confirm("Delete them?", "nothing was pruned", planned, _prune_plan(planned), asks=asks, json=json)
        report = planned if dry_run else pruning.carry_out(memory.store, memory.views, plan)
        lines = ["Nothing was changed." if dry_run else _prune_outcome(report, planned)] if planned.runs else []
        others = not json and beside_traces(memory.store)
        print_report(report, [*lines, f"Beside the traces, the store has {others}."] if others else lines, json)


def _confirm(question: str, refusal: str, plan: object, preview: Report, *, asks: bool, json: bool) -> None:
    """Show what will be deleted, and ask. If the answer is no, print the plan for --json, and raise."""
    if not json or (asks and has_terminal()):
        echo(*preview, stderr=json)
    if asks and not agrees(question):
        print_report(plan, (), json)
        raise declined(refusal)


def _doctor_report(report: DoctorReport, *, fix: bool) -> Report:
    faults, warnings, fine = ([one for one in report.findings if one.level == at] for at in ("fault", "warning", "ok"))
    yield report.store
    yield from (f"  {one.kind:<9} {one.text}" for one in fine)
    if report.fixed:
        yield f"\nCleared, to be rebuilt: {counted(len(report.fixed), 'cache')}."
    problems = sorted(faults + warnings, key=lambda one: (one.level, one.kind, one.mend))
    for (level, _, remedy), alike in groupby(problems, lambda one: (one.level, one.kind, one.mend)):
        lines = [f"{level}: {one.path + ': ' if one.path else ''}{one.text}" for one in alike]
        yield from ("", *first_few(lines, FINDINGS_LISTED), f"  fix: {remedy}")
    counts = [counted(len(found), name) for found, name in ((faults, "fault"), (warnings, "warning")) if found]
    yield f"\n{', '.join(counts if faults else ['No faults', *counts])}."
    if fix and not report.may_fix:
        yield "No cache is rebuilt while the store cannot be opened or written, or a lock stays held."


def _forget_report(report: ForgetReport) -> Report:
    if report.is_empty and report.kind == "user":
        yield f"The store holds nothing of user {report.ref}; `clew runs` lists each run's user."
    elif report.is_empty:
        yield f"Nothing more of {report.ref} can go." if report.inherited else f"{report.ref} is forgotten already."
    else:
        yield from _erased(report)
    if report.inherited:
        first, last, forks = report.inherited[0], report.inherited[-1], _listed(report.forks)
        yield f"\nSteps that stay, because forks inherit them: {first}{'' if first == last else f' to {last}'}."
        yield f"To erase them too, forget them one by one, or forget the forks ({forks}) and then this run again."
    if report.echoes:
        yield "\nSome of its words also appear here, and stay unless you forget these too:"
        yield from _excerpts(report.echoes, LISTED, report.more_echoes)
    if report.copies:
        yield f"\nCopies of lessons stay in {_listed(report.copies)}."
        yield "`clew promote LESSON --remove` takes them out, if you run it first. Afterwards, delete them by hand."
    if report.strays:
        yield f"\nCopies in the store's runs/, or in a worktree, stay until you delete them: {_listed(report.strays)}."
    if report.unreadable:
        yield f"\nThese traces cannot be read, so whatever they hold of it stays: {_listed(report.unreadable)}."
        yield "Fix or delete them first; `clew doctor` says how."
    if in_git := report.in_git + report.committed:
        yield f"\nGit's history keeps whatever was committed of {_listed(in_git)}."
    if not report.is_empty:
        yield "\nThis cannot be undone."


def _erased(report: ForgetReport) -> Report:
    yield f"Forgetting {report.kind} {report.ref} erases:"
    yield from _excerpts(report.steps, LISTED)
    if report.steps and report.entries:
        yield "and the entries:" if report.kind == "user" else "and the entries that a model drew from it alone:"
    yield from _excerpts(report.entries, len(report.entries))
    yield "and with it:"
    parts = {
        "the traces of": report.runs,
        "the copies": report.duplicates,
        "the committed copies, whose deletion is yours to commit": report.committed,
        "its place in the forks": report.forks if report.kind == "step" else (),
        "the source and its quote in": report.unsourced,
        "the relation to it in": report.unlinked,
        "its support and its words in": report.lessons,
        "cuts and notes": report.derived,
        "batches of the journal, which can then no longer be undone": report.batches,
        "proposals that wait for review": report.proposals,
    }
    yield from (f"  {label}: {_listed(refs)}" for label, refs in parts.items() if refs)
    if report.workshop:
        yield f"  the workshop's trials, candidates and traces that hold it: {len(report.workshop):,}"
    if report.calls:
        yield f"  the texts of recorded requests to models: {report.calls:,}"
    yield "  all that indexes, episodes and cached answers hold of it"


def _excerpts(items: Sequence[Excerpt], limit: int, more: int = 0) -> list[str]:
    return first_few([f"  {item.ref}  {item.text}" for item in items], limit, more)


def _listed(refs: Sequence[str]) -> str:
    return ", ".join(refs[:LISTED]) + (f" and {len(refs) - LISTED:,} more" if len(refs) > LISTED else "")


def _prune_plan(report: pruning.PruneReport) -> Report:
    if lines := [f"  {run.last[:10]}  {run.id}" for run in report.runs]:
        yield f"Pruning deletes {counted(len(lines), 'run')} ({readable_size(report.freed)}), by date of last step:"
        yield from (*first_few(lines[:-1], LISTED - 1), lines[-1])  # the last shows how far it reaches
    else:
        yield f"Nothing to prune. The traces take {readable_size(report.left)}."
    for why, count in Counter(report.kept.values()).items():
        yield f"Kept all the same: {counted(count, 'run')} ({_WHY_KEPT[why]})."
    if lines:
        yield "Entries and lessons keep their quotes. This cannot be undone."


def _prune_outcome(report: pruning.PruneReport, planned: pruning.PruneReport) -> str:
    indexes = f" and {readable_size(report.freed_in_cache)} of indexes" if report.freed_in_cache else ""
    said = f"Pruned {counted(len(report.runs), 'run')}, which freed {readable_size(report.freed)} of traces{indexes}."
    if spared := len(planned.runs) - len(report.runs):
        said += f" Left alone, since another process was using them: {counted(spared, 'run')}."
    return f"{said} The traces now take {readable_size(report.left)}."
