import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat import ChatCompletion
from standin import TOO_LONG, calling, chunks, too_long

from clew.errors import ClewError
from clew.formats.dialects import chat
from clew.formats.dialects.dialect import read_too_long
from clew.integrations.proxy.bodies import ChatAssembly

quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)
replies = st.builds(
    lambda text, paths: calling(text, "read", {f"call_{i}": {"path": path} for i, path in enumerate(paths)}),
    st.text(min_size=1),
    st.lists(st.text(), max_size=4),
)


def assembled(stream):
    assembly = ChatAssembly()
    for chunk in [*stream, {"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 1}}]:
        assembly.add(chunk)
    return chat.completion(assembly.end()).reply


def calls_in(chunk):
    return chunk["choices"][0]["delta"].get("tool_calls", [])


def delta(index=0, **fields):
    return {"choices": [{"index": index, "delta": fields}]}


@quick
@given(replies, st.integers(1, 9))
def test_a_stream_adds_up_to_its_reply(reply, size):
    assert assembled(chunks(reply, size)) == reply


@quick
@given(replies, st.randoms())
def test_the_pieces_of_parallel_calls_may_interleave(reply, random):
    lanes = {}
    for chunk in chunks(reply, 3):
        lanes.setdefault(tuple(call["index"] for call in calls_in(chunk)), []).append(chunk)
    openings = [lane.pop(0) for lane in lanes.values()]
    turns = [lane for lane in lanes.values() for _ in lane]
    random.shuffle(turns)
    assert assembled([*openings, *(lane.pop(0) for lane in turns)]) == reply


@quick
@given(replies, st.sampled_from([0, None]))
def test_calls_that_share_an_index_are_told_apart_by_id(reply, index):
    stream = list(chunks(reply, 3))
    for chunk in stream:
        for call in calls_in(chunk):
            call["index"] = index
    assert assembled(stream) == reply


def test_reasoning_is_kept_apart_and_other_choices_are_left_out():
    reply = assembled([delta(reasoning_content="Hm"), delta(1, content="No"), delta(content="Yes", refusal=None)])
    assert (reply["reasoning_content"], reply["content"]) == ("Hm", "Yes")


def test_arguments_that_come_as_an_object_become_text():
    reply = assembled([delta(tool_calls=[{"id": "a", "function": {"name": "read", "arguments": {"path": "x"}}}])])
    assert json.loads(reply["tool_calls"][0]["function"]["arguments"]) == {"path": "x"}


def test_a_completion_is_read_from_a_dictionary_or_the_sdks_object():
    reply = {"role": "assistant", "content": "Hi"}
    usage = {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 4}}
    body = {"choices": [{"message": reply}], "usage": usage}
    assert chat.completion(body) == chat.completion(ChatCompletion.construct(**body)) == (reply, 9, 4, "", 0)


@pytest.mark.parametrize("body", [{"choices": []}, {"choices": None, "usage": {"prompt_tokens": "9"}}, {"usage": 3}])
def test_what_a_completion_lacks_is_left_empty(body):
    assert chat.completion(body) == (None, 0, 0, "", 0)


@pytest.mark.parametrize("body", ["Hi", None, {"role": "assistant"}])
def test_what_is_no_completion_is_refused(body):
    with pytest.raises(ClewError, match="expected a chat completion"):
        chat.completion(body)


@pytest.mark.parametrize("provider", TOO_LONG)
def test_each_providers_complaint_is_read_with_its_figures(provider):
    figures = (None, None) if provider in ("ollama", "openai without figures") else (4096, 5000)
    assert read_too_long(too_long(provider, 5000, 4096).decode()) == figures


def test_the_reply_that_was_asked_for_is_not_counted_as_part_of_the_request():
    error = (
        "This model's maximum context length is 4096 tokens. However, you requested 5000 tokens "
        "(4000 in the messages, 1000 in the completion)."
    )
    assert read_too_long(error) == (4096, 4000)


@pytest.mark.parametrize("error", ["Rate limit reached: 9000 tokens per min", "context deadline exceeded", ""])
def test_other_errors_are_not_taken_for_too_long(error):
    assert read_too_long(error) is None
