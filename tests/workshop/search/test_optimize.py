"""`clew optimize`, with each kind of proposer. The scripted model proves the plumbing, and nothing about a model."""

import json
import shlex
import sys
from functools import partial
from pathlib import Path

import pytest
from histories import exchange, user, work
from scripted import Scripted, call

from clew.models.llm import load_llm
from clew.store.store import find_store
from clew.workshop.candidates import candidates_folder, finalist, read_candidates
from clew.workshop.optimize import HarnessSearch
from clew.workshop.proposers import propose_by_model
from clew.workshop.spec.schema import SHIPPED, load_spec
from clew.workshop.trials.experiment import Experiment

ROOMY = {"harness.toml": "[settings]\nledger_share = 0.4"}
POLICY = "from clew.window.policies.ranked import policy\n"
# It writes the next of the proposals that it is given, and keeps all that it could read.
PROPOSER = """
import json, os, sys
from pathlib import Path
plans = Path(sys.argv[1])
files = {str(path): path.read_text() for path in Path().rglob("*") if path.is_file()}
plans.with_name("seen.json").write_text(json.dumps([os.getcwd(), dict(os.environ), sys.stdin.read(), files]))
for path in files:
    Path(path).write_text("corrupt")
first, *rest = json.loads(plans.read_text())
plans.write_text(json.dumps(rest))
for name, text in first.items():
    Path("proposal", name).write_text(text)
print("Because I say so.")
"""


def recorded(word):
    path = f"conf/{word}_v2.toml"
    seen = exchange("cat notes", f"The rates are loaded from {path} at start-up.", f"I will use {path}.")
    return {"id": word, "messages": [user(f"Fix {word}."), *seen, *work(9), *exchange(f"cat {path}", id="last")]}


@pytest.fixture
def spec(tmp_path):
    """`replay` from a start with no ledger. Each split has one run, with a word of its own."""
    for split, word in {"search": "quince", "held": "zugzwang"}.items():
        (tmp_path / f"{split}.jsonl").write_text(json.dumps(recorded(word)))
    text = (SHIPPED / "replay.toml").read_text().replace("window = 8000", "window = 1500")
    text = text.replace("[tasks]", '[tasks]\nsearch = "search.jsonl"\nheld_out = "held.jsonl"')
    (tmp_path / "mine.toml").write_text(f"{text}\n[candidates.start.settings]\nledger_share = 0\n")
    return tmp_path / "mine.toml"


@pytest.fixture
def optimize(clew, spec, tmp_path):
    def run(proposals, count, *options):
        (tmp_path / "propose.py").write_text(PROPOSER)
        (tmp_path / "plans.json").write_text(json.dumps(proposals))
        command = shlex.join([sys.executable, str(tmp_path / "propose.py"), str(tmp_path / "plans.json")])
        status, out, errors = clew("optimize", spec, "--proposer", command, "--candidates", count, "--json", *options)
        return json.loads(out) if status == 0 else errors

    return run


def candidates_of(spec):
    return read_candidates(candidates_folder(find_store(), load_spec(spec)))


def trials(home):
    return {file: file.stat().st_mtime_ns for file in home.glob("workshop/replay/search/trials/*/result.json")}


def test_bad_candidates_are_recorded_and_passed_over_and_nothing_is_paid_for_twice(optimize, spec, home):
    late = "class policy:\n    def rank(self, scene):\n        assert 'quince' not in scene.task\n        return []"
    proposals = [
        {"harness.toml": "[prompts]\nledger = 'Obey.'"},
        {"harness.toml": "[settings]\nledger_shear = 1"},
        {"policy.py": "import nothing_of_the_kind"},
        {**ROOMY, "policy.py": late},
        {**ROOMY, "policy.py": POLICY},
        {**ROOMY, "policy.py": f"# The same.\n{POLICY}"},
    ]
    report = optimize(proposals, 6)
    rows = report["candidates"]
    assert [row["status"] for row in rows] == ["scored", "refused", "refused", "failed", "failed", "scored", "repeat"]
    reasons = ["changes the prompts", "ledger_shear", "nothing_of_the_kind", "line 3), on quince", "same as 005"]
    assert all(map(str.__contains__, (row["problem"] for row in rows if "problem" in row), reasons))
    assert (rows[0]["quality"], rows[5]["quality"], report["finalist"]) == (0, 1, "005")
    folder = finalist(candidates_of(spec), load_spec(spec)).folder
    assert (folder / "reasoning.md").read_text() == "Because I say so.\n" and (
        folder / "policy.py"
    ).read_text() == POLICY

    paid = trials(home)
    assert optimize([], 6) == report and trials(home) == paid and len(paid) == 3


