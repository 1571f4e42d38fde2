"""Printing a calibration."""

from collections.abc import Iterator
from pathlib import Path

from clew.cli.output import console, printable, table
from clew.cli.workshop import how_to_go_on
from clew.words import counted
from clew.workshop.calibrating.choosing import GROWTHS
from clew.workshop.calibrating.reports import CalibrationReport
from clew.workshop.comparison import Summary
from clew.workshop.held_out import Tally

_HEADINGS = "success", "gain", "95% interval", "tokens", "overhead", "cached cost", "failed"


def print_calibration(report: CalibrationReport, doses: Path, tally: Tally | None) -> None:
    trials, arms = report.trials, report.trials.comparison.arms
    sizes = f"{counted(len(report.lessons), 'lesson')}, {counted(trials.tasks, 'task')}"
    rounds = f"{trials.repeats} of {counted(report.most_repeats, 'round')}"
    model = trials.model + (f", in a window of {trials.window:,}" if trials.window else "")
    print(printable(f"{'PARTIAL: ' * trials.partial}{trials.spec} with {model}: {sizes}, {rounds}\n"))
    if any(arm.trials for arm in arms):
        console().print(table([_row(arm, arms[0]) for arm in arms], "dose", *_HEADINGS, right=_HEADINGS))
        print("\nFigures are means for a task. Gain, in points, and overhead are against none. ~ marks an estimate.")
    for line in (*_notes(report), *([str(tally)] if tally else []), "", *_conclusion(report, doses)):
        print(printable(line))


def _row(arm: Summary, none: Summary) -> list[str]:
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


def _notes(report: CalibrationReport) -> Iterator[str]:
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


def _conclusion(report: CalibrationReport, doses: Path) -> Iterator[str]:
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
