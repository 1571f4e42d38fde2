"""`clew compare` and `calibrate`, and the report of what trials would cost, which `optimize` prints too."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from clew.decoding import load_toml
from clew.errors import ClewError
from clew.library.doses import DOSES, path_of
from clew.store.store import find_store
from clew.ui.cli.arguments import Html, Json, Positive, SpecName, Switch
from clew.ui.cli.output import Report, Table, echo, print_report, trial_progress
from clew.words import clip, counted, squeeze
from clew.workshop.calibrate import GROWTHS, MARGIN, CalibrationReport, DoseComparison
from clew.workshop.compare import ArmComparison
from clew.workshop.spec.schema import Split, load_spec
from clew.workshop.statistics import MEASURES, ArmDifference, ArmSummary, Comparison
from clew.workshop.trials.experiment import INTERRUPTED, ComparisonReport, Experiment
from clew.workshop.trials.forecast import POWER, Forecast

KINDS_LISTED = 20  # --json has them all
FEW_SOURCES = 10  # under which a reader is told why the intervals are wide
_HEADINGS = {"cost": "cached cost", "added": "Clew added"}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class TrialOptions:
    """The options of every command that runs trials.

    Args:
        model: The agent's model, instead of the spec's.
        upstream: The base URL where that model is served, instead of the spec's.
        set: Override a key of the spec, as `agent.window=4000`.
        parallel: How many trials run at once.
    """

    model: str | None = None
    upstream: str | None = None
    set: Annotated[list[str] | None, Parameter(negative="", json_list=False)] = None
    parallel: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=256))] = 1  # each trial is a process

    def experiment(self, spec: str, split: Split = "search") -> Experiment:
        named = {"agent.model": self.model, "agent.upstream": self.upstream}
        changes = dict(map(_change, self.set or ())) | {key: value for key, value in named.items() if value}
        return Experiment(find_store(), load_spec(spec, changes), split, self.parallel, trial_progress)


DEFAULT_OPTIONS = TrialOptions()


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
    options: TrialOptions = DEFAULT_OPTIONS,
    plan: Switch = False,
    html: Html = None,
    json: Json = False,
) -> int:
    """Compare memory policies in paired trials on a spec, and report the differences.

    Args:
        arms: The policies, separated by commas: `none`, `rag`, `ledger`, `ranked`, `gated`, `oracle`, a candidate's
            number or folder, a promoted harness, or the dotted path of your own policy.
        baseline: The arm that the others are measured against. By default `none`, or else the first.
        split: The tasks to use. Each use of the held-out ones is counted.
        kinds: Use only tasks of these kinds, separated by commas.
        repeats: How many times each arm tries each task.
        limit: Use only this many tasks, drawn at random. A larger limit later reuses their trials.
        plan: Run nothing; estimate the cost, and the smallest difference that would be detected.
    """
    experiment = options.experiment(spec, split)
    comparison = ArmComparison(experiment, _listed(arms), baseline, _listed(kinds), limit, repeats)
    if plan:
        print_report(forecast := comparison.forecast(), _arms_plan(forecast, comparison.names, options.parallel), json)
        return 0
    report = comparison.run()
    print_report(report, _comparison_report(report, experiment), json)
    _write_html(html, "comparison_file", report)
    return 130 if report.stopped == INTERRUPTED else int(not (report.scored or report.stopped))


def calibrate(
    spec: SpecName,
    /,
    *,
    margin: float = MARGIN,
    repeats: Annotated[int, Positive] = 4,
    limit: Annotated[int | None, Positive] = None,
    split: Split = "search",
    options: TrialOptions = DEFAULT_OPTIONS,
    plan: Switch = False,
    html: Html = None,
    json: Json = False,
) -> int:
    """Measure which dose of lessons suits a model.

    Args:
        margin: How much success a cheaper dose may lose against the best. 0.05 is five points.
        repeats: The most times that each dose tries each task. It stops sooner once the result is clear.
        limit: Use only this many tasks, drawn at random. A larger limit later reuses their trials.
        split: The tasks to use. Each use of the held-out ones is counted.
        plan: Run nothing; estimate the highest cost, and the smallest difference that would be detected.
    """
    experiment = options.experiment(spec, split)
    comparison = DoseComparison(experiment, margin, repeats, limit)
    if plan:
        note = f"\nThat is for every round, and it may stop sooner. {_left_out(comparison.left_out)}"
        print_report(forecast := comparison.forecast(), [*_arms_plan(forecast, DOSES, options.parallel), note], json)
        return 0
    report = comparison.run()
    print_report(report, _calibration_report(report, experiment), json)
    _write_html(html, "calibration_file", report)
    return 130 if report.trials.stopped == INTERRUPTED else 0


def plan_report(plan: Forecast, parallel: int, baseline: str, *assumptions: str) -> Report:
    yield f"{counted(plan.trials - plan.reused, 'trial')} to run, and {plan.reused:,} to reuse.\n"
    dollars = "" if plan.dollars is None else f", or ${plan.dollars:,.2f}"
    yield f"Cost    about {plan.tokens:,} tokens; cached cost {plan.cost:,}{dollars}"
    unit, size = next((one for one in (("hour", 3600), ("minute", 60)) if plan.seconds >= 2 * one[1]), ("second", 1))
    yield f"Time    about {counted(round(plan.seconds / size), unit)}, {parallel} at a time"
    for arm, effect in plan.detectable.items():
        least = (
            f"{100 * effect:.1f} points of success, {POWER:.0%} of the time" if effect else "nothing; too few sources"
        )
        yield f"Detects {arm} against {baseline}: {least}"
    if plan.over_budget:
        yield f"Budget  it would stop early, at {' or '.join(plan.over_budget)}"
    if assumptions := (*assumptions, *plan.assumptions):
        yield "\n- ".join(["\nThis assumes:", *assumptions])


def _listed(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def _change(text: str) -> tuple[str, object]:
    """Parse one `--set`. Its value is read as TOML if it can be, and otherwise as plain text."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ClewError(f"--set {text!r} must be KEY=VALUE, as in agent.window=4000")
    try:
        return key.strip(), load_toml(f"value = {value}".encode())["value"]
    except ValueError:
        return key.strip(), value


