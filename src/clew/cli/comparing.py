"""`clew compare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from clew.cli.counting import counted
from clew.cli.options import Flag, Html, Json
from clew.cli.output import print_json, printable
from clew.cli.workshop import (
    Changes,
    Model,
    Parallel,
    SpecName,
    Upstream,
    print_comparison,
    progress,
    spec_from,
    write_html,
)
from clew.errors import ClewError
from clew.trace.store import Store, find_store
from clew.workshop import held_out, planning, reports
from clew.workshop.budgeting import Purse
from clew.workshop.checking import require_valid
from clew.workshop.lineup import line_up
from clew.workshop.power import POWER
from clew.workshop.running import INTERRUPTED, Sitting, run_trials, stored
from clew.workshop.sampling import sample
from clew.workshop.scheduling import schedule
from clew.workshop.spec import Split
from clew.workshop.tasks import load_tasks
from clew.workshop.trial import Job, fingerprint

MOST_TRIALS = 1_000_000  # each is a process and a folder; more is a slip of the hand
Count = Parameter(validator=validators.Number(gte=1))


def compare(
    spec: SpecName,
    /,
    *,
    arms: str = "none,ranked",
    baseline: str | None = None,
    split: Split = "search",
    kinds: str = "",
    repeats: Annotated[int, Count] = 1,
    limit: Annotated[int | None, Count] = None,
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
    if not tasks:
        raise ClewError(f"{loaded.name} has no {split} tasks; `clew spec check` shows how they are split")
    if (count := len(tasks) * len(lined) * repeats) > MOST_TRIALS:
        raise ClewError(f"that is {count:,} trials, and {MOST_TRIALS:,} is the most; lower --repeats or --limit")
    jobs, names = schedule(store, loaded, split, tasks, lined, repeats), [arm.name for arm in lined]
    if plan:
        # Any trial of these arms on the search split, where a pilot belongs, tells of either split.
        others = [task for task in load_tasks(store, loaded, "search") if not kinds or task.kind in _listed(kinds)]
        seen = schedule(store, loaded, "search", others, lined, repeats) + (jobs if split == "held-out" else [])
        made = planning.plan(jobs, stored(jobs, Purse(loaded)), stored(seen, Purse(loaded)).of(seen), names, parallel)
        print_json(made) if json else print_plan(made, names, parallel)
        return 0
    tally = None
    if split == "held-out":
        trials = fingerprint(sorted(Path(job.folder).name for job in jobs))
        tally = held_out.use(store, loaded, "compare", f"{', '.join(sorted(names))} ({trials})", tasks)
    report = reports.report_on(jobs, _run(jobs, store, parallel), split, names)
    reports.keep(report)
    print_json(report) if json else _print_report(report, tally)
    write_html(html, "comparison", report)
    return 130 if report.stopped == INTERRUPTED else int(not (report.scored or report.stopped))


def _listed(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def _run(jobs: Sequence[Job], store: Store, parallel: int) -> Sitting:
    spec = jobs[0].spec
    reused = stored(jobs, Purse(spec)).reused
    try:
        with progress(len({job.folder for job in jobs}), done=reused) as advance:
            return run_trials(jobs, Purse(spec), store.settings, parallel=parallel, on_result=advance)
    except KeyboardInterrupt:  # the second, which has killed the trials under way
        return Sitting(stored(jobs, Purse(spec)).results, reused, INTERRUPTED)


def _print_report(report: reports.Report, tally: held_out.Tally | None) -> None:
    model, tasks = report.model and f" with {report.model}", _tasks(report.tasks, report.sources)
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
        how = "Run" if report.stopped in ("", INTERRUPTED) else "Raise the spec's [budget], or use --set, and run"
        print(f"\nThis report is partial: {report.stopped or 'some trials have no score'}.")
        print(f"{how} the same command again to go on. No scored trial is run twice.")


def print_plan(plan: planning.Plan, arms: Sequence[str], parallel: int) -> None:
    trials = f"{counted(plan.trials - plan.reused, 'trial')} to run, and {plan.reused:,} to reuse"
    dollars = "" if plan.dollars is None else f", or ${plan.dollars:,.2f}"
    print(f"{_tasks(plan.tasks, plan.sources)}, {counted(len(arms), 'arm')}: {trials}.\n")
    print(f"Cost    about {plan.tokens:,} tokens; cached cost {plan.cost:,}{dollars}")
    print(f"Time    about {_duration(plan.seconds)}, {parallel} at a time")
    for arm, effect in plan.detectable.items():
        found = (
            f"{100 * effect:.1f} points of success, {POWER:.0%} of the time" if effect else "nothing; too few sources"
        )
        print(printable(f"Detects {arm} against {arms[0]}: {found}"))
    if plan.over_budget:
        print(f"Budget  it would stop early, at {' or '.join(plan.over_budget)}")
    if plan.assumptions:
        print("\nThis assumes:", *(printable(f"- {each}") for each in plan.assumptions), sep="\n")
    if plan.pilot:
        print(f"\nFor a measured plan, first run --limit {plan.pilot} on the search split. Its trials are reused.")


def _tasks(tasks: int, sources: int) -> str:
    return counted(tasks, "task") + (f" from {counted(sources, 'source')}" if sources < tasks else "")


def _duration(seconds: float) -> str:
    unit, size = next((each for each in (("hour", 3600), ("minute", 60)) if seconds >= 2 * each[1]), ("second", 1))
    return counted(round(seconds / size), unit)
