"""`clew compare`, with real trials behind real proxies."""

import json
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from standin import PATIENCE, StandIn

SPEC = """
name = "ports"
[tasks]
search = "search.jsonl"
held_out = "held.jsonl"
[agent]
upstream = "{url}"
model = "m"
window = 1200
dollars_in = 3
[oracle]
match = "contains"
[budget]
held_out_uses = 1
"""
FACT = "The staging database listens on port 5433."


def task(number, kind):
    history = [
        {"role": role, "content": f"Part {i} of importer {number} was read, and nothing in it is slow. " * 3}
        for i in range(30 if kind == "far" else 2)
        for role in ("user", "assistant")
    ]
    history[3]["content"] = FACT
    prompt = f"Which port does the staging database listen on? ({number})"
    return {"id": f"t{number}", "prompt": prompt, "history": history, "answers": ["5433"], "evidence": [FACT]} | {
        "kind": kind
    }


@pytest.fixture
def provider(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with StandIn() as standin:
        standin.script = lambda request: {"role": "assistant", "content": "5433" if "5433" in request.text else "No."}
        Path("spec.toml").write_text(SPEC.format(url=standin.url))
        search = [task(0, "far"), task(1, "near"), *(task(n, "spare") for n in range(2, 20))]
        Path("search.jsonl").write_text("\n".join(map(json.dumps, search)))
        Path("held.jsonl").write_text(json.dumps(task(20, "near")))
        yield standin


TWO = "compare", "spec.toml", "--kinds", "far,near"


def test_a_comparison_stops_at_its_budget_says_how_to_go_on_and_then_runs_only_the_rest(clew, provider):
    status, out, _ = clew(*TWO, "--set", "budget.trials=1")
    assert status == 0 and out.startswith("PARTIAL") and "the budget of 1 trials is spent" in out and "--set" in out

    status, out, _ = clew(*TWO, "--parallel", 2)
    assert status == 0 and "partial" not in out.lower() and len(provider.chats) == 4
    assert re.search(r"ranked +2 +100.0% +100.0%", out) and re.search(r"far +none +1 +0.0%", out)
    assert "no detectable difference in success" in out and "4 of 4 trials scored, 1 of them reused" in out

    report = json.loads(clew(*TWO, "--json")[1])
    assert report == json.loads(Path(report["file"]).read_text()) and report["reused"] == len(provider.chats) == 4
    assert list(report["comparison"]["arms"][1]["differences"]) == ["success", "evidence", "tokens", "cost", "dollars"]
    assert Path(report["traces"], report["trials"]["ranked"]["t0"][0], "store/runs/history.jsonl").is_file()

    near = clew("compare", "spec.toml", "--kinds", "near")[1]
    assert "Clew added nothing in any arm" in near and "Clew added nothing" not in out

    plan = json.loads(clew("compare", "spec.toml", "--plan", "--json")[1])
    spent = sum(arm["tokens"] for arm in report["comparison"]["arms"])
    assert (plan["trials"], plan["reused"]) == (40, 4) and plan["tokens"] == pytest.approx(18 * spent, rel=0.01)


def test_a_plan_calls_no_model_and_states_what_it_assumes(clew, provider):
    status, out, _ = clew("compare", "spec.toml", "--plan", "--set", "budget.tokens=500")
    assert status == 0 and not provider.requests
    for words in ("40 trials to run", "or $", "80% of the time", "stop early, at 500 tokens", "assumes", "--limit 10"):
        assert words in out


def test_a_check_says_when_its_errors_do_not_stop_a_comparison(clew, provider):
    Path("spec.toml").write_text(Path("spec.toml").read_text().replace("[oracle]", 'key_variable = "UNSET"\n[oracle]'))
    status, out, _ = clew("spec", "check", "spec.toml")
    assert status == 1 and "`clew compare` can run it" in out and "warning: agent.key_variable" in out
    Path("search.jsonl").write_text('{"prompt": "It has no answer."}')
    assert "can run it" not in clew("spec", "check", "spec.toml")[1]


def test_a_comparison_in_which_nothing_could_be_scored_fails(clew, provider):
    status, out, _ = clew("compare", "spec.toml", "--arms", "none", "--limit", 1, "--upstream", f"{provider.root}/no")
    assert status == 1 and "404" in out


def test_the_held_out_split_is_counted_when_it_is_run_and_once_however_often_it_is_resumed(clew, provider):
    held = "compare", "spec.toml", "--split", "held-out", "--arms"
    assert clew(*held, "none,rag", "--plan")[0] == 0
    assert all("held-out tasks: 1 of 1" in clew(*held, "none")[1] for _ in range(2))
    status, _, error = clew(*held, "none,ranked")
    assert status == 1 and "have been used once" in error and len(provider.chats) == 1


def test_a_candidates_folder_is_an_arm_but_code_that_nobody_trusted_is_not_run(clew, provider):
    Path("mine").mkdir()
    Path("mine/harness.toml").write_text('[prompts]\nledger = "Mind these lines."')
    assert clew("compare", "spec.toml", "--kinds", "far", "--arms", "mine")[0] == 0
    assert "Mind these lines." in provider.chats[0].text

    Path("mine/policy.py").write_text("policy = None")
    status, _, error = clew("compare", "spec.toml", "--arms", "none,mine")
    assert status == 1 and "clew trust mine" in error


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--arms", "none,rankd"], "there is no arm 'rankd'"),
        (["--arms", ","], "names no arm"),
        (["--kinds", "middle"], "choose from far, near, spare"),
        (["--set", "window"], "KEY=VALUE"),
        (["--set", "agent.window=wide"], "agent.window"),
        (["--repeats", "0"], "--repeats"),
        (["--repeats", "99999999"], "is the most"),
    ],
)
def test_a_bad_argument_gets_one_line_and_costs_nothing(clew, provider, arguments, words):
    status, _, error = clew("compare", "spec.toml", *arguments)
    assert status and words in error and error.count("\n") == 1 and not provider.requests


@pytest.mark.skipif(sys.platform == "win32", reason="signals")
@pytest.mark.parametrize("blow", ["SIGINT", "SIGKILL"])
def test_a_comparison_that_is_stopped_during_a_request_resumes_without_asking_twice(clew, provider, blow):
    asked, released, answer = threading.Event(), threading.Event(), provider.script

    def hold_the_second(request):
        if len(provider.chats) == 2:
            asked.set()
            released.wait(PATIENCE)
        return answer(request)

    provider.script = hold_the_second
    arguments = ["compare", "spec.toml", "--arms", "ranked", "--kinds", "spare", "--limit", "3"]
    with subprocess.Popen(
        [sys.executable, "-m", "clew", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it as ignored
    ) as first:
        assert asked.wait(3 * PATIENCE)
        first.send_signal(getattr(signal, blow))
        said = first.stderr.readline()  # nothing, once it is dead
        released.set()
        out = first.stdout.read()
    if blow == "SIGINT":
        assert "Waiting" in said and first.returncode == 130
        assert out.startswith("PARTIAL") and "2 of 3 trials scored" in out and "same command again" in out

    report = json.loads(clew(*arguments, "--json")[1])
    prompts = [request.messages[-1]["content"] for request in provider.chats]
    assert len(prompts) == len(set(prompts)) == report["scored"] == 3 and not report["partial"]
