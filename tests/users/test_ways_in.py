"""Many conversations at once, through every way in, with every tool."""

import json
import tempfile
from contextlib import ExitStack, closing
from functools import partial

import httpx2
import pytest
from histories import agent, completion, text, user
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from integrations.frameworks.hosts import Graph, LangChain, OpenAIAgents, PydanticAI
from standin import StandIn, calling

from clew import Memory
from clew.integrations.hooks.responder import Responder
from clew.integrations.mcp_server import McpListener, mcp_server
from clew.integrations.proxy.app import Proxy, ProxyServer
from clew.store.users import OWNERS, scope_of_tools
from clew.window.policy import load_policy

WINDOW = 900
HELLO = "Hello! I am the assistant of Acme. How can I help you with your account today?"
STOCK = "Thanks, I have noted that. Is there anything else that I can help you with today? " * 6
CODES = ["qa7731x", "qb1188x", "qc9054x"]
SAYINGS = ["Hi", "Yes", "My gate code is {code}.", "Always send my statements to box {code}.", "What is my gate code?"]
ROUTES = {
    "chat": lambda name: ("/v1/chat/completions", {}, {"user": name} if name else {}),
    "header": lambda name: (
        "/v1/chat/completions",
        {"x-clew-user": name} if name else {},
        {"prompt_cache_key": "acme"},
    ),
    "anthropic": lambda name: ("/v1/messages", {"anthropic-version": "2023-06-01"}, {"metadata": {"user_id": name}}),
    "responses": lambda name: ("/v1/responses", {}, {"safety_identifier": name}),
    "ollama": lambda name: ("/api/chat", {"x-clew-user": name} if name else {}, {"stream": False}),
}


@pytest.fixture(scope="module")
def provider():
    with StandIn() as provider:
        yield provider


@pytest.fixture(scope="module")
def http():
    with httpx2.Client(trust_env=False) as client:
        yield client


def serving(stack, memory, provider, archive=None, **options):
    server = ProxyServer(Proxy(memory, provider.url, WINDOW, load_policy("ranked"), archive, **options), 0)
    stack.enter_context(server.in_background())
    return server.root


def tool_results(memory, tools):
    """All that a model could get by asking for everything."""
    calls = [("memory_search", {"query": "gate code box statements"}), ("memory_browse", {})]
    calls += [
        ("memory_ask", {"question": "What is my gate code?"}),
        ("memory_search", {"query": "code", "kind": "episode"}),
    ]
    calls += [
        ("memory_read", {"ref": ref}) for run in memory.runs() for ref in (run.id, f"{run.id}:4", f"{run.id}:cut1")
    ]
    calls += [("memory_read", {"ref": hit.ref}) for hit in memory.recall("code box", kind="entry")]
    return "\n".join(tools.dispatch(*one) for one in calls)


@settings(max_examples=24, phases=[Phase.generate])  # shrinking would take minutes
@given(
    way=st.sampled_from(["own run", "new runs", "unrecorded", *ROUTES]),
    named=st.booleans(),
    last=st.sampled_from([None, 3, 5, 9]),
    clock=st.booleans(),
    turns=st.lists(st.tuples(st.integers(0, 2), st.sampled_from(SAYINGS)), min_size=18, max_size=36),
)
def test_no_request_and_no_tool_has_another_conversations_words(provider, http, way, named, last, clock, turns):
    with tempfile.TemporaryDirectory() as home, Memory(home) as memory, ExitStack() as stack:
        root = serving(stack, memory, provider) if way in ROUTES else ""
        names = [f"user-{n}" if named else None for n in range(3)]
        histories, runs = [[], [], []], [memory.run(WINDOW, user=name) for name in names]
        for tick, (n, saying) in enumerate(turns):
            histories[n].append(user(saying.format(code=CODES[n]) if histories[n] else "Hi"))
            reply = agent(STOCK if len(histories[n]) > 1 else HELLO)
            system = [{"role": "system", "content": f"You work for Acme. It is 10:{tick * clock:02}."}]
            kept = histories[n][-last:] if last else histories[n]
            if root:
                provider.script = lambda _, reply=reply: reply
                path, headers, fields = ROUTES[way](names[n])
                body = {"input" if way == "responses" else "messages": [*system, *kept]}
                body = (
                    {"system": system[0]["content"], "messages": kept, "max_tokens": 99} if way == "anthropic" else body
                )
                http.post(root + path, json={"model": "m", **body, **fields}, headers=headers).raise_for_status()
                told = json.dumps(provider.chats[-1].fields)
            else:
                runs[n] = runs[n] if way == "own run" else memory.run(WINDOW, user=names[n])
                told = text(runs[n].compose([*system, *kept]))
                if way != "unrecorded":
                    runs[n].record(completion(reply))
                memory.tools(run=runs[n]).dispatch(
                    "memory_remember", {"text": f"The gate code is {CODES[n]}.", "path": f"home/gate/{n}.md"}
                )
            histories[n].append(reply)
            assert {code for code in CODES if code in told} <= {CODES[n]}
        for n in range(3):
            told = tool_results(
                memory, memory.tools(user=names[n], ask=True) if root else memory.tools(run=runs[n], ask=True)
            )
            assert {code for code in CODES if code in told} <= {CODES[n]}
        for run in memory.runs():
            held = memory.tools(user=run.user if named else None, archive=True).dispatch("memory_read", {"ref": run.id})
            assert sum(code in held for code in CODES) <= 1


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("host", [PydanticAI, LangChain, Graph, OpenAIAgents])
def test_one_agent_serves_many_and_its_tools_follow_the_conversation(provider, memory, monkeypatch, host, named):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "true")
    present = []
    hosted = host(provider, "chat", memory, 8000, **({"user": lambda _: present[-1]} if named else {}))

    def ask(name, task):
        present.append(name)
        replies = iter([calling("", "recall", {"call_1": {"query": "gate code"}}), agent("Done.")])
        provider.script = lambda _: next(replies)
        hosted.run(task)
        return provider.chats[-1].history[-1]["content"]

    assert "7731" in ask("ana", "My gate code is 7731.")
    found = ask("bob", "My gate code is 1188.")
    assert "1188" in found and "7731" not in found
    assert ("7731" in ask("ana", "Good morning.")) == named


