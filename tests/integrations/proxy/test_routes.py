"""Anthropic's, the Responses and Ollama's routes, with the real SDKs and providers as strict as the real ones."""

import gzip
import json
from itertools import pairwise

import anthropic
import ollama
import openai
import pytest
from backports import zstd
from providers.agents import AnthropicAgent, OllamaAgent, ResponsesAgent
from standin import MESSAGES, OLLAMA, RESPONSES, Answer, calling

from clew.store.interfaces import Cache
from clew.store.records import Cut, Note, Overflow, Rewrite, Short, Start, Usage
from clew.store.step import Step

SHAPES = ["anthropic", "responses", "ollama"]
THREADS = {"anthropic-beta": "message-threads-2026-08-12"}
HELLO = {"model": "m", "max_tokens": 50, "messages": [{"role": "user", "content": "Hello"}]}
VERSION = {"anthropic-version": "2023-06-01", "x-api-key": "dummy"}


def agent_of(shape, proxy, **options):
    root = str(proxy.http.base_url)
    if shape == "anthropic":
        client = anthropic.Anthropic(base_url=root, api_key="dummy", max_retries=0, http_client=proxy.http)
        return AnthropicAgent(client, **options)
    if shape == "responses":
        return ResponsesAgent(proxy.client, **options)
    return OllamaAgent(ollama.Client(root, trust_env=False), think=True, **options)


