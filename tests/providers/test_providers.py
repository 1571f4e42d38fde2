"""The stand-in is the judge in other tests, so each of its rules is shown to reject."""

import gzip
import json

import anthropic
import httpx2
import ollama
import openai
import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter
from standin import MESSAGES, OLLAMA, RESPONSES, StandIn

from providers.agents import BREAKPOINT, AnthropicAgent, OllamaAgent, ResponsesAgent
from providers.wire import zstd

GEMINI = "/v1beta/models/m:generateContent"
HELLO = {"role": "user", "content": "Hello."}
TEXT = {"type": "text", "text": "Hello."}
UNBOUND = "bound to a different conversation"


@pytest.fixture(scope="module")
def http():
    with httpx2.Client(trust_env=False) as client:
        yield client


@pytest.fixture
def provider():
    with StandIn() as provider:
        yield provider


@pytest.fixture
def agents(provider, http):
    options = {"api_key": "dummy", "max_retries": 0, "http_client": http}
    return {
        MESSAGES: lambda **more: AnthropicAgent(anthropic.Anthropic(base_url=provider.root, **options), **more),
        RESPONSES: lambda **more: ResponsesAgent(openai.OpenAI(base_url=provider.url, **options), **more),
        OLLAMA: lambda **more: OllamaAgent(ollama.Client(provider.root, verify=False), think=True, **more),
    }


@pytest.fixture
def resend(provider, agents, http):
    """Send the fourth request of a sound run again, with its history edited. Returns the refusal."""

    def send(route, edit=lambda _: None, headers=None, **changes):
        agents[route]().work(4)
        fields = provider.chats[-1].fields | changes
        edit(fields.get("messages") or fields["input"])
        answer = http.post(provider.root + route, json=fields, headers=headers)
        assert answer.status_code == (400 if provider.refusals else 200)
        return answer.text if provider.refusals else None

    return send


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", [MESSAGES, RESPONSES, OLLAMA])
def test_the_real_sdks_run_on_one_script_until_the_window_overflows(provider, agents, route, stream):
    agent = agents[route](stream=stream).work(3)
    last = provider.chats[-1]
    assert [message["role"] for message in last.history] == ["system", "user", *["assistant", "tool", "tool"] * 2]
    assert "I will read both halves of part 2." in last.text
    assert "src/part_2b.py" in str(last.history[-3]["tool_calls"])
    provider.window = last.tokens
    with pytest.raises(
        Exception, match=r"prompt is too long: \d+ tokens >|exceeds the context|longer than the context"
    ):
        agent.work()


def without_thinking(*turns):
    return lambda messages: [messages[2 * turn + 1]["content"].pop(0) for turn in turns]


@pytest.mark.parametrize(
    ("edit", "refusal"),
    [
        (lambda m: m.pop(5), "unexpected `tool_use_id`"),
        (lambda m: m[6]["content"].pop(), "without `tool_result` blocks immediately after"),
        (lambda m: m.insert(6, HELLO), "without `tool_result` blocks immediately after"),
        (lambda m: m[6]["content"].insert(0, TEXT), "without `tool_result` blocks immediately after"),
        (lambda m: m[6]["content"].append(TEXT | {"text": " "}), "must be non-empty"),
        (lambda m: m.append(HELLO | {"content": []}), "non-empty content"),
        (lambda m: m.insert(0, HELLO | {"role": "system"}), "must follow a user turn"),
        (lambda m: m.extend([HELLO | {"role": "system"}, HELLO]), "must follow a user turn"),
        (lambda m: m.append(HELLO | {"role": "assistant"}), "prefill"),
        (lambda m: m[6]["content"].extend([TEXT | BREAKPOINT] * 3), "Found 5"),
        (lambda m: m[6]["content"].append(TEXT | {"cache_control": {"ttl": "1h"}}), "must not come after"),
        (lambda m: m[1]["content"][0].update(BREAKPOINT), "thinking.cache_control: Extra"),
        (lambda m: m[6].update(name="clew"), "name: Extra"),
        (lambda m: m[6]["content"][0].update(ref="s1"), "ref: Extra"),
        (lambda m: m[1]["content"][0].update(thinking="Other."), "Invalid `signature`"),
        (lambda m: m[2]["content"].append(TEXT), UNBOUND),
        (lambda m: m[2]["content"][0].update(content="Shortened."), UNBOUND),
        (lambda m: [m.pop(1), m.pop(1)], UNBOUND),
        (without_thinking(1), UNBOUND),
    ],
)
def test_anthropic_refuses(resend, edit, refusal):
    assert refusal in resend(MESSAGES, edit)


@pytest.mark.parametrize("change", [{"system": "Be brief."}, {"tools": []}])
def test_thinking_is_bound_to_the_system_prompt_and_the_tools(resend, change):
    assert UNBOUND in resend(MESSAGES, **change)


@pytest.mark.parametrize(
    "edit",
    [
        without_thinking(0),
        without_thinking(1, 2),
        lambda m: [without_thinking(0, 1, 2)(m), m.pop(1), m.pop(1)],
        lambda m: m[0].update(content=[{"type": "text", "text": m[0]["content"]} | BREAKPOINT]),
        lambda m: m[6]["content"].append(TEXT),
        lambda m: m.append(HELLO | {"role": "system"}),
    ],
)
def test_anthropic_accepts(resend, edit):
    assert resend(MESSAGES, edit) is None


