"""Printing a comparison."""

from collections.abc import Iterator, Sequence

from clew.cli.output import console, printable, table
from clew.words import clip, counted, squeeze
from clew.workshop.comparison import MEASURES, Comparison, Difference, Summary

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


def _mean(arm: Summary, label: str) -> str:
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