def _write_html(path: Path | None, template: str, report: object) -> None:
    if path:
        from clew.ui.viewer.render import write_file

        write_file(path, template, report=report)
        echo(f"Wrote {path}", stderr=True)


def _arms_plan(plan: Forecast, arms: Sequence[str], parallel: int) -> Report:
    yield f"{_tasks(plan.tasks, plan.sources)}, {counted(len(arms), 'arm')}:"
    yield from plan_report(plan, parallel, arms[0])
    if plan.pilot:
        yield f"\nFor a measured plan, first run --limit {plan.pilot} on the search split. Its trials are reused."


def _comparison_report(report: ComparisonReport, experiment: Experiment) -> Report:
    model, tasks = report.model and f" with {report.model}", _tasks(report.tasks, report.sources)
    repeats = f", {report.repeats} times each" if report.repeats > 1 else ""
    yield f"{'PARTIAL: ' * report.partial}{report.spec}{model}, {report.split} split: {tasks}{repeats}\n"
    if any(arm.trials for arm in report.comparison.arms):
        yield from (*_tables(report.comparison), *_notes(report.comparison))
    else:
        yield "No pair of trials has a score yet."
    yield from _trial_summary(report, experiment)


def _tables(comparison: Comparison) -> Report:
    arms = comparison.arms
    labels = [label for label in (*MEASURES, "dollars", "added") if any(getattr(a, label) is not None for a in arms)]
    rows = [[_name(a.name), a.tasks, *(_mean(a, label) for label in labels), sum(a.failures.values())] for a in arms]
    yield Table(("arm", "tasks", *(_HEADINGS.get(label, label) for label in labels), "failed"), rows)
    rows = [
        ["" if at else _name(arm.name), _HEADINGS.get(label, label), *_cells(label, difference)]
        for arm in arms
        for at, (label, difference) in enumerate(arm.differences.items())
    ]
    if rows:
        yield ""
        yield Table((f"against {_name(comparison.baseline)}", "in", "difference", "95% interval", "verdict"), rows)
    labels = [*(label for label in labels if label in ("evidence", "success")), "added"]
    rows = [
        ["" if at else _name(kind or "(none)"), _name(arm.name), arm.tasks, *_kind_figures(arm, labels)]
        for kind, of_kind in list(comparison.kinds.items())[:KINDS_LISTED]
        for at, arm in enumerate(of_kind)
    ]
    if rows:
        yield ""
        yield Table(("kind", "arm", "tasks", *labels, "gain in success", "verdict"), rows)


