import json
import shutil
import stat
import sys

import pytest
from histories import TASK, agent, call, completion, exchange, steps, traces, user, work
from openai.types.chat import ChatCompletionMessage

from clew import ClewError, Memory

KEY = "sk-" + "proj-" + "a1B2c3D4" * 6


def test_each_message_is_recorded_once_and_numbered_from_one(memory, home):
    history = [*TASK, *work(3)]
    run = memory.run(8000)
    for end in (2, 4, 4, 8):
        run.compose(history[:end])
    assert [step["ref"] for step in steps(home, run.id)] == [f"{run.id}:{n}" for n in range(1, 9)]


def test_a_step_keeps_its_parts_name_time_and_unknown_fields(memory, home):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    asked = {"role": "user", "name": "ana", "timestamp": "2024-05-01T10:00:00Z", "mood": "calm"}
    reply = {"role": "assistant", "content": "Looking.", "reasoning_content": "Hm.", "tool_calls": [call("c", x=1)]}
    result = {"role": "tool", "tool_call_id": "c", "content": "done"}
    memory.add_run([asked | {"content": [{"type": "text", "text": "See?"}, image]}, reply, result], id="r")
    first, second, third = steps(home, "r")
    assert (first["name"], first["time"], first["extra"]) == ("ana", "2024-05-01T10:00:00+00:00", {"mood": "calm"})
    assert first["parts"][1] == {"type": "media", "kind": "image_url", "data": image}
    assert [part["type"] for part in second["parts"]] == ["reasoning", "text", "call"]
    assert third["parts"] == [{"type": "result", "call_id": "c", "text": "done"}]


def test_secrets_reach_the_model_but_never_the_disk(memory, home):
    history = [*TASK, user(f"Use {KEY}"), *work(20), *exchange(f"export API_KEY={KEY}", f"key: {KEY}\n" * 400)]
    history += exchange(f"echo {KEY}", KEY, id="last")
    view = memory.run(3000).compose(history)
    assert view[-1]["content"] == KEY
    assert not any(KEY.encode() in file.read_bytes() for file in home.rglob("*") if file.is_file())


def test_a_message_edited_in_place_is_noticed(memory, home):
    history = [*TASK, *exchange("ls", "a"), user("first")]
    run = memory.run(8000)
    run.compose(history)
    history[-1]["content"] = "second"
    run.compose(history)
    assert steps(home, run.id)[-1]["parts"][0]["text"] == "second"


def test_a_reply_is_not_doubled_when_the_client_reformats_it(memory, home):
    run = memory.run(8000)
    run.compose(TASK)
    reply = {"role": "assistant", "content": "<think>hm</think> On it. ", "tool_calls": [call("c", a=1, b=2)]}
    run.record(completion(reply))
    resent = {"role": "assistant", "content": "On it.", "refusal": None, "tool_calls": [call("c", b=2, a=1)]}
    run.compose([*TASK, resent, {"role": "tool", "tool_call_id": "c", "content": ""}])
    assert len(steps(home, run.id)) == 4


def test_a_torn_last_line_loses_nothing_else(memory, home):
    memory.add_run([*TASK, *work(1)], id="r")
    with (home / "runs/r.jsonl").open("ab") as file:
        file.write(b'{"type":"step","ref":"r:5","ro')
    with Memory(home) as reopened:
        reopened.run(id="r").compose([*TASK, *work(2)])
    whole = [json.loads(line) for line in (home / "runs/r.jsonl").read_text().splitlines() if line.endswith("}")]
    assert [record["ref"] for record in whole if record["type"] == "step"] == [f"r:{n}" for n in range(1, 7)]


def test_half_a_character_is_stored_as_a_replacement(memory, home):
    memory.add_run([user("clipped \ud83d")], id="r")
    assert steps(home, "r")[0]["parts"][0]["text"] == "clipped \ufffd"


@pytest.mark.parametrize("id", ["../escape", "a/b:c", "CON", "Monday", "星期一", "x" * 200])
def test_any_id_names_one_file_inside_the_store(memory, home, id):
    memory.add_run(TASK, id=id)
    memory.add_run([user("Another.")], id="monday")
    assert traces(home).keys() == {id, "monday"}


@pytest.mark.skipif(sys.platform == "win32", reason="no modes")
def test_traces_are_the_owners_alone_and_ignored_by_git(memory, home):
    memory.add_run(TASK, id="r")
    assert stat.S_IMODE((home / "runs/r.jsonl").stat().st_mode) == 0o600
    assert "/runs/" in (home / ".gitignore").read_text()


@pytest.mark.parametrize(
    ("messages", "complaint"),
    [
        ([], "at least one message"),
        ("hello", "must be a list"),
        ([*TASK, "hello"], "message 3: expected an object"),
        ([{"content": "hello"}], 'message 1: it has no "role"'),
        ([*TASK, {"role": "user", "content": 5}], 'message 3: its "content" is int'),
        ([*TASK, agent("") | {"tool_calls": [{"id": "c"}]}], 'no "function"'),
    ],
)
def test_a_malformed_history_is_refused_by_place_and_nothing_is_written(memory, home, messages, complaint):
    with pytest.raises(ClewError, match=complaint):
        memory.run(8000).compose(messages)
    assert not traces(home)


def test_an_sdk_object_edited_in_place_is_noticed(memory, home):
    reply = ChatCompletionMessage(role="assistant", content="draft", tool_calls=[call("c", path="old")])
    run = memory.run(8000, id="r")
    run.compose([*TASK, reply])
    reply.content = "final"
    run.compose([*TASK, reply])
    assert steps(home, "r")[-1]["parts"][0]["text"] == "final"
    nested = {"role": "assistant", "tool_calls": reply.tool_calls}
    run.compose([*TASK, nested])
    reply.tool_calls[0].function.arguments = "{}"
    run.compose([*TASK, nested])
    assert steps(home, "r")[-1]["parts"][0]["arguments"] == "{}"


@pytest.mark.parametrize("id", ["r", None])
@pytest.mark.parametrize("whole_store", [False, True])
def test_a_live_run_whose_file_is_deleted_is_recorded_anew(memory, home, id, whole_store):
    run = memory.run(3000, id=id)
    run.compose([*TASK, *work(20)])
    if whole_store:
        shutil.rmtree(home)
    else:
        (home / f"runs/{run.id}.jsonl").unlink()
    run.compose([*TASK, *work(21)])
    assert traces(home)[run.id][0]["type"] == "start"
    assert [step["ref"] for step in steps(home, run.id)] == [f"{run.id}:{n}" for n in range(1, 45)]
    assert (home / ".gitignore").exists()
