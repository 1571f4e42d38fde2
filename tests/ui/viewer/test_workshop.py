import re
from pathlib import Path

import pytest
from taught import teach

from clew.library.doses import Calibration, Measured, keep, wordings
from clew.library.harness import DEFAULT
from clew.store.store import find_store
from clew.workshop.candidates import SCORES, Scores, write_harness
from clew.workshop.trials.trial import save_file

AGENT = """
def answer(task, trial):
    view = trial.run().compose([{"role": "user", "content": task.prompt}])
    return "yes" if "Say yes" in str(view) else "no"
"""


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "agent.py").write_text(AGENT)
    (tmp_path / "search.jsonl").write_text('{"prompt": "Is it tall?", "answer": "yes"}\n')
    (tmp_path / "held.jsonl").write_text('{"prompt": "Was the bridge open?", "answer": "no"}\n')
    (file := tmp_path / "spec.toml").write_text(
        'name = "asks"\n[tasks]\nsearch = "search.jsonl"\nheld_out = "held.jsonl"\n'
        '[agent]\ncallable = "agent:answer"\nmodel = "m"\n[oracle]\nmatch = "exact"\n'
    )
    return file


@pytest.mark.parametrize(
    ("command", "page", "said"),
    [(["compare"], "comparison", "too few sources"), (["calibrate", "--repeats", 1], "calibration", "cannot tell")],
)
def test_a_report_is_the_same_in_the_viewer_and_in_its_file(ui, clew, spec, home, tmp_path, command, page, said):
    teach(home, "yes", "asked anything", "Say yes.")
    file = tmp_path / "report.html"
    assert not clew(*command, spec, "--parallel", 2, "--html", file)[0]
    served = ui.get(re.search(rf'href="\./({page}\?id=\w+)"', ui.get("workshop").text)[1]).text
    report = served[served.index("<h1>") : served.index("</main>")].strip()
    assert said in report and report in file.read_text(encoding="utf-8")
    assert str(tmp_path) not in file.read_text(encoding="utf-8")


def test_the_frontier_holds_the_candidates_that_no_other_beats(ui, home):
    scores = {"000": (0.5, 100), "001": (0.7, 200), "002": (0.6, 300)}
    for name, (quality, cost) in scores.items():
        write_harness(folder := Path(home, "workshop/asks/search/candidates", name), DEFAULT)
        save_file(folder / SCORES, Scores("scored", "same", quality, cost))
    assert "asks3" in ui.words("workshop")
    assert re.findall(r"(\d+) on the frontier", ui.words("candidates", spec="asks")) == ["000", "001"]


def test_a_models_dose_is_shown_with_its_interval_and_when_it_goes_stale(ui, memory, home):
    teach(home, "yes", "asked anything", "Say yes.")
    measured = {"none": Measured(0.4, tokens=100), "full": Measured(0.56, 0.16, 0.1, 0.22, 150)}
    lessons = wordings(memory.lessons())
    keep(find_store(), Calibration(model="m", spec="s", dose="full", lessons=lessons, measured=measured))
    assert re.search(r"m gets full .* \+16\.0\+10\.0 to \+22\.0 .*150 \+50%", ui.words("doses"))
    teach(home, "no", "asked twice", "Say no.")
    assert re.search(r"m gets none .* stale 50% of the lessons", ui.words("doses"))
