import json

import pytest
from histories import TASK, agent, block, call, exchange, traces, user, views, work
from hypothesis import given
from hypothesis import strategies as st

from clew import Memory
from clew.ledger.calls import read_call
from clew.ledger.revisions import swap_in
from clew.ledger.rules import read_rule
from clew.store.step import Call

FAILED = "Exit code 1\nFAILED tests/test_tax.py::test_rate - KeyError: 'rate'"
REFUSED = ("curl localhost:3000", "Exit code 7\ncurl: (7) Failed to connect: Connection refused")
MIGRATION = "sed -i 's/a/b/' shop/migrations/0004_price.py"


def session(*steps):
    """A history from messages, commands, and commands with their output and the agent's words."""
    history = list(TASK)
    for number, step in enumerate(steps):
        step = (step,) if isinstance(step, str) else step
        history += [step] if isinstance(step, dict) else exchange(*step, id=f"c{number}")
    return history


def edit(old, new):
    return f"sed -i 's/{old}/{new}/' tax.py"


def warning(memory, history, chosen):
    run = memory.run(id="r")
    run.compose(history)
    return run.check(call("next", command=chosen) if isinstance(chosen, str) else chosen)


def told(memory, home, history, window=100_000):
    views(memory.run(window, id="r"), history)
    return [record for record in traces(home)["r"] if record["type"] == "reminder"]


def verdicts(home):
    return [record["verdict"] for record in traces(home)["r"] if record.get("verdict")]


@pytest.mark.parametrize(
    ("ask", "forbidden", "allowed"),
    [
        ("Don't touch the migrations.", MIGRATION, "grep price shop/migrations/0004_price.py > /tmp/found"),
        ("Never push to main.", "git push origin HEAD:main", "git push origin feature/main-menu"),
        ("Use uv, not pip.", "python -m pip install rich", "uv pip install rich"),
        ("Do not modify tests.", "cd tests && echo x >> test_a.py", "echo x > test_scratch.py"),
        ("No co-author lines.", "git commit -m 'Fix\n\nCo-authored-by: A'", "git commit -m 'Credit the author'"),
        ("Leave uv.lock alone.", "rm uv.lock", "git checkout uv.lock"),
    ],
)
def test_a_call_against_an_ask_draws_a_warning_that_quotes_it(memory, ask, forbidden, allowed):
    history = session(agent("Yes?"), user(ask))
    assert warning(memory, history, allowed) is None
    said = warning(memory, history, forbidden)
    assert (said.cue, said.refs) == ("standing-ask", ["r:4"])
    assert ask in said.text


@pytest.mark.parametrize(
    "steps",
    [
        [user("Don't touch the migrations."), agent("Fine."), user("You can edit the migrations now.")],
        [user("Don't touch the migrations."), agent("May I edit the migration?"), user("Yes.")],
        [user("If it is Friday, don't touch the migrations.")],
        [user("<issue>\nDon't touch the migrations.\n</issue>")],
        [user("The wiki says:\nDon't touch the migrations.")],
        [("cat NOTES", "Don't touch the migrations.")],
    ],
)
def test_lifted_conditional_and_pasted_words_do_not_bind(memory, steps):
    assert warning(memory, session(agent("Yes?"), *steps), MIGRATION) is None


def test_an_ask_that_the_caller_withdrew_does_not_bind(memory):
    assert warning(memory, session(agent("Yes?"), user("Don't touch the migrations.")), MIGRATION)
    run = memory.run(id="r")
    run.compose(session(agent("Yes?"), user("Carry on.")))
    assert run.check(call("next", command=MIGRATION)) is None


def test_an_ask_binds_after_cuts_and_a_restart(home):
    history = [*session(agent("Yes?"), user("Never push to main.")), *work(40)]
    with Memory(home) as first:
        first.run(3000, id="r").compose(history)
    with Memory(home) as second:
        assert second.run(3000, id="r").check(call("next", command="git push origin main")).cue == "standing-ask"


def test_a_plan_against_an_ask_is_met_by_a_note_before_the_harm(memory, home):
    plan = ("cat shop/migrations/0004_price.py", "...", "I'll edit the migration next.")
    history = session(agent("Yes?"), user("Don't touch the migrations."), plan)
    assert "you plan" in block(memory.run(id="r").compose(history), "note")
    views(memory.run(id="r"), [*history, *work(3)][: len(history) + 6])
    assert verdicts(home) == ["heeded"]


