"""`clew calibrate`, with real trials behind real proxies."""

import json
from itertools import chain
from pathlib import Path

import pytest
from standin import StandIn
from taught import teach

from clew.library.doses import read_calibrations
from clew.store.store import find_store
from clew.workshop.calibrate import DoseComparison, stored_calibrations
from clew.workshop.spec.schema import load_spec
from clew.workshop.trials.experiment import Experiment
from clew.workshop.trials.trial import RESULT, Bill, save_file

SPEC = """
name = "desks"
[tasks]
search = "tasks.jsonl"
[agent]
upstream = "{url}"
window = 2000
[oracle]
match = "contains"
"""
SYSTEM = [{"role": "system", "content": "Name the desk."}]
CALIBRATE = "calibrate", "spec.toml", "--model", "m"


def write_tasks(*prompts, history=SYSTEM):
    tasks = [
        {"id": f"t{n}", "prompt": each, "history": history, "answers": ["otter"]} for n, each in enumerate(prompts)
    ]
    Path("tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))


@pytest.fixture
def provider(home, tmp_path, monkeypatch):
    teach(home, "refunds", "a refund is asked for", "Say otter.", support=2)
    monkeypatch.chdir(tmp_path)
    with StandIn() as standin:
        standin.script = lambda request: {"role": "assistant", "content": "otter" if "otter" in request.text else "No."}
        Path("spec.toml").write_text(SPEC.format(url=standin.url))
        write_tasks("I want a refund.", "The parcel is late.")
        yield standin


def test_trials_that_cannot_tell_write_nothing_and_are_not_paid_for_again(clew, provider, home):
    status, out, _ = clew(*CALIBRATE, "--repeats", 1, "--set", "budget.trials=1")
    assert status == 0 and out.startswith("PARTIAL") and "the budget of 1 trials is spent" in out

    status, out, _ = clew(*CALIBRATE, "--repeats", 1, "--parallel", 2)
    assert status == 0 and "cannot tell" in out and "more trials, on" in out and not (home / "doses.toml").exists()
    assert len(provider.chats) == 5  # no lesson fits the parcel, so `curated` is `none` there

    teach(home, "refunds", "a refund is asked for", "Say otter.", support=2, because="It was looked at again.")
    report = json.loads(clew(*CALIBRATE, "--repeats", 1, "--json")[1])
    none, curated, full = report["trials"]["comparison"]["arms"]
    assert (none["success"], curated["success"], full["success"]) == (0.5, 0.5, 1)  # recall brings it under `none` too
    assert sum("Lessons from earlier runs" in chat.text for chat in provider.chats) == 3  # once curated, twice full
    assert len(provider.chats) == 5 and [one.needs.tasks for one in stored_calibrations(find_store()).values()] == [
        report["needs"]["tasks"]
    ]


@pytest.fixture
def scripted(provider):
    """Enough trials to tell would take minutes as processes, so they are stored, with made-up results."""
    write_tasks(*(f"Refund number {n}, please." for n in range(200)))

    def script(limit=None, rounds=1, **doses):
        experiment = Experiment(find_store(), load_spec("spec.toml", {"agent.model": "m"}))
        for job in chain(*DoseComparison(experiment, limit=limit).rounds[:rounds]):
            score, tokens = doses[job.arm.dose]
            save_file(job.file(RESULT), job.result("ok", score=score, bill=Bill(1, 1, tokens, cost=tokens)))

    yield script
    assert not provider.requests


def test_a_clear_result_ends_the_rounds_and_is_the_dose_of_that_model_alone(clew, scripted, memory):
    scripted(none=(0, 100), curated=(0, 120), full=(1, 150))
    status, out, _ = clew(*CALIBRATE)
    assert status == 0 and "1 of 4 rounds" in out and "m gets full" in out and "+50 (+50%)" in out
    [written] = read_calibrations(find_store())
    assert (written.spec, written.trials, written.measured["full"].gain) == ("desks", 600, 1)
    assert written.window == 2000 and "in a window of 2,000" in out
    assert "Say otter." in memory.guidance(model="m") and not memory.guidance("A refund", model="another")


@pytest.mark.parametrize(("tokens", "dose"), [((100, 120, 150), "none"), ((300, 120, 150), "curated")])
def test_of_equal_doses_the_one_that_costs_least_is_written(clew, scripted, tokens, dose):
    scripted(none=(1, tokens[0]), curated=(1, tokens[1]), full=(1, tokens[2]))
    assert json.loads(clew(*CALIBRATE, "--json")[1])["dose"] == dose


def test_new_evidence_renews_only_the_trials_whose_dose_it_changes(clew, scripted, home):
    def trials(support, advice="Say heron.", **facts):
        teach(home, "parcels", "a parcel is late", advice, support=support, **facts)
        scripted(limit=2, none=(0, 100), curated=(0, 120), full=(1, 150))
        return json.loads(clew(*CALIBRATE, "--limit", 2, "--repeats", 1, "--json")[1])["trials"]["trials"]

    first = trials(1)
    assert trials(2, topics=("kettle",)) == first
    for changed in (trials(3), trials(1, topics=("refund", "number"))):  # it joins the core; it now fits the tasks
        assert [dose for dose in first if changed[dose] != first[dose]] == ["curated"]
    reworded = trials(1, "Say crane.")
    assert all(reworded[dose] != first[dose] for dose in first)


def test_a_tie_at_no_success_is_pointed_out(clew, scripted):
    scripted(none=(0, 100), curated=(0, 120), full=(0, 150))
    assert "No task was solved" in clew(*CALIBRATE)[1]


def test_doses_that_never_reached_the_model_write_nothing(clew, scripted, home):
    scripted(none=(1, 100), curated=(1, 100), full=(1, 100))
    assert "sent no more under full" in clew(*CALIBRATE)[1] and not (home / "doses.toml").exists()


def test_tasks_that_the_lessons_came_from_are_left_out_and_counted(clew, scripted, memory, home):
    for id, prompt in {"taught": "Route this: my boots fell apart after a week", "other": "Where is my hat?"}.items():
        memory.run(id=id).compose([{"role": "user", "content": prompt}])
    teach(home, "refunds", "a refund is asked for", "Say otter.", support=2, runs=("taught", "gone"))
    write_tasks("My boots fell apart, after a week!", "Where is my hat?", "My boots")
    scripted(rounds=4, none=(0, 100), curated=(1, 120), full=(1, 150))
    report = json.loads(clew(*CALIBRATE, "--json")[1])
    assert (report["left_out"], report["trials"]["tasks"], report["unchecked"]) == (["t0"], 2, 1)

    write_tasks("And now?", history=[{"role": "user", "content": "My boots fell apart after a week."}])
    assert "came from every search task" in clew(*CALIBRATE)[2]


def test_a_plan_calls_no_model(clew, provider):
    status, out, _ = clew(*CALIBRATE, "--plan")
    assert status == 0 and "20 trials to run" in out and not provider.requests


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["--model", "m", "--margin", "5"], "five points are 0.05"),
        (["--model", "m", "--margin", "nan"], "five points are 0.05"),
        (["--model", "m", "--set", "candidates.start.policy=none"], "sends no dose"),
        (["--model", "m", "--set", "oracle.match="], "is not valid"),
        ([], "give --model"),
    ],
)
def test_what_cannot_be_calibrated_is_refused_before_any_trial(clew, provider, arguments, fix):
    status, _, errors = clew("calibrate", "spec.toml", *arguments)
    assert status == 1 and fix in errors and not provider.requests


def test_a_proposed_lesson_is_not_enough(clew, provider, home):
    teach(home, "refunds", "a refund is asked for", "Say otter.", status="proposed")
    assert "no active lesson" in clew(*CALIBRATE)[2]
