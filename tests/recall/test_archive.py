"""Episodes, and what earlier runs add to a later one's window."""

import json

import pytest
from histories import TASK, agent, block, exchange, text, user, views, work

from clew import Memory

GOAL = "Speed up the nightly invoice export to the accounting ledger."
RULES = "\n".join(f"Rule {word}: answer with one {word} command and explain it briefly." for word in "abcdefghijklmnop")
MONDAY = [
    user(GOAL),
    *exchange("pip install turbo-csv", "Error: no such package", "I decided to stream the invoices in batches."),
    *exchange("echo 500 > conf/batch.txt"),
    agent("The export takes four minutes now. The staging database uses port 5433."),
]


@pytest.fixture(autouse=True)
def monday(memory):
    memory.add_run(MONDAY, id="monday", success=True)
    memory.add_run([*TASK, *work(3), agent("All tidy.")], id="other")


def test_an_episode_has_goal_outcome_decisions_dead_ends_and_files_with_refs(memory):
    (hit,) = memory.recall("invoice export", k=1, kind="episode")
    assert (hit.ref, hit.text.splitlines()[0].endswith("succeeded)")) == ("monday", True)
    assert hit.text.splitlines()[1:] == [
        f"Goal: {GOAL} [monday:1]",
        f"Result: {MONDAY[-1]['content']} [monday:6]",
        "Decision: I decided to stream the invoices in batches. [monday:2]",
        "Dead end: bash: pip install turbo-csv gave: Error: no such package [monday:3]",
        "Changed: conf/batch.txt [monday:4]",
    ]


def test_an_episode_follows_its_run(memory, clew):
    assert "four minutes" in clew("show", "monday")[1]
    memory.add_run([*MONDAY, user("More."), agent("It takes one minute.")], id="monday", success=False)
    episode = json.loads(clew("show", "monday", "--json")[1])["episode"]
    assert (episode["outcome"], episode["result"]["ref"]) == ("failed", "monday:8")


def test_a_related_run_opens_with_a_brief_that_stays_through_cuts_and_restarts(memory, home):
    history = [user("The nightly invoice export needs another speed-up."), *work(40)]
    sent = views(memory.run(4000, archive=True), history)
    assert "> Decision: I decided to stream the invoices in batches. [monday:2]" in block(sent[0], "note")
    assert all(view[0] == sent[0][0] for view in sent)
    with Memory(home) as restarted:
        assert restarted.run(4000, archive=True).compose(history) == sent[-1]


def test_a_ref_from_the_brief_can_be_opened(memory):
    view = memory.run(8000, archive=True).compose([user("Go."), *exchange("true", "", "What happened in monday:3?")])
    assert "> Error: no such package" in block(view, "note")


@pytest.mark.parametrize("task", ["Translate the onboarding guide.", "Export the logo as a picture.", "Hello"])
def test_an_unrelated_run_opens_with_nothing(memory, task):
    assert memory.run(8000, archive=True).compose([user(task)]) == [user(task)]


def test_shared_instructions_do_not_make_two_tasks_related(memory):
    memory.add_run([user(f"Mend the parser of dates.\n{RULES}"), agent("It is mended.")])
    task = [user(f"Draw a chart of the sales.\n{RULES}")]
    assert memory.run(8000, archive=True).compose(task) == task


def test_a_question_that_an_earlier_run_answers_brings_the_answer(memory):
    view = memory.run(8000, archive=True).compose(
        [*TASK, agent("Ready."), user("Which port does the staging database use?")]
    )
    assert "[monday:6] from you, in another run:" in text(view)


def test_the_archive_can_be_switched_off_for_a_run_or_for_the_store(memory, home):
    task = [user(f"Again: {GOAL}")]
    assert memory.run(8000, archive=False).compose(task) == task
    (home / "clew.toml").write_text("archive = false")
    with Memory(home) as quiet:
        quiet.add_run(MONDAY, user="ana")
        assert quiet.run(8000, user="ana").compose(task) == task
    assert memory.run(8000, archive=True).compose(task) != task


@pytest.mark.parametrize(
    "asked", ["Which port does the staging database use?", "Remind me, which port does staging use?"]
)
def test_a_run_that_opens_with_a_question_gets_the_answer(memory, asked):
    assert "port 5433" in text(memory.run(8000, archive=True).compose([user(asked)]))


@pytest.mark.parametrize("asked", ["Is there another way to look up my order?", "What is the status of the order?"])
def test_small_talk_that_many_runs_share_brings_nothing(memory, asked):
    for n in range(6):
        said = f"The status of the order is late. There is another way to look up the order: zip {n}."
        memory.add_run([user(f"I am customer {n}."), agent(said)], id=f"c{n}")
    history = [*TASK, agent("Ready."), user(asked)]
    assert memory.run(8000, archive=True).compose(history) == history


def test_an_agents_preamble_is_not_the_goal_and_relates_nothing(memory):
    preamble = user(f"# AGENTS.md instructions\n{RULES}")
    memory.add_run([preamble, user("Repair the publish script."), agent("The publish script works again.")], id="p")
    assert "Goal: Repair the publish script." in memory.recall("publish", kind="episode")[0].text
    task = [preamble, user("Translate the landing page.")]
    assert memory.run(8000, archive=True).compose(task) == task
