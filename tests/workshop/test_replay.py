"""The shipped spec `replay`."""

import json

import pytest
from histories import TASK, agent, exchange, user, work

from clew.errors import ClewError
from clew.store.store import find_store
from clew.workshop.replay import needs_past_window
from clew.workshop.spec.oracles import load_function
from clew.workshop.spec.schema import SHIPPED, fingerprint, load_spec
from clew.workshop.spec.tasks import load_splits

SEEN = exchange(
    "cat notes", "The rates are loaded from conf/rates_v2.toml at start-up.", "I will use conf/rates_v2.toml."
)
USED = exchange("cat conf/rates_v2.toml", "rate = 3", id="last")


def long_run(task, *between):
    return [user(task), *SEEN, *between, *work(9), *USED]


def tasks_of(changes=()):
    splits = load_splits(find_store(), load_spec("replay", {"agent.window": 1500, **dict(changes)}))
    return {task.id: task for tasks in splits.values() for task in tasks}


def test_a_need_is_a_name_that_only_earlier_steps_held_and_a_bare_name_does_not_meet_it():
    last = exchange("cp conf/rates_v2.toml src/given.py new/file.py", id="last")
    history = [user("Fix src/given.py."), *SEEN, *USED, *exchange("ls", "src/given.py"), *work(9), *last]
    [(at, [need])] = needs_past_window(history, None, 1500)
    assert (at, need.name) == (len(history) - 2, "conf/rates_v2.toml")
    assert need.is_met("> loaded from conf/rates_v2.toml at start-up.") and not need.is_met("a, conf/rates_v2.toml, b")
    assert not list(needs_past_window(history, None, 8000))


def test_runs_that_outgrow_the_window_are_tasks_and_related_ones_share_a_source(memory):
    memory.add_run([*TASK, agent("Done.")], id="short")
    memory.add_run(long_run("Paste: " + "word " * 2000), id="crowded")
    for id, task in {
        "a": "Fix it.",
        "a.helper": "Look.",
        "again": "Fix it.",
        "b": "Speed it up.",
        "c.1": "Go.",
    }.items():
        memory.add_run(long_run(task, agent(f"I am {id}."), user("Good.")), id=id)
    branch = [*work(9, start=20), *exchange("rm conf/rates_v2.toml")]
    fork = memory.add_run([*long_run("Speed it up.", agent("I am b."), user("Good."))[:7], *branch], id="b")
    for task in ("One.", "Two."):
        memory.run(conversation="talk").compose([{"role": "system", "content": f"You do {task}"}, *long_run(task)])

    tasks = tasks_of()
    assert not {"short", "crowded"} & tasks.keys() and not any(task.history for task in tasks.values())
    groups = {frozenset(one.prompt for one in tasks.values() if one.source == task.source) for task in tasks.values()}
    assert groups == set(map(frozenset, [{"Fix it.", "Look."}, {"Speed it up."}, {"Go."}, {"One.", "Two."}]))
    assert tasks["again"].source == tasks["a"].source and fork != "b" and tasks[fork].source == tasks["b"].source
    assert len(tasks_of({"tasks.options.runs": 2})) == 2


@pytest.mark.parametrize(
    ("changes", "said"), [({}, "no run in .* outgrows"), ({"tasks.options.run": 1}, "this reader takes runs, steps")]
)
def test_a_store_with_nothing_to_replay_and_a_mistyped_option_are_named(changes, said):
    with pytest.raises(ClewError, match=said):
        tasks_of(changes)


def test_a_policy_that_remembers_meets_the_need_and_the_oracle_arm_is_refused(clew, tmp_path):
    (file := tmp_path / "runs.jsonl").write_text(json.dumps({"id": "r", "messages": long_run("Fix it.")}))
    options = "--set", f"tasks.search={file}", "--set", "agent.window=1500"
    status, out, _ = clew("compare", "replay", *options, "--parallel", 2, "--json")
    none, ranked = json.loads(out)["comparison"]["arms"]
    assert (status, none["success"], ranked["success"]) == (0, 0, 1) and min(none["cost"], ranked["cost"]) > 1500

    status, _, errors = clew("compare", "replay", *options, "--arms", "none,oracle")
    assert status == 1 and "hands over a task's evidence, and replay has none" in errors


def test_a_spec_with_the_stored_names_of_its_agent_and_oracle_finds_the_same_trials(tmp_path):
    text = (SHIPPED / "replay.toml").read_text().replace("workshop.replay:", "workshop.replaying.playing:")
    assert text.count("replaying.playing:") == 2
    (tmp_path / "old.toml").write_text(text)
    old, new = load_spec(tmp_path / "old.toml"), load_spec("replay")
    assert (old.agent, old.oracle) == (new.agent, new.oracle) and callable(load_function(old.agent.callable, old))
    # The names of stored trials, and of the uses of held-out tasks, were made from this digest.
    assert fingerprint(*old.conditions()) == "5db74d6d33cc3f3f"
