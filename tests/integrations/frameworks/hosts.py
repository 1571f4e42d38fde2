"""One small agent in each framework, behind one face. Without a Memory, it runs without Clew."""

import asyncio
from functools import reduce

import agents
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from clew.integrations import langchain, openai_agents
from clew.integrations import pydantic_ai as pydantic

RULES = "You are a careful engineer."
CLAUDE, GPT = "claude-opus-5-5", "gpt-6.1-sol"
REPLY = 200


def read(path: str) -> str:
    """Read a file."""
    count = 400 if path == "huge.log" else 8
    return "\n".join(f"def step_{i}(rows): return load(rows, batch={i})  # {path[:20]}" for i in range(count))


def bash(command: str) -> str:
    """Run a command."""
    return f"ran {command}"


class Host:
    def run(self, *tasks, streams=False):
        """The framework's own history after a run for each task. A streamed run is also an async one."""

        async def stream(history):
            for task in tasks:
                history = await self.stream(task, history)
            return history

        return asyncio.run(stream([])) if streams else reduce(lambda past, task: self.invoke(task, past), tasks, [])

    def text(self, history):
        return repr(history)


class PydanticAI(Host):
    def __init__(self, provider, protocol, *arguments, **options):
        self.provider, self.protocol = provider, protocol
        self.agent = pydantic_ai.Agent(
            instructions=RULES,
            tools=[read, bash],
            capabilities=[pydantic.Clew(*arguments, **options)] if arguments else [],
            model_settings={"max_tokens": REPLY},
        )

    def model(self):
        if self.protocol == "anthropic":
            door = AnthropicProvider(base_url=self.provider.root, api_key="dummy")
            return AnthropicModel(CLAUDE, provider=door, settings={"anthropic_thinking": {"type": "adaptive"}})
        door = OpenAIProvider(base_url=self.provider.url, api_key="dummy")
        if self.protocol == "chat":
            return OpenAIChatModel("m", provider=door)
        return OpenAIResponsesModel(GPT, provider=door, settings={"openai_reasoning_effort": "low"})

    def invoke(self, task, history):
        return asyncio.run(self.agent.run(task, message_history=history, model=self.model())).all_messages()

    async def stream(self, task, history):
        async with self.agent.run_stream_events(task, message_history=history, model=self.model()) as events:
            return [event async for event in events][-1].result.all_messages()

    def text(self, history):
        return pydantic_ai.ModelMessagesTypeAdapter.dump_json(history).decode()


class LangChain(Host):
    def __init__(self, provider, protocol, *arguments, **options):
        protocol, _, version = protocol.partition(" ")
        common = {"api_key": "dummy", "max_tokens": REPLY, **({"output_version": version} if version else {})}
        if protocol == "anthropic":
            model = ChatAnthropic(model=CLAUDE, base_url=provider.root, thinking={"type": "adaptive"}, **common)
        else:
            reasoning = {"reasoning": {"effort": "low"}} if protocol == "responses" else {"use_responses_api": False}
            model = ChatOpenAI(model=GPT, base_url=provider.url, stream_usage=True, **reasoning, **common)
        self.agent = self.build(model, [langchain.Clew(*arguments, **options)] if arguments else [])

    def build(self, model, middleware):
        return create_agent(model, [read, bash], system_prompt=RULES, middleware=middleware)

    def invoke(self, task, history):
        return self.agent.invoke({"messages": [*history, HumanMessage(task)]})["messages"]

    async def stream(self, task, history):
        given = {"messages": [*history, HumanMessage(task)]}
        events = [event async for event in self.agent.astream(given, stream_mode=["messages", "values"])]
        assert any(mode == "messages" and event[0].type == "AIMessageChunk" for mode, event in events)
        return events[-1][1]["messages"]


class Graph(LangChain):
    def build(self, model, middleware):
        [clew] = middleware
        tools = [read, bash, *clew.tools]
        model = clew.wrap(model.bind_tools(tools))
        node = (
            (lambda state: [SystemMessage(RULES), *state["messages"]]) | model | (lambda reply: {"messages": [reply]})
        )
        graph = StateGraph(MessagesState).add_node("model", node)
        graph.add_node(
            "tools", ToolNode(tools, wrap_tool_call=clew.wrap_tool_call, awrap_tool_call=clew.awrap_tool_call)
        )
        graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
        return graph.compile()


class OpenAIAgents(Host):
    def __init__(self, provider, protocol, *arguments, **options):
        self.provider, self.protocol = provider, protocol
        self.clew = openai_agents.Clew(*arguments, **options) if arguments else None
        reasoning = {"effort": "low"} if protocol == "responses" else None
        agent = agents.Agent(
            "engineer",
            instructions=RULES,
            tools=[agents.function_tool(read), agents.function_tool(bash)],
            model_settings=agents.ModelSettings(max_tokens=REPLY, reasoning=reasoning, include_usage=True),
        )
        self.agent = self.clew.equip(agent) if self.clew else agent
        self.options = {"hooks": self.clew, "max_turns": 50}

    def given(self, task, history):
        client = openai.AsyncOpenAI(base_url=self.provider.url, api_key="dummy")
        model = (agents.OpenAIChatCompletionsModel if self.protocol == "chat" else agents.OpenAIResponsesModel)(
            GPT, client
        )
        config = agents.RunConfig(model, tracing_disabled=True, call_model_input_filter=self.clew and self.clew.filter)
        config.model_settings = self.clew and agents.ModelSettings(retry=self.clew.retry)
        return {"input": [*history, {"role": "user", "content": task}], "run_config": config, **self.options}

    def invoke(self, task, history):
        return asyncio.run(agents.Runner.run(self.agent, **self.given(task, history))).to_input_list()

    async def stream(self, task, history):
        result = agents.Runner.run_streamed(self.agent, **self.given(task, history))
        async for _ in result.stream_events():
            pass
        return result.to_input_list()