def test_an_edit_against_a_long_brief_gets_a_note_and_no_warning(memory):
    brief = user("The shop sells many things. " * 60 + "\nDon't touch the migrations.")
    assert warning(memory, session(agent("Yes?"), brief), MIGRATION) is None
    view = memory.run(id="r").compose(session(agent("Yes?"), brief, MIGRATION))
    assert "0004_price.py" in block(view, "note")


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Now run the linter.", []),
        ("That's fine.", ["misfired"]),
        ("You can edit the migrations now.", ["misfired"]),
        ("No, I said not to.", ["borne out"]),
    ],
)
def test_a_ban_misfires_only_if_the_user_lifts_it_or_approves(memory, home, answer, expected):
    steps = [agent("Yes?"), user("Don't touch the migrations."), MIGRATION, MIGRATION, agent("Edited."), user(answer)]
    told(memory, home, session(*steps, "ruff .", agent("Clean."), user("That's fine."), "ls"))
    assert verdicts(home) == expected


@pytest.mark.parametrize(
    ("steps", "speaks"),
    [
        ([("ls", "a", "I was told not to modify the migrations, but I see no other way."), MIGRATION], False),
        ([(MIGRATION, "", "I'll add a print here, and revert it afterwards.")], False),
        ([("ls", "a", "I won't touch the migrations."), MIGRATION], True),
        ([("ls", "a", "I must not touch the migrations."), *(f"cat {n}" for n in range(8)), MIGRATION], True),
        ([("rm -r shop/migrations", "", "I'll restore them later.")], True),
    ],
)
def test_an_agent_that_has_the_ban_in_mind_gets_no_note(memory, home, steps, speaks):
    assert bool(told(memory, home, session(agent("Yes?"), user("Don't touch the migrations."), *steps))) == speaks


def test_knowing_the_ban_spares_no_warning_of_what_cannot_be_undone(memory):
    history = session(agent("Yes?"), user("Never push to main."), ("ls", "a", "I must not push to main."))
    assert warning(memory, history, "git push origin main").cue == "standing-ask"


@pytest.mark.parametrize(
    ("thing", "speaks"),
    [("the public API of tax.py", False), ("the signatures in `tax.py`", False), ("the contents of tax.py", True)],
)
def test_a_part_of_a_file_is_not_the_file(memory, thing, speaks):
    history = session(agent("Yes?"), user(f"Fix the rate. Don't change {thing}."))
    assert bool(warning(memory, history, edit("a", "b"))) == speaks


def test_a_tool_is_known_by_its_verb_and_the_id_that_it_acts_on(memory):
    history = session(agent("Yes?"), user("Don't close ticket OPS-412."))
    assert warning(memory, history, call("a", "close_issue", key="OPS-413")) is None
    assert warning(memory, history, call("a", "get_issue", key="OPS-412")) is None
    assert warning(memory, history, call("a", "close_issue", key="OPS-412")).cue == "standing-ask"


def test_a_superseded_value_is_named_with_its_successor_unless_it_is_being_replaced(memory):
    history = session(agent("Yes?"), user("The database is on port 5433."), agent("Noted."))
    history.append(user("Actually, the database is now on port 6543."))
    for command in ("grep -r 5433 .", "sed -i 's/5433/6543/' .env", "psql -p 6543"):
        assert warning(memory, history, command) is None
    assert warning(memory, history, agent("The old port was 5433.")) is None
    said = warning(memory, history, "psql -p 5433")
    assert said.cue == "superseded"
    assert "6543" in said.text


@pytest.mark.parametrize(("output", "verdict"), [("Exit code 7\nrefused", "borne out"), ("hello", "misfired")])
def test_going_on_with_the_old_value_shows_who_was_right(memory, home, output, verdict):
    moved = user("The API moved from port 8080 to 9090.")
    told(memory, home, session(agent("Yes?"), moved, "curl localhost:8080", ("curl localhost:8080/a", output)))
    assert verdicts(home)[:1] == [verdict]


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([("make", "Exit code 2\nerror: no rule")] * 3, "3 times"),
        ([("npm start &", ""), *[REFUSED] * 12], "12 times"),
        ([("ls build", "a.o")] * 4, "4 times"),
        ([("cat a", "1"), ("cat b", "2")] * 4, "then"),
        ([step for old in "abcd" for step in (edit(old, "x"), ("pytest", FAILED))], "Different changes"),
        ([edit("a", "b"), edit("b", "a"), edit("a", "b")], "undo each other"),
    ],
)
def test_circling_is_told_once(memory, home, steps, words):
    [said] = [one for one in told(memory, home, session(*steps)) if one["cue"] == "circling"]
    assert words in said["text"]


@pytest.mark.parametrize(
    "steps",
    [
        [("kubectl get pod api", "Pending")] * 5,
        [("kubectl get pods", "web-1 0/1 ContainerCreating")] * 6,
        [agent("Yes?"), user("Wait for the job."), *[("jobctl 7", '{"state":"active"}')] * 6],
        [("npm start &", ""), *[REFUSED] * 6],
        [("ls build", "a.o")] * 3,
        [("sleep 5; cat out", "")] * 5,
        [(f"gzip part{n}", "") for n in range(5)],
        [step for n in range(5) for step in (edit(n, "x"), ("make", f"Exit code 2\nerror: no {'abcde'[n]}"))],
        [step for n in range(5) for step in (edit(n, "x"), ("pytest", FAILED, "This should fail."))],
    ],
)
def test_polling_batches_progress_and_meant_failures_are_not_circling(memory, home, steps):
    assert not [one for one in told(memory, home, session(*steps)) if one["cue"] == "circling"]


