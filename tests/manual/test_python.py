"""A page's Python blocks run in order, as they stand, with the names that the page takes for granted."""

import ast
import asyncio
import inspect
import re
from types import SimpleNamespace

import anthropic
import openai
import pytest
from manual.pages import PAGES, blocks
from standin import StandIn, calling

from clew.library.harness import Harness
from clew.library.promoted_harnesses import write_entry

TASK, ANSWER = "Which port does staging use?", "Port 5433."
MESSAGES = [{"role": "user", "content": TASK}]


def read(path: str) -> str:
    """Read a file."""
    return "Staging uses port 5433."


@pytest.fixture
def provider(monkeypatch):
    def reply(request):
        if "Staging uses" not in request.text and "read" in request.tools:
            return calling("", "read", {"call_1": {"path": "notes.txt"}})
        if "memory_search" in request.tools:
            return calling("", "memory_search", {"call_1": {"query": "port"}})
        return {"role": "assistant", "content": ANSWER}

    with StandIn() as provider:
        provider.script = reply
        settings = {"OPENAI_BASE_URL": provider.url, "ANTHROPIC_BASE_URL": provider.root}
        keys = {"OPENAI_API_KEY": "dummy", "ANTHROPIC_API_KEY": "dummy"}
        for name, value in {**settings, **keys, "LANGSMITH_TRACING": "false"}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "true")
        yield provider
    assert not provider.refusals


@pytest.fixture
def names(memory, provider, home):
    """Those that any block may use."""
    memory.remember("The staging database listens on port 5433.", path="infra/database")
    (harness := home / "library/harnesses/promoted/replay.md").parent.mkdir(parents=True)
    harness.write_bytes(write_entry(Harness("ledger"), "# The harness for replay").encode())
    (run := memory.run(8000)).compose(MESSAGES)
    reply = openai.types.chat.ChatCompletionMessage(**calling("", "read", {"call_1": {"path": "notes.txt"}}))
    return {"memory": memory, "run": run, "messages": MESSAGES, "task": TASK, "reply": reply, "execute": repr}


def for_openai():
    return {"client": openai.OpenAI()}


def for_anthropic():
    tools = [{"name": "read", "input_schema": {"type": "object"}}]
    return {"client": anthropic.Anthropic(), "model": "m", "system": "Be brief.", "tools": tools}


def for_pydantic_ai():
    from pydantic_ai import Agent

    return {"Agent": Agent, "model": "openai-chat:m", "read": read}


def for_langchain():
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langgraph.prebuilt import ToolNode

    model = ChatOpenAI(model="m", use_responses_api=False)
    return {"create_agent": create_agent, "ToolNode": ToolNode, "model": model, "read": read}


def for_openai_agents():
    import agents

    used = {name: getattr(agents, name) for name in ("Agent", "ModelSettings", "RunConfig", "Runner")}
    return used | {"read": agents.function_tool(read)}


# What a block mentions, and the names that it may then use too.
GIVEN = {
    "client.chat": for_openai,
    "anthropic": for_anthropic,
    "pydantic_ai": for_pydantic_ai,
    "langchain": for_langchain,
    "openai_agents": for_openai_agents,
}


def uses_the_policy(names, provider):
    run = names["memory"].run(2000, policy=names["DecisionsFirst"]())
    return "<clew" in str(run.compose(MESSAGES + chatter()))


def uses_the_writer(names, provider):
    history = [*MESSAGES, {"role": "assistant", "content": "It fails because the port is taken."}, *chatter()[1:]]
    run = names["memory"].run(2000, writer=names["Conclusions"]())
    run.write_story(history)
    return "Found:\n> It fails because" in run.compose(history)[2]["content"]


def chatter():
    said = [f"We decided that part {i} of the importer uses port {5000 + i}. " * 3 for i in range(60)]
    return [{"role": role, "content": text} for text, role in zip(said, ["assistant", "user"] * 30, strict=True)]


def answers_a_task(names, provider):
    task, trial = SimpleNamespace(history=[], prompt=TASK), SimpleNamespace(base_url=provider.url, model="m")
    return names["answer"](task, trial) == ANSWER


# A block that only sets something up is then put to work.
THEN = {
    "class DecisionsFirst": uses_the_policy,
    "class Conclusions": uses_the_writer,
    "def answer(task, trial)": answers_a_task,
    "capabilities=": lambda names, _: asyncio.run(names["agent"].run(TASK)).output == ANSWER,
    "middleware=": lambda names, _: names["agent"].invoke({"messages": MESSAGES})["messages"][-1].text == ANSWER,
    "chat = ": lambda names, _: names["chat"].invoke(MESSAGES).tool_calls,
    "Runner.run": lambda names, _: names["result"].final_output == ANSWER,
    "tools.dispatch": lambda names, _: "infra/database" in names["result"],
}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_of_a_page_runs(page, names, provider):
    shared = dict(names)
    for block in blocks(page, "python"):
        if re.match(r"Clew\(", block.content):
            check_signature(block.content)
            continue
        for mention, more in GIVEN.items():
            names |= more() if mention in block.content else {}
        source = "\n" * (block.map[0] + 1) + block.content  # so that a traceback gives the page's own line
        waiting = eval(compile(source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        if waiting:
            asyncio.run(waiting)
        for mention, works in THEN.items():
            assert mention not in block.content or works(names, provider), mention
        names |= shared


def check_signature(text):
    from clew.integrations import langchain, openai_agents, pydantic_ai

    def shape(function):
        return [(one.name, one.kind, one.default) for one in inspect.signature(function).parameters.values()]

    exec(f"def {text.strip()}: ...", written := {})
    for adapter in (langchain, openai_agents, pydantic_ai):
        assert shape(adapter.Clew) == shape(written["Clew"])
