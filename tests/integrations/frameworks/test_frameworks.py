"""Each real framework, on each provider that it can use, against the strict stand-in."""

import asyncio
import re
import sys
from importlib import import_module

import agents
import openai
import pydantic_ai
import pytest
from integrations.frameworks.hosts import Graph, LangChain, OpenAIAgents, PydanticAI, read
from langgraph.checkpoint.memory import InMemorySaver
from standin import StandIn, calling
from taught import teach

from clew import ClewError, Run

WINDOW = 2600
TASK = "Find out why the importer is slow."
DONE = {"role": "assistant", "content": "The importer reads each row twice."}
HOSTS = [PydanticAI, LangChain, Graph, OpenAIAgents]
WAYS = [  # a framework, a provider's protocol, and whether it streams; `v1` is LangChain's own form of content
    (PydanticAI, "anthropic", True),
    (PydanticAI, "responses", False),
    (LangChain, "anthropic", False),
    (LangChain, "responses", True),
    (Graph, "anthropic v1", False),
    (Graph, "responses v1", False),
    (OpenAIAgents, "chat", False),
    (OpenAIAgents, "responses", True),
]


@pytest.fixture
def provider():
    with StandIn() as provider:
        yield provider


@pytest.fixture(autouse=True)
def no_hidden_failure(caplog, request):
    """An adapter hides Clew's failures from its host, and must not hide them from a test."""
    yield
    failures = [record.getMessage() for record in caplog.get_records("call") if "memory failed" in record.getMessage()]
    assert bool(failures) == ("fails" in request.node.name), failures


def replying(provider, replies):
    waiting = iter(replies)
    provider.script = lambda _: next(waiting)


def reading(turns):
    """Two files a turn. One result and one call are too long for the window."""
    for turn in range(turns):
        paths = {f"call_{turn}{side}": {"path": f"src/part_{turn}{side}.py"} for side in "ab"}
        paths |= {3: {"call_big": {"path": "huge.log"}}, 5: {"call_long": {"path": "a b " * 1500}}}.get(turn, {})
        yield calling(f"I will read both halves of part {turn}.", "read", paths)
    yield DONE


def traces(memory):
    stored = memory.traces
    found = list(map(stored.get, stored.store.runs.ids()))
    return sorted(found, key=lambda trace: trace.path[1].text)


@pytest.mark.parametrize(("host", "protocol", "streams"), WAYS)
def test_a_long_run_stays_valid_across_cuts_and_is_kept_whole(memory, provider, host, protocol, streams):
    provider.window = WINDOW
    replying(provider, [*reading(9), {"role": "assistant", "content": "Seven."}])
    agent = host(provider, protocol, memory, WINDOW)
    history = agent.run(TASK, "What did you do with src/part_0a.py?", streams=streams)

    assert not provider.refusals
    ledgers = {
        found[0] for one in provider.chats if (found := re.search(r"(?s)<clew-ledger>.*</clew-ledger>", one.text))
    }
    assert len(ledgers) >= 3
    assert "<clew-note>" in str(provider.chats[-1].history[-1])
    assert "clew-" not in agent.text(history)
    assert all(f"# src/part_{turn}a.py" in agent.text(history) for turn in range(9))
    [trace] = traces(memory)
    assert [step.role for step in trace.path].count("assistant") == len(trace.usage) == 11
    assert (len(trace.path), len(trace.order), trace.path[-1].text) == (34, 34, "Seven.")
    if protocol != "chat":  # reasoning is not simply thrown away
        assert any(re.search(rb'"type": ?"(thinking|reasoning)"', one.body) for one in provider.chats[6:])


@pytest.mark.parametrize(
    ("host", "protocol"), [(PydanticAI, "anthropic"), (LangChain, "anthropic"), (OpenAIAgents, "responses")]
)
def test_a_history_that_fits_is_sent_as_without_clew(memory, provider, host, protocol):
    replying(provider, [*reading(2), *reading(2)])
    host(provider, protocol, memory, 100_000, tools=False).run(TASK)
    host(provider, protocol).run(TASK)
    sent = [[request.history, request.tools, request.tokens] for request in provider.chats]
    assert sent[:3] == sent[3:]


@pytest.mark.parametrize(("host", "protocol", "streams"), WAYS)
def test_lessons_stand_once_ahead_of_the_task_in_every_request(memory, home, provider, host, protocol, streams):
    teach(home, "rows", "profiling", "Count the rows first.")
    replying(provider, reading(3))
    agent = host(provider, protocol, memory, WINDOW, dose="full")
    history = agent.run(TASK, streams=streams)
    assert not provider.refusals and "Count the rows" not in agent.text(history)
    for request in provider.chats:
        assert request.text.partition(TASK)[0].count("Count the rows") == request.text.count("Count the rows") == 1