def test_removed_thinking_must_stay_removed(agents):
    agent = agents[MESSAGES]().work(2)
    removed = agent.history[1]["content"].pop(0)
    agent.work().history[1]["content"].insert(0, removed)
    with pytest.raises(anthropic.BadRequestError, match=UNBOUND):
        agent.work()


def test_unbound_thinking_is_dropped_on_request(resend):
    thinking = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    beta = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
    assert resend(MESSAGES, headers=beta, system="Be brief.", thinking=thinking) is None
    assert "block_binding: Extra" in resend(MESSAGES, thinking=thinking)


def test_anthropics_usage_is_split_by_the_cache(provider, agents, http):
    usage = agents[MESSAGES](stream=True).work(2).answers[-1].usage
    first, second = provider.chats
    assert (usage.cache_read_input_tokens, usage.input_tokens) == (first.tokens, 0)
    assert usage.cache_creation_input_tokens == second.tokens - first.tokens > 0
    assert http.post(f"{provider.url}/messages/count_tokens", json=first.fields).json()["input_tokens"] == first.tokens


def test_a_thread_is_held_on_the_server(provider, http):
    def send(**thread):
        fields = {"model": "m", "max_tokens": 9, "messages": [HELLO], "thread": thread}
        return http.post(
            provider.root + MESSAGES, json=fields, headers={"anthropic-beta": "message-threads-2026-08-12"}
        )

    send(type="continue", previous_message_id=send(type="create").json()["id"])
    assert provider.chats[-1].text == "Hello.\nNoted.\nHello."
    assert send(type="continue", previous_message_id="msg_other").status_code == 400


@pytest.mark.parametrize(
    ("edit", "refusal"),
    [
        (lambda items: items.pop(1), "without its required 'reasoning' item"),
        (lambda items: items.pop(2), "without its required following item"),
        (lambda items: items.insert(2, HELLO), "without its required following item"),
        (lambda items: items[1].update(encrypted_content="x"), "could not be verified"),
        (lambda items: items.pop(3), "No tool call found for function call output"),
        (lambda items: items.pop(), "No tool output found for function call"),
        (lambda items: items[2].pop("phase"), "phase"),
        (lambda items: items[2]["content"][0].update(type="input_text"), "Invalid value: 'input_text'"),
        (lambda items: items.append(HELLO | {"content": [TEXT]}), "Invalid value: 'text'"),
        (lambda items: items.append(HELLO | {"name": "clew"}), "Unknown parameter"),
        (lambda items: items.append(items[2]), "Duplicate item"),
    ],
)
def test_responses_refuses(resend, edit, refusal):
    assert refusal in resend(RESPONSES, edit)


def test_responses_holds_the_history_on_the_server(provider, agents, resend):
    agent = agents[RESPONSES](held=True).work(3)
    agents[RESPONSES](held=True, conversation=agent.client.conversations.create().id).work(3)
    assert [(len(chat.fields["input"]), len(chat.history)) for chat in provider.chats] == [(1, 2), (2, 5), (2, 8)] * 2
    assert "previous_response_not_found" in resend(RESPONSES, previous_response_id="resp_other")


def test_a_responses_stream_has_the_sdks_types_and_may_end_in_an_overflow(provider, agents, http):
    agent = agents[RESPONSES](stream=True).work()
    lines = http.post(provider.root + RESPONSES, json=provider.chats[0].fields).text.splitlines()
    parse = TypeAdapter(ResponseStreamEvent).validate_json
    assert [parse(line[6:]) for line in lines if line.startswith("data: ")][-1].type == "response.completed"
    provider.window, provider.fails_in_stream = 9, True
    assert agent.work().answers[-1].error.code == "context_length_exceeded"


@pytest.mark.parametrize(
    "edit",
    [lambda m: m[1].update(content=[TEXT]), lambda m: m[2]["tool_calls"][0]["function"].update(arguments="{}")],
)
def test_ollama_refuses_the_spellings_of_chat_completions(resend, edit):
    assert "cannot unmarshal" in resend(OLLAMA, edit)


def test_gemini_answers_and_refuses_a_result_with_no_call(provider, http):
    answer = http.post(provider.root + GEMINI, json={"contents": [{"parts": [{"text": "Hello."}]}]})
    assert answer.json()["candidates"][0]["content"]["parts"] == [{"text": "Noted."}]
    orphan = {"parts": [{"functionResponse": {"name": "read", "response": {}}}]}
    assert http.post(provider.root + GEMINI, json={"contents": [orphan]}).status_code == 400


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_a_compressed_request_is_read_and_its_stream_has_pings(provider, http, encoding, compress):
    body = compress(json.dumps({"model": "m", "max_tokens": 9, "messages": [HELLO], "stream": True}).encode())
    answer = http.post(provider.root + MESSAGES, content=body, headers={"content-encoding": encoding})
    assert provider.chats[0].text == "Hello."
    assert "event: ping" in answer.text
