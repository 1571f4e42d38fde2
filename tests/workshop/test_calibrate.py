"""The rule that chooses a dose, and a quick form of benchmarks/calibration.py."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from clew.library.doses import DOSES
from clew.workshop.calibrate import choose_dose, growth_needed
from clew.workshop.trials.trial import TrialResult

simulation = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "calibration.py")))


def round_of(tasks, *solved, source=""):
    """Each dose solves that many of the first tasks."""
    return [
        TrialResult(
            task=str(n), cluster=source or str(n), kind="", arm=dose, repeat=0, status="ok", score=float(n < own)
        )
        for dose, own in zip(DOSES, solved, strict=True)
        for n in range(tasks)
    ]


@pytest.mark.parametrize(("percents", "right"), simulation.MODELS.items())
def test_a_simulated_model_mostly_gets_its_dose_and_no_other(percents, right):
    written, _ = simulation.shares(percents, "task", experiments=15)
    assert written[right] >= 0.7 and not any(written[dose] for dose in DOSES if dose != right)


def test_a_cheaper_dose_just_past_the_margin_is_seldom_written():
    assert simulation.shares((81, 87, 87), "round", experiments=15)[0]["none"] < 0.1


def test_a_dose_that_loses_less_than_the_margin_is_taken_though_it_is_surely_worse():
    assert choose_dose(round_of(1000, 780, 800, 800), 0.05, rounds=1) == "none"
    assert choose_dose(round_of(1000, 780, 800, 800), 0.01, rounds=1) == "curated"


def test_doubt_about_a_cheaper_dose_does_not_buy_a_dearer_one():
    assert choose_dose(round_of(200, 152, 160, 160), 0.05, rounds=1) is None


def test_an_early_round_asks_for_more_than_the_last():
    results = round_of(200, 146, 160, 160)
    assert choose_dose(results, 0.05, rounds=1) == "curated" and choose_dose(results, 0.05, rounds=2) is None


def test_the_tasks_that_are_said_to_be_needed_do_tell():
    assert choose_dose(round_of(20, 15, 15, 15), 0.05, rounds=1) is None
    growth = growth_needed(round_of(20, 15, 15, 15), 0.05)
    assert growth <= 5 and choose_dose(round_of(20 * growth, *[15 * growth] * 3), 0.05, rounds=1) == "none"


def test_one_source_never_tells():
    assert choose_dose(round_of(200, 0, 0, 200, source="one"), 0.05, rounds=1) is None