@pytest.mark.parametrize("host", HOSTS)
def test_the_agent_recalls_and_shows_an_earlier_run(memory, provider, host):
    memory.add_run([{"role": "user", "content": "The heron feed listens on port 7421."}, DONE], id="monday", user="ana")
    asks = [("recall", {"query": "heron feed"}), ("show", {"ref": "monday:2"}), ("show", {})]
    replying(provider, [*(calling("", name, {f"call_{i}": given}) for i, (name, given) in enumerate(asks)), DONE])
    host(provider, "chat", memory, WINDOW, user="ana", archive=False).run(TASK)
    found, shown, refused = (request.history[-1]["content"] for request in provider.chats[1:])
    assert ("[monday:1]" in found, DONE["content"] in shown, refused.startswith("Error:")) == (True, True, True)


@pytest.mark.parametrize(("host", "streams"), [*zip(HOSTS, [True, False, True, True], strict=True)])
def test_the_coach_warns_in_place_of_a_call_and_lets_a_repeat_through(memory, provider, host, streams):
    push = {"command": "git push origin main"}
    replying(provider, [calling("", "bash", {"call_1": push}), calling("", "bash", {"call_2": push}), DONE])
    host(provider, "chat", memory, WINDOW).run("Fix the importer. Never run git push.", streams=streams)
    first, second = (request.history[-1]["content"] for request in provider.chats[1:])
    assert first.startswith("<clew-warning>")
    assert second.startswith("ran git push")


@pytest.mark.parametrize("host", [PydanticAI, LangChain, OpenAIAgents])
def test_an_adopted_check_stops_a_repeat_too(memory, provider, host, home, clew):
    clew("promote", teach(home, "push", "", "Never push."), "--to", "check", "--yes")
    push = {"command": "git push origin main"}
    replying(provider, [calling("", "bash", {"call_1": push}), calling("", "bash", {"call_2": push}), DONE])
    host(provider, "chat", memory, WINDOW).run(TASK)
    assert ["Never push." in request.history[-1]["content"] for request in provider.chats[1:]] == [True, True]


@pytest.mark.parametrize(
    ("host", "streams"), [(PydanticAI, False), (PydanticAI, True), (LangChain, False), (Graph, True)]
)
def test_an_overflow_is_retried_and_the_window_learnt(memory, provider, host, streams):
    provider.window = 1400
    replying(provider, [*list(reading(3))[:3], DONE])
    host(provider, "anthropic", memory).run(TASK, streams=streams)
    assert (len(provider.refusals), provider.chats[-1].status) == (1, 200)
    assert traces(memory)[0].path[-1].text == DONE["content"]


@pytest.mark.parametrize("host", HOSTS)
def test_another_error_of_the_providers_reaches_the_host_at_once(memory, provider, host):
    provider.routes.clear()
    with pytest.raises(Exception, match="404"):
        host(provider, "chat", memory, WINDOW).run(TASK)
    assert len(provider.requests) == 1


@pytest.mark.parametrize("host", HOSTS)
def test_conversations_of_one_agent_at_once_are_runs_of_their_own(memory, provider, host):
    def script(request):
        name, turn = re.search(r"Study (\w+)", request.text)[1], len(request.history) // 2
        done = {"role": "assistant", "content": f"So much for {name}."}
        return calling("", "read", {f"call_{turn}": {"path": f"{name}{turn}.py"}}) if turn < 3 else done

    async def together():
        await asyncio.gather(*(agent.stream(f"Study {name}.", []) for name in names))

    names, provider.script = ["apples", "pears", "plums"], script
    agent = host(provider, "chat", memory, 100_000, archive=False)
    asyncio.run(together())
    for name, trace in zip(names, traces(memory), strict=True):
        assert [name in step.full_text for step in trace.path[1:]] == [True] * 6
        assert len(trace.order) == 7


@pytest.mark.parametrize("parts", [["compose"], ["record", "check"]], ids=" and ".join)
@pytest.mark.parametrize("host", [PydanticAI, LangChain, OpenAIAgents])
def test_when_clew_fails_the_agent_goes_on_within_its_window(memory, provider, host, parts, monkeypatch):
    for part in parts:
        monkeypatch.setattr(Run, part, lambda *_, **__: 1 / 0)
    provider.window = WINDOW
    replying(provider, reading(5 if "compose" in parts else 1))
    agent = host(provider, "responses" if host is OpenAIAgents else "anthropic", memory, WINDOW)
    assert DONE["content"] in agent.text(agent.run(TASK))
    assert not provider.refusals