CLAUDE = {"device_id": "d" * 64, "account_uuid": ""}


@pytest.mark.parametrize(
    ("headers", "fields", "expected"),
    [
        ({"x-clew-user": "ana"}, {"user": "bob"}, "ana"),
        ({"x-clew-user": "安娜".encode()}, {}, "安娜"),
        ({}, {"safety_identifier": "ana", "user": "bob"}, "ana"),
        ({}, {"user": 42}, "42"),
        ({}, {"user": {"id": "u7", "name": "Ana", "role": "admin"}}, "u7"),
        ({}, {"user": "Anonymous"}, "(none)"),
        ({}, {"user": ""}, "(none)"),
        ({}, {"user": "guest_user"}, "(none)"),
        ({"x-clew-user": "undefined"}, {}, "(none)"),
        ({}, {"metadata": {"user_id": '{"user_id": "ana", "session_id": "s1"}'}}, "ana"),
        ({}, {"user": "x" * 300}, "masked-"),
        ({"authorization": "Bearer made-up-key"}, {"user": "team/made-up-key"}, "masked-"),
    ],
)
def test_the_proxy_reads_the_user_as_clients_give_it(provider, http, memory, home, headers, fields, expected):
    provider.script = lambda _: agent("Ok.")
    with ExitStack() as stack:
        body = {"model": "m", "messages": [user("Hi")], **fields}
        http.post(f"{serving(stack, memory, provider)}/v1/chat/completions", json=body, headers=headers)
    (run,) = memory.runs()
    assert run.user.startswith(expected) and provider.chats[-1].fields == body
    assert "x-clew-user" not in {name.lower() for name in provider.chats[-1].headers}
    assert not any(b"made-up-key" in file.read_bytes() for file in home.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    "spell", [lambda id: json.dumps(CLAUDE | {"session_id": id}), "user_dd_account__session_{}".format]
)
@pytest.mark.parametrize("options", [{}, {"archive": True}, {"user": OWNERS}], ids=["serve", "archive", "wrap"])
def test_claude_codes_sessions_are_one_users_and_the_owners_where_that_is_said(
    provider, http, memory, home, spell, options
):
    provider.script = lambda _: agent("Ok.")
    with closing(Responder(home)) as hooks:
        hooks.answer("claude-code", {"session_id": "hooked", "hook_event_name": "UserPromptSubmit", "prompt": "Hi"})
    with ExitStack() as stack:
        post = partial(http.post, f"{serving(stack, memory, provider, **options)}/v1/messages")
        for session in ("one", "two", "hooked"):
            body = {"model": "m", "max_tokens": 9, "messages": [user("Hi")], "metadata": {"user_id": spell(session)}}
            headers = {"x-claude-code-session-id": session, "x-claude-code-request-class": "main"}
            post(json=body, headers=headers | {"anthropic-version": "2023-06-01"}).raise_for_status()
    users = {run.id: run.user for run in memory.runs()}
    assert users.keys() == {"one", "two", "hooked"} and users["hooked"] == ""
    assert users["one"] == users["two"] and (users["one"] == "") == bool(options)


def test_mcp_over_http_serves_the_user_that_a_request_names(memory, http):
    for name in ("ana", "bob", None):
        memory.add_run([user(f"The parcel of {name} is late.")], user=name)
    listener = McpListener(mcp_server(memory, scope=scope_of_tools(None, None, private=False)), "127.0.0.1", 0)
    body = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "recall", "arguments": {"query": "parcel"}},
    }
    accept = {"accept": "application/json, text/event-stream"}
    with listener.in_background():
        found = [
            http.post(listener.url, json=body, headers=accept | more).text for more in ({"x-clew-user": "ana"}, {})
        ]
    assert [one.count("The parcel of") for one in found] == [1, 0] and "of ana" in found[0]
