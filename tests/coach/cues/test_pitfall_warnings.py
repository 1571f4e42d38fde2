import pytest
from histories import agent as reply
from histories import traces, user

TRACEBACK = 'Traceback (most recent call last):\n  File "try.py", line 1, in <module>\n'


@pytest.mark.parametrize(
    ("command", "output", "code", "again"),
    [
        ("jq .name a.json", "zsh: Befehl nicht gefunden: jq", 127, "jq .version b.json"),
        ("lint --fast src", "usage: lint [-h]\nlint: error: was ist --fast?", 2, "lint --fast docs"),
        ("npm run check", 'npm error Missing script: "check"', 1, "cd web && npm run check"),
        ("python3 -m black .", "/usr/bin/python3: No module named black", 1, "python -m black app.py"),
        ("make serve", "Command timed out after 2m", 143, "make serve"),
    ],
)
def test_an_action_that_slipped_is_warned_of_whatever_the_errors_wording(start, command, output, code, again):
    agent = start().do(command, output, code).do("cat notes.txt", "nothing")
    assert f"> {output.splitlines()[-1]}" in agent.check(again)
    assert "r1:3" in agent.check(again)


@pytest.mark.parametrize(
    ("command", "output", "code"),
    [
        ("grep -r needle src", "", 1),
        ("pytest tests/test_a.py", "FAILED tests/test_a.py::test_new - assert 1 == 2", 1),
        ("make test", "1 test failed\nmake: *** [Makefile:3: test] Error 1", 2),
        ("python try.py", f"{TRACEBACK}KeyError: 'total'", 1),
        ("curl localhost:8000", "curl: (7) Failed to connect to localhost port 8000", 7),
        ("sleep 5; cat out.log", "cat: out.log: No such file or directory", 1),
    ],
)
def test_ordinary_work_and_polling_draw_no_warning(start, command, output, code):
    for _ in range(3):
        agent = start().do("cat > try.py <<EOF\nraise SystemExit(1)\nEOF").do(command, output, code)
        assert not agent.check(command)


@pytest.mark.parametrize("change", ["pip install pytest", "source .venv/bin/activate"])
def test_a_retry_after_a_relevant_change_draws_no_warning(stumble, change):
    stumble(), stumble()
    agent = stumble()
    assert not agent.check(f"{change} && pytest shop")
    assert not agent.do(change).check("pytest shop")


def test_an_earlier_runs_slip_comes_with_its_fix_and_refs(start, stumble):
    stumble()
    warning = start().do("ls shop/").check("pytest shop/test_tax.py")
    assert "> bash: line 1: pytest: command not found" in warning
    assert warning.endswith("(r1:6):\n> bin/check shop/test_cart.py")
    assert "r1:5" in warning


def test_a_slip_of_one_project_is_not_held_against_another_where_the_action_works(start, stumble):
    start().do("pytest blog/test_post.py", "1 passed")
    stumble(), stumble()
    assert not start().do("ls blog/").check("pytest blog/test_tag.py")
    assert start().do("ls shop/").check("pytest shop/test_tax.py")


def test_what_this_run_has_seen_outranks_the_past(start, stumble):
    stumble(), stumble()
    assert not start().do("pytest shop/test_tax.py", "1 failed", 1).check("pytest shop/test_cart.py")
    assert not start().do("ls shop/").check("pytest shop/test_cart.py")  # and so does the latest run


def test_without_the_archive_only_the_runs_own_steps_count(start, stumble):
    stumble(), stumble()
    agent = start("Fix the shop.", archive=False).do("ls shop/")
    assert not agent.told
    assert not agent.check("pytest shop")
    warning = agent.do("pytest shop", "bash: pytest: command not found", 127).check("pytest shop/a.py")
    assert "r3:5" in warning
    assert "bin/check" not in warning + agent.told


