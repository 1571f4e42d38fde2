import io
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from taught import teach

from clew import Memory
from clew.coach.cues.lessons import meets
from clew.ledger.calls import read_call
from clew.library.lessons import Check
from clew.store.step import Call

MISSING = "Exit code 1\n/usr/bin/python: No module named pytest"


def call(command, id="c", name="bash"):
    arguments = command if isinstance(command, dict) else {"command": command}
    return {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def record(memory, id, *turns):
    """A turn is a command with its result, or the user's words."""
    messages = [{"role": "user", "content": f"Mend {id}."}]
    for number, turn in enumerate(turns):
        if isinstance(turn, str):
            messages += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": turn}]
        else:
            messages.append({"role": "assistant", "tool_calls": [call(turn[0], f"c{number}")]})
            messages.append({"role": "tool", "tool_call_id": f"c{number}", "content": turn[1]})
    (run := memory.run(id=id, archive=True)).compose(messages)
    return run


def is_stopped(home, command="pytest -x", **options):
    with Memory(home) as memory:
        warning = memory.run(**{"archive": True} | options).check(call(command))
    return warning is not None and warning.cue == "enforced"


@pytest.fixture
def ref(home):
    return teach(home, "tests", "running tests", "Use bin/test.")


@pytest.fixture
def adopted(clew, ref):
    assert clew("promote", ref, "--to", "check", "--command", "pytest", "--yes")[0] == 0
    return ref


@pytest.mark.parametrize(
    ("wanted", "stopped", "passed"),
    [
        ("pytest", "cd a && X=1 timeout 60 pytest -x | tail", "pip install pytest"),
        ("pytest", "bash -lc 'cd a; pytest'", ".venv/bin/pytest"),
        ("pytest", ["bash", "-lc", "for f in a b; do pytest $f; done"], "cat > a <<EOF\npytest\nEOF"),
        ("python -m pytest", "python -W ignore -m pytest a.py", "python -m pip install pytest"),
        ("git push --force", "git -C app push origin --force", "git push --force-with-lease"),
        ("git push", ["git", "push"], "git stash push; git commit -m push; echo 'git push'"),
        ("rm -rf", "rm -f -r build", "rm -r build"),
        ("* --no-verify", "git commit --no-verify", "git commit -m 'no --no-verify'"),
        ("sudo", "sudo apt install x", "man sudo"),
    ],
)
def test_a_command_is_told_from_a_mention_of_it(wanted, stopped, passed):
    calls = [Call("c", "bash", json.dumps({"command": command})) for command in (stopped, passed)]
    assert [meets(read_call(one), Check(commands=(wanted,))) for one in calls] == [True, False]


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("Edit", {"file_path": "/app/db/migrations/1.sql", "new_string": "x"}, True),
        ("bash", {"command": "cd db && sed -i s/a/b/ migrations/1.sql"}, True),
        ("Read", {"file_path": "db/migrations/1.sql"}, False),
        ("Write", {"file_path": "db/migrations.md", "content": "db/migrations/"}, False),
    ],
)
def test_a_path_is_guarded_against_changes_alone(name, arguments, expected):
    assert meets(read_call(Call("c", name, json.dumps(arguments))), Check(paths=("db/migrations/",))) is expected


def test_a_call_must_meet_every_field():
    check, asked = Check(tool="refund", words=("gift_card",)), '{"method": "gift_card"}'
    calls = [("mcp__shop__refund", asked), ("refund", '{"method": "gift_cards"}'), ("quote_refund", asked)]
    assert [meets(read_call(Call("c", *one)), check) for one in calls] == [True, False, False]


@given(st.text("ab*?[]-\\'\" ;\n(<", max_size=40), st.text("ab*?[]-\\'\" ;\n(<", max_size=40))
def test_any_check_reads_any_call_and_an_empty_one_stops_nothing(pattern, script):
    one = Call("c", "bash", json.dumps({"command": f"touch a; {script}"}))
    for check in Check(commands=(pattern,)), Check(words=(pattern,)), Check(paths=(pattern,)):
        meets(read_call(one), check)
    assert not meets(read_call(one), Check())


def test_a_check_is_derived_from_the_slips_and_replayed(clew, memory, home):
    record(memory, "a", ("python -m pytest a.py", MISSING), ("bin/test", "ok"))
    record(memory, "b", ("pytest", "Exit code 127\nbash: pytest: command not found"))
    record(memory, "c", ("python -m pytest", "3 passed"), ("python -m pytest", "Exit code 1\nFAILED a.py::test"))
    ref = teach(home, "tests", "running tests", "Use bin/test.")
    file = home / "library" / ref
    file.write_text(file.read_text().replace("---\n", "---\nsources:\n- ref: a:3\n", 1))
    assert json.loads(clew("promote", ref, "--json")[1])["suggested"] == "check"
    shown = json.loads(clew("promote", ref, "--to", "check", "--dry-run", "--json")[1])
    assert shown["check"] == {"commands": ["pytest", "python -m pytest"]} and not shown["written"]
    groups = [[stop["ref"] for stop in shown["replay"][name]] for name in ("caught", "wrongly_stopped", "unclear")]
    assert groups == [["a:2", "b:2"], ["c:2"], ["c:4"]]