def _kind_figures(arm: ArmSummary, labels: list[str]) -> list[str]:
    return [*(_mean(arm, label) for label in labels), *_cells("success", arm.differences.get("success"))[1:]]


def _notes(comparison: Comparison) -> Report:
    arms = comparison.arms
    yield "\nFigures are means per task, and ~ marks an estimate. Differences in success and evidence are in points."
    if len(arms) > 2 or comparison.kinds:
        yield "Verdicts are corrected for the number of arms and kinds, so they are stricter than the intervals."
    if len(comparison.kinds) > KINDS_LISTED:
        yield f"{counted(len(comparison.kinds) - KINDS_LISTED, 'more kind')} can be seen with --json."
    gains = {arm.name: arm.differences["success"] for arm in arms if "success" in arm.differences}
    most = max(gains.values(), key=lambda gain: gain.sources, default=None)
    if most and most.sources < min(most.tasks, FEW_SOURCES):
        yield f"The tasks come from only {counted(most.sources, 'source')}; more sources help more than more tasks."
    if len(arms) > 1 and all(arm.tokens and arm.added == 0 for arm in arms):
        yield "Clew added nothing in any arm, as when every task fits the window. Try a smaller agent.window."
    for arm in arms:
        if arm.failures:
            yield f"{_name(arm.name)}: scored as 0: {', '.join(f'{n:,} {why}' for why, n in arm.failures.items())}."
        if arm.unscored or arm.unpaired:
            unscored = counted(arm.unscored, "trial")
            yield f"{_name(arm.name)}: left out: {unscored} without a score, and {arm.unpaired:,} without a partner."
    yield ""
    yield from (_conclusion(_name(name), _name(comparison.baseline), gain) for name, gain in gains.items())


def _conclusion(arm: str, baseline: str, gain: ArmDifference) -> str:
    if gain.low is None or gain.high is None:
        return f"{arm} and {baseline}: one source gives no interval, and so no verdict."
    if gain.verdict == "no detectable difference":
        ends = _cells("success", gain)[1]
        return f"{arm} and {baseline}: no detectable difference in success. It may be anything from {ends} points."
    near, far = sorted(100 * abs(end) for end in (gain.low, gain.high))
    return f"{arm} does {gain.verdict} than {baseline}, by {near:.1f} to {far:.1f} points of success."


