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
