"""Clew as a capability of a pydantic-ai agent."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, Self

from clew.exchange import ChatRequest, Exchange
from clew.formats.dialects.dialect import Completion, Piece, Plan, Said, Slot
from clew.formats.messages import Message
from clew.formats.recording import RunBuilder
from clew.integrations.adapter import Adapter, AgentTool, calling, needing
from clew.store.records import Short
from clew.store.step import call_of
from clew.threads import in_own_thread

with needing("pydantic-ai"):
    import pydantic_ai
    from pydantic_ai import FunctionToolset, RunContext, ToolDefinition
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.exceptions import RetryModelRequest, SkipToolExecution
    from pydantic_ai.messages import (
        CachePoint,
        FilePart,
        InstructionPart,
        ModelMessage,
        ModelRequest,
        ModelResponse,
        NativeToolCallPart,
        NativeToolReturnPart,
        TextContent,
        TextPart,
        ThinkingPart,
        ToolCallPart,
        UserPromptPart,
    )
    from pydantic_ai.models import ModelRequestContext


__all__ = ["Clew"]

_RELAYED = "Observation: "  # what the framework says in the user's turn is not the user's word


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
        _DIALECT,
        InstructionPart.join(given.instruction_parts or []),
        [[tool.name, tool.description, tool.parameters_json_schema] for tool in tools if not tool.defer_loading],
        {**(context.model.settings or {}), **(context.model_settings or {})}.get("max_tokens"),  # type: ignore[arg-type]
        context.model.model_name,
        ctx.conversation_id,
    )


def _tool(tool: AgentTool) -> pydantic_ai.Tool[Any]:
    return pydantic_ai.Tool.from_schema(lambda **given: tool.call(given), tool.name, tool.description, tool.parameters)


class _Dialect:
    """pydantic-ai's messages. A response is one step, and so is each part of a request that says something."""

    SIGNS = True

    def split(self, history: Sequence[ModelMessage]) -> list[Piece]:
        """Translate each piece at once, since the framework edits its messages in place."""
        pieces = []
        for place, message in enumerate(history):
            steps = [_reply(message)] if isinstance(message, ModelResponse) else map(_step, message.parts)
            pieces += [Piece(step, _Origin(history, place, part)) for part, step in enumerate(steps) if step]
        return pieces

    def translate(self, content: Any) -> Any:
        return content

    def write(self, pieces: Sequence[Piece], plan: Plan) -> list[Any]:
        """Apply the plan. Parts that are no steps, such as a change of tools or instructions, outlast a cut."""
        history, steps = pieces[0].origin.history, {piece.origin[1:] for piece in pieces}
        slots: dict[tuple[int, int], Slot] = {}
        after: dict[int, list[ModelMessage]] = {}
        place = -1
        for item in plan:
            if isinstance(item, Said):
                after.setdefault(place, []).append(_said(item))
            else:
                _, place, part = pieces[item.step].origin
                slots[place, part] = item
        written = after.get(-1, [])
        for place, message in enumerate(history):
            parts: list[Any] = []
            if isinstance(message, ModelRequest):
                for index, part in enumerate(message.parts):
                    if slot := slots.get((place, index)):
                        parts += _edited_part(part, slot)
                    elif (place, index) not in steps:
                        parts.append(part)
            elif slot := slots.get((place, 0)):
                parts = _edited_reply(message, slot)
            same = len(parts) == len(message.parts) and all(
                new is old for new, old in zip(parts, message.parts, strict=True)
            )
            written += [message if same else replace(message, parts=parts)] if parts else []
            written += after.get(place, [])
        return written

    def completion(self, response: ModelResponse) -> Completion:
        # A server's own tools make it read the prompt several times, and the usage is the sum.
        once = not any(isinstance(part, NativeToolCallPart) for part in response.parts)
        return Completion(
            _reply(response), response.usage.input_tokens if once else 0, response.usage.cache_read_tokens
        )


_DIALECT = _Dialect()


class _Origin(NamedTuple):
    history: Sequence[ModelMessage]
    place: int  # of the message
    part: int  # of a request


