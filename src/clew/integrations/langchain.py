"""Clew as a middleware of a LangChain agent, or around the model of a LangGraph graph."""

import asyncio
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from clew.exchange import Exchange, Request, safely
from clew.integrations._extras import needing
from clew.integrations._loop import Adapter, Tool
from clew.trace.step import call_of

with needing("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
    from langchain_core.messages import AIMessage, ToolCall, ToolMessage, convert_to_messages
    from langchain_core.prompt_values import PromptValue
    from langchain_core.runnables import Runnable, RunnableLambda, ensure_config
    from langchain_core.tools import BaseTool, StructuredTool
    from langchain_core.utils.function_calling import convert_to_openai_tool

from clew.integrations import _langchain_dialect

__all__ = ["Clew"]

CALLS_KEPT = 1024  # that wait to be checked; a graph that never asks would otherwise keep every one
Answer = TypeVar("Answer", AIMessage, ModelResponse[Any])
T = TypeVar("T")


class Clew(Adapter, AgentMiddleware[Any, Any]):
    """Pass it in `create_agent(middleware=[...])`, last, so that it sees what the others add."""

    _lock = threading.Lock()

    @cached_property
    def tools(self) -> Sequence[BaseTool]:  # type: ignore[override]
        """`recall` and `show`. `create_agent` adds them by itself."""
        return list(map(_tool, self._tools))

    def wrap(self, model: Runnable[Any, AIMessage]) -> Runnable[Any, AIMessage]:
        """For a graph of your own: a chat model, with its tools bound already, that is given the whole history."""
        bound, settings = getattr(model, "bound", model), getattr(model, "kwargs", {})

        def request(given: Any) -> Request:
            listed = (
                given.to_messages() if isinstance(given, PromptValue) else [given] if isinstance(given, str) else given
            )
            return _request(convert_to_messages(listed), None, settings.get("tools", []), bound, settings)

        def invoke(given: Any, **options: Any) -> AIMessage:
            return self._send(request(given), lambda view: model.invoke(view, **options))

        async def ainvoke(given: Any, **options: Any) -> AIMessage:
            return await self._asend(request(given), lambda view: model.ainvoke(view, **options))

        return RunnableLambda(invoke, ainvoke, name="clew")

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return self._send(_of_agent(request), lambda view: handler(request.override(messages=view)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        return await self._asend(_of_agent(request), lambda view: handler(request.override(messages=view)))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], T]) -> T | ToolMessage:
        return self._warning(request.tool_call) or handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[T]]
    ) -> T | ToolMessage:
        return await asyncio.to_thread(self._warning, request.tool_call) or await handler(request)

    @cached_property
    def _unchecked(self) -> OrderedDict[str, Exchange]:
        """A tool runs in another node than the model, so its call is all that ties the two."""
        return OrderedDict()

    def _send(self, request: Request, send: Callable[[list[Any]], Answer]) -> Answer:
        exchange = self._exchange(request)
        while True:
            try:
                return self._recorded(exchange, send(exchange.view))
            except Exception as error:
                if not exchange.mend(error):
                    raise

    async def _asend(self, request: Request, send: Callable[[list[Any]], Awaitable[Answer]]) -> Answer:
        exchange = await asyncio.to_thread(self._exchange, request)
        while True:
            try:
                answer = await send(exchange.view)
                await asyncio.to_thread(self._recorded, exchange, answer)
                return answer
            except Exception as error:
                if not await asyncio.to_thread(exchange.mend, error):
                    raise

    def _recorded(self, exchange: Exchange, answer: Answer) -> Answer:
        messages = answer.result if isinstance(answer, ModelResponse) else [answer]
        if reply := next((message for message in messages if isinstance(message, AIMessage)), None):
            exchange.record(reply)
            with self._lock:
                self._unchecked.update({_key(call): exchange for call in reply.tool_calls})
                while len(self._unchecked) > CALLS_KEPT:
                    self._unchecked.popitem(last=False)
        return answer

    def _warning(self, call: ToolCall) -> ToolMessage | None:
        with self._lock:
            exchange = self._unchecked.pop(_key(call), None)
        warning = exchange and exchange.check(call_of(call["id"] or "", call["name"], call["args"]))
        return ToolMessage(warning, tool_call_id=call["id"], name=call["name"]) if warning else None


def _thread() -> str | None:
    thread = ensure_config().get("configurable", {}).get("thread_id")
    return None if thread is None else str(thread)


def _key(call: ToolCall) -> str:
    return repr((_thread(), call["id"], call["name"], call["args"]))


def _of_agent(request: ModelRequest[Any]) -> Request:
    system = str(request.system_message.text) if request.system_message else None
    return _request(request.messages, system, request.tools, request.model, request.model_settings)


def _request(
    messages: Sequence[Any], system: str | None, tools: Sequence[Any], model: object, settings: Mapping[str, Any]
) -> Request:
    schemas = safely(lambda: [tool if isinstance(tool, dict) else convert_to_openai_tool(tool) for tool in tools])
    reply_tokens = settings.get("max_tokens") or getattr(model, "max_tokens", None)
    name = getattr(model, "model_name", None) or getattr(model, "model", None)
    return Request(messages, _langchain_dialect, system, schemas, reply_tokens, name, _thread())


def _tool(tool: Tool) -> BaseTool:
    return StructuredTool(
        name=tool.name, description=tool.description, args_schema=tool.parameters, func=lambda **given: tool.call(given)
    )
