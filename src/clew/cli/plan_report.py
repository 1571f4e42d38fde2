"""Printing what `--plan` has worked out."""

from collections.abc import Iterable, Sequence

from clew.cli.output import printable
from clew.words import counted
from clew.workshop.planning import Plan
from clew.workshop.power import POWER


def print_plan(plan: Plan, arms: Sequence[str], parallel: int) -> None:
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


def print_search_plan(plan: Plan, proposer: str, parallel: int) -> None:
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


def _trials(plan: Plan) -> str:
    return f"{counted(plan.trials - plan.reused, 'trial')} to run, and {plan.reused:,} to reuse"


def _print_figures(plan: Plan, parallel: int, detected: Iterable[str], assumptions: Sequence[str]) -> None:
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
