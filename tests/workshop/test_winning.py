"""The rule of promotion, on the ends of intervals."""

import pytest

from clew.workshop.promote import rule
from clew.workshop.statistics import Difference, Summary


def ground(success, cost, *, dollars=None, **fields):
    ends = {"success": success, "cost": cost} | ({"dollars": dollars} if dollars else {})
    differences = {name: Difference(0, *pair, "no detectable difference", 50, 50) for name, pair in ends.items()}
    challenger = Summary(name="new", tasks=50, trials=50, differences=differences, **fields)
    return rule(challenger, Summary(name="old", tasks=50, trials=50, cost=1000, dollars=1), 0.02).ground


@pytest.mark.parametrize(
    ("success", "cost", "expected"),
    [
        ((0.01, 0.2), (10, 90), "better"),
        ((0, 0.4), (-10, 10), "unproven"),
        ((-0.01, 0.03), (-300, -60), "cheaper"),
        ((-0.03, 0.03), (-300, -200), "unproven"),
        ((-0.01, 0.03), (-300, -40), "unproven"),
        ((-0.3, -0.1), (-900, -800), "worse"),
        ((None, None), (None, None), "unproven"),
    ],
)
def test_only_a_sure_gain_or_a_sure_saving_at_little_loss_wins(success, cost, expected):
    assert ground(success, cost) == expected


def test_a_cheaper_input_does_not_win_if_the_bill_is_no_smaller():
    assert ground((-0.01, 0.03), (-300, -200), dollars=(-0.1, 0.2)) == "unproven"


def test_code_that_failed_once_never_wins():
    assert ground((0.3, 0.5), (-10, 10), failures={"candidate failed": 1}) == "failed"
