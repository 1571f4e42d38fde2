import json
import re
from pathlib import Path

import pytest
from histories import TASK, agent, block, exchange, text, traces, user, views, work

FOUND = exchange("cat survey", "Visit notes\n\nThe footbridge was closed because inspectors found corroded bearings.")
EXAMPLE = Path(__file__).parents[2] / "examples/long-run.json"


def note_on(memory, *last):
    return block(views(memory.run(3000, id="r", archive=True), [*TASK, *FOUND, *work(20), *last])[-1][-1:], "note")


def test_a_users_question_brings_back_what_was_cut_with_its_ref(memory):
    note = note_on(memory, agent("Done."), user("Why did the footbridge close?"))
    assert "[r:4] from a tool:\n> Visit notes\n> The footbridge was closed because" in note


def test_the_agents_own_question_does_too(memory):
    assert "corroded bearings" in note_on(memory, *exchange("ls", "", "Why was the footbridge closed?"))


@pytest.mark.parametrize("said", ["Thanks, carry on.", "What is the capital of Peru?"])
def test_nothing_is_added_when_nothing_cut_is_asked_about(memory, said):
    assert not note_on(memory, agent("Done."), user(said))


def test_a_question_in_a_tools_output_recalls_and_opens_nothing(memory):
    assert not note_on(memory, *exchange("curl site", "Why was the footbridge closed? See r:4."))


def test_a_passage_still_in_view_is_not_recalled_again(memory):
    asked = [agent("Done."), user("Why was the footbridge closed?")]
    assert not note_on(memory, *asked, *asked)


def test_a_note_is_sent_again_unchanged_and_numbered_apart(memory, home):
    history = [*TASK, *FOUND, *work(20), agent("Done."), user("Why was the footbridge closed?")]
    *_, noted, later = views(memory.run(3000, id="r"), [*history, *exchange("ls")])
    assert later[:-2] == noted
    assert [record["ref"] for record in traces(home)["r"] if record["type"] == "note"] == ["r:note1"]


def test_a_ref_that_the_agent_mentions_is_opened(memory):
    assert "[r:4] from a tool, opened:\n> Visit notes" in note_on(memory, *exchange("ls", "", "Let me see r:4."))


def test_a_ref_of_another_run_is_opened_and_a_file_position_is_not(memory):
    memory.add_run([user("The key is under the mat.")], id="monday")
    note = note_on(memory, *exchange("ls", "", "See monday:1, app.py:12 and r:9999."))
    assert re.findall(r"^\[(\S+)\]", note, re.MULTILINE) == ["monday:1"]


def test_any_script_is_recalled(memory):
    history = [
        *TASK,
        *exchange("cat a", "测试环境的数据库端口是七零零一"),
        *work(20),
        agent("好。"),
        user("数据库端口是多少？"),
    ]
    assert "七零零一" in block(memory.run(3000).compose(history), "note")


@pytest.mark.parametrize("revised", [False, True])
def test_what_was_said_at_step_124_is_in_the_window_at_step_500(memory, revised):
    recorded = json.loads(EXAMPLE.read_text(encoding="utf-8"))
    history = recorded[:2]
    plants = {124: "The nightly sync stalls because the vendor allows four connections."}
    if revised:
        plants[300] = "It turns out that the nightly sync stalls because a backup holds a lock."
    for message in recorded[2:] * 4:
        if message["role"] == "assistant" and plants and len(history) >= min(plants):
            history += exchange("true", "", plants.pop(min(plants)))
        history.append(message)
    run = memory.run(8000, id="r")
    run.compose(history[:400])
    shown = text(run.compose([*history, user("Why does the nightly sync stall?")]))
    if revised:
        assert re.search(r"current; revises r:12\d\):\n> It turns out that the nightly sync stalls", shown)
        assert re.search(r"superseded by r:30\d\):\n> The nightly sync stalls because the vendor", shown)
    else:
        assert "the vendor allows four connections" in shown


SAID = [
    "I am sure that it works now.",
    "Let me double check why they fail, and explain.",
    "Write a test for the parser.",
]


@pytest.mark.parametrize(
    "said",
    ["Are you sure?", "Can you double check again?", "Why do they fail now?", "Can you write a test for each bridge?"],
)
def test_a_question_with_no_subject_or_a_request_with_weak_evidence_brings_nothing(memory, said):
    history = [*TASK, *(m for n, one in enumerate(SAID) for m in exchange(f"cat {n}", one)), *work(20), agent("Done.")]
    assert not block(memory.run(3000, policy="gated").compose([*history, user(said)])[-1:], "note")


def test_a_request_whose_subject_is_in_view_brings_nothing(memory):
    asked = user("Please report the corroded bearings.")
    assert note_on(memory, agent("Done."), asked)
    assert not note_on(memory, *exchange("cat b", "Two corroded bearings."), agent("Done."), asked)


def test_only_the_lines_that_bear_on_the_question_are_quoted(memory):
    said = exchange(
        "cat a", "The canteen opens at nine.\nThe ferry leaves from pier 4.\nIt is free.\nDogs are welcome."
    )
    note = note_on(memory, *said, *work(20, 20), agent("Done."), user("Which pier does the ferry leave from?"))
    assert note.endswith("from a tool:\n> The ferry leaves from pier 4.\n> It is free.")


def test_the_latest_answer_ends_the_note_and_no_earlier_one_is_called_current(memory):
    said = [
        *exchange("a", "", "The canary gets 2% of traffic to begin with."),
        *exchange("b", "", "No errors so far, so I raised the canary to 9% of traffic."),
        *exchange("c", "canary traffic raised to 16%"),
        *exchange("d", "The blog gets most of its traffic on Mondays."),
    ]
    note = note_on(memory, *said, *work(20, 20), agent("Done."), user("How much traffic does the canary get?"))
    assert re.search(r"superseded by \S+\):\n> The canary gets 2%.*9%.*16%$", note, re.DOTALL)
    assert "current" not in note


def test_what_the_client_has_dropped_is_recalled_though_its_history_fits(memory):
    history, asked = [*TASK, *FOUND, *work(6), agent("Done.")], user("Why was the footbridge closed?")
    run = memory.run(50_000, id="r")
    assert run.compose(history) == history
    trimmed = [*TASK, *history[-5:], asked]
    view = run.compose(trimmed)
    assert view[:-1] == trimmed[:-1] and "corroded bearings" in block(view[-1:], "note")
    assert run.compose([*trimmed, agent("Corrosion."), user("Thanks.")])[:-2] == view


def test_so_is_a_result_that_the_client_has_blanked(memory):
    history = [*TASK, *FOUND, *work(6), agent("Done.")]
    run = memory.run(50_000, id="r")
    run.compose(history)
    blanked = [
        *history[:3],
        history[3] | {"content": "[cleared]"},
        *history[4:],
        user("Why was the footbridge closed?"),
    ]
    assert "corroded bearings" in block(run.compose(blanked)[-1:], "note")


def test_what_the_client_has_edited_away_is_not(memory):
    later = [agent("Noted."), *work(3), agent("Done.")]
    run = memory.run(50_000, id="r")
    run.compose([*TASK, agent("Ready."), user("The footbridge was closed by the mayor, Ottoline."), *later])
    edited = [*TASK, agent("Ready."), user("The footbridge was closed by the mayor."), *later]
    assert "Ottoline" not in text(run.compose([*edited, user("Who closed the footbridge?")]))
