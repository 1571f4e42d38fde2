"""Each protocol through its real SDK, against a stand-in on loopback."""

import json
import socket
import threading
from dataclasses import dataclass, replace

import pytest
from standin import CHAT, PATIENCE, TOOLS, Answer, calling

from clew.errors import BadOutput, ModelUnavailable, OverBudget, ToolsUnsupported
from clew.models.calls import Clock, read_calls
from clew.models.clients import RETRIES
from clew.models.llm import Llm, load_llm, parse_spec
from clew.store.store import find_store

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
CLAUDE = "claude-sonnet-5-5"


@dataclass
class Port:
    number: int


def said(text, finish="stop"):
    """With no usage."""
    message = text if isinstance(text, dict) else {"role": "assistant", "content": text}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return Answer({"id": "c", "object": "chat.completion", "model": "m", "choices": [choice]})


def claude_said(block):
    block = {"type": "text", "text": block} if isinstance(block, str) else block
    usage = {"input_tokens": 1000, "cache_read_input_tokens": 2000, "output_tokens": 100}
    stop = "end_turn" if block["type"] == "text" else "tool_use"
    fields = {"id": "m", "type": "message", "role": "assistant", "model": CLAUDE}
    return Answer({**fields, "content": [block], "stop_reason": stop, "usage": usage})


def refusal(status, message="no", **headers):
    named = [(name.replace("_", "-"), value) for name, value in headers.items()]
    return Answer({"error": {"message": message}}, status, named)


def answering(server, *answers, path=CHAT):
    queue = list(answers)
    server.routes[path] = lambda _: queue.pop(0) if len(queue) > 1 else queue[0]


def hello(llm, **options):
    return llm.complete("test", "Be brief.", "Hello", str, **options)


@pytest.fixture
def llm(store, server, waits):
    return load_llm(store, f"{server.url}#m", Clock(sleep=waits.append))


@pytest.fixture
def waits():
    return []


def test_a_compatible_server_is_given_the_schema_to_enforce_and_the_model_to_read(llm, server):
    answering(server, said('{"number": 80}'))
    assert llm.complete("test", "Be brief.", "Which port? \ud800", Port, max_tokens=50) == Port(80)
    fields = server.chats[0].fields
    assert fields["response_format"]["json_schema"]["schema"]["required"] == ["number"]
    assert (fields["max_tokens"], fields["temperature"]) == (50, 0)
    assert [message["role"] for message in fields["messages"]] == ["system", "user"]
    assert '"number"' in fields["messages"][0]["content"]


def test_a_server_that_rejects_the_schema_is_asked_without_from_then_on(llm, server):
    answering(server, refusal(400, "unknown field"), said('{"number": 80}'))
    assert [llm.complete("test", "", "Which port?", Port) for _ in range(2)] == [Port(80)] * 2
    assert ["response_format" in request.fields for request in server.chats] == [True, False, False]


def test_a_refusal_for_another_reason_does_not_give_the_schema_up(llm, server):
    answering(server, refusal(400), refusal(400), said('{"number": 80}'))
    with pytest.raises(ModelUnavailable, match="answered 400"):
        llm.complete("test", "", "Which port?", Port)
    llm.complete("test", "", "Which port?", Port)
    assert "response_format" in server.chats[-1].fields


def test_a_tool_loop_is_held_to_the_schema_only_after_a_malformed_answer(llm, server):
    answering(server, said(calling("", "read", {"1": {"path": "a"}})), said("It is 80."), said('{"number": 80}'))
    assert llm.work("test", "", "Which port?", TOOLS, lambda _, given: f"{given['path']}: 80", Port) == Port(80)
    assert server.chats[1].messages[-1] == {"role": "tool", "tool_call_id": "1", "content": "a: 80"}
    assert ["response_format" in request.fields for request in server.chats] == [False, False, True]


