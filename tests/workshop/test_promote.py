"""`clew promote`, on real trials of an agent whose score follows from its harness."""

import json
import shutil
from pathlib import Path

import pytest

from clew.library.harness import Harness, WindowSettings, grant, is_trusted
from clew.store.store import find_store
from clew.window.policy import load_policy
from clew.workshop.candidates import SCORES, Scores, candidates_folder, write_harness
from clew.workshop.compare import find_arm
from clew.workshop.promote import rule_on
from clew.workshop.spec.schema import load_spec
from clew.workshop.spec.tasks import load_tasks
from clew.workshop.statistics import ArmDifference, ArmSummary
from clew.workshop.trials.experiment import Experiment
from clew.workshop.trials.trial import RESULT, Arm, ShownTasks, save_file

CODE = "class policy:\n    def rank(self, scene):\n        return []\n"
GOOD = Harness(settings=WindowSettings(half_life=200.0), code=CODE)
LUCKY = Harness(settings=WindowSettings(half_life=7.0))
SPEC = """
name = "ports"
unit = "One question, answered exactly."
fixed = ["the agent"]
leakage = ["None: each split has its own file."]
tasks = { search = "search.jsonl", held_out = "held.jsonl" }
agent = { callable = "ports_agent:act", model = "scripted" }
oracle = { match = "exact" }
candidates = { mutable = ["settings", "policy"] }
budget = { trials = 100, held_out_uses = 2 }
"""
AGENT = "def act(task, trial):\n    return task.prompt.split()[-1]\n"


class Bench:
    def __init__(self, folder):
        self.file, self.store = folder / "ports.toml", find_store()
        self.file.write_text(SPEC)
        (folder / "ports_agent.py").write_text(AGENT)
        self.tasks("search.jsonl", "Repeat the harbour code seen{}", 12)
        self.tasks("held.jsonl", "Which zebra owns ticket unseen{}", 12)
        self.spec = load_spec(self.file)
        self.entry = self.store.home / "library/harnesses/promoted/ports.md"
        for name, harness, quality in [("000", Harness(), 0.1), ("001", GOOD, 0.9), ("002", LUCKY, 0.8)]:
            write_harness(self.folder(name), harness)
            save_file(self.folder(name) / SCORES, Scores("scored", "b", quality, 100, tasks={"t": quality}))
            grant(harness.code, "proposed")

    def tasks(self, name, prompt, count):
        rows = (
            {"id": text.split()[-1], "prompt": text, "answer": text.split()[-1]}
            for text in map(prompt.format, range(count))
        )
        self.file.with_name(name).write_text("\n".join(map(json.dumps, rows)))

    def folder(self, name):
        return candidates_folder(self.store, self.spec) / name


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture
def scripted(bench):
    """Store the held-out trials, so that no process need run. Only GOOD succeeds. `limit` leaves the rest undone."""

    def store(model="scripted", name="ports", limit=None):
        spec = load_spec(bench.file, {"agent.model": model, "name": name})
        experiment = Experiment(bench.store, spec, "held-out")
        if limit:
            shutil.rmtree(experiment.folder)
        arms = [Arm("start"), Arm("good", GOOD), Arm("lucky", LUCKY)]
        jobs = sorted(experiment.schedule(experiment.tasks(), arms), key=lambda job: job.arm.name == "lucky")
        for job in jobs[:limit]:
            save_file(job.file(RESULT), job.result("ok", score=float(job.arm.harness == GOOD), seconds=60))

    store()
    return store


def test_a_winner_is_shown_kept_trusted_used_and_undone(bench, scripted, clew):
    status, out, _ = clew("promote", bench.file)

    assert status == 0
    assert "def rank(self, scene)" in out and "--policy ports" in out and "held-out tasks: 1 of 2" in out
    assert load_policy("ports").harness == GOOD == find_arm("ports", find_store(), bench.spec).harness
    text = bench.entry.read_text()
    assert all(part in text for part in ("Model: scripted", "12 held out", "1 of 2", "| +100.0% |", CODE))
    assert "unseen" not in text
    assert clew("promote", bench.file)[0] == 3  # it is the incumbent now
    assert clew("undo")[0] == 0 and not bench.entry.exists()
    assert "1 of 2. This one was counted already" in clew("promote", bench.file)[1]


def test_an_overfitted_candidate_is_refused_with_both_splits_in_view(bench, scripted, clew):
    status, out, _ = clew("promote", bench.file, "--candidate", "2")

    assert status == 3 and not bench.entry.exists()
    search, held = (line.split() for line in out.splitlines() if line.strip().startswith("success"))
    assert (search[1:5], held[1:5]) == (["search", "10.0%", "80.0%", "+70.0%"], ["held-out", "0.0%", "0.0%", "+0.0%"])
    assert "overfitted" in out