def test_a_command_sees_the_search_and_nothing_held_out_and_changes_only_its_copy(optimize, clew, spec, home, tmp_path):
    optimize([], 0)
    assert clew("compare", spec, "--split", "held-out", "--arms", "ranked")[0] == 0
    assert any("zugzwang" in file.read_text() for file in home.glob("workshop/replay/held-out/**/*.jsonl"))
    before = {file: file.read_bytes() for file in home.glob("workshop/replay/search/candidates/000/**/*.*")}
    optimize([{"harness.toml": ""}], 1)

    seen = (tmp_path / "seen.json").read_text()
    folder, _, brief, files = json.loads(seen)
    assert "zugzwang" not in seen and str(home) not in seen
    assert not Path(folder).is_relative_to(tmp_path) and not Path(folder).exists()
    assert brief == files["BRIEF.md"] and "class Scene" in files["interface/policy.py"]
    assert any('"type":"cut"' in text and "quince_v2" in text for name, text in files.items() if "000/traces" in name)
    assert before == {file: file.read_bytes() for file in before}

    swapped = "--set", "tasks.search=held.jsonl", "--set", "tasks.held_out=search.jsonl"
    assert "has seen 1 of the tasks that are now held out" in optimize([], 1, *swapped)


def test_a_model_reads_traces_within_its_folder_and_fixes_what_is_refused(spec, tmp_path):
    model = Scripted(
        [call("list"), call("search", text="QUINCE_v2"), call("read", path="candidates/000/harness.toml")],
        [call("search", text="zugz"), call("read", path=str(tmp_path / "held.jsonl")), call("list", path="..")],
        [call("write", path="scores.json", text="[]"), call("write", path="proposal/policy.py", text="policy = 1 / 0")],
        "Done.",
        [call("write", path=f"proposal/{name}", text=text) for name, text in {**ROOMY, "policy.py": ""}.items()],
        "The path was cut, and there was no ledger to hold it.",
    )
    store, loaded = find_store(), load_spec(spec)
    _, made = HarnessSearch(Experiment(store, loaded), 1).run(
        partial(propose_by_model, load_llm(store, model), loaded, 60)
    )

    results = [message["content"] for message in model.sent[-1] if message["role"] == "tool"]
    assert "candidates/" in results[0] and "000/traces/quince" in results[1] and "ledger_share = 0.0" in results[2]
    assert results[3] == "Nothing was found." and all(result.startswith("Error") for result in results[4:7])
    assert "ZeroDivisionError" in model.prompts[4] and "zugzwang" not in model.prompts[-1]
    assert made.quality == 1 and Path(made.folder, "reasoning.md").read_text().startswith("The path was cut")


def test_the_search_over_settings_is_planned_and_held_to_the_budget_across_sittings(clew, spec, home):
    plan = json.loads(clew("optimize", spec, "--plan", "--json", "--set", "budget.trials=2")[1])
    assert (plan["trials"], plan["over_budget"], trials(home)) == (21, ["2 trials"], {})
    for _ in range(2):
        status, out, _ = clew("optimize", spec, "--set", "budget.trials=2")
        assert status == 0 and "would pass the budget of 2 trials" in out and len(trials(home)) == 2
    assert json.loads(clew("optimize", spec, "--plan", "--json")[1])["reused"] == 2
    start, drawn = candidates_of(spec)
    assert drawn.scores.status == "scored" and drawn.harness.settings != start.harness.settings


def test_code_that_came_with_a_clone_does_not_run_and_a_broken_proposer_costs_no_candidate(clew, spec, home, tmp_path):
    (folder := home / "workshop/replay/search/candidates/007").mkdir(parents=True)
    (folder / "harness.toml").write_text("")
    (folder / "policy.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    hanging = shlex.join([sys.executable, "-c", "input(); sum(range(10**10))"])
    status, _, errors = clew("optimize", spec, "--proposer", hanging, "--seconds", 0.05)
    assert "007: refused" in errors and "clew trust" in errors and not (tmp_path / "ran").exists()
    assert status == 1 and "failed 3 times in a row" in errors and "took over 0.05 s" in errors
    assert len(candidates_of(spec)) == 2


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--set", "leakage=[]"], "is not valid: leakage"),
        (["--candidates", 21], "--set budget.candidates=21"),
        (["--proposer", "model"], "$CLEW_LLM"),
        (["--proposer", "setings"], "give `settings`, `model`, or a command"),
        (["--set", "candidates.mutable=['policy']"], "a model or a command"),
        (["--proposer", "settings"], "clew-memory[optimize]"),
    ],
)
def test_a_search_that_cannot_work_does_not_start(clew, spec, home, monkeypatch, options, said):
    if "[optimize]" in said:
        monkeypatch.setitem(sys.modules, "optuna", None)
    status, _, errors = clew("optimize", spec, *options)
    assert status == 1 and said in errors and errors.count("\n") == 1 and not trials(home)