@pytest.mark.filterwarnings(
    "ignore:.*rejected a replayed thinking block"
)  # over the instructions, with or without Clew
def test_changing_instructions_pictures_and_retries_stay_one_valid_run(memory, provider):
    picture = pydantic_ai.BinaryImage(b"not really a picture", media_type="image/png")

    def look(path: str):
        """Look at a file."""
        if path == "wrong":
            raise pydantic_ai.ModelRetry("There is no such file.")
        return [read("huge.log"), picture]

    looks = [calling("", "look", {f"call_{path}": {"path": path}}) for path in ("wrong", "right")]
    replying(provider, [*looks, *list(reading(3))[:3], DONE, calling("", "final_result", {"call_z": {"response": 7}})])
    host = PydanticAI(provider, "anthropic", memory, 4000)
    host.agent.tool_plain(look)
    host.agent.instructions(lambda: f"It is now minute {len(provider.chats) // 3}.")
    result = asyncio.run(host.agent.run([TASK, pydantic_ai.CachePoint()], model=host.model(), output_type=int))
    assert (result.output, provider.chats[-1].status) == (7, 200)
    assert all("different conversation" in refusal for refusal in provider.refusals)
    assert b'"image"' in provider.chats[2].body
    assert "<clew-ledger>" in provider.chats[-1].text
    [trace] = traces(memory)
    assert "no such file" in trace.path[3].text


def test_a_checkpointed_thread_is_a_conversation(memory, provider):
    replying(provider, [DONE] * 3)
    agent = LangChain(provider, "chat", memory, WINDOW).agent.copy({"checkpointer": InMemorySaver()})
    for thread, task in [("ana", TASK), ("ben", TASK), ("ana", "And the exporter?")]:
        agent.invoke({"messages": [task]}, {"configurable": {"thread_id": thread}})
    assert {trace.start.conversation: len(trace.path) for trace in traces(memory)} == {"ana": 5, "ben": 3}


@pytest.mark.parametrize(("protocol", "streams"), [("chat", False), ("responses", True)])
def test_the_agents_sdk_retries_an_overflow_too(memory, provider, protocol, streams):
    provider.window = WINDOW
    replying(provider, [reply for turn, reply in enumerate(reading(10)) if turn not in (3, 5)])
    OpenAIAgents(provider, protocol, memory).run(TASK, streams=streams)
    assert (len(provider.refusals), provider.chats[-1].status) == (1, 200)
    [trace] = traces(memory)
    assert trace.path[-1].text == DONE["content"]


def test_a_refusal_that_cutting_fails_to_mend_is_raised_and_not_retried(memory, provider):
    provider.window = 50
    with pytest.raises(openai.BadRequestError):
        OpenAIAgents(provider, "responses", memory).run(TASK)
    assert len(provider.chats) == 1


def test_a_handoff_stays_valid_and_is_recorded(memory, provider):
    replying(provider, [calling("", "transfer_to_engineer", {"call_h": {}}), *reading(5)])
    provider.window = WINDOW
    host = OpenAIAgents(provider, "responses", memory, WINDOW)
    host.agent = host.agent.clone(name="desk", instructions="You pass work on.", tools=[], handoffs=[host.agent])
    host.run(TASK)
    assert not provider.refusals
    assert DONE["content"] in [trace.path[-1].text for trace in traces(memory)]


def test_equipping_keeps_the_agents_own_namesake_and_may_be_done_twice(memory, provider):
    host = OpenAIAgents(provider, "responses", memory, WINDOW)
    own = agents.function_tool(read, name_override="show")
    host.agent = host.clew.equip(host.clew.equip(agents.Agent("engineer", tools=[own])))
    replying(provider, [calling("", "show", {"c": {"path": "a.py"}}), DONE])
    host.run(TASK)

    assert read("a.py") in provider.chats[-1].text
    assert [(tool.name, len(tool.tool_input_guardrails)) for tool in host.agent.tools] == [("show", 1), ("recall", 1)]


def test_a_history_that_the_server_holds_is_left_alone(memory, provider):
    replying(provider, reading(4))
    agent = OpenAIAgents(provider, "responses", memory, WINDOW)
    agent.options["auto_previous_response_id"] = True
    agent.run(TASK)
    assert not provider.refusals
    assert "clew-" not in provider.chats[-1].text


def test_a_bad_argument_is_refused_at_once(memory, provider):
    with pytest.raises(ClewError, match="window"):
        PydanticAI(provider, "chat", memory, -1)


@pytest.mark.parametrize(
    ("extra", "package"),
    [
        ("anthropic", "anthropic"),
        ("pydantic-ai", "pydantic_ai"),
        ("langchain", "langchain"),
        ("openai-agents", "agents"),
    ],
)
def test_a_missing_extra_is_named(extra, package, monkeypatch):
    adapter = f"clew.integrations.{extra.replace('-', '_')}"
    monkeypatch.delitem(sys.modules, adapter, raising=False)
    for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=rf"clew-memory\[{extra}\]"):
        import_module(adapter)
