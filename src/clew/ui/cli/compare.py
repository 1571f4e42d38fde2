"""`clew compare` and `calibrate`, and their reports."""

import sys
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, validators
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from clew.errors import ClewError
from clew.library.doses import DOSES, path_of
from clew.store.store import find_store
from clew.ui.cli.arguments import Flag, Html, Json, Positive
from clew.ui.cli.output import console, print_json, printable, table
from clew.words import clip, counted, squeeze
from clew.workshop.calibrate import GROWTHS, MARGIN, CalibrationReport, DoseComparison
from clew.workshop.compare import ArmComparison
from clew.workshop.spec.schema import Split, load_spec
from clew.workshop.statistics import MEASURES, ArmSummary, Comparison, Difference
from clew.workshop.trials.experiment import INTERRUPTED, ComparisonReport, Experiment
from clew.workshop.trials.forecast import POWER, Forecast
from clew.workshop.trials.held_out import HeldOutUses

MOST_PARALLEL = 256  # each trial is a process
LOG_LINES = 20  # of progress, where there is no terminal to draw a bar on

SpecName = Annotated[str, Parameter(help="A spec's file, or the name of one that ships: `replay`, `long-horizon`.")]
Model = Annotated[str | None, Parameter(help="The agent's model, in place of the spec's.")]
Upstream = Annotated[str | None, Parameter(help="The base URL where that model is served, in place of the spec's.")]
Changes = Annotated[
    list[str] | None,
    Parameter(name="--set", negative="", json_list=False, help="Change a key of the spec, as `agent.window=4000`."),
]
Parallel = Annotated[
    int, Parameter(validator=validators.Number(gte=1, lte=MOST_PARALLEL), help="How many trials run at once.")
]


def experiment_from(
    name: str, model: Model, upstream: Upstream, changes: Changes, parallel: int, split: Split = "search"
) -> Experiment:
    named = {key: value for key, value in {"agent.model": model, "agent.upstream": upstream}.items() if value}
    return Experiment(
        find_store(), load_spec(name, dict(map(_change, changes or ())) | named), split, parallel, progress
    )


