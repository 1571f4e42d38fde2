import json

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from standin import MESSAGES, OLLAMA, RESPONSES, StandIn, calling

from clew.formats.history_reader import DIALECTS
from clew.formats.messages import read_message
from clew.integrations.proxy.bodies import AnthropicAssembly, OllamaAssembly, ResponsesAssembly

HELLO = [{"role": "user", "content": "Hello"}]
ROUTES = {
    "anthropic": (MESSAGES, AnthropicAssembly, {"messages": HELLO, "max_tokens": 9, "thinking": {"type": "adaptive"}}),
    "responses": (RESPONSES, ResponsesAssembly, {"input": HELLO, "reasoning": {"effort": "low"}}),
    "ollama": (OLLAMA, OllamaAssembly, {"messages": HELLO, "think": True}),
}
replies = st.builds(
    lambda text, paths: calling(f"I say {text}", "read", {f"call_{i}": {"path": p} for i, p in enumerate(paths)}),
    st.text(),
    st.lists(st.text(), max_size=3),
)


@pytest.fixture(scope="module")
def asking():
    headers = {"anthropic-version": "2023-06-01", "x-api-key": "dummy"}
    with StandIn() as provider, httpx2.Client(base_url=provider.root, headers=headers, trust_env=False) as client:
        yield provider, client


@pytest.mark.parametrize("format", ROUTES)
@settings(derandomize=True, database=None, deadline=None, max_examples=20)
@given(replies)
def test_a_stream_adds_up_to_the_unstreamed_answer(asking, format, reply):
    (provider, client), (path, assembly, fields) = asking, ROUTES[format]
    provider.script, assembling = lambda _: reply, assembly()
    whole, stream = (client.post(path, json={"model": "m", "stream": on, **fields}) for on in (False, True))
    lines = (line.removeprefix(b"data:").strip() for line in stream.content.split(b"\n"))
    (assembled,) = filter(None, [assembling.add(json.loads(line)) for line in lines if line.startswith(b"{")])

    heard, read = map(DIALECTS[format].completion, (assembled, whole.json()))
    assert read_message(heard.reply).step.key == read_message(read.reply).step.key
    assert heard.reply["reasoning_content"] and heard.prompt_tokens == read.prompt_tokens > 0
