"""Clew as a middleware of a LangChain agent, or around the model of a LangGraph graph."""

import json
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from clew.decoding import Object, as_list, dig, from_json, mapping, objects
from clew.exchange import ChatRequest, Exchange, safely
from clew.formats.dialects.dialect import Completion, Piece, Plan, Said, Slot
from clew.formats.messages import Message
from clew.formats.recording import RunBuilder, joined
from clew.integrations.adapter import Adapter, AgentTool, caller, calling, needing
from clew.store.records import Short
from clew.store.step import call_of
from clew.threads import in_own_thread

with needing("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
    from langchain_core.messages import (
        AIMessage,
        BaseMessage,
        HumanMessage,
        SystemMessage,
        ToolCall,
        ToolMessage,
        convert_to_messages,
    )
    from langchain_core.prompt_values import PromptValue
    from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, ensure_config
    from langchain_core.tools import BaseTool, StructuredTool
    from langchain_core.utils.function_calling import convert_to_openai_tool


__all__ = ["Clew"]

CALLS_KEPT = 1024  # that wait to be checked; a graph that never asks would otherwise keep every one
Answer = TypeVar("Answer", AIMessage, ModelResponse[Any])
T = TypeVar("T")

_SIGNED = ("thinking", "redacted_thinking", "reasoning_content")  # by Claude, the last on Bedrock
_CALLS = {"tool_use": "input", "function_call": "arguments", "tool_call": "args"}  # with the field of their arguments
_FILES = ("image", "image_url", "input_image", "audio", "input_audio", "video", "file", "input_file", "document")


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
    return ChatRequest(messages, _DIALECT, system, schemas, reply_tokens, name, _thread())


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


class _Dialect:
    """LangChain's messages. Each is one step, and its content may be in a provider's blocks or in LangChain's own."""

    SIGNS = True

    def split(self, history: Sequence[BaseMessage]) -> list[Piece]:
        """Translate each message at once, since the framework edits its messages in place."""
        return [Piece(_step(message), message) for message in history]

    def translate(self, content: Any) -> Any:
        return content

    def write(self, pieces: Sequence[Piece], plan: Plan) -> list[Any]:
        return [
            (HumanMessage if item.role == "user" else AIMessage)(item.text)
            if isinstance(item, Said)
            else _edited(pieces[item.step].origin, item)
            for item in plan
        ]

    def completion(self, response: AIMessage) -> Completion:
        # A server's own tools make it read the prompt several times, and the usage is the sum.
        once = not any(block["type"] == "server_tool_call" for block in response.content_blocks)
        usage = response.usage_metadata if once else None
        return Completion(
            _step(response), dig(usage, "input_tokens") or 0, dig(usage, "input_token_details", "cache_read") or 0
        )


_DIALECT = _Dialect()


def _step(message: BaseMessage) -> Message:
    blocks = _blocks(message)
    said = [part for block in blocks if (part := _part(block))]
    if isinstance(message, ToolMessage):
        return RunBuilder().result(message.tool_call_id, said, None, message.status == "error" or None)
    if not isinstance(message, AIMessage):
        role = "system" if isinstance(message, SystemMessage) else getattr(message, "role", message.type)
        role = "user" if isinstance(message, HumanMessage) else role
        return {"role": role, "content": said}
    summaries = (summary.get("text") for block in blocks for summary in objects(block.get("summary")))
    thoughts = [*(block.get("thinking") or block.get("reasoning") for block in blocks), *summaries]
    calls: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    return {
        "role": "assistant",
        "content": said,
        "reasoning_content": joined([message.additional_kwargs.get("reasoning_content"), *thoughts]),
        "tool_calls": [call_of(call["id"], call["name"], call["args"]) for call in calls],
    }


def _blocks(message: BaseMessage) -> list[Object]:
    given = as_list(message.content)
    return [{"type": "text", "text": block} if isinstance(block, str) else block for block in given if block]


def _part(block: Object) -> Object | None:
    """Return a block as a part. A file is recorded by its kind, and not by its bytes."""
    kind = block.get("type")
    if kind == "text":
        return {"type": "text", "text": block.get("text", "")}
    if kind in _FILES:
        return {"type": "file", "file": {"filename": kind}}
    if kind in _CALLS or kind in ("reasoning", "invalid_tool_call") or _is_signed(block):
        return None
    return {name: value for name, value in block.items() if name != "cache_control"}


def _is_signed(block: Object) -> bool:
    """Whether reasoning is bound to what precedes it. OpenAI's is not, and must stay with what follows."""
    standard = block.get("type") == "reasoning" and dig(block, "extras", "signature")
    return bool(standard) or block.get("type") in _SIGNED or dig(block, "value", "type") in _SIGNED


def _edited(message: BaseMessage, slot: Slot) -> BaseMessage:
    blocks = old = _blocks(message)
    changes: dict[str, Any] = {}
    if (slot.unsigned or slot.short) and "google" not in message.response_metadata.get("model_provider", ""):
        blocks = [block for block in blocks if not _is_signed(block)]
    if slot.short:
        arguments = {}
        if isinstance(message, AIMessage):
            briefs = zip(message.tool_calls, slot.short.arguments, strict=False)
            changes["tool_calls"] = [{**call, "args": mapping(from_json(brief))} for call, brief in briefs]
            changes["additional_kwargs"] = {k: v for k, v in message.additional_kwargs.items() if k not in _SIGNED}
            arguments = {call["id"]: call["args"] for call in changes["tool_calls"]}
        blocks = list(_shortened(blocks, slot.short, arguments))
    blocks = [*blocks, {"type": "text", "text": slot.note}] if slot.note else blocks
    if blocks == old and not changes:
        return message
    content = "\n\n".join(block["text"] for block in blocks) if isinstance(message.content, str) else blocks
    return message.model_copy(update={**changes, "content": content})


def _shortened(blocks: list[Object], short: Short, arguments: dict[str, Any]) -> Iterator[Object]:
    """Shorten the blocks, calls too: a call stands in `tool_calls`, and often as a block as well."""
    words = short.text
    for block in blocks:
        field, id = _CALLS.get(block.get("type", "")), block.get("call_id") or block.get("id")
        if field and id in arguments:
            yield {**block, field: json.dumps(arguments[id]) if field == "arguments" else arguments[id]}
        elif block.get("type") == "text":
            yield {**block, "text": words or "…"}  # reasoning may need the block that follows it
            words = ""
        else:
            yield block