@contextmanager
def progress(label: str, total: int, done: int) -> Iterator[Callable[[], None]]:
    """A bar on a terminal, and a few lines elsewhere."""
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    console = Console(stderr=True, markup=False)
    # Trials may take minutes each, and the time left is judged from those of the last hour.
    bars = Progress(*columns, console=console, transient=True, speed_estimate_period=3600, disable=not _is_watched())
    bar = bars.add_task(label, total=total, completed=done)

    def advance() -> None:
        nonlocal done
        done += 1
        bars.advance(bar)
        if not _is_watched() and total > LOG_LINES and done % (total // LOG_LINES + 1) == 0:
            print(f"{label}: {done:,} of {total:,}", file=sys.stderr)

    with bars if _is_watched() else nullcontext():
        yield advance


def how_to_go_on(stopped: str) -> str:
    how = "Run" if stopped in ("", INTERRUPTED) else "Raise the spec's [budget], or use --set, and run"
    return f"{how} the same command again to go on. No scored trial is run twice."


def write_html(path: Path | None, view: str, report: object) -> None:
    if path:
        from clew.ui.viewer.app import write

        write(path, f"{view}_file", report=report)
        print(f"Wrote {path}", file=sys.stderr)


def _is_watched() -> bool:
    return sys.stderr.isatty()


def _change(text: str) -> tuple[str, Any]:
    """A value is read as TOML if it can be, and otherwise as plain text."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ClewError(f"--set {text!r} must be KEY=VALUE, as in agent.window=4000")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return key.strip(), value


NAME_LENGTH = 24
MOST_KINDS = 20  # that are printed; the JSON has them all
FEW_SOURCES = 10  # under which a reader is told why the intervals are wide
_HEADINGS = {"cost": "cached cost", "added": "Clew added"}


def print_comparison(comparison: Comparison) -> None:
    arms, out = comparison.arms, console()
    if not any(arm.trials for arm in arms):
        print("No pair of trials has a score yet.")
        return
    labels = [label for label in (*MEASURES, "dollars", "added") if any(getattr(a, label) is not None for a in arms)]
    headings = ("tasks", *(_HEADINGS.get(label, label) for label in labels), "failed")
    rows = [
        [_name(arm.name), f"{arm.tasks:,}", *(_mean(arm, label) for label in labels), f"{sum(arm.failures.values()):,}"]
        for arm in arms
    ]
    out.print(table(rows, "arm", *headings, right=headings))
    rows = [
        [_name(arm.name) if not place else "", _HEADINGS.get(label, label), *_cells(label, difference)]
        for arm in arms
        for place, (label, difference) in enumerate(arm.differences.items())
    ]
    if rows:
        headings = "difference", "95% interval"
        out.print("", table(rows, f"against {_name(comparison.baseline)}", "in", *headings, "verdict", right=headings))
    if comparison.kinds:
        _print_kinds(comparison, [label for label in labels if label in ("evidence", "success")])
    print()
    for note in _notes(comparison):
        out.print(printable(note))


def _print_kinds(comparison: Comparison, labels: Sequence[str]) -> None:
    rows = []
    for kind, arms in list(comparison.kinds.items())[:MOST_KINDS]:
        for place, arm in enumerate(arms):
            means = [_mean(arm, label) for label in (*labels, "added")]
            success = _cells("success", arm.differences["success"])[1:] if "success" in arm.differences else ["", ""]
            rows.append(["" if place else _name(kind or "(none)"), _name(arm.name), f"{arm.tasks:,}", *means, *success])
    right = "tasks", *labels, "added", "gain in success"
    console().print("", table(rows, "kind", "arm", *right, "verdict", right=right))


def _notes(comparison: Comparison) -> Iterator[str]:
    arms = comparison.arms
    yield "Figures are means for a task, and ~ marks an estimate. Differences in success and evidence are in points."
    if len(arms) > 2 or comparison.kinds:
        yield "Each interval stands alone. Verdicts allow for the number of arms and kinds, so they ask for more."
    if len(comparison.kinds) > MOST_KINDS:
        yield f"{counted(len(comparison.kinds) - MOST_KINDS, 'more kind')} can be seen with --json."
    gains = {arm.name: arm.differences["success"] for arm in arms if "success" in arm.differences}
    most = max(gains.values(), key=lambda gain: gain.sources, default=None)
    if most and most.sources < min(most.tasks, FEW_SOURCES):
        yield f"The tasks come from only {counted(most.sources, 'source')}; more sources help more than more tasks."
    if len(arms) > 1 and all(arm.tokens and arm.added == 0 for arm in arms):
        yield "Clew added nothing in any arm, as when every task fits the window. Try a smaller agent.window."
    for arm in arms:
        if arm.failures:
            statuses = ", ".join(f"{count:,} {status}" for status, count in arm.failures.items())
            yield f"{_name(arm.name)}: scored as 0: {statuses}."
        if arm.unscored or arm.unpaired:
            unscored = counted(arm.unscored, "trial")
            yield f"{_name(arm.name)}: left out: {unscored} without a score, and {arm.unpaired:,} without a partner."
    yield ""
    for name, gain in gains.items():
        yield _conclusion(_name(name), _name(comparison.baseline), gain)


def _conclusion(arm: str, baseline: str, gain: Difference) -> str:
    if gain.low is None or gain.high is None:
        return f"{arm} and {baseline}: one source gives no interval, and so no verdict."
    if gain.verdict == "no detectable difference":
        ends = _cells("success", gain)[1]
        return f"{arm} and {baseline}: no detectable difference in success. It may be anything from {ends} points."
    near, far = sorted(100 * abs(end) for end in (gain.low, gain.high))
    return f"{arm} does {gain.verdict} than {baseline}, by {near:.1f} to {far:.1f} points of success."


def _cells(label: str, difference: Difference) -> list[str]:
    mean, low, high = (
        None if value is None else _amount(label, value, "+").rstrip("%")
        for value in (difference.mean, difference.low, difference.high)
    )
    return [str(mean), f"{low} to {high}" if low else "none", difference.verdict]


def _mean(arm: ArmSummary, label: str) -> str:
    if (value := getattr(arm, label)) is None:
        return "-"
    is_estimate = label in ("cost", "dollars", "added") or (label == "tokens" and arm.estimated)
    return "~" * bool(is_estimate and value) + _amount(label, value)


def _amount(label: str, value: float, sign: str = "") -> str:
    if label == "dollars":
        return f"{value:{sign},.{2 if abs(value) >= 1 else 5}f}"
    return f"{value:{sign}.1%}" if label in ("success", "evidence") else f"{value:{sign},.0f}"


def _name(name: str) -> str:
    return clip(squeeze(name), NAME_LENGTH)


def print_plan(plan: Forecast, arms: Sequence[str], parallel: int) -> None:
    """For a comparison of these arms, of which the first is the baseline."""
    print(f"{tasks_from(plan.tasks, plan.sources)}, {counted(len(arms), 'arm')}: {_trials(plan)}.\n")
    found = (
        f"{arm} against {arms[0]}: "
        + (f"{100 * effect:.1f} points of success, {POWER:.0%} of the time" if effect else "nothing; too few sources")
        for arm, effect in plan.detectable.items()
    )
    _print_figures(plan, parallel, found, plan.assumptions)
    if plan.pilot:
        print(f"\nFor a measured plan, first run --limit {plan.pilot} on the search split. Its trials are reused.")


def print_search_plan(plan: Forecast, proposer: str, parallel: int) -> None:
    print(f"{counted(plan.tasks, 'task')} for each candidate: up to {_trials(plan)}.\n")
    found = (
        f"{100 * effect:.1f} points against the start" if effect else "nothing; too few sources"
        for effect in plan.detectable.values()
    )
    free = f"The proposer, {proposer}, takes no time and costs nothing."
    _print_figures(plan, parallel, found, [free, *plan.assumptions])
    if not plan.reused:
        print("\nFor a measured plan, first score the start alone with --candidates 0. Its trials are reused.")


def tasks_from(tasks: int, sources: int) -> str:
    return counted(tasks, "task") + (f" from {counted(sources, 'source')}" if sources < tasks else "")


def _trials(plan: Forecast) -> str:
    return f"{counted(plan.trials - plan.reused, 'trial')} to run, and {plan.reused:,} to reuse"


def _print_figures(plan: Forecast, parallel: int, detected: Iterable[str], assumptions: Sequence[str]) -> None:
    dollars = "" if plan.dollars is None else f", or ${plan.dollars:,.2f}"
    print(f"Cost    about {plan.tokens:,} tokens; cached cost {plan.cost:,}{dollars}")
    print(f"Time    about {_duration(plan.seconds)}, {parallel} at a time")
    for each in detected:
        print(printable(f"Detects {each}"))
    if plan.over_budget:
        print(f"Budget  it would stop early, at {' or '.join(plan.over_budget)}")
    if assumptions:
        print("\nThis assumes:", *(printable(f"- {each}") for each in assumptions), sep="\n")


def _duration(seconds: float) -> str:
    unit, size = next((each for each in (("hour", 3600), ("minute", 60)) if seconds >= 2 * each[1]), ("second", 1))
    return counted(round(seconds / size), unit)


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
    experiment = experiment_from(spec, model, upstream, changes, parallel, split)
    comparison = ArmComparison(experiment, _listed(arms), baseline, _listed(kinds), limit, repeats)
    if plan:
        made = comparison.forecast()
        print_json(made) if json else print_plan(made, comparison.names, parallel)
        return 0
    report = comparison.run()
    print_json(report) if json else _print_report(report, experiment.uses)
    write_html(html, "comparison", report)
    return 130 if report.stopped == INTERRUPTED else int(not (report.scored or report.stopped))


def _listed(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def _print_report(report: ComparisonReport, tally: HeldOutUses | None) -> None:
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


_DOSE_HEADINGS = "success", "gain", "95% interval", "tokens", "overhead", "cached cost", "failed"


def print_calibration(report: CalibrationReport, doses: Path, tally: HeldOutUses | None) -> None:
    trials, arms = report.trials, report.trials.comparison.arms
    sizes = f"{counted(len(report.lessons), 'lesson')}, {counted(trials.tasks, 'task')}"
    rounds = f"{trials.repeats} of {counted(report.most_repeats, 'round')}"
    model = trials.model + (f", in a window of {trials.window:,}" if trials.window else "")
    print(printable(f"{'PARTIAL: ' * trials.partial}{trials.spec} with {model}: {sizes}, {rounds}\n"))
    if any(arm.trials for arm in arms):
        console().print(table([_row(arm, arms[0]) for arm in arms], "dose", *_DOSE_HEADINGS, right=_DOSE_HEADINGS))
        print("\nFigures are means for a task. Gain, in points, and overhead are against none. ~ marks an estimate.")
    for line in (
        *_calibration_notes(report),
        *([str(tally)] if tally else []),
        "",
        *_calibration_conclusion(report, doses),
    ):
        print(printable(line))


def _row(arm: ArmSummary, none: ArmSummary) -> list[str]:
    gain, extra = arm.differences.get("success"), arm.differences.get("tokens")
    dollars = f" (${arm.dollars:.5f})" if arm.dollars else ""
    return [
        arm.name,
        "-" if arm.success is None else f"{arm.success:.1%}",
        f"{100 * gain.mean:+.1f}" if gain else "",
        f"{100 * gain.low:+.1f} to {100 * gain.high:+.1f}"
        if gain and gain.low is not None and gain.high is not None
        else "",
        f"{'~' * arm.estimated}{arm.tokens:,.0f}" if arm.tokens else "-",
        f"{extra.mean:+,.0f} ({extra.mean / none.tokens:+.0%})" if extra and none.tokens else "",
        f"~{arm.cost:,.0f}{dollars}" if arm.cost else "-",
        f"{sum(arm.failures.values()):,}",
    ]


def _calibration_notes(report: CalibrationReport) -> Iterator[str]:
    trials = report.trials
    yield f"{trials.scored:,} of {counted(trials.planned, 'trial')} scored, {trials.reused:,} of them reused."
    yield f"Left out: {counted(len(report.left_out), 'task')} that the lessons came from."
    if report.unchecked:
        yield f"Some runs behind {counted(report.unchecked, 'lesson')} are not on record here, and were not checked."
    if all(arm.success == 0 for arm in trials.comparison.arms):
        yield "No task was solved under any dose. Read a few traces, to see whether the model or the spec is at fault."
    if trials.problem:
        yield f"A trial has no score: {trials.problem}"
    yield f"Raw traces: {trials.traces}\nThis report: {trials.file}"


def _calibration_conclusion(report: CalibrationReport, doses: Path) -> Iterator[str]:
    trials, within = report.trials, f"within {100 * report.margin:g} points of the best"
    if report.dose:
        yield f"{trials.model} gets {report.dose}, the cheapest dose that is shown to be {within}."
        yield f"Written to {doses}"
    elif trials.partial:
        yield f"Nothing was written: {trials.stopped or 'some trials have no score'}."
        yield how_to_go_on(trials.stopped)
    elif not report.delivered:
        yield "Nothing was written: the model was sent no more under full than under none."
        yield "See that agent.window has room for lessons beside the task, and that the agent sets no dose of its own."
    else:
        yield f"The trials cannot tell which is the cheapest dose {within}, so nothing was written."
        if needs := report.needs:
            yield f"If these results hold, it needs about {needs.trials:,} more trials, on {needs.tasks:,} more tasks."
            yield "More --repeats can stand in for some of those, if the model's answers vary by chance."
        else:
            yield f"If these results hold, it needs over {(GROWTHS[-1] - 1) * trials.planned:,} more trials."
            yield "The tasks share one source, or a dose lies so near the margin that another --margin would serve."


def calibrate(
    spec: SpecName,
    /,
    *,
    model: Model = None,
    margin: float = MARGIN,
    repeats: Annotated[int, Positive] = 4,
    limit: Annotated[int | None, Positive] = None,
    split: Split = "search",
    parallel: Parallel = 1,
    plan: Flag = False,
    upstream: Upstream = None,
    changes: Changes = None,
    html: Html = None,
    json: Json = False,
) -> int:
    """Measure which dose of lessons a model should get.

    Args:
        margin: The success that a cheaper dose may lose against the best. 0.05 is five points.
        repeats: How often each dose tries each task, at most. It stops sooner if the trials tell.
        limit: Only this many tasks, drawn at random. A larger limit reuses their trials.
        split: The tasks to use. Each use of the held-out ones is counted.
        plan: Run nothing, and say what it would cost at most and what it could detect.
    """
    experiment = experiment_from(spec, model, upstream, changes, parallel, split)
    comparison = DoseComparison(experiment, margin, repeats, limit)
    if plan:
        made = comparison.forecast()
        print_json(made) if json else _print_plan(made, parallel, comparison.left_out)
        return 0
    report = comparison.run()
    print_json(report) if json else print_calibration(report, path_of(experiment.store), experiment.uses)
    write_html(html, "calibration", report)
    return 130 if report.trials.stopped == INTERRUPTED else 0


def _print_plan(plan: Forecast, parallel: int, ids: Sequence[str]) -> None:
    print_plan(plan, DOSES, parallel)
    left_out = counted(len(ids), "task")
    print(f"\nThat is for every round, and it may stop sooner. Left out: {left_out} that the lessons came from.")