def test_a_reply_that_was_cut_short_is_not_an_answer(llm, server):
    answering(server, said("The port is", "length"))
    with pytest.raises(BadOutput, match="limit of 3 tokens"):
        hello(llm, max_tokens=3)


@pytest.mark.parametrize(
    "answer",
    [
        refusal(400, "library/smol:latest does not support tools"),
        refusal(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'),
        refusal(500, "tools param requires --jinja flag"),
        refusal(404, "No endpoints found that support tool use."),
    ],
)
def test_a_model_without_tools_says_so_at_once(llm, server, answer):
    answering(server, answer)
    with pytest.raises(ToolsUnsupported):
        llm.work("test", "", "Go", TOOLS, lambda *_: "")
    assert len(server.chats) == 1


def test_a_busy_server_is_tried_again_after_growing_waits_or_its_own(llm, server, store, waits):
    answering(server, refusal(500), refusal(503), refusal(429, retry_after="7"), said("Hi"))
    assert hello(llm) == "Hi"
    assert waits == [0.5, 1, 7]
    assert [call.outcome for call in read_calls(store)] == ["error", "error", "error", "ok"]


@pytest.mark.parametrize(
    ("answer", "requests", "message"),
    [
        (refusal(503), 1 + RETRIES, "answered 503"),
        (refusal(429, retry_after="3600"), 1, "try again later"),
        (refusal(401), 1, r"set \$CLEW_LLM_KEY"),
        (refusal(404, "no such\n\x1b[31mmodel"), 1, r"no such \[31mmodel.*the model's name"),
        (Answer(b"<html>Welcome</html>"), 1, "did not answer as a language model"),
        (Answer({"choices": None}), 1, "did not answer as a language model"),
    ],
)
def test_a_failure_is_one_line_with_its_mend(llm, server, waits, answer, requests, message):
    answering(server, answer)
    with pytest.raises(ModelUnavailable, match=message) as failure:
        hello(llm)
    assert len(server.chats) == requests and str(failure.value).isprintable()


def test_a_dropped_connection_is_tried_again(llm, server, waits):
    def drop(request):
        answering(server, said("Hi"))
        raise ConnectionError

    server.routes[CHAT] = drop
    assert hello(llm) == "Hi"


def test_a_server_that_is_not_running_fails_at_once(store, waits):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(ModelUnavailable, match="cannot reach"):
            hello(load_llm(store, f"http://127.0.0.1:{unheard.getsockname()[1]}/v1#m", Clock(sleep=waits.append)))
    assert not waits


def test_a_silent_server_is_left_at_the_deadline_and_the_prompt_is_counted(llm, server, store):
    hello(llm)  # so that the time does not go on imports
    over = threading.Event()
    server.routes[CHAT] = lambda _: over.wait(PATIENCE) and said("Too late")
    with pytest.raises(ModelUnavailable, match=r"did not finish in 0\.5 s"):
        hello(llm, seconds=0.5)
    over.set()
    *_, last = read_calls(store)
    assert last.outcome == "timeout" and last.tokens_in > 0


def test_usage_is_estimated_where_the_server_reports_none(llm, server, store):
    answering(server, said("word " * 100))
    hello(llm)
    [call] = read_calls(store)
    assert call.estimated and call.tokens_in > 0 and 100 <= call.tokens_out < 300 and call.dollars is None


def test_anthropic_s_protocol_carries_tools_and_answers(store, server):
    use = {"type": "tool_use", "id": "t1", "name": "read", "input": {"path": "a"}}
    answering(server, claude_said(use), claude_said('{"number": 80}'), path=MESSAGES)
    llm = load_llm(store, f"anthropic:{server.url}#{CLAUDE}")
    assert llm.work("test", "Be brief.", "Which port?", TOOLS, lambda *_: "port 80", Port) == Port(80)
    assert "Be brief." in str(server.requests[0].fields["system"])
    [result] = server.requests[1].messages[-1]["content"]
    assert result["tool_use_id"] == "t1" and "port 80" in str(result["content"])
    assert llm.complete("test", "", "Which port?", Port) == Port(80)
    assert server.requests[2].fields["output_config"]["format"]["schema"]["required"] == ["number"]


def test_a_known_price_is_recorded_and_counts_against_the_dollars(home, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "usual")
    monkeypatch.setenv("CLEW_LLM_DOLLARS_A_DAY", "0.003")
    answering(server, claude_said("Hi"), path=MESSAGES)
    official = replace(parse_spec(f"anthropic:{CLAUDE}"), url=server.url.removesuffix("/v1"))
    hello(llm := Llm(store := find_store(home), official, Clock()))
    [call] = read_calls(store)
    assert (call.tokens_in, call.tokens_cached, call.tokens_out) == (3000, 2000, 100)
    assert call.dollars == pytest.approx((1000 * 2 + 2000 * 0.1 + 100 * 10) / 1e6)
    assert server.requests[0].headers["authorization"] == "Bearer usual"
    with pytest.raises(OverBudget, match="CLEW_LLM_DOLLARS_A_DAY"):
        hello(llm)


def test_openai_is_called_at_its_own_address_even_under_clew_wrap(store, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/proxy")
    monkeypatch.setenv("OPENAI_API_KEY", "usual")
    text = {"type": "output_text", "text": '{"number": 80}', "annotations": []}
    message = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [text]}
    body = {"id": "r", "object": "response", "created_at": 1, "model": "gpt-6.1-sol", "status": "completed"}
    answering(server, Answer({**body, "output": [message]}), path=RESPONSES)
    assert (official := parse_spec("openai:gpt-6.1-sol")).url == "https://api.openai.com/v1"
    assert Llm(store, replace(official, url=server.url), Clock()).complete("test", "", "Which port?", Port) == Port(80)
    [request] = server.requests
    assert (request.target, request.headers["authorization"]) == (RESPONSES, "Bearer usual")
    assert request.fields["store"] is False and request.fields["text"]["format"]["type"] == "json_schema"


@pytest.mark.parametrize("key", ["", "our-own-key"])
@pytest.mark.parametrize("protocol", ["", "anthropic:"])
def test_a_custom_address_gets_clew_s_key_and_nothing_of_a_provider_s(store, server, monkeypatch, protocol, key):
    for name in ["OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"]:
        monkeypatch.setenv(name, "theirs")
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Gateway: theirs\nAuthorization: theirs")
    monkeypatch.setenv("CLEW_LLM_KEY", key)
    answering(server, claude_said("Hi"), path=MESSAGES)
    hello(llm := load_llm(store, f"{protocol}{server.url}/?version=2#m"))
    [request] = server.requests
    assert "theirs" not in str(request.headers) and "version=2" in request.target and "version" not in llm.name
    assert (request.headers["x-api-key" if protocol else "authorization"] or "").removeprefix("Bearer ") == key


def test_a_key_that_a_server_quotes_is_neither_shown_nor_recorded(store, server, monkeypatch):
    monkeypatch.setenv("CLEW_LLM_KEY", "opensesame")
    answering(server, refusal(401, "opensesame is wrong"))
    with pytest.raises(ModelUnavailable, match="is wrong") as failure:
        hello(load_llm(store, f"{server.url}#m"))
    assert "opensesame" not in json.dumps([str(failure.value), *map(str, read_calls(store))])


@pytest.mark.parametrize(
    "spec",
    [
        "gpt-5",
        "openai:",
        "openai:gpt-5",
        "gemini:flash",
        "http://127.0.0.1/v1",
        "http://127.0.0.1:port/v1#m",
        "http://[/v1#m",
        "http://me:hunter2@127.0.0.1/v1#m",
        "anthropic:127.0.0.1#m",
    ],
)
def test_a_spec_that_cannot_work_is_refused_on_loading(store, spec):
    with pytest.raises(ModelUnavailable, match=r"\$CLEW_LLM") as failure:
        load_llm(store, spec)
    assert "hunter2" not in str(failure.value)
