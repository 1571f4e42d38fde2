"""Clew as a middleware of a LangChain agent, or around the model of a LangGraph graph."""

import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from clew.exchange import ChatRequest, Exchange, safely
from clew.integrations import langchain_dialect as _langchain_dialect
from clew.integrations.adapter import Adapter, AgentTool, caller, calling, needing
from clew.store.step import call_of
from clew.threads import in_own_thread

with needing("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
    from langchain_core.messages import AIMessage, ToolCall, ToolMessage, convert_to_messages
    from langchain_core.prompt_values import PromptValue
    from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, ensure_config
    from langchain_core.tools import BaseTool, StructuredTool
    from langchain_core.utils.function_calling import convert_to_openai_tool


__all__ = ["Clew"]

CALLS_KEPT = 1024  # that wait to be checked; a graph that never asks would otherwise keep every one
Answer = TypeVar("Answer", AIMessage, ModelResponse[Any])
T = TypeVar("T")


class Clew(Adapter, AgentMiddleware[Any, Any]):
    """Pass it in `create_agent(middleware=[...])`, last, so that it sees what the others add."""

    _lock = threading.Lock()

    @cached_property
    def tools(self) -> Sequence[BaseTool]:  # type: ignore[override]
        """The tools `recall` and `show`. `create_agent` adds them by itself."""
        return [_tool(tool, self._maker) for tool in self._tools]

    def wrap(self, model: Runnable[Any, AIMessage]) -> Runnable[Any, AIMessage]:
        """Wrap a chat model for a graph of your own. Bind its tools first, and give it the whole history."""
        bound, settings = getattr(model, "bound", model), getattr(model, "kwargs", {})

        def request(given: Any) -> ChatRequest:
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
        with calling(exchange := self._maker(request.tool_call)):
            return _warning(exchange, request.tool_call) or handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[T]]
    ) -> T | ToolMessage:
        with calling(exchange := self._maker(request.tool_call)):
            return await in_own_thread(_warning, exchange, request.tool_call) or await handler(request)

    @cached_property
    def _unchecked(self) -> OrderedDict[str, list[Exchange | None]]:
        """A tool runs in another node than the model, so its call is all that ties the two."""
        return OrderedDict()

    def _send(self, request: ChatRequest, send: Callable[[list[Any]], Answer]) -> Answer:
        exchange = self._exchange(request, ensure_config())
        while True:
            try:
                return self._recorded(exchange, send(exchange.view))
            except Exception as error:
                if not exchange.fix(error):
                    raise

    async def _asend(self, request: ChatRequest, send: Callable[[list[Any]], Awaitable[Answer]]) -> Answer:
        exchange = await in_own_thread(self._exchange, request, ensure_config())
        while True:
            try:
                answer = await send(exchange.view)
                await in_own_thread(self._recorded, exchange, answer)
                return answer
            except Exception as error:
                if not await in_own_thread(exchange.fix, error):
                    raise

    def _recorded(self, exchange: Exchange, answer: Answer) -> Answer:
        messages = answer.result if isinstance(answer, ModelResponse) else [answer]
        if reply := next((message for message in messages if isinstance(message, AIMessage)), None):
            exchange.record(reply)
            with self._lock:
                for key in map(_key, reply.tool_calls):
                    twins = len(self._unchecked.pop(key, ()))  # which of two equal calls is whose cannot be told
                    self._unchecked[key] = [None] * (twins + 1) if twins else [exchange]
                while len(self._unchecked) > CALLS_KEPT:
                    self._unchecked.popitem(last=False)
        return answer

    def _maker(self, call: ToolCall, config: RunnableConfig | None = None) -> Exchange | None:
        """Return the exchange whose reply made a call, once."""
        with self._lock:
            exchange, *rest = self._unchecked.pop(key := _key(call, config), [None])
            if rest:
                self._unchecked[key] = rest
        return exchange


def _warning(exchange: Exchange | None, call: ToolCall) -> ToolMessage | None:
    warning = exchange and exchange.check(call_of(call["id"] or "", call["name"], call["args"]))
    return ToolMessage(warning, tool_call_id=call["id"], name=call["name"]) if warning else None


def _thread(config: RunnableConfig | None = None) -> str | None:
    thread = ensure_config(config).get("configurable", {}).get("thread_id")
    return None if thread is None else str(thread)


def _key(call: ToolCall, config: RunnableConfig | None = None) -> str:
    return repr((_thread(config), call["id"], call["name"], call["args"]))


def _of_agent(request: ModelRequest[Any]) -> ChatRequest:
    system = str(request.system_message.text) if request.system_message else None
    return _request(request.messages, system, request.tools, request.model, request.model_settings)


def _request(
    messages: Sequence[Any], system: str | None, tools: Sequence[Any], model: object, settings: Mapping[str, Any]
) -> ChatRequest:
    schemas = safely(lambda: [tool if isinstance(tool, dict) else convert_to_openai_tool(tool) for tool in tools])
    reply_tokens = settings.get("max_tokens") or getattr(model, "max_tokens", None)
    name = getattr(model, "model_name", None) or getattr(model, "model", None)
    return ChatRequest(messages, _langchain_dialect, system, schemas, reply_tokens, name, _thread())


def _tool(tool: AgentTool, maker: Callable[[ToolCall, RunnableConfig | None], Exchange | None]) -> BaseTool:
    class Own(StructuredTool):
        def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
            """Run the tool for its caller's run. A graph of one's own may do so without `wrap_tool_call`."""
            is_call = isinstance(input, dict) and input.get("type") == "tool_call"
            with calling(caller.get() or (maker(input, config) if is_call else None)):
                return super().invoke(input, config, **options)

    return Own(
        name=tool.name, description=tool.description, args_schema=tool.parameters, func=lambda **given: tool.call(given)
    )
