"""The rule by which a challenger takes the incumbent's place."""

from typing import Literal

from msgspec import Struct

from clew.workshop.comparison import Summary

SAVING = 0.05  # of the incumbent's cost; the cost is an estimate, and a smaller saving is within its error
Ground = Literal["better", "cheaper", "incomplete", "failed", "worse", "unproven", "incumbent"]


class Ruling(Struct, frozen=True):
    ground: Ground
    reason: str

    @property
    def wins(self) -> bool:
        return self.ground in ("better", "cheaper")


def rule(challenger: Summary, incumbent: Summary, margin: float) -> Ruling:
    """For a complete comparison. It reads the ends of the 95% intervals, and never a mean alone."""
    if failed := challenger.failures.get("candidate failed"):
        return Ruling("failed", f"its code failed in {failed} of {challenger.trials} trials")
    success = challenger.differences["success"]
    if success.low is None or success.high is None:
        return Ruling("unproven", "the held-out tasks all have one source, which gives no interval")
    if success.low > 0:
        return Ruling("better", f"it is better, by {_points(success.low)} or more")
    saving = _least_saving(challenger, incumbent)
    if saving >= SAVING and success.low >= -margin:
        loss = _points(-success.low)
        return Ruling("cheaper", f"it is cheaper, by {saving:.0%} or more, and worse by {loss} at most")
    if success.high < 0:
        return Ruling("worse", f"it is worse, by {_points(-success.high)} or more")
    if saving >= SAVING:
        loss, allowed = _points(-success.low), _points(margin)
        return Ruling("unproven", f"it is cheaper, but may be worse by {loss}, and the margin is {allowed}")
    ends = f"from {_points(-success.low)} worse to {_points(success.high)} better"
    return Ruling("unproven", f"it is not clearly cheaper, and on these tasks may be anything {ends}")


def _least_saving(challenger: Summary, incumbent: Summary) -> float:
    """As a share. Dollars count the replies too, so they decide where the spec has prices."""
    measure = "dollars" if "dollars" in challenger.differences else "cost"
    difference, whole = challenger.differences.get(measure), getattr(incumbent, measure)
    return -difference.high / whole if difference and difference.high is not None and whole else 0.0


def _points(share: float) -> str:
    return f"{abs(100 * share):.1f} points"
