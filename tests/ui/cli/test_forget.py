import io
import json

import pytest
from histories import TASK, agent, steps, user


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def run(memory, monkeypatch):
    memory.add_run([*TASK, agent("Ready."), user("My pin is \x1b[31mquokka."), agent("Quokka it is.")], id="r")
    monkeypatch.setattr("sys.stdin", io.StringIO("yes\n"))


def is_forgotten(home):
    return steps(home, "r")[3].get("forgotten", False)


def test_with_no_terminal_it_shows_the_plan_and_changes_nothing(clew, home):
    status, output, errors = clew("forget", "r:4")
    assert (status, is_forgotten(home), "--yes" in errors) == (1, False, True)
    assert "r:4  My pin is \\x1b[31mquokka." in output and "cannot be undone" in output


@pytest.mark.parametrize(
    ("answer", "agreed"), [("y\n", True), ("Yes\n", True), ("\n", False), ("no\n", False), ("", False)]
)
def test_at_a_terminal_it_asks(clew, home, monkeypatch, answer, agreed):
    monkeypatch.setattr("sys.stdin", Terminal(answer))
    assert (clew("forget", "r:4")[0], is_forgotten(home)) == (int(not agreed), agreed)


def test_a_dry_run_wins_over_yes(clew, home):
    status, output, _ = clew("forget", "r:4", "--yes", "--dry-run", "--json")
    assert (status, json.loads(output)["done"], is_forgotten(home)) == (0, False, False)


def test_a_second_time_it_says_that_nothing_is_left(clew):
    assert json.loads(clew("forget", "r:4", "--yes", "--json")[1])["done"]
    assert clew("forget", "r:4")[:2] == (0, "r:4 is forgotten already.\n")


@pytest.mark.parametrize("private", [False, True])
def test_only_for_a_shared_entry_does_it_warn_of_git(clew, memory, private):
    memory.remember("The door is oak.", "home/hall/door.md", private=private)
    assert ("Git's history" in clew("forget", "home/hall/door", "--yes")[1]) is not private


def test_a_stray_copy_of_the_trace_is_named_and_is_no_second_run(clew, home):
    (home / "runs/r copy.jsonl").write_bytes((home / "runs/r.jsonl").read_bytes())
    assert len(json.loads(clew("runs", "--json")[1])) == 1
    assert "until you delete them: r copy.jsonl." in clew("forget", "r:4", "--yes")[1]


@pytest.mark.parametrize("name", ["r copy.jsonl", "r.jsonl.bak", "old/r.jsonl"])
def test_a_copy_of_the_trace_goes_with_the_whole_run(clew, home, name):
    (copy := home / "runs" / name).parent.mkdir(exist_ok=True)
    copy.write_bytes((home / "runs/r.jsonl").read_bytes())
    assert f"the copies: {name}" in clew("forget", "r", "--dry-run")[1] and copy.exists()
    clew("forget", "r", "--yes")
    assert not copy.exists()