def _said(said: Said) -> ModelMessage:
    return ModelRequest([UserPromptPart(said.text)]) if said.role == "user" else ModelResponse([TextPart(said.text)])


def _step(part: Any) -> Message | None:
    match part.part_kind:
        case "system-prompt":
            return {"role": "system", "content": part.content}
        case "user-prompt":
            return {"role": "user", "content": _content(part.content)}
        case "tool-return":
            content = _content([part.model_response_str(wrap_if_error=False), *part.files])
            return RunBuilder().result(part.tool_call_id, content, None, part.outcome != "success" or None)
        case "retry-prompt" if part.tool_name:
            return RunBuilder().result(part.tool_call_id, part.model_response(), None, True)
        case "retry-prompt" | "retry-feedback":
            return {"role": "user", "content": _RELAYED + part.model_response()}
        case "capability":
            return {"role": "user", "content": _content([_RELAYED, *_items(part.model_content())])}
    return None


def _reply(response: ModelResponse) -> Message:
    others: list[Any] = []
    for part in response.parts:
        if isinstance(part, FilePart):
            others += _content([part.content])
        elif isinstance(part, NativeToolReturnPart):
            others.append({"type": part.part_kind, "content": part.model_response_str()})
    return {
        "role": "assistant",
        "content": [{"type": "text", "text": response.text or ""}, *others],
        "reasoning_content": response.thinking,
        "tool_calls": [
            call_of(call.tool_call_id, call.tool_name, call.args_as_json_str()) for call in response.tool_calls
        ],
    }


def _items(content: Any) -> list[Any]:
    return list(content) if isinstance(content, list | tuple) else [content]


def _content(content: Any) -> list[dict[str, Any]]:
    """Return content as parts. A file is recorded by its name, and not by its bytes."""
    return [
        {"type": "text", "text": getattr(item, "content", item)}
        if isinstance(item, str | TextContent)
        else {"type": "file", "file": {"filename": item.identifier}}
        for item in _items(content)
        if not isinstance(item, CachePoint)
    ]


def _edited_part(part: Any, slot: Slot) -> list[Any]:
    """Edit a part. A note joins it if possible, since a user's message after a result would end the reasoning."""
    if not (slot.short or slot.note):
        return [part]
    if part.part_kind == "user-prompt":
        items = _items(part.content)
    elif part.part_kind == "tool-return" and part.tool_kind is None:  # the framework reads the results of its own tools
        items = [part.model_response_str(wrap_if_error=False), *part.files]
    else:
        return [part, UserPromptPart(slot.note)] if slot.note else [part]
    if slot.short:
        items = [slot.short.text, *(item for item in items if not isinstance(item, str | TextContent))]
    items += [slot.note] if slot.note else []
    return [replace(part, content="\n\n".join(items) if all(isinstance(item, str) for item in items) else items)]


def _edited_reply(response: ModelResponse, slot: Slot) -> list[Any]:
    parts: list[Any] = list(response.parts)
    if slot.unsigned or slot.short:
        parts = [part for part in parts if not (isinstance(part, ThinkingPart) and _may_go(part, response, slot))]
    parts = list(_shortened(parts, slot.short)) if slot.short else parts
    return [*parts, TextPart(slot.note)] if slot.note else parts


def _may_go(thought: ThinkingPart, response: ModelResponse, slot: Slot) -> bool:
    """Whether thinking is dropped. Claude's must go after an edit; what others signed or stored must stay."""
    if "anthropic" in (thought.provider_name or "") or "claude" in (response.model_name or ""):
        return True
    return bool(slot.short) and not thought.signature and not (thought.id or "").startswith("rs_")


def _shortened(parts: list[Any], short: Short) -> Iterator[Any]:
    arguments, words = iter(short.arguments), short.text
    for part in parts:
        if isinstance(part, ToolCallPart):
            brief = next(arguments)
            yield part if part.tool_kind else replace(part, args=brief)
        elif isinstance(part, TextPart):
            yield replace(part, content=words or "…", citations=None)  # reasoning may need the part that follows it
            words = ""
        else:
            yield part
