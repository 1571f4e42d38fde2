"""Clew as a capability of a pydantic-ai agent."""

from collections.abc import Awaitable, Callable
from copy import copy
from typing import Any, Self

from clew.exchange import ChatRequest, Exchange
from clew.integrations import pydantic_ai_dialect as _pydantic_dialect
from clew.integrations.adapter import Adapter, AgentTool, calling, needing
from clew.store.step import call_of
from clew.threads import in_own_thread

with needing("pydantic-ai"):
    import pydantic_ai
    from pydantic_ai import FunctionToolset, ModelResponse, RunContext, ToolCallPart, ToolDefinition
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.exceptions import RetryModelRequest, SkipToolExecution
    from pydantic_ai.messages import InstructionPart
    from pydantic_ai.models import ModelRequestContext


__all__ = ["Clew"]


class Clew(Adapter, AbstractCapability[Any]):
    """Pass it in `Agent(capabilities=[...])`, last, so that it sees what the others add."""

    _latest: Exchange | None = None
    _is_fixed = False

    @classmethod
    def get_serialization_name(cls) -> None:
        """Opt out of spec files, which cannot hold a Memory."""

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        return copy(self)

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset(list(map(_tool, self._tools)), id="clew")

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if not (self._latest and self._is_fixed):
            self._latest = await in_own_thread(self._exchange, _request(ctx, request_context), ctx)
        request_context.messages, self._is_fixed = list(self._latest.view), False
        return request_context

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        self._is_fixed = self._latest is not None and await in_own_thread(self._latest.fix, error)
        raise RetryModelRequest if self._is_fixed else error

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if self._latest:
            await in_own_thread(self._latest.record, response)
        return response

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any]
    ) -> dict[str, Any]:
        chosen = call_of(call.tool_call_id, call.tool_name, call.args_as_json_str())
        if self._latest and (warning := await in_own_thread(self._latest.check, chosen)):
            raise SkipToolExecution(warning)
        return args

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        with calling(self._latest):
            return await handler(args)


def _request(ctx: RunContext[Any], context: ModelRequestContext) -> ChatRequest:
    given = context.model_request_parameters
    tools = [*given.function_tools, *given.output_tools]
    return ChatRequest(
        list(context.messages),
        _pydantic_dialect,
        InstructionPart.join(given.instruction_parts or []),
        [[tool.name, tool.description, tool.parameters_json_schema] for tool in tools if not tool.defer_loading],
        {**(context.model.settings or {}), **(context.model_settings or {})}.get("max_tokens"),  # type: ignore[arg-type]
        context.model.model_name,
        ctx.conversation_id,
    )


def _tool(tool: AgentTool) -> pydantic_ai.Tool[Any]:
    return pydantic_ai.Tool.from_schema(lambda **given: tool.call(given), tool.name, tool.description, tool.parameters)