def test_a_rejected_call_is_warned_of_until_something_changes(start):
    agent = start().do(tool="book_seat", flight="HAT9", output="Error: Too many reservations")
    assert "> Error: Too many reservations" in agent.check(tool="book_seat", flight="HAT9")
    assert not agent.check(tool="book_seat", flight="HAT7")
    assert not agent.do(tool="cancel_seat", flight="HAT1", output="done").check(tool="book_seat", flight="HAT9")


def test_a_call_that_failed_for_the_moment_may_be_made_again(start):
    agent = start().do(tool="get_report", quarter="q3", output="Error: the report is not ready")
    assert not agent.check(tool="get_report", quarter="q3")


def test_a_removed_file_is_known_to_be_gone_until_it_is_made_again(start):
    agent = start().do("echo 1 > a.py").do("rm a.py b.py")
    assert agent.check("python a.py") == "This needs a file that was removed at r1:5:\n> a.py"
    assert agent.check(tool="Read", file_path="b.py")
    assert not any(map(agent.check, ["rm -f a.py", "cat a.py || true", "cd sub && cat a.py", "git checkout b.py"]))
    assert not agent.do("echo 2 > a.py").check("python a.py")
    assert not agent.do("make").check("cat b.py")


def test_a_file_that_a_background_job_may_write_can_be_polled(start):
    missing = "cat: out.log: No such file or directory"
    assert missing in start().do("cat out.log", missing, 1).check("tail out.log")
    assert not start().do("./build.sh &").do("cat out.log", missing, 1).check("cat out.log")


def test_a_result_that_comes_as_the_users_message_counts_at_once(memory):
    run, chosen = memory.run(), reply("```bash\njq . a.json\n```")
    run.compose([user("Go."), chosen, user("<returncode>127</returncode>\nbash: jq: command not found")])
    assert "> bash: jq: command not found" in run.check(chosen)


def test_each_warning_is_judged_by_what_came_next(start, stumble, home):
    stumble()
    for command, output, code in [
        ("pytest shop", "bash: pytest: command not found", 127),
        ("bin/check shop", "ok", 0),
        ("pytest shop", "ok", 0),
    ]:
        agent = start().do("ls shop/")
        assert agent.check("pytest shop")
        agent.do(command, output, code)
    verdicts = []
    for run in ("r2", "r3", "r4"):
        records = traces(home)[run]
        warning = next(one["ref"] for one in records if one["type"] == "reminder" and one.get("about"))
        verdicts += [one["verdict"] for one in records if one.get("reminder") == warning and one.get("verdict")]
    assert verdicts == ["borne out", "heeded", "misfired"]


@pytest.mark.parametrize(
    ("command", "error", "change"),
    [
        ("git push", "error: failed to push some refs to 'origin'", "git pull --rebase"),
        ("git checkout feat-x", "error: pathspec 'feat-x' did not match any file(s) known to git", "git fetch"),
        ("./run.sh", "bash: ./run.sh: Permission denied", "chmod +x *.sh"),
    ],
)
def test_a_refusal_stands_through_a_look_but_not_through_a_change(start, command, error, change):
    assert start(archive=False).do(command, error, 1).do("git status").check(command)
    for _ in range(3):
        agent = start().do(command, error, 1).do(change)
        assert not agent.check(command)
        agent.do(command, "ok")
    assert not start().do(change).check(command)


def test_a_rejection_stands_through_a_lookup_but_not_through_a_login(start):
    agent = start().do(tool="list_orders", page="1", output="Error: not authenticated")
    assert agent.do(tool="get_time", output="noon").check(tool="list_orders", page="1")
    assert not agent.do(tool="login", user="ann", output="ok").check(tool="list_orders", page="1")


@pytest.mark.parametrize(
    ("command", "error"),
    [("jq . a.json", "bash: jq: command not found"), ("cat app.yml", "cat: app.yml: No such file or directory")],
)
def test_the_user_may_have_put_a_slip_right(start, command, error):
    for _ in range(3):
        agent = start().do(command, error, 1).hear("It is there now.")
        assert not agent.check(command)
    assert agent.do(command, error, 1).check(command)
