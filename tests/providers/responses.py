"""OpenAI Responses, with reasoning items and history held on the server."""

import json
from collections.abc import Iterator
from typing import Any
from uuid import uuid4

from providers.responses_rules import check, kind_of
from providers.wire import (
    Answer,
    Message,
    Refusal,
    Request,
    calls_of,
    count_tokens,
    named_event,
    pieces,
    require,
    text_of,
    tool_call,
)

TOO_LONG = "Your input exceeds the context window of this model. Please adjust your input and try again."
KEEP_ALIVE = b": keep-alive\n\n"


class Responses:
    def __init__(self, standin: Any) -> None:
        self._standin = standin
        self._outputs: list[list[Message]] = []
        self._held: dict[str, list[Message]] = {}  # by response or conversation

    @staticmethod
    def error(refusal: Refusal) -> dict[str, Any]:
        return {"error": {"message": str(refusal), "type": "invalid_request_error", "code": refusal.code}}

    def open_conversation(self, request: Request) -> Answer:
        id = _new_id("conv")
        self._held[id] = request.fields.get("items") or []
        return Answer({"id": id, "object": "conversation", "created_at": 0, "metadata": {}})

    def answer(self, request: Request) -> Answer:
        fields = request.fields
        conversation = fields.get("conversation")
        conversation = conversation["id"] if isinstance(conversation, dict) else conversation
        items = self._input(fields, conversation)
        tools = _tools(fields, items)
        request.history, request.tools = _as_chat(fields.get("instructions"), items), list(tools)
        check(fields, items, self._outputs)
        request.tokens = count_tokens(request.history, list(tools.values()))
        fits = request.tokens <= self._standin.window
        response = {"id": _new_id("resp"), "object": "response", "created_at": 0, "model": fields["model"]}
        response |= {"output": [], "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        if not fits and fields.get("stream") and self._standin.fails_in_stream:
            request.refusal, error = TOO_LONG, {"code": "context_length_exceeded", "message": TOO_LONG}
            return Answer(_stream(response | {"status": "failed", "error": error}))
        require(fits, TOO_LONG, "context_length_exceeded")

        reply = self._standin.script(request)
        output = _output(reply, tools, reasons=(fields.get("reasoning") or {"effort": "none"}).get("effort") != "none")
        if kind_of(items[-1]) == "compaction_trigger":
            output = [{"type": "compaction", "id": _new_id("cmp"), "encrypted_content": uuid4().hex}]
        self._outputs.append(output)
        if conversation or fields.get("store") is not False:
            self._held[conversation or response["id"]] = items + output
        response |= {"status": "completed", "output": output, "usage": _usage(request.tokens, count_tokens([reply]))}
        return Answer(_stream(response) if fields.get("stream") else response)

    def _input(self, fields: dict[str, Any], conversation: str | None) -> list[Message]:
        previous, new = fields.get("previous_response_id"), fields.get("input")
        require(not (previous and conversation), "Mutually exclusive parameters: previous_response_id, conversation.")
        require(not previous or previous in self._held, "Previous response not found.", "previous_response_not_found")
        require(not conversation or conversation in self._held, "Conversation not found.")
        require(new or previous or conversation, "Missing required parameter: 'input'.")
        new = [{"role": "user", "content": new}] if isinstance(new, str) else new or []
        return self._held.get(previous or conversation, []) + [self._resolved(item) for item in new]

    def _resolved(self, item: Message) -> Message:
        if kind_of(item) != "item_reference":
            return item
        found = [each for items in self._held.values() for each in items if each.get("id") == item.get("id")]
        require(found, f"Item with id '{item.get('id')}' not found.")
        return found[0]


def events(response: Message) -> Iterator[dict[str, Any]]:
    begun = response | {"status": "in_progress", "output": [], "usage": None, "error": None}
    yield {"type": "response.created", "response": begun}
    yield {"type": "response.in_progress", "response": begun}
    for index, item in enumerate(response["output"]):
        streamed = {"content": [], "summary": [], "encrypted_content": "", "arguments": "", "input": ""}
        empty = item | {name: value for name, value in (streamed | {"status": "in_progress"}).items() if name in item}
        yield {"type": "response.output_item.added", "output_index": index, "item": empty}
        for name, data in _item_events(item):
            yield {"type": f"response.{name}", "output_index": index, "item_id": item["id"], **data}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{response['status']}", "response": response}


def _item_events(item: Message) -> Iterator[tuple[str, dict[str, Any]]]:
    def deltas(name: str, field: str, text: str, **place: Any) -> Iterator[tuple[str, dict[str, Any]]]:
        yield from ((f"{name}.delta", {"delta": piece, **place}) for piece in pieces(text))
        yield f"{name}.done", {field: text, **place}

    if item["type"] == "function_call":
        yield from deltas("function_call_arguments", "arguments", item["arguments"])
    elif item["type"] == "custom_tool_call":
        yield from deltas("custom_tool_call_input", "input", item["input"])
    elif item["type"] != "compaction":
        said = item["type"] == "message"
        [part] = item["content" if said else "summary"]
        whole, text = ("content_part", "output_text") if said else ("reasoning_summary_part", "reasoning_summary_text")
        place = {"content_index": 0, "logprobs": []} if said else {"summary_index": 0}
        yield f"{whole}.added", {"part": part | {"text": ""}, **place}
        yield from deltas(text, "text", part["text"], **place)
        yield f"{whole}.done", {"part": part, **place}


def _stream(response: Message) -> Iterator[bytes]:
    for number, data in enumerate(events(response)):
        yield named_event(data | {"sequence_number": number})
        if not number:
            yield KEEP_ALIVE


def _output(reply: Message, tools: dict[str, Message], reasons: bool) -> list[Message]:
    output = []
    if reasons:
        summary = [{"type": "summary_text", "text": "Weighing what comes next."}]
        output.append({"type": "reasoning", "id": _new_id("rs"), "summary": summary, "encrypted_content": uuid4().hex})
    if reply.get("content") or not reply.get("tool_calls"):
        content = [{"type": "output_text", "text": reply.get("content") or "", "annotations": []}]
        phase = "commentary" if reply.get("tool_calls") else "final_answer"
        message = {"type": "message", "id": _new_id("msg"), "role": "assistant", "status": "completed"}
        output.append(message | {"content": content, "phase": phase})
    for id, name, arguments in calls_of(reply):
        namespace, _, short = name.rpartition(".")
        call = {"call_id": id, "name": short, "status": "completed"} | ({"namespace": namespace} if namespace else {})
        if tools.get(name, {}).get("type") == "custom":
            output.append({"type": "custom_tool_call", "id": _new_id("ctc"), "input": arguments["input"], **call})
        else:
            output.append({"type": "function_call", "id": _new_id("fc"), "arguments": json.dumps(arguments), **call})
    return output


def _tools(fields: dict[str, Any], items: list[Message]) -> dict[str, Message]:
    """By name, which for a tool in a namespace is `namespace.name`."""
    named = {}
    for tool in (tool for holder in [fields, *items] for tool in holder.get("tools") or []):
        if tool["type"] == "namespace":
            named |= {f"{tool['name']}.{inner['name']}": inner for inner in tool["tools"]}
        else:
            named[tool.get("name", tool["type"])] = tool
    return named


def _usage(read: int, written: int) -> dict[str, Any]:
    return {
        "input_tokens": read,
        "input_tokens_details": {"cached_tokens": read // 1024 * 512, "cache_write_tokens": 0},
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": read + written,
    }


def _as_chat(instructions: str | None, items: list[Message]) -> list[Message]:
    chat = [{"role": "system", "content": instructions}] if instructions else []
    for item in items:
        if kind_of(item) == "message":
            chat.append({"role": item.get("role"), "content": text_of(item.get("content"))})
        elif kind_of(item).endswith("_call_output"):
            chat.append({"role": "tool", "tool_call_id": item.get("call_id"), "content": text_of(item.get("output"))})
        elif kind_of(item).endswith("_call"):
            if not chat or chat[-1]["role"] != "assistant":
                chat.append({"role": "assistant", "content": ""})
            call = tool_call(item.get("call_id"), item.get("name"), item.get("arguments", {"input": item.get("input")}))
            chat[-1].setdefault("tool_calls", []).append(call)
    return chat


def _new_id(prefix: str) -> str:
    return f"{prefix}_{uuid4().hex}"