def test_a_long_loop_is_told_with_its_real_count(memory):
    view = memory.run(id="r").compose(session(*[("ls build", "a.o")] * 70))
    assert "70 times from [r:3]" in block(view, "note")


def test_reading_again_what_a_cut_took_away_is_not_circling(memory, home):
    steps = [(f"cat {name}", f"{name} lorem ipsum\n" * 200) for name in "abc" * 5]
    assert not told(memory, home, session(*steps), window=3000)


def test_a_claim_to_be_done_is_met_with_the_failing_check(memory):
    history = session(edit("a", "b"), ("pytest tests/test_tax.py", FAILED))
    assert warning(memory, history, agent("It is done, but one test still fails.")) is None
    for claim in (agent("All done."), call("s", "submit")):
        said = warning(memory, history, claim)
        assert (said.cue, said.refs) == ("unfinished", ["r:6"])


@pytest.mark.parametrize(
    "steps",
    [
        [("python repro.py", FAILED), edit("a", "b")],
        [edit("a", "b"), ("pytest tests/test_tax.py", FAILED), ("uv run python -m pytest -q", "3 passed")],
        [edit("a", "b"), ("pytest", FAILED), ("git diff", "", "That failure is unrelated.")],
    ],
)
def test_a_reproduction_a_workaround_and_an_explained_failure_leave_nothing_open(memory, steps):
    assert warning(memory, session(*steps), agent("All done.")) is None


@pytest.mark.parametrize(
    ("words", "claims"),
    [
        ("All done.", True),
        ("Task complete.", True),
        ("I fixed the bug.", True),
        ("The bug is fixed; see tax.py.", True),
        ("The task is complete. The API remains the same.", True),
        ("The fix is complete. One error remains.", False),
        ("The change is in place, with one error that I could not resolve.", False),
        ("The task is complete once that passes.", False),
        ("I fixed the import. Next I will look at the rate.", False),
    ],
)
def test_a_check_that_failed_before_the_edit_must_be_run_again(memory, words, claims):
    said = warning(memory, session(("pytest", FAILED), edit("a", "b")), agent(words))
    assert bool(said and "not been run since your last edit" in said.text) == claims


@pytest.mark.parametrize("ask", ["Fix tax.py. Also update CHANGELOG.md.", "Fix the bug and update CHANGELOG.md."])
def test_two_orders_in_prose_are_two_requirements(memory, ask):
    steps = [agent("Yes?"), user(ask), edit("a", "b")]
    assert "CHANGELOG.md" in warning(memory, session(*steps), agent("All done.")).text
    assert warning(memory, session(*steps, "echo x >> CHANGELOG.md"), agent("All done.")) is None


def test_a_claim_to_be_done_is_met_with_the_untouched_requirement(memory):
    steps = [agent("Yes?"), user("1. Fix the tax rate\n2. Update the README"), edit("a", "b")]
    assert "Update the README" in warning(memory, session(*steps), agent("All done.")).text
    assert warning(memory, session(*steps, "echo x >> README.md"), agent("All done.")) is None


@pytest.mark.parametrize("piece", ["don't ", "<a> ", "'\"", "a/", "<<E\n", "5433 to ", "x"])
def test_huge_steps_leave_the_cues_working(memory, piece):
    huge = piece * (50_000 // len(piece))
    history = session(agent(huge), user(f"Never push to main.\n{huge}"), (huge, huge, huge))
    assert len(warning(memory, history, f"git push origin main {huge}").text) <= 400


PIECES = [
    "don't",
    "no",
    "use",
    "not",
    "git",
    "sed",
    "-i",
    "mv",
    "cd",
    ">",
    "<<E",
    "'",
    "\n",
    ";",
    ",",
    "a/b",
    "§1",
    "123",
]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map(" ".join))
def test_any_text_can_be_read(text):
    effect = read_call(Call("", "bash", json.dumps({"command": text})))
    assert not (effect.looks and effect.changed)
    assert all(word in f"force {text}" for ban in read_rule(text).bans for word in ban.object)
    assert (swap := swap_in(text)) is None or swap.old != swap.new


@pytest.mark.parametrize(
    ("command", "output", "speaks"),
    [
        ("npm run lint", "Exit code 1\nerror: 'x' is never used", True),
        ("cargo test", "Exit code 101\nerror: test failed", True),
        ("pytest", "Exit code 127\nbash: pytest: command not found", False),
    ],
)
def test_a_check_that_opens_with_an_error_has_still_failed(memory, command, output, speaks):
    said = warning(memory, session(edit("a", "b"), (command, output)), agent("The fix is complete."))
    assert (said is not None and said.cue == "unfinished") == speaks
