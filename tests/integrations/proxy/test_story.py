"""The story that a request's own upstream writes."""

import re
import threading
from contextlib import contextmanager

import anthropic
import httpx2
import ollama
import openai
import pytest
from providers.agents import AnthropicAgent, OllamaAgent, ResponsesAgent
from providers.wire import Answer
from standin import CHAT, PATIENCE, Agent, StandIn

from clew import Memory
from clew.integrations.proxy.app import Proxy, ProxyServer
from clew.models.calls import read_calls
from clew.window.policy import load_policy

KEY = "plain-words-as-a-key"
TOLD = "Both halves of part 1 were read."
TURNS = 60  # many more than it takes for a story to reach a ledger


def is_story(request):
    return "Write the briefing" in request.body.decode()


@pytest.fixture
def provider():
    with StandIn() as standin:
        work, standin.asked = standin.script, threading.Event()

        def script(request):
            if not is_story(request):
                return work(request)
            standin.asked.set()
            run = re.search(r"up to step \[(\w+):", request.text)[1]
            return {"role": "assistant", "content": f"Done:\n- {TOLD} [{run}:3]"}

        standin.script = script
        yield standin


@contextmanager
def agent_behind_proxy(provider, home, window, protocol="chat", **options):
    with Memory(home) as memory, httpx2.Client(trust_env=False) as http:
        server = ProxyServer(Proxy(memory, provider.url, window, load_policy("ranked"), writer="upstream"), 0)
        with server.in_background():
            client = {"api_key": KEY, "max_retries": 0, "http_client": http}
            if protocol == "anthropic":
                yield AnthropicAgent(anthropic.Anthropic(base_url=server.root, **client), **options)
            elif protocol == "ollama":
                headers = {"authorization": f"Bearer {KEY}"}
                yield OllamaAgent(ollama.Client(server.root, verify=False, headers=headers), **options)
            else:
                kind = Agent if protocol == "chat" else ResponsesAgent
                yield kind(openai.OpenAI(base_url=server.url, **client), **options)


def work_until_told(provider, agent):
    for _ in range(TURNS):
        agent.work()
        if any(f"Done:\n> {TOLD}" in request.text for request in provider.chats if not is_story(request)):
            return next(filter(is_story, provider.chats))
    raise AssertionError("no ledger had the story")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", ["chat", "anthropic", "responses", "ollama"])
def test_the_story_is_asked_for_behind_the_requests_own_prefix(provider, home, monkeypatch, protocol, stream):
    monkeypatch.setenv("CLEW_WRITER_WINDOW", "30000")
    with agent_behind_proxy(provider, home, 3000, protocol, stream=stream) as agent:
        story = work_until_told(provider, agent)
    assert not provider.refusals
    key = "input" if protocol == "responses" else "messages"
    own = [request.fields for request in provider.chats if not is_story(request)]
    followed = [fields for fields in own if story.fields[key][: len(fields[key])] == fields[key]][-1]
    assert len(story.fields[key]) - len(followed[key]) <= 2
    for name in ("model", "tools", "system", "instructions", "thinking"):
        assert story.fields.get(name) == followed.get(name)
    assert KEY in str(story.headers)
    assert not [file for file in home.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]
    with Memory(home) as memory:
        call = next(read_calls(memory.store))
    assert (call.purpose, call.outcome, call.model) == ("story", "ok", f"{provider.root}#m")


def test_in_a_small_window_it_is_asked_for_without_the_prefix(provider, home):
    provider.window = 3000
    with agent_behind_proxy(provider, home, 3000) as agent:
        story = work_until_told(provider, agent)
    assert [message["role"] for message in story.messages] == ["user"]
    assert not story.tools
    assert not story.refusal


def test_a_refusal_leaves_the_agent_alone_and_its_words_are_not_kept(provider, home, caplog):
    def refuse_stories(request):
        if not is_story(request):
            return provider.complete(request)
        provider.asked.set()
        return Answer({"error": {"message": f"bad key {KEY}"}}, 401)

    provider.routes[CHAT] = refuse_stories
    with agent_behind_proxy(provider, home, 3000) as agent:
        agent.work(20)
        assert provider.asked.wait(PATIENCE)
    assert "<clew-ledger>" in provider.chats[-1].text
    assert sum(map(is_story, provider.chats)) == 1
    assert KEY not in caplog.text + "".join(file.read_text() for file in home.rglob("*.jsonl"))


def test_the_daily_cap_holds(provider, home, monkeypatch):
    monkeypatch.setenv("CLEW_LLM_TOKENS_A_DAY", "100")
    with agent_behind_proxy(provider, home, 3000) as agent:
        agent.work(20)
    assert not any(map(is_story, provider.chats))