def _calibration_report(report: CalibrationReport, experiment: Experiment) -> Report:
    trials, arms = report.trials, report.trials.comparison.arms
    sizes = f"{counted(len(report.lessons), 'lesson')}, {counted(trials.tasks, 'task')}"
    rounds = f"{trials.repeats} of {counted(report.most_repeats, 'round')}"
    model = trials.model + (f", in a window of {trials.window:,}" if trials.window else "")
    yield f"{'PARTIAL: ' * trials.partial}{trials.spec} with {model}: {sizes}, {rounds}\n"
    if any(arm.trials for arm in arms):
        headers = "dose", "success", "gain", "95% interval", "tokens", "overhead", "cached cost", "failed"
        yield Table(headers, [_dose_row(arm, arms[0]) for arm in arms])
        yield "\nFigures are means per task. Gain, in points, and overhead are against none. ~ marks an estimate."
    yield _left_out(report.left_out)
    if report.unchecked:
        yield f"Some runs behind {counted(report.unchecked, 'lesson')} are not on record here, and were not checked."
    if all(arm.success == 0 for arm in arms):
        yield "No task was solved under any dose. Read a few traces, to see whether the model or the spec is at fault."
    yield from _trial_summary(trials, experiment)
    within = f"within {100 * report.margin:g} points of the best"
    if report.dose:
        yield f"\n{trials.model} gets {report.dose}, the cheapest dose that is shown to be {within}."
        yield f"Written to {path_of(experiment.store)}"
    elif trials.partial:
        yield "Nothing was written."
    elif not report.delivered:
        yield "\nNothing was written: the model was sent no more under full than under none."
        yield "Check that agent.window has room for lessons beside the task, and that the agent sets no dose itself."
    else:
        yield f"\nThe trials cannot tell which is the cheapest dose {within}, so nothing was written."
        if needs := report.needs:
            yield f"If these results hold, it needs about {needs.trials:,} more trials, on {needs.tasks:,} more tasks."
            yield "More --repeats can stand in for some of those, if the model's answers vary by chance."
        else:
            yield f"If these results hold, it needs over {(GROWTHS[-1] - 1) * trials.planned:,} more trials."
            yield "The tasks share one source, or a dose lies so near the margin that you should try another --margin."


def _dose_row(arm: ArmSummary, none: ArmSummary) -> list[object]:
    gain, interval, _ = _cells("success", arm.differences.get("success"))
    extra = arm.differences.get("tokens")
    overhead = f"{extra.mean:+,.0f} ({extra.mean / none.tokens:+.0%})" if extra and none.tokens else ""
    cost = _mean(arm, "cost") + (f" (${arm.dollars:.5f})" if arm.dollars else "")
    return [
        arm.name,
        _mean(arm, "success"),
        gain,
        interval,
        _mean(arm, "tokens"),
        overhead,
        cost,
        sum(arm.failures.values()),
    ]


def _trial_summary(report: ComparisonReport, experiment: Experiment) -> Report:
    yield f"\n{report.scored:,} of {counted(report.planned, 'trial')} scored, {report.reused:,} of them reused."
    if experiment.uses:
        yield str(experiment.uses)
    yield f"Raw traces: {report.traces}\nThis report: {report.file}"
    if report.problem:
        yield f"A trial has no score: {report.problem}"
    if report.partial:
        yield f"\nThis report is partial: {report.stopped or 'some trials have no score'}."
        how = "Run" if report.stopped in ("", INTERRUPTED) else "Raise the spec's [budget], or use --set, and run"
        yield f"{how} the same command again to continue. No scored trial is run twice."


def _cells(label: str, difference: ArmDifference | None) -> tuple[str, str, str]:
    """Return a difference's mean, interval and verdict."""
    if difference is None:
        return "", "", ""
    values = difference.mean, difference.low, difference.high
    mean, low, high = ("" if value is None else _amount(label, value, "+").rstrip("%") for value in values)
    return mean, f"{low} to {high}" if low else "none", difference.verdict


def _mean(arm: ArmSummary, label: str) -> str:
    if (value := getattr(arm, label)) is None:
        return "-"
    is_estimate = label in ("cost", "dollars", "added") or (label == "tokens" and arm.estimated)
    return ("~" if is_estimate and value else "") + _amount(label, value)


def _amount(label: str, value: float, sign: str = "") -> str:
    if label == "dollars":
        return f"{value:{sign},.{2 if abs(value) >= 1 else 5}f}"
    return f"{value:{sign}.1%}" if label in ("success", "evidence") else f"{value:{sign},.0f}"


def _name(name: str) -> str:
    return clip(squeeze(name), 24)


def _tasks(tasks: int, sources: int) -> str:
    return counted(tasks, "task") + (f" from {counted(sources, 'source')}" if sources < tasks else "")


def _left_out(tasks: Sequence[str]) -> str:
    return f"Left out: {counted(len(tasks), 'task')} that the lessons came from."
