"""`Run.compose`, `record` and `check` on histories in the providers' own shapes."""

import json

import anthropic
import ollama
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from providers.agents import SCHEMA, made_up_file
from standin import StandIn, calling

from clew import ClewError, Memory
from clew.formats.dialects.dialect import Slot
from clew.formats.history_reader import DIALECTS, HistoryReader, Prompt, dialect_for

quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)
TASK = {"role": "user", "content": "Find out why the importer is slow. Never edit vendor/lib.py."}
CALLS = {
    "chat": {"id": "c", "type": "function", "function": {"name": "edit", "arguments": '{"path": "vendor/lib.py"}'}},
    "anthropic": {"type": "tool_use", "id": "c", "name": "edit", "input": {"path": "vendor/lib.py"}},
    "responses": {"type": "function_call", "call_id": "c", "name": "edit", "arguments": '{"path": "vendor/lib.py"}'},
    "ollama": {"function": {"name": "edit", "arguments": {"path": "vendor/lib.py"}}},
}


@pytest.fixture
def memory(tmp_path):
    with Memory(tmp_path / "store") as opened:
        yield opened


@pytest.fixture
def provider():
    with StandIn(2000) as standin:
        yield standin


def anthropic_turn(provider, run, history):
    tools = [{"name": "read", "input_schema": SCHEMA}]
    with anthropic.Anthropic(base_url=provider.root, api_key="dummy") as client:
        view = run.compose(history, system="Be careful.", tools=tools)
        answer = client.messages.create(
            model="m", max_tokens=99, system="Be careful.", tools=tools, thinking={"type": "adaptive"}, messages=view
        )
    calls = [block.id for block in answer.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": id, "content": made_up_file(id)} for id in calls]
    return answer, [{"role": "assistant", "content": answer.content}, {"role": "user", "content": results}]


def responses_turn(provider, run, history):
    tools = [{"type": "function", "name": "read", "parameters": SCHEMA, "strict": False}]
    with openai.OpenAI(base_url=provider.url, api_key="dummy") as client:
        view = run.compose(history, system="Be careful.", tools=tools)
        answer = client.responses.create(
            model="m", instructions="Be careful.", tools=tools, reasoning={"effort": "low"}, store=False, input=view
        )
    calls = [item.call_id for item in answer.output if item.type == "function_call"]
    results = [{"type": "function_call_output", "call_id": id, "output": made_up_file(id)} for id in calls]
    return answer, [*answer.output, *results]


def ollama_turn(provider, run, history):
    tools = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
    answer = ollama.Client(provider.root).chat("m", run.compose(history, tools=tools), tools=tools, think=True)
    files = [made_up_file(call.function.arguments["path"]) for call in answer.message.tool_calls]
    return answer, [answer.message, *({"role": "tool", "tool_name": "read", "content": file} for file in files)]


@pytest.mark.parametrize("turn", [anthropic_turn, responses_turn, ollama_turn])
def test_the_sdks_own_objects_go_in_and_a_valid_history_comes_out(memory, provider, tmp_path, turn):
    history, run = [TASK], memory.run(2000)
    for _ in range(10):
        answer, added = turn(provider, run, history)
        run.record(answer)
        history += added

    records = [
        json.loads(line) for file in tmp_path.glob("store/runs/*.jsonl") for line in file.read_text().splitlines()
    ]
    kinds = [record["type"] for record in records]
    assert not provider.refusals and "<clew-ledger>" in provider.chats[-1].text
    assert (kinds.count("start"), kinds.count("rewrite"), kinds.count("usage")) == (1, 0, 10)
    assert memory.recall("part_1a batch", kind="tool")


@pytest.mark.parametrize("format", CALLS)
def test_a_call_in_any_shape_is_checked(memory, format):
    run = memory.run(2000)
    run.compose([TASK, {"role": "assistant", "content": "Looking."}, {"role": "user", "content": "Go on."}])
    assert "vendor/lib.py" in run.check(CALLS[format])


@pytest.mark.parametrize("format", ["anthropic", "responses"])
def test_a_responses_whole_output_is_checked(memory, format):
    run = memory.run(2000)
    run.compose([TASK, {"role": "assistant", "content": "Looking."}, {"role": "user", "content": "Go on."}])
    assert "vendor/lib.py" in run.check([CALLS[format]])


@pytest.mark.parametrize(
    ("format", "message"),
    [
        ("chat", {"role": "user", "content": [{"type": "text", "text": "Hi"}]}),
        ("chat", calling("", "read", {"c": {}})),
        ("anthropic", {"role": "assistant", "content": [CALLS["anthropic"]]}),
        ("anthropic", {"role": "user", "content": [{"type": "image", "source": {"type": "url", "url": "u"}}]}),
        ("responses", CALLS["responses"]),
        ("responses", {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]}),
        ("ollama", {"role": "assistant", "tool_calls": [CALLS["ollama"]]}),
        ("ollama", {"role": "user", "content": "Hi", "images": ["aGk="]}),
    ],
)
def test_the_shape_is_known_from_the_messages(format, message):
    assert dialect_for(None, [TASK, message]) is DIALECTS[format]


