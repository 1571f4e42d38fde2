import json
import sys
from pathlib import Path

import pytest
from histories import TASK, agent, user, work
from transcript_samples import SAMPLES

EXAMPLE = Path(__file__).parents[3] / "examples/long-run.json"


@pytest.fixture
def file(tmp_path):
    def write(*rows):
        (tmp_path / "runs.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return tmp_path / "runs.jsonl"

    return write


def test_the_example_is_reported_with_cuts_reasons_and_the_bill_and_leaves_no_store(clew, home):
    status, report, _ = clew("replay", EXAMPLE, "--ledger")
    assert status == 0
    assert all(part in report for part in ("Cuts (", "a standing ask", "Cost with caching", "## What was asked"))
    assert not home.exists()


def test_a_long_run_costs_less_than_its_whole_history(clew, file):
    result = json.loads(clew("replay", file([*TASK, *work(100)]), "--window", 3000, "--json")[1])
    assert result["requests"] == 101
    assert result["cost"] < 0.6


def test_a_run_that_fits_costs_the_same_and_is_kept_on_request(clew, file):
    result = json.loads(clew("replay", file([*TASK, *work(3), agent("Done.")]), "--keep", "--json")[1])
    assert (result["cost"], result["runs"][0]["cuts"]) == (1, [])
    assert "Done." in clew("show", f"{result['runs'][0]['run']}:9")[1]


def test_one_bad_run_is_named_and_the_rest_are_replayed(clew, file):
    path = file({"id": "huge", "messages": [user("word " * 9000)]}, *({"id": id, "messages": TASK} for id in "ab"))
    status, report, errors = clew("replay", path)
    assert (status, "2 runs" in report, "run huge: the task alone" in errors) == (1, True, True)
    assert clew("replay", path, "--run", "a")[0] == 0


def test_a_policy_is_found_by_dotted_path_beside_the_user(clew, file, tmp_path, monkeypatch):
    (tmp_path / "my_policy.py").write_text("class Mine:\n    def rank(self, scene):\n        return []\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    result = json.loads(clew("replay", file([*TASK, *work(50)]), "--policy", "my_policy.Mine", "--json")[1])
    assert result["runs"][0]["cuts"][0]["policy"] == "Mine"


@pytest.mark.parametrize("format", SAMPLES)
def test_every_format_is_replayed(clew, file, format):
    result = json.loads(clew("replay", file(*SAMPLES[format]), "--json")[1])
    assert (result["steps"], result["requests"]) == (4, 2)


def test_a_kept_replay_gives_the_same_figures_whatever_the_store_holds(clew, file):
    path = file([*TASK, *work(40)])
    clew("replay", path, "--keep")
    fresh, kept = (json.loads(clew("replay", path, "--window", 2000, "--json", *keep)[1]) for keep in ([], ["--keep"]))
    assert kept["cost"] == fresh["cost"]
