"""Trials, in real processes, behind real proxies."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import msgspec
import pytest
from standin import StandIn

from clew.errors import ClewError
from clew.store.store import find_store
from clew.workshop.compare import find_arm
from clew.workshop.spec.schema import AgentSpec, Budget, Oracle, Spec, Task
from clew.workshop.trials.experiment import Experiment
from clew.workshop.trials.trial import BILL, Arm, Bill

FACT = "The staging database listens on port 5433."
CHATTER = [
    {"role": role, "content": f"Part {i} of the importer was read, and nothing in it is slow. " * 3}
    for i in range(30)
    for role in ("user", "assistant")
]
HISTORY = [*CHATTER[:3], {"role": "assistant", "content": FACT}, *CHATTER[4:]]
FAR = Task("far", "Which port does the staging database listen on?", HISTORY, answers=["5433"], evidence=[FACT])


@pytest.fixture
def provider():
    with StandIn() as standin:
        standin.script = lambda request: {"role": "assistant", "content": "5433" if "5433" in request.text else "No."}
        yield standin


@pytest.fixture
def go(tmp_path):
    def run(agent, tasks, arms=("ranked",), *, source="", budget=None, parallel=2, repeats=1):
        (tmp_path / "mine.py").write_text(textwrap.dedent(source))
        spec = Spec("s", agent=agent, oracle=Oracle("contains"), budget=budget or Budget(), folder=str(tmp_path))
        store = find_store(tmp_path / "store")
        experiment = Experiment(store, spec, parallel=parallel)
        jobs = experiment.schedule(tasks, [find_arm(name, store, spec) for name in arms], repeats)
        results = sorted(experiment.run(jobs), key=lambda result: (result.task, result.arm, result.repeat))
        return experiment.report(jobs, arms), results

    return run


@pytest.mark.skipif(sys.platform == "win32", reason="it needs signals")
def test_a_second_ctrl_c_ends_the_trials_under_way_and_still_gives_a_report(tmp_path):
    os.mkfifo(begun := tmp_path / "begun")
    act = f"def act(task, trial):\n    open({str(begun)!r}, 'w').close()\n    threading.Event().wait()"
    (tmp_path / "mine.py").write_text(f"import threading\n{act}")
    (tmp_path / "t.csv").write_text("prompt,answer\na,1\nb,2")
    (tmp_path / "s.toml").write_text("name='s'\ntasks.search='t.csv'\nagent.callable='mine:act'\noracle.match='exact'")
    command = [sys.executable, "-m", "clew", "compare", tmp_path / "s.toml", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        begun.read_text()
        process.send_signal(signal.SIGINT)
        assert "Ctrl-C again stops them" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        report = json.load(process.stdout)
    assert (process.returncode, report["stopped"], report["scored"]) == (130, "it was interrupted", 0)


def plain(count):
    return [Task(f"t{i}", "Is it port 5433?", answers=["5433"]) for i in range(count)]


def test_arms_differ_in_what_they_show(go, provider):
    agent = AgentSpec(upstream=provider.url, model="m", window=1200)
    report, results = go(agent, [FAR], ["none", "oracle", "ranked"])

    far = [(result.arm, result.score, result.evidence, result.bill.added > 0) for result in results]
    assert far == [("none", 0, False, False), ("oracle", 1, True, True), ("ranked", 1, True, True)]
    assert not any(result.bill.estimated for result in results)
    assert sum(result.bill.tokens_in for result in results) == sum(request.tokens for request in provider.chats)
    for folder in Path(report.traces).iterdir():
        assert [file.name for file in folder.glob("store/runs/*.jsonl")] == ["history.jsonl"]
        assert json.loads((folder / "trial.json").read_text())["versions"]["clew"]


def test_a_command_gets_its_task_without_the_answers_and_a_proxy_of_its_own(go, provider):
    source = """
        import json, os, sys, urllib.request
        task = json.load(sys.stdin)
        body = json.dumps({"model": "m", "messages": [{"role": "user", "content": sys.argv[1]}]}).encode()
        urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
        print(sorted(task), os.listdir(), os.environ["CLEW_SEED"])
    """
    agent = AgentSpec(command=["{python}", "{spec}/mine.py", "{prompt}"], upstream=provider.url, window=1200)
    task = Task("t", "a; b $(c) {seed}", answers=["5433"], hidden={"x": 1})
    _, results = go(agent, [task], ["none", "ranked"], source=source, repeats=2)

    assert {request.messages[0]["content"] for request in provider.chats} == {task.prompt}
    assert all(result.answer.startswith("['id', 'prompt'] []") and result.bill.answered == 1 for result in results)
    seeds = [result.answer.split()[-1] for result in results]
    assert seeds[:2] == seeds[2:] and seeds[0] != seeds[1]


def test_an_agent_that_fails_or_hangs_scores_nothing_and_the_rest_go_on(go):
    source = """
        import os, time
        async def agent(task, trial):
            {"t0": lambda: 1 / 0, "t1": lambda: time.sleep(60), "t2": lambda: os._exit(3), "t3": int}[task.id]()
            return "5433"
    """
    _, results = go(AgentSpec(callable="mine:agent", seconds=0.5), plain(4), source=source)
    assert [(result.status, result.score) for result in results] == [
        ("agent failed", 0),
        ("timed out", 0),
        ("agent failed", 0),
        ("ok", 1),
    ]


def test_a_provider_that_is_down_stops_the_comparison_and_scores_nobody(go, provider):
    with pytest.raises(ClewError, match=r"trials fail to run: .*404"):
        go(AgentSpec(upstream=f"{provider.root}/nowhere", model="m"), plain(3))
    report, results = go(AgentSpec(upstream=provider.url, model="m"), plain(1))
    assert report.reused == 0 and [result.score for result in results] == [1]


def test_the_budget_holds_across_commands_and_a_larger_one_runs_only_the_rest(go, provider):
    agent = AgentSpec(upstream=provider.url, model="m")
    for _ in range(2):
        report, _ = go(agent, plain(2), budget=Budget(trials=1))
        assert report.stopped == "the budget of 1 trials is spent" and len(provider.chats) == 1
    report, _ = go(agent, plain(2))
    assert (report.reused, report.stopped, len(provider.chats)) == (1, "", 2)


def test_a_budget_in_dollars_pays_in_full_for_a_history_that_the_provider_has_not_seen():
    experiment = Experiment(find_store(), Spec("s", agent=AgentSpec(dollars_in=10), budget=Budget(dollars=0.5)))
    [job] = experiment.schedule(plain(1), [Arm("a")])
    Path(job.folder).mkdir(parents=True)
    job.file(BILL).write_bytes(msgspec.json.encode(Bill(requests=1, tokens_in=100_000, cost=10_000)) + b"\n")
    experiment.load([job])
    assert experiment.spent()["dollars"] == 1 and experiment.limit_ahead(0) == "0.5 dollars"


def test_an_agent_that_never_stops_calling_is_stopped_at_the_budget(go):
    source = """
        def agent(task, trial):
            run, history = trial.run(), []
            while True:
                history += [{"role": "user", "content": "More. " * 50}]
                run.compose(history)
                history += [{"role": "assistant", "content": "Here."}]
    """
    report, results = go(
        AgentSpec(callable="mine:agent"), plain(3), source=source, budget=Budget(tokens=9000), parallel=1
    )
    assert report.stopped == "the budget of 9,000 tokens is spent"
    assert [(result.status, result.score) for result in results] == [("not run", None)]


def test_a_changed_agent_is_not_credited_with_the_old_ones_trials(go):
    scores = [
        go(AgentSpec(callable="mine:agent"), plain(1), source=f"def agent(task, trial): return {answer!r}")[1][0].score
        for answer in ("5433", "no idea")
    ]
    assert scores == [1, 0]