def thoughts(request):
    blocks = (block for message in request.messages for block in message["content"] if isinstance(block, dict))
    return [block for block in blocks if block["type"] == "thinking"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_long_run_is_valid_across_cuts_and_notes(serve, provider, shape, stream):
    provider.window = 2000
    proxy = serve()
    agent = agent_of(shape, proxy, stream=stream).work(9)
    agent.say(f"Look at {proxy.runs()[0]}:5 again.").work(8)

    assert not provider.refusals
    assert len(proxy.runs()) == 1 and not proxy.records(Rewrite)
    assert len(proxy.records(Step)) == 2 + 1 + 17 * 3 - 2  # the last two results were never sent
    assert len(proxy.records(Cut)) >= 2 and len(proxy.records(Usage)) == 17
    assert proxy.records(Note)[0].text in provider.chats[9].text
    assert "<clew-ledger>" in provider.chats[-1].text


@pytest.mark.parametrize("shape", SHAPES)
def test_an_oversized_call_and_result_are_shortened_validly(serve, provider, shape, monkeypatch):
    provider.window = 2000
    proxy = serve()
    agent = agent_of(shape, proxy).work(1)
    monkeypatch.setattr("providers.agents.made_up_file", lambda _: "a line of a very long log\n" * 900)
    provider.script = lambda _: calling(
        "I will save it.", "read", {f"c{len(provider.chats)}": {"path": "x y\n" * 3000}}
    )
    agent.work(3)

    assert not provider.refusals
    assert len(proxy.records(Short)) >= 4
    assert "[Shortened." in provider.chats[-1].text


def test_thinking_is_kept_between_cuts_and_the_cache_is_read(serve, provider):
    proxy = serve(3000)
    agent = agent_of("anthropic", proxy).work(20)

    counts = [len(thoughts(request)) for request in provider.chats]
    assert all(later in (0, earlier + 1) for earlier, later in pairwise(counts))
    assert counts.count(0) == 1 + len(proxy.records(Cut)) > 2
    reads = [answer.usage.cache_read_input_tokens for answer in agent.answers]
    assert all(reads[i] > reads[i - 1] for i in range(1, 20) if counts[i])


def test_a_breakpoint_in_what_was_cut_moves_to_the_ledger(serve, provider):
    agent = agent_of("anthropic", serve()).work(1)
    agent.history[-1]["content"][0]["cache_control"] = {"type": "ephemeral"}
    agent.work(10)

    ledger = provider.chats[-1].messages[2]["content"][0]
    assert ledger["text"].startswith("<clew-ledger>") and ledger["cache_control"] == {"type": "ephemeral"}
    assert provider.chats[-1].body.count(b"cache_control") == 3


def test_signatures_hold_when_a_larger_window_brings_the_whole_history_back(serve, provider):
    agent = agent_of("anthropic", serve(2000)).work(11)
    agent.client = agent_of("anthropic", serve(100_000)).client
    agent.work(3)

    assert not provider.refusals
    assert "<clew-ledger>" not in provider.chats[-1].text and len(thoughts(provider.chats[-1])) == 2


@pytest.mark.parametrize("memory_works", [True, False])
def test_a_broken_signature_is_retried_without_thinking(serve, provider, proxy_home, memory_works):
    if not memory_works:
        proxy_home.write_text("not a folder")
    agent = agent_of("anthropic", serve(100_000)).work(2)
    agent.history[2]["content"][0]["content"] = "edited by the client"
    agent.work(1)

    assert len(provider.refusals) == 1 and not thoughts(provider.chats[-1])


def test_a_request_with_a_broken_signature_that_is_also_too_long_is_mended_twice(serve, provider, caplog):
    agent = agent_of("anthropic", serve(None)).work(8)
    agent.history[2]["content"][0]["content"] = "edited by the client"
    provider.window = 1500
    agent.work(1)

    assert len(provider.refusals) == 2 and "<clew-ledger>" in provider.chats[-1].text
    assert "sent again, without its signed thinking" in caplog.text


@pytest.mark.parametrize("shape", SHAPES)
def test_without_memory_the_run_goes_on(serve, provider, proxy_home, shape):
    proxy_home.write_text("not a folder")
    agent_of(shape, serve()).work(12)
    assert not provider.refusals and "part_1a" not in provider.chats[-1].text


@pytest.mark.parametrize("shape", SHAPES)
def test_an_overflow_is_cut_further_and_retried(serve, provider, shape):
    provider.window = 1500
    proxy = serve(None)
    agent_of(shape, proxy).work(10)
    assert len(provider.refusals) == len(proxy.records(Overflow)) >= 1


def test_an_overflow_inside_a_stream_is_retried_too(serve, provider):
    provider.window, provider.fails_in_stream = 1500, True
    proxy = serve(None)
    agent = agent_of("responses", proxy, stream=True).work(10)
    assert proxy.records(Overflow) and {answer.status for answer in agent.answers} == {"completed"}


def test_ollamas_window_is_the_one_that_the_request_sets(serve, provider):
    proxy = serve(None)
    agent_of("ollama", proxy, options={"num_ctx": 1500}).work(10)
    assert proxy.records(Cut) and not provider.refusals


@pytest.mark.parametrize(
    ("shape", "error", "words"),
    [
        ("anthropic", anthropic.BadRequestError, "prompt is too long"),
        ("responses", openai.BadRequestError, "maximum context"),
        ("ollama", ollama.ResponseError, "longer than the context length"),
    ],
)
def test_a_task_over_the_window_is_an_error_in_the_routes_own_shape(serve, shape, error, words):
    with pytest.raises(error, match=words):
        agent_of(shape, serve(), task="word " * 5000).work()


def test_a_history_on_the_server_is_recorded_as_one_run_and_never_cut(serve, provider):
    first = serve(1000)
    agent = agent_of("responses", first, held=True, stream=True).work(6)
    (first.home / "cache" / Cache.CATALOGUE).unlink()
    agent.client = serve(1000).client
    agent.work(6)

    assert len(first.runs()) == 1 and len(first.records(Step)) == 2 + 12 * 3 - 2
    assert not first.records(Cut) and not provider.refusals
    assert all(len(request.fields["input"]) == 2 for request in provider.chats[1:])


def test_going_on_from_an_older_response_is_a_fork(serve):
    proxy = serve()
    ask = lambda text, **more: proxy.client.responses.create(model="m", input=text, **more).id  # noqa: E731
    opening = ask("Name a colour.")
    ask("And another.", previous_response_id=ask("Now a fruit.", previous_response_id=opening))
    ask("Now a tree.", previous_response_id=opening)

    assert sorted(str(start.parent)[-2:] for start in proxy.records(Start)) == [":2", "ne"]


def test_a_conversation_on_the_server_names_its_run(serve):
    proxy = serve(1000)
    conversation = proxy.client.conversations.create().id
    agent_of("responses", proxy, held=True, conversation=conversation).work(8)
    assert proxy.runs() == [conversation] and len(proxy.records(Step)) == 2 + 8 * 3 - 2


def test_an_anthropic_thread_is_recorded_as_one_run(serve):
    proxy, thread = serve(), {"type": "create"}
    for text in ("First.", "Second.", "Third."):
        body = HELLO | {"messages": [{"role": "user", "content": text}], "thread": thread}
        answer = proxy.http.post(MESSAGES, json=body, headers=VERSION | THREADS).raise_for_status()
        thread = {"type": "continue", "previous_message_id": answer.json()["id"]}
    assert [step.text for step in proxy.records(Step)][::2] == ["First.", "Second.", "Third."]
    assert len(proxy.runs()) == 1


def test_subagents_and_side_calls_are_runs_of_their_own(serve, provider):
    proxy, session = serve(), {"x-claude-code-session-id": "s1"}
    main = agent_of("anthropic", proxy, extra_headers=session).work(8)
    agent_of("anthropic", proxy, task="Look around.", extra_headers=session | {"x-claude-code-agent-id": "a7"}).work(2)
    proxy.http.post(MESSAGES, json=HELLO, headers=VERSION | session)
    aside = agent_of("anthropic", proxy, extra_headers=session | {"x-claude-code-request-class": "auxiliary"})
    aside.history = [*main.history, {"role": "user", "content": "Suggest what the user might type next."}]
    aside.work()
    main.say("Go on.").work(2)

    assert not provider.refusals and len(proxy.runs()) == 4 and {"s1", "s1.a7"} < set(proxy.runs())
    assert not proxy.records(Rewrite, "s1") and len(proxy.records(Step, "s1")) == 2 + 1 + 10 * 3 - 2
    assert "Suggest" not in (proxy.home / "runs/s1.jsonl").read_text()


def test_claude_codes_changing_first_block_does_not_rewrite_the_run(serve):
    proxy = serve()
    agent = agent_of("anthropic", proxy, thinking={"type": "disabled"})
    for number in range(3):
        blocks = [f"x-anthropic-billing-header: cch={number};", "You are careful."]
        agent.options["system"] = [{"type": "text", "text": text} for text in blocks]
        agent.work()
    assert len(proxy.runs()) == 1 and not proxy.records(Rewrite)


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_a_compressed_request_is_read_and_passes_as_it_came_until_it_is_cut(serve, provider, encoding, pack):
    proxy, headers = serve(), {"content-encoding": encoding, "content-type": "application/json"}
    items = [{"role": role, "content": f"Line {i}. " * 40} for i in range(20) for role in ("user", "assistant")]
    for count in (1, 39):
        packed = pack(json.dumps({"model": "m", "input": items[:count]}).encode())
        proxy.http.post(RESPONSES, content=packed, headers=headers).raise_for_status()

    assert [request.headers["content-encoding"] for request in provider.chats] == [encoding, None]
    assert proxy.records(Cut)


def test_a_request_that_unpacks_past_the_limit_is_refused(serve, provider):
    answer = serve(body=1000).http.post(
        MESSAGES, content=gzip.compress(b" " * 5000), headers={"content-encoding": "gzip"}
    )
    assert answer.json()["error"]["type"] == "request_too_large" and not provider.requests


def test_pings_beta_headers_and_error_bodies_pass_unchanged(serve, provider):
    proxy, headers = serve(), VERSION | {"anthropic-beta": "one-2026-01-01,two-2026-02-02"}
    events = [b'event: ping\ndata: {"type": "ping"}\n\n', b": comment\n\n", b'event: error\ndata: {"type":"error"}\n\n']
    overloaded = b'{"type":"error", "error":{"type":"overloaded_error","message":"Overloaded"}}'
    answers = iter([Answer(iter(events)), Answer(overloaded, 529, [("retry-after", "3")])])
    provider.routes[MESSAGES] = lambda _: next(answers)
    streamed, refused = (proxy.http.post(f"{MESSAGES}?beta=true", json=HELLO, headers=headers) for _ in range(2))

    assert streamed.content == b"".join(events)
    assert (refused.status_code, refused.content, refused.headers["retry-after"]) == (529, overloaded, "3")
    sent = provider.requests[-1]
    assert (sent.target, sent.headers["anthropic-beta"]) == (f"{MESSAGES}?beta=true", headers["anthropic-beta"])


def test_a_websocket_is_turned_away_so_that_the_client_uses_http(serve):
    assert serve().http.get(RESPONSES, headers={"connection": "upgrade", "upgrade": "websocket"}).status_code == 426


def test_a_request_that_only_loads_a_model_makes_no_run(serve, provider):
    proxy = serve()
    proxy.http.post(OLLAMA, json={"model": "m", "messages": []})
    assert provider.requests[-1].target == OLLAMA and not proxy.runs()


def test_a_system_entry_after_the_task_outlasts_cuts_and_a_note_goes_before_one(serve, provider):
    proxy = serve()
    agent = agent_of("anthropic", proxy)
    for number in range(12):
        if number == 11:
            agent.history[-1]["content"].append({"type": "text", "text": f"Open {proxy.runs()[0]}:5 again."})
        agent.history.append({"role": "system", "content": f"Entry {number}."})
        agent.work()

    sent = provider.chats[-1].messages
    assert not provider.refusals and not proxy.records(Rewrite)
    assert sent[1]["content"] == "Entry 0." and "<clew-ledger>" in sent[3]["content"][0]["text"]
    assert "<clew-note>" in sent[-2]["content"][-1]["text"] and sent[-1]["role"] == "system"


def test_developer_messages_between_a_call_and_its_output_do_not_part_them(serve, provider):
    proxy = serve()
    agent = agent_of("responses", proxy, extra_headers={"thread-id": "t1"})
    for _ in range(10):
        agent.work()
        agent.history[-2:-2] = [{"role": "developer", "content": f"A hook says {i}."} for i in range(5)]
    assert not provider.refusals and proxy.records(Cut) and proxy.runs() == ["t1"]
