"""Work that is taken up again: in a new run, or after the agent's own compaction."""

import pytest
from histories import agent, block, exchange, text, user, views, work

ASK = "Add CSV export to the invoices page."
OPEN = "The export works for plain rows. Still to do: quoting of commas, and the download button."
WHY = "I will stream the rows rather than buffer them, because some accounts have 2M invoices."
MONDAY = [user(ASK), *exchange("echo x > export.ts", "", WHY), agent(OPEN)]
GOODBYE = [user("thanks, enough for today"), agent("You're welcome! See you tomorrow.")]
SUMMARY = (
    "This session is being continued from a previous conversation. Summary:\n"
    "Rows are streamed rather than buffered, because some accounts have 2M invoices.\n"
    "The user never wants commits on main. The file export.ts was written."
)


def dated(messages, day):
    return [{**message, "timestamp": f"{day}T12:00:00Z"} for message in messages]


def told(memory, *history, **options):
    return text(memory.run(8000, **(options or {"archive": True})).compose(list(history)))


@pytest.mark.parametrize(
    "prompt",
    [
        "pick up where we left off",
        "Morning! What's left?",
        "now do the download button",
        "Continue. And this time run the linter before you report back to me.",
        "weiter wo wir aufgehört haben",
        "继续昨天的工作",
    ],
)
def test_a_run_that_goes_on_gets_the_ledger_of_the_latest_dated_and_without_its_goodbye(memory, prompt):
    memory.add_run(dated([*MONDAY, *GOODBYE], "2026-03-02"), id="monday")
    said = told(memory, user(prompt))
    assert "another session's (monday), as it stood on 2026-03-0" in said and "tomorrow" not in said
    assert f"## The goal now\n- [monday:1] User: {ASK}" in said and OPEN in said and WHY in said


@pytest.mark.parametrize("prompt", ["hi", "Add a dark mode.", "resume.go panics", "The build broke yesterday."])
def test_a_run_that_starts_new_work_is_told_nothing(memory, prompt):
    memory.add_run(MONDAY)
    assert "download button" not in told(memory, user(prompt))


def test_in_doubt_it_gets_two_lines(memory):
    memory.add_run([*MONDAY, *GOODBYE], id="monday")
    said = told(memory, user("fortsätt där vi slutade"))
    assert f"> Goal: {ASK} [monday:1]\n> Result: {OPEN} [monday:4]" in said and WHY not in said


def test_it_gets_the_session_that_its_prompt_is_about(memory):
    memory.add_run(dated(MONDAY, "2026-03-02"))
    memory.add_run(dated([user("Port the parser to Rust."), agent("The lexer is ported.")], "2026-03-03"))
    said = told(memory, user("Let's finish the CSV export"))
    assert OPEN in said and "lexer" not in said


def test_a_greeting_may_come_first_but_no_task(memory):
    memory.add_run(MONDAY)
    assert OPEN in told(memory, user("hi"), agent("Hello!"), user("continue"))
    assert OPEN not in told(memory, user("Write a poem."), agent("Roses are red,"), user("continue"))


def test_only_the_same_user_gets_it(memory):
    memory.add_run(MONDAY, user="ana")
    for options in ({"user": "bo"}, {"archive": True}, {"archive": None}, {"user": "ana", "archive": False}):
        assert OPEN not in told(memory, user("continue"), **options)
    assert OPEN in told(memory, user("continue"), user="ana")


def test_a_subagent_does_not_go_on_with_its_session(memory):
    memory.add_run(MONDAY, id="monday")
    assert OPEN not in told(memory, user("now do the download button"), id="monday.a1", archive=True)


def test_the_third_day_has_the_first_day_s_goal_and_the_second_day_s_work(memory):
    memory.add_run(dated(MONDAY, "2026-03-02"), id="monday")
    tuesday = [user("continue"), *exchange("echo y > quote.ts"), agent("Commas are quoted now."), user("thanks")]
    views(memory.run(8000, id="tuesday", archive=True), tuesday)
    said = told(memory, user("keep going"))
    assert f"## The goal now\n- [monday:1] User: {ASK}\n- [tuesday:1] User: continue" in said
    assert "Commas are quoted now." in said and "export.ts" in said and "quote.ts" in said


def test_it_outlasts_a_cut_and_goes_with_what_is_forgotten(memory, home):
    memory.add_run(MONDAY, id="monday")
    history = [user("continue"), *work(40)]
    said = text(views(memory.run(4000, id="tuesday", archive=True), history)[-1])
    assert "were cut" in said and WHY in said
    memory.forget("monday:2")
    assert not any(b"2M invoices" in file.read_bytes() for file in home.rglob("*") if file.is_file())


def test_of_a_long_session_it_says_what_was_not_read(memory):
    memory.add_run([*MONDAY, user("Now check every page."), *work(250)])
    said = told(memory, user("continue"))
    assert "it covers only the asks and answers" in said and ASK in said and OPEN in said


@pytest.mark.parametrize(
    ("last", "goal"),
    [("yes", ["Rename the lexer.", "yes"]), ("Thanks, bye!", ["Rename the lexer."]), ("Push it.", ["Push it."])],
)
def test_the_goal_is_no_closing_and_no_bare_yes(memory, last, goal):
    history = [*MONDAY, user("Rename the lexer."), agent("In every file?"), user(last), *work(30)]
    ledger = block(views(memory.run(4000), history)[-1], "ledger")
    lines = ledger.partition("## The goal now\n")[2].partition("\n\n")[0].splitlines()
    assert [line.partition("User: ")[2].partition(" (answering")[0] for line in lines] == goal


def test_an_episode_has_the_task_and_what_was_achieved(memory):
    memory.add_run([user("hi"), agent("Hello!"), *MONDAY, *GOODBYE], id="monday")
    [hit] = memory.recall("CSV export", kind="episode")
    assert f"Goal: {ASK}" in hit.text and f"Result: {OPEN}" in hit.text


def test_a_ledger_follows_the_agent_s_own_summary_once_and_does_not_repeat_it(memory):
    run = memory.run(30_000, id="r")
    views(run, [*MONDAY, user("Never commit on main."), *work(3)])
    first, later = views(run, [user(SUMMARY), *exchange("ls")])
    ledger = block(first, "ledger")
    assert OPEN in ledger and "Never commit on main." in ledger and "export.ts" in ledger and "2M" not in ledger
    assert later[:1] == first and text(later).count("<clew-ledger>") == 1


def test_a_summary_with_another_value_does_not_stand_for_a_finding(memory):
    run = memory.run(30_000, id="r")
    views(run, [*MONDAY, user("Never commit on main."), *work(3)])
    assert WHY in text(run.compose([user(SUMMARY.replace("2M", "many"))]))