def test_the_next_challenger_meets_the_promoted_harness(bench, scripted, clew):
    clew("promote", bench.file)
    status, out, _ = clew("promote", bench.file, "--candidate", "002", "--json")

    report = json.loads(out)
    assert (status, report["promoted"], report["ruling"]["ground"]) == (3, False, "worse")
    assert (report["incumbent"]["name"], report["incumbent"]["search_success"]) == ("harnesses/promoted/ports.md", 0.9)


def test_a_partial_comparison_shows_no_figure_and_resumes_as_one_use(bench, scripted, clew):
    scripted(limit=23)
    status, out, _ = clew("promote", bench.file, "--set", "budget.minutes=23")
    assert status == 3 and "23 of 24" in out and "%" not in out and not bench.entry.exists()
    assert not is_trusted(CODE)

    scripted()
    assert json.loads(clew("promote", bench.file, "--json")[1])["uses"]["used"] == 1


def test_uses_run_out_and_a_new_name_brings_no_more(bench, scripted, clew):
    scripted("a"), scripted("b")
    assert [clew("promote", bench.file, "--candidate", "2", "--model", model)[0] for model in "aba"] == [3, 3, 3]
    status, _, error = clew("promote", bench.file)
    assert status == 1 and "used 2 times" in error

    shutil.copytree(bench.folder("000").parents[2], bench.folder("000").parents[3] / "renamed")
    assert "counting ports" in clew("promote", bench.file, "--set", "name=renamed")[2]
    bench.tasks("held.jsonl", "Name the lighthouse keeper fresh{}", 12)
    scripted(name="renamed")
    assert clew("promote", bench.file, "--set", "name=renamed")[0] == 0


def test_code_that_changed_since_the_search_waits_for_trust(bench, scripted, clew):
    (bench.folder("001") / "policy.py").write_text(CODE + "# changed\n")
    status, _, error = clew("promote", bench.file)
    assert status == 1 and f"clew trust {bench.folder('001')}" in error

    assert clew("trust", bench.folder("001"), "--yes")[0] == 0
    assert "held-out tasks: 1 of 2" in clew("promote", bench.file, "--set", "budget.minutes=1")[1]


@pytest.mark.parametrize("obstacle", ["secret", "taken", "budget", "candidate", "seen"])
def test_what_could_never_be_promoted_costs_no_use(bench, scripted, clew, obstacle):
    if obstacle == "secret":
        write_harness(bench.folder("001"), leaky := Harness(code=CODE + f'KEY = "sk-ant-api03-{"aB3dE6" * 8}"\n'))
        grant(leaky.code, "proposed")
    if obstacle == "taken":
        bench.entry.parent.mkdir(parents=True)
        bench.entry.write_text("My own note.\n")
    if obstacle == "seen":  # as by a search under another seed
        ShownTasks(candidates_folder(bench.store, bench.spec)).add(load_tasks(bench.store, bench.spec, "held-out")[:1])
    options = {"budget": ["--set", "budget.trials=5"], "candidate": ["--candidate", "../000"]}.get(obstacle, [])
    status, out, error = clew("promote", bench.file, *options)

    assert (status, error.count("\n")) == (1, 1) and "aB3dE6" not in out + error
    assert not (bench.store.private / "workshop/held-out.json").exists()


def test_real_held_out_trials_leave_nothing_on_the_search_side(bench, clew):
    bench.tasks("held.jsonl", "Which zebra owns ticket unseen{}", 2)
    status, out, error = clew("promote", bench.file, "--parallel", 2)

    assert status == 3 and "2 held out" in out and "unseen" not in out + error
    holders = [file for file in bench.store.home.rglob("*") if file.is_file() and b"unseen" in file.read_bytes()]
    assert holders and all(
        Path("workshop/ports/held-out") in file.relative_to(bench.store.home).parents for file in holders
    )


def ground(success, cost, *, dollars=None, **fields):
    ends = {"success": success, "cost": cost} | ({"dollars": dollars} if dollars else {})
    differences = {name: ArmDifference(0, *pair, "no detectable difference", 50, 50) for name, pair in ends.items()}
    challenger = ArmSummary(name="new", tasks=50, trials=50, differences=differences, **fields)
    return rule_on(challenger, ArmSummary(name="old", tasks=50, trials=50, cost=1000, dollars=1), 0.02).ground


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
