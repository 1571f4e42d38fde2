import pytest
from histories import TASK, agent, completion, steps, traces, work

LONG = [*TASK, *work(5)]


def outcomes(home):
    finishes = {id: [r.get("success") for r in run if r["type"] == "finish"] for id, run in traces(home).items()}
    return {id: found for id, found in finishes.items() if found}


@pytest.mark.parametrize("order", ["a b A B", "a b B A", "a A b B"])
@pytest.mark.parametrize("answers", [("41", "42"), ("42", "42")])
def test_two_live_trials_of_one_task_keep_their_own_answers_and_outcomes(memory, home, order, answers):
    runs = {"a": memory.run(8000), "b": memory.run(8000)}
    for run in runs.values():
        run.compose(TASK)
    for move in order.split():
        if move.islower():
            runs[move].record(completion(agent(answers[move == "b"])))
        else:
            runs[move.lower()].finish(move == "B")
    assert outcomes(home) == {runs["a"].id: [False], runs["b"].id: [True]}
    assert tuple(steps(home, run.id)[-1]["parts"][0]["text"] for run in runs.values()) == answers


def test_equal_trials_with_different_outcomes_are_two_runs_however_often_imported(memory, home):
    ids = [memory.add_run([*LONG, agent("Done.")], success=success) for success in (True, False, True, False)]
    assert ids[:2] == ids[2:]
    assert outcomes(home) == {ids[0]: [True], ids[1]: [False]}


def test_a_finished_run_takes_a_retry_only_by_name(memory):
    id = memory.add_run([*LONG, agent("One.")])
    assert memory.add_run([*LONG, agent("Two.")]) != id
    assert memory.add_run([*LONG, agent("Three.")], id=id) == id


def test_an_outcome_is_corrected_by_the_same_run_or_by_name(memory, home):
    run = memory.run(8000)
    run.compose(LONG)
    run.finish(True)
    run.finish(False)
    memory.add_run(LONG, id=run.id, success=True)
    assert outcomes(home) == {run.id: [True, False, True]}


def test_finishing_by_name_follows_the_fork_that_was_last_used(memory, home):
    memory.run(8000, id="job").compose(LONG)
    fork = memory.run(8000, id="job")
    fork.compose([*LONG[:6], *work(2, 50)])
    memory.run(id="job").finish(True)
    assert fork.id != "job"
    assert outcomes(home) == {fork.id: [True]}


def test_an_id_finishes_its_own_run_once_its_fork_has_finished_too(memory, home):
    memory.add_run(LONG, id="job", success=True)
    fork = memory.add_run([*LONG[:6], *work(2, 50)], id="job", success=False)
    memory.run(id="job").finish(True)
    assert outcomes(home) == {"job": [True], fork: [False]}


def test_finishing_after_a_rewind_leaves_the_parent_open(memory, home):
    memory.run(8000).compose(LONG)
    rewound = memory.run(8000)
    rewound.compose(LONG[:6])
    rewound.finish(False)
    assert outcomes(home) == {rewound.id: [False]}
    assert "parent" in traces(home)[rewound.id][0]


def test_a_run_that_others_carried_on_is_finished_where_it_stands(memory, home):
    first = memory.run(8000)
    first.compose(LONG[:4])
    memory.run(8000).compose(LONG)
    first.finish(True)
    assert traces(home).keys() == outcomes(home).keys() == {first.id}


def test_importing_an_earlier_copy_adds_nothing(memory, home):
    id = memory.add_run(LONG, id="r")
    before = traces(home)
    assert memory.add_run(LONG[:6], id="r") == id
    assert traces(home) == before
