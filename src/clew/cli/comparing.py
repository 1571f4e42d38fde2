"""`clew compare`."""

from typing import Annotated

from clew.cli.comparison_report import print_comparison
from clew.cli.options import Flag, Html, Json, Positive
from clew.cli.output import print_json, printable
from clew.cli.plan_report import print_plan, tasks_from
from clew.cli.workshop import (
    Changes,
    Model,
    Parallel,
    SpecName,
    Upstream,
    how_to_go_on,
    progress,
    spec_from,
    write_html,
)
from clew.trace.store import find_store
from clew.words import counted
from clew.workshop import planning, reports
from clew.workshop.budgeting import Purse
from clew.workshop.checking import require_valid
from clew.workshop.held_out import Tally, count_use
from clew.workshop.lineup import line_up
from clew.workshop.running import INTERRUPTED, run_trials, stored
from clew.workshop.sampling import sample
from clew.workshop.scheduling import require_schedulable, schedule
from clew.workshop.spec import Split
from clew.workshop.tasks import load_tasks


def compare(
    spec: SpecName,
    /,
    *,
    arms: str = "none,ranked",
    baseline: str | None = None,
    split: Split = "search",
    kinds: str = "",
    repeats: Annotated[int, Positive] = 1,
    limit: Annotated[int | None, Positive] = None,
    parallel: Parallel = 1,
    plan: Flag = False,
    model: Model = None,
    upstream: Upstream = None,
    changes: Changes = None,
    html: Html = None,
    json: Json = False,
) -> int:
    """Run paired trials of policies on a spec, and report the differences.

    Args:
        arms: Separated by commas: `none`, `rag`, `ledger`, `ranked`, `gated`, `oracle`, a candidate's number or
            folder, a promoted harness, or the dotted path of your own policy.
        baseline: The arm that the others are measured against; otherwise `none`, or the first.
        split: The tasks to use. Each use of the held-out ones is counted.
        kinds: Only tasks of these kinds, separated by commas.
        repeats: How often each arm tries each task.
        limit: Only this many tasks, drawn at random. A larger limit reuses their trials.
        plan: Run nothing, and say what it would cost and what it could detect.
    """
    store, loaded = find_store(), spec_from(spec, model, upstream, changes)
    lined = line_up(_listed(arms), baseline, store, loaded)
    require_valid(store, loaded, searching=False)
    tasks = sample(load_tasks(store, loaded, split), loaded.seed, _listed(kinds), limit)
    require_schedulable(loaded, split, tasks, len(lined), repeats)
    jobs, names = schedule(store, loaded, split, tasks, lined, repeats), [arm.name for arm in lined]
    if plan:
        # Any trial of these arms on the search split, where a pilot belongs, tells of either split.
        others = [task for task in load_tasks(store, loaded, "search") if not kinds or task.kind in _listed(kinds)]
        seen = schedule(store, loaded, "search", others, lined, repeats) + (jobs if split == "held-out" else [])
        made = planning.plan(jobs, stored(jobs, Purse(loaded)), stored(seen, Purse(loaded)).of(seen), names, parallel)
        print_json(made) if json else print_plan(made, names, parallel)
        return 0
    tally = count_use(store, "compare", ", ".join(sorted(names)), jobs) if split == "held-out" else None
    sitting = run_trials(jobs, Purse(loaded), store.settings, parallel=parallel, progress=progress)
    report = reports.report_on(jobs, sitting, split, names)
    reports.keep(report)
    print_json(report) if json else _print_report(report, tally)
    write_html(html, "comparison", report)
    return 130 if report.stopped == INTERRUPTED else int(not (report.scored or report.stopped))


def _listed(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def _print_report(report: reports.Report, tally: Tally | None) -> None:
    model, tasks = report.model and f" with {report.model}", tasks_from(report.tasks, report.sources)
    repeats = f", {report.repeats} times each" if report.repeats > 1 else ""
    print(printable(f"{'PARTIAL: ' * report.partial}{report.spec}{model}, {report.split} split: {tasks}{repeats}\n"))
    print_comparison(report.comparison)
    print(f"\n{report.scored:,} of {counted(report.planned, 'trial')} scored, {report.reused:,} of them reused.")
    if tally:
        print(tally)
    print(printable(f"Raw traces: {report.traces}\nThis report: {report.file}"))
    if report.problem:
        print(printable(f"A trial has no score: {report.problem}"))
    if report.partial:
        print(f"\nThis report is partial: {report.stopped or 'some trials have no score'}.")
        print(how_to_go_on(report.stopped))
