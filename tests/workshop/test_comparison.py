"""Comparing results, and a quick form of benchmarks/intervals.py."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec import structs

from clew.errors import ClewError
from clew.workshop.spec.schema import AgentSpec, Spec
from clew.workshop.statistics import compare_results
from clew.workshop.trials.trial import Bill, TrialResult

simulation = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "intervals.py")))


def trials(arm, scores, **fields):
    fields = {"kind": "", "repeat": 0, "status": "ok"} | fields
    return [
        TrialResult(
            **{"task": f"{fields['kind']}{i}", "cluster": f"{fields['kind']}{i}"} | fields, arm=arm, score=score
        )
        for i, score in enumerate(scores)
    ]


def gain(results, arm="new"):
    return compare_results(results, "old").arm(arm).differences["success"]


def test_more_success_is_better_and_more_tokens_are_worse():
    old = trials("old", [0] * 20, bill=Bill(tokens_in=900, tokens_out=100, cost=500), evidence=False)
    new = trials("new", [1] * 20, bill=Bill(tokens_in=1900, tokens_out=100, cost=200, estimated=1), evidence=True)
    before, after = compare_results(new + old, "old", Spec("s", agent=AgentSpec(dollars_in=2, dollars_out=10))).arms

    assert (before.name, before.estimated, before.differences, after.estimated) == ("old", False, {}, True)
    assert {label: (each.mean, each.verdict) for label, each in after.differences.items()} == {
        "success": (1, "better"),
        "evidence": (1, "better"),
        "tokens": (1000, "worse"),
        "cost": (-300, "better"),
        "dollars": (pytest.approx(-0.0006), "better"),
    }
    assert after.differences["success"].high == 1


@pytest.mark.parametrize("score", [1, 0.7])
def test_ten_ties_do_not_prove_two_arms_the_same(score):
    results = [each for arm in ("old", "new") for each in trials(arm, [score] * 10, bill=Bill(tokens_in=100))]
    found = compare_results(results, "old").arm("new").differences
    assert found["success"].verdict == "no detectable difference"
    assert found["success"].low < -0.25 and found["success"].high > 0.25 and found["tokens"].high > 25


def test_small_steady_gains_in_a_graded_score_are_found():
    assert gain(trials("old", [0.5] * 20) + trials("new", [0.51, 0.52] * 10)).verdict == "better"


def test_one_source_gives_no_verdict():
    found = gain(trials("old", [0] * 50, cluster="one") + trials("new", [1] * 50, cluster="one"))
    assert (found.mean, found.low, found.high, found.verdict) == (1, None, None, "too few sources")


def test_repeats_are_averaged_within_a_task_and_are_not_more_tasks():
    once = trials("old", [0, 0, 1]) + trials("new", [1, 1, 1])
    again = [structs.replace(each, repeat=n) for each in once if each.task == "0" for n in range(1, 30)]
    assert gain(once + again) == gain(once)
    assert compare_results(once + again, "old").arm("old").success == pytest.approx(1 / 3)


def test_trials_without_a_score_are_left_out_with_their_partners_and_failures_are_not():
    old = trials("old", [1, None, 0, 1])
    new = trials("new", [None, 1, 0], status="timed out")
    before, after = compare_results(old + new, "old").arms
    assert (before.tasks, before.success, before.unscored, before.unpaired) == (1, 0, 1, 2)
    assert (after.tasks, after.success, after.unscored, after.unpaired) == (1, 0, 1, 1)
    assert after.failures == {"timed out": 1} and after.differences["success"].tasks == 1


def test_a_narrow_win_does_not_count_among_many_arms_unless_they_all_win():
    old, new = trials("old", [0] * 30), trials("new", [1] * 7 + [0] * 23)

    def among(scores):
        return gain(old + new + [each for arm in "abcde" for each in trials(arm, scores)])

    assert gain(old + new).verdict == among([1] * 30).verdict == "better"
    assert among([0] * 30) == structs.replace(gain(old + new), verdict="no detectable difference")


def test_each_kind_is_compared_by_itself():
    far = trials("old", [0] * 12, kind="far") + trials("new", [1] * 12, kind="far")
    near = trials("old", [1] * 12, kind="near") + trials("new", [1] * 12, kind="near")
    kinds = compare_results(far + near, "old").kinds
    verdicts = {kind: arms[1].differences["success"].verdict for kind, arms in kinds.items()}
    assert verdicts == {"far": "better", "near": "no detectable difference"}
    assert not compare_results(far, "old").kinds


def test_a_baseline_that_has_not_run_yet_gives_no_differences():
    assert [(arm.name, arm.differences) for arm in compare_results(trials("new", [1]), "old").arms] == [
        ("old", {}),
        ("new", {}),
    ]
    assert compare_results([], "old").arms == []


def test_a_trial_that_is_given_twice_is_refused():
    with pytest.raises(ClewError, match="same arm, task and repeat"):
        compare_results(trials("old", [1]) * 2, "old")


def test_in_simulation_intervals_cover_equal_arms_are_not_told_apart_and_real_gains_are():
    cases = {
        "equal, varying by source": "equal, skewed by source",
        "rare disagreement": "30% more, skewed by source",
        "a tenth of sources gain all": "a tenth of tasks double",
    }
    pairs = [((a, simulation.SCORES[a]), (b, simulation.TOKENS[b])) for a, b in cases.items()]
    dice = np.random.default_rng(0)
    found = simulation.measure(dice, ["10 tasks", "4 sources of 10", "1 source of 30, 6 of 3"], pairs, 200)
    cells = found["success"] + found["tokens"]
    assert min(cell.covered for cell in cells) >= 0.93
    assert max(cell.apart for cell in cells if not cell.truth) <= 0.07

    real = [(("gain", simulation.SCORES["40% to 60%"]), ("more", simulation.TOKENS["30% more"]))]
    found = simulation.measure(dice, ["68 tasks"], real, 200)
    assert found["success"][0].apart > 0.65 and found["tokens"][0].apart > 0.9


def test_the_effect_that_a_plan_names_is_found_about_four_times_in_five():
    _, power = simulation.planned_power(np.random.default_rng(0), [1] * 40, [], 400)
    assert 0.68 < power < 0.9
