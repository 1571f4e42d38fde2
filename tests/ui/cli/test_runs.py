import json

import pytest
from histories import TASK, exchange, work


def test_runs_lists_each_run_with_its_steps_and_outcome(memory, clew):
    memory.add_run([*TASK, *work(2)], id="monday", success=True)
    ((run),) = json.loads(clew("runs", "--json")[1])
    assert (run["id"], run["steps"], run["success"], run["task"]) == ("monday", 6, True, TASK[1]["content"])
    assert "succeeded" in clew("runs")[1]


def test_an_empty_store_says_what_to_do_and_is_not_created(clew, home):
    assert "clew serve" in clew("runs")[1]
    assert json.loads(clew("runs", "--json")[1]) == []
    assert not home.exists()


def test_show_opens_a_step_a_cut_and_a_run(memory, clew):
    view = memory.run(2000, id="a:b").compose([*TASK, *exchange("ls", "[bold]x[/bold] \x1b[2J"), *work(20)])
    assert "[bold]x[/bold] \\x1b[2J" in clew("show", "a:b:4")[1]
    assert clew("show", "a:b:cut1")[1] == view[3]["content"] + "\n"
    assert "a:b:44" in clew("show", "a:b")[1]
    assert json.loads(clew("show", "a:b:3", "--json")[1])["parts"][0]["name"] == "bash"


def test_finish_records_the_outcome(memory, clew):
    memory.run(id="r").compose(TASK)
    assert clew("finish", "r", "--failure")[0] == 0
    assert json.loads(clew("runs", "--json")[1])[0]["success"] is False


@pytest.mark.parametrize(
    ("command", "complaint"),
    [("show nope", "no run 'nope'"), ("show r:9", "has 2 steps"), ("finish nope", "no run 'nope'"), ("show", "--help")],
)
def test_a_bad_ref_gets_one_line(memory, clew, command, complaint):
    memory.add_run(TASK, id="r")
    status, _, errors = clew(*command.split())
    assert status != 0
    assert complaint in errors
    assert errors.count("\n") == 1