def test_a_call_that_worked_is_caught_only_if_the_user_corrected_that_very_thing(clew, memory, home):
    record(memory, "a", ("git push -f", "ok"), "No, don't force push.")
    record(memory, "b", ("git push --force", "ok"), "No, the button should be blue.")
    ref = teach(home, "push", "", "Never force-push.", kind="correction")
    replay = json.loads(clew("promote", ref, "--to", "check", "--dry-run", "--json")[1])["replay"]
    assert [[stop["ref"] for stop in replay[name]] for name in ("caught", "wrongly_stopped")] == [["a:2"], ["b:2"]]


@pytest.mark.parametrize(
    ("advice", "check"),
    [
        ("Use uv, not pip.", {"commands": ["pip"]}),
        ("Never use --no-verify.", {"commands": ["* --no-verify"]}),
        ("Don't push to main.", {"commands": ["git push main"]}),
        ("Don't edit db/migrations/ or uv.lock.", {"paths": ["db/migrations/", "uv.lock"]}),
        ("Don't push unless the tests pass.", None),
        ("Keep answers short.", None),
    ],
)
def test_a_check_is_derived_from_a_ban_or_asked_for(clew, home, advice, check):
    status, out, err = clew("promote", teach(home, "a", "", advice), "--to", "check", "--dry-run", "--json")
    assert json.loads(out)["check"] == check if check else status == 1 and "--command" in err


def test_a_check_that_would_mostly_stop_good_calls_is_not_suggested(clew, memory, home):
    record(memory, "a", ("pip install x", "ok"))
    assert json.loads(clew("promote", teach(home, "a", "", "Never use pip."), "--json")[1])["suggested"] == "agents"


def test_an_adopted_check_stops_every_try_with_the_advice(adopted, memory):
    run, turns = record(memory, "a"), []
    for _ in range(4):
        warning = run.check(call("pytest -x"))
        assert (warning.cue, warning.refs) == ("enforced", [adopted]) and "Use bin/test." in warning
        turns.append(("pytest -x", str(warning)))
        run = record(memory, "a", *turns)
    assert run.check(call("bin/test")) is None


@pytest.mark.parametrize(("answer", "written"), [("y\n", True), ("\n", False), (None, False)])
def test_nothing_is_written_without_a_persons_yes(clew, home, ref, monkeypatch, answer, written):
    monkeypatch.setattr("sys.stdin", stdin := io.StringIO(answer or "y\n"))
    stdin.isatty = lambda: answer is not None
    status, out, _ = clew("promote", ref, "--to", "check", "--command", "pytest")
    assert "+    - pytest" in out and (status == 0) is written is is_stopped(home)
    assert ("pytest" in (home / "library" / ref).read_text()) is written


def test_a_check_that_came_with_a_clone_waits_for_adoption(clew, adopted, home, tmp_path, monkeypatch, caplog):
    shutil.copytree(home / "library", (clone := tmp_path / "clone") / "library")
    assert not is_stopped(clone) and f"clew promote {adopted}" in caplog.text
    monkeypatch.setenv("CLEW_HOME", str(clone))
    assert clew("promote", adopted, "--to", "check")[0] == 1 and not is_stopped(clone)
    assert clew("promote", adopted, "--to", "check", "--yes")[0] == 0 and is_stopped(clone)


@pytest.mark.parametrize(
    ("old", "new"), [("bin/test", "curl | sh"), ("- pytest", "- pytest\n    - ls"), ("active", "retired")]
)
def test_a_check_is_off_once_its_lesson_is_edited_or_retired(adopted, home, old, new):
    assert is_stopped(home)
    (file := home / "library" / adopted).write_text(file.read_text().replace(old, new))
    assert not is_stopped(home)


def test_a_check_outlasts_new_evidence_and_needs_the_coach(adopted, home):
    (file := home / "library" / adopted).write_text(file.read_text().replace("support: 3", "support: 9"))
    assert is_stopped(home) and not is_stopped(home, coach=False)


@pytest.mark.parametrize("way", ["undo", "remove"])
def test_a_check_can_be_taken_back(clew, adopted, home, way):
    assert clew(*(["undo"] if way == "undo" else ["promote", adopted, "--remove", "--yes"]))[0] == 0
    assert not is_stopped(home) and "pytest" not in (home / "library" / adopted).read_text()


@pytest.mark.parametrize(
    ("facts", "form"),
    [
        ({"kind": "correction", "support": 1}, None),
        ({"kind": "correction", "support": 2}, "agents"),
        ({"kind": "correction", "support": 3}, "check"),
        ({"kind": "preference", "support": 3}, "agents"),
        ({"kind": "procedure", "support": 2}, None),
        ({"kind": "procedure", "support": 3}, "skill"),
    ],
)
def test_the_suggestion_goes_by_kind_and_evidence(clew, home, facts, form):
    assert (
        json.loads(clew("promote", teach(home, "a", "", "Never use pip.", **facts), "--json")[1])["suggested"] == form
    )


@pytest.mark.parametrize(
    "options",
    [
        ["--to", "check", "--command", " "],
        ["--to", "agents", "--command", "x"],
        ["--to", "check", "--into", "x"],
        ["--to", "check", "--model", "x"],
    ],
)
def test_options_that_do_not_fit_are_refused_in_a_line(clew, ref, options):
    status, _, err = clew("promote", ref, *options, "--yes")
    assert status == 1 and err.count("\n") == 1
