"""Clew as the input filter and the hooks of a run of the OpenAI Agents SDK."""

from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass
from typing import Any, TypeVar

from clew.exchange import ChatRequest, Exchange
from clew.formats.messages import as_dict
from clew.integrations.adapter import Adapter, AgentTool, calling, needing
from clew.store.step import call_of
from clew.threads import in_own_thread

with needing("openai-agents"):
    from agents import (
        Agent,
        FunctionTool,
        ModelResponse,
        ModelRetrySettings,
        RetryDecision,
        RetryPolicyContext,
        RunContextWrapper,
        ToolGuardrailFunctionOutput,
        ToolInputGuardrail,
        ToolInputGuardrailData,
    )
    from agents.lifecycle import RunHooksBase
    from agents.run import CallModelData, ModelInputData
    from agents.tool_context import ToolContext

__all__ = ["Clew"]

T = TypeVar("T")
RETRIES = 2  # one for each kind of error that an exchange fixes


@dataclass
class _Turn:
    agent: object
    exchange: Exchange
    awaited: list[Any] | None = None  # the SDK's own list of items, until the model has answered it


# The filter is told nothing of its run, but the hooks and tools that follow it run in its task or in one begun by it.
_latest: ContextVar[_Turn | None] = ContextVar("clew", default=None)


class Clew(Adapter, RunHooksBase[Any, Agent[Any]]):
    """Pass it as a run's `hooks`, and its `filter` as the `call_model_input_filter` of the run's config."""

    def equip(self, agent: Agent[T]) -> Agent[T]:
        """Return a copy of the agent that has `recall` and `show`, and whose function tools ask the coach first."""
        taken = {tool.name for tool in agent.tools}  # the SDK would call the later of two namesakes
        added = (_tool(tool) for tool in self._tools if tool.name not in taken)
        return agent.clone(tools=[*map(_coached, agent.tools), *added])

    @property
    def retry(self) -> ModelRetrySettings:
        """The value for `ModelSettings(retry=...)`: a request refused as too long is cut further and sent again."""
        return ModelRetrySettings(max_retries=RETRIES, policy=_retry_if_fixed)

    async def filter(self, data: CallModelData[Any]) -> ModelInputData:
        given, agent = data.model_data, data.agent
        if _is_held_by_server(given.input):
            _latest.set(None)
            return given
        functions = (tool for tool in agent.tools if isinstance(tool, FunctionTool))
        tools = [[tool.name, tool.description, tool.params_json_schema] for tool in functions]
        model = agent.model if isinstance(agent.model, str) else getattr(agent.model, "model", None)
        request = ChatRequest(
            given.input, "responses", given.instructions, tools, agent.model_settings.max_tokens, model
        )
        exchange = await in_own_thread(self._exchange, request, data.context)
        _latest.set(_Turn(agent, exchange))
        return ModelInputData(exchange.view, given.instructions)

    async def on_llm_start(
        self, context: RunContextWrapper[Any], agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        if turn := _turn_of(agent):
            turn.awaited = input_items

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        if turn := _turn_of(agent):
            turn.awaited = None
            cached = as_dict(response.usage.input_tokens_details)
            usage = {"input_tokens": response.usage.input_tokens, "input_tokens_details": cached}
            await in_own_thread(turn.exchange.record, {"output": response.output, "usage": usage})


def _is_held_by_server(items: list[Any]) -> bool:
    """Whether the server holds the history. Only what is new is sent then: mid-run, the results of calls."""
    return not items or str(as_dict(items[0]).get("type")).endswith("_output")


def _turn_of(agent: object) -> _Turn | None:
    """Return this agent's turn. One that runs as a tool, with no filter of its own, must not get its caller's."""
    turn = _latest.get()
    return turn if turn and turn.agent is agent else None


async def _retry_if_fixed(failure: RetryPolicyContext) -> RetryDecision:
    turn = _latest.get()
    if not (turn and turn.awaited and bool(await in_own_thread(turn.exchange.fix, failure.error))):
        return RetryDecision(retry=False)
    turn.awaited[:] = turn.exchange.view  # a retry is not filtered again
    return RetryDecision(retry=True, delay=0)


async def _check(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
    call = call_of(data.context.tool_call_id, data.context.tool_name, data.context.tool_arguments)
    if (turn := _turn_of(data.agent)) and (warning := await in_own_thread(turn.exchange.check, call)):
        return ToolGuardrailFunctionOutput.reject_content(warning)
    return ToolGuardrailFunctionOutput.allow()


_COACH: ToolInputGuardrail[Any] = ToolInputGuardrail(_check, "clew")


def _coached(tool: T) -> T:
    if isinstance(tool, FunctionTool) and _COACH not in (tool.tool_input_guardrails or []):
        tool = copy(tool)
        tool.tool_input_guardrails = [*(tool.tool_input_guardrails or []), _COACH]
    return tool


def _tool(tool: AgentTool) -> FunctionTool:
    async def invoke(context: ToolContext[Any], arguments: str) -> str:
        turn = _turn_of(context.agent)
        with calling(turn.exchange if turn else None):
            return await in_own_thread(tool.call, arguments)

    return FunctionTool(tool.name, tool.description, tool.parameters, invoke, strict_json_schema=False)