@pytest.mark.parametrize(("format", "pairing"), [("ollama", {"tool_name": "edit"}), ("chat", {"tool_call_id": "c"})])
def test_an_untyped_call_with_an_id_is_known_by_its_result(format, pairing):
    reply = {"role": "assistant", "tool_calls": [CALLS["ollama"] | {"id": "c"}]}
    assert dialect_for(None, [TASK, reply, {"role": "tool", "content": "Done.", **pairing}]) is DIALECTS[format]


def test_a_long_reply_of_the_sdks_text_blocks_is_shortened_with_no_format_given(memory):
    reply = {"role": "assistant", "content": [anthropic.types.TextBlock(type="text", text="A dull line.\n" * 3000)]}
    assert (
        "[Shortened." in memory.run(2000).compose([TASK, reply, {"role": "user", "content": "Go on."}])[-2]["content"]
    )


def test_an_unknown_format_is_named(memory):
    with pytest.raises(ClewError, match="no format 'gemini'; use chat, anthropic"):
        memory.run().compose([TASK], format="gemini")


def test_while_a_servers_tool_is_pending_a_note_goes_inside_the_result():
    pending = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": "done"}
    history = [
        TASK,
        {"role": "assistant", "content": [pending, CALLS["anthropic"]]},
        {"role": "user", "content": [result]},
    ]
    (block,) = Prompt.of(history).view([Slot(0), Slot(1), Slot(2, note="Mind.")])[2]["content"]
    assert [part["text"] for part in block["content"]] == ["done", "Mind."]


def test_a_screenshot_is_counted_as_a_picture_and_not_as_its_bytes(memory):
    screen = {"type": "computer_screenshot", "image_url": "data:image/png;base64," + "aGk9" * 50_000}
    call = {"type": "computer_call", "call_id": "c", "action": {"type": "screenshot"}}
    history = [TASK, call, {"type": "computer_call_output", "call_id": "c", "output": screen}]
    assert memory.run(2000).compose(history) == history


def test_a_document_that_a_tool_returned_is_shortened_and_can_be_found(memory):
    source = {"type": "text", "media_type": "text/plain", "data": "A dull line.\n" * 3000 + "The quorum is nine."}
    result = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "document", "source": source}]}
    history = [TASK, {"role": "assistant", "content": [CALLS["anthropic"]]}, {"role": "user", "content": [result]}]
    (short,) = memory.run(2000).compose(history)[-1]["content"][0]["content"]
    assert "[Shortened." in short["text"] and "nine" in memory.recall("quorum")[0].text


def test_a_reply_that_is_too_long_goes_without_what_the_server_fetched(memory):
    call = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "importer"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "s", "content": [{"encrypted_content": "aGk9" * 9000}]}
    said = {"type": "text", "text": "It reads each row twice."}
    history = [TASK, {"role": "assistant", "content": [call, found, said]}, {"role": "user", "content": "Go on."}]
    assert memory.run(2000).compose(history)[-2]["content"] == [said]


def test_tools_that_were_added_on_the_way_outlast_a_cut():
    added = {"type": "additional_tools", "role": "developer", "tools": []}
    history = [TASK, {"role": "assistant", "content": "One."}, added, TASK, {"role": "assistant", "content": "Two."}]
    assert Prompt.of(history, format="responses").view([Slot(0), Slot(4)]) == [TASK, added, history[4]]


values = st.recursive(
    st.none()
    | st.integers()
    | st.sampled_from(["", "user", "assistant", "tool", "system", "text", "tool_use"])
    | st.sampled_from(["tool_result", "thinking", "reasoning", "function_call", "function_call_output", "message"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(
                ["role", "type", "content", "text", "id", "input", "output", "tool_calls", "function", "images"]
            ),
            inner,
            max_size=4,
        )
    ),
    max_leaves=12,
)


@settings(quick, max_examples=400)
@given(st.lists(values, min_size=1, max_size=3), st.sampled_from([None, *DIALECTS]))
def test_any_history_is_read_or_refused_by_name(history, format):
    try:
        prompt = Prompt.of(history, format=format)
        steps = HistoryReader().read(prompt)
    except ClewError as error:
        assert "message" in str(error)
    else:
        assert prompt.view(list(map(Slot, range(len(steps))))) == history
