import asyncio
import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from standin import chunks, event

from clew.formats.dialects import chat as chat_dialect
from clew.integrations.proxy.bodies import ChatAssembly, tapped

quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)
places = st.lists(st.integers(0, 10**6), max_size=30)
USAGE = {"choices": [], "usage": {"prompt_tokens": 9}}


def overhear(data, places=(), *, hide_usage=False):
    """What is passed on and what is handed over, when the data arrives broken at these places."""
    completions = []

    async def stream():
        for start, end in pairwise([0, *sorted(place % (len(data) + 1) for place in places), len(data)]):
            yield data[start:end]

    async def hand_over(completion):
        completions.append(chat_dialect.completion(completion))

    async def listen():
        return [piece async for piece in tapped(stream(), ChatAssembly(), hand_over, hide_usage=hide_usage)]

    return asyncio.run(listen()), completions


@quick
@given(st.lists(st.sampled_from([b"\n", b"\r\n", b"\r", b"data:", b"[DONE]", b"{}", b"7", b"\xff"])), places)
def test_any_bytes_pass_unchanged_however_they_are_broken_up(parts, places):
    data = b"".join(parts)
    passed, _ = overhear(data, places)
    assert b"".join(passed) == data
    assert passed == overhear(data)[0]


@quick
@given(st.text(min_size=1), st.sampled_from([b"\n", b"\r\n"]), st.booleans(), st.booleans(), places)
def test_the_reply_and_its_usage_are_heard_however_the_stream_is_broken_up(text, newline, done, hide, places):
    sent = [*chunks({"content": text}, 3), USAGE, *["[DONE]"] * done]
    events = [event(data).replace(b"\n", newline) for data in sent]
    passed, completions = overhear(b"".join(events), places, hide_usage=hide)

    assert passed == [piece for piece, data in zip(events, sent, strict=True) if not (hide and data is USAGE)]
    assert {completion.reply["content"] for completion in completions} == {text}
    assert [completion.prompt_tokens for completion in completions if completion.prompt_tokens] == [9]


def test_data_may_span_lines_among_other_fields():
    chunk = json.dumps({"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}, indent=1)
    data = "event: chunk\nid: 4\n" + "".join(f"data:{line}\n" for line in chunk.splitlines()) + "\n"
    assert overhear(data.encode())[1][-1].reply["content"] == "Hi"


@pytest.mark.parametrize(
    "odd",
    [
        {"error": {"message": "overloaded"}},
        {"choices": [None]},
        {"choices": [{"delta": {"tool_calls": [{"id": "a", "function": {"name": 1, "arguments": {"x": 1}}}]}}]},
        pytest.param("[" * 100_000, id="deeply nested"),
    ],
)
def test_a_chunk_that_clew_cannot_read_still_reaches_the_client(odd):
    data = b"".join(map(event, [odd, *chunks({"content": "Hi"}), "[DONE]"]))
    assert b"".join(overhear(data)[0]) == data
