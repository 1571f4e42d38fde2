"""Candidates' folders, the frontier and the finalist."""

import pytest

from clew.errors import ClewError
from clew.library.harness import Harness, Prompts, WindowSettings
from clew.workshop.candidates import SCORES, Scores, finalist, frontier, read_candidates, read_harness, write_harness
from clew.workshop.spec.schema import Spec
from clew.workshop.trials.trial import save_file

SPEC = Spec("s")


@pytest.fixture
def scored(tmp_path):
    def write(*points):
        """The first is the start."""
        for number, (quality, cost, *basis) in enumerate(points):
            write_harness(tmp_path / str(number), Harness(code="#" * number))
            save_file(tmp_path / str(number) / SCORES, Scores("scored", *basis or "b", quality, cost))
        return read_candidates(tmp_path)

    return write


def test_the_frontier_has_those_that_no_other_beats_on_the_same_tasks(scored):
    candidates = scored((0.5, 100), (0.6, 100), (0.6, 100), (0.4, 50), (0.55, 150), (0.9, 400), (1.0, 1, "other tasks"))
    assert [one.name for one in frontier(candidates, "b")] == ["3", "1", "5"]


@pytest.mark.parametrize(
    ("others", "chosen"),
    [
        ([(0.6, 100), (0.7, 200)], "1"),  # ten more points do not pay for twice the cost
        ([(0.6, 100), (0.9, 200)], "2"),
        ([(0.49, 80), (0.3, 5)], "1"),  # a saving may cost a little quality, and not much
        ([(0.6, 200), (0.5, 100)], None),
    ],
)
def test_the_finalist_does_not_buy_quality_with_cost(scored, others, chosen):
    assert getattr(finalist(scored((0.5, 100), *others), SPEC), "name", None) == chosen


def test_a_folder_keeps_a_harness_and_a_partial_one_builds_on_the_start(tmp_path):
    start = Harness("gated", WindowSettings(half_life=9), Prompts(ledger='Say "é"\r\n'), "policy = 1\n")
    write_harness(tmp_path, start)
    assert read_harness(tmp_path) == start
    (tmp_path / "harness.toml").write_text("[settings]\r\nprose_share = 1\r\n", encoding="utf-16")
    assert read_harness(tmp_path, start).settings == WindowSettings(half_life=9, prose_share=1)


@pytest.mark.parametrize("text", ["policy = 'os:system'", "code = 'x'", "[settings]\nledger_share = 2", "a = ["])
def test_a_bad_harness_is_refused_in_a_line(tmp_path, text):
    (tmp_path / "harness.toml").write_text(text)
    with pytest.raises(ClewError, match=r"^harness.toml: [^\n]+$"):
        read_harness(tmp_path)
