"""Anthropic Messages, with signed thinking, a prompt cache and threads held on the server."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

from providers.anthropic_rules import THINKING, blocks, check, parts
from providers.wire import (
    Answer,
    Message,
    Refusal,
    Request,
    calls_of,
    count_text,
    count_tokens,
    named_event,
    pieces,
    require,
    text_of,
    tool_call,
)

BINDING_BETA, THREADS_BETA = "thinking-binding-controls", "message-threads"
LOOKBACK = 20  # blocks before a breakpoint in which the cache is sought
IMAGE_TOKENS = 1000
PING = {"type": "ping"}


@dataclass(frozen=True)
class Binding:
    """What a signature vouches for."""

    thinking: str
    prefix: str
    earlier: list[str]  # the signatures before it; only the first of them may go


class Messages:
    def __init__(self, standin: Any) -> None:
        self._standin = standin
        self._numbers = count(1)
        self._bindings: dict[str, Binding] = {}
        self._threads: dict[str, dict[str, Any]] = {}
        self._cache: set[str] = set()

    @staticmethod
    def error(refusal: Refusal) -> dict[str, Any]:
        error = {"type": "invalid_request_error", "message": str(refusal)}
        details = {"details": {"error_code": refusal.code}} if refusal.code else {}
        return {"type": "error", "error": error | details, "request_id": "req_standin"}

    def count(self, request: Request) -> Answer:
        return Answer({"input_tokens": sum(_tokens(part) for _, part in parts(request.fields))})

    def answer(self, request: Request) -> Answer:
        betas = ",".join(request.headers.get_all("anthropic-beta") or [])
        fields = self._with_thread(request.fields, betas)
        request.history, request.tools = _as_chat(fields), [tool.get("name") for tool in fields.get("tools") or []]
        require("max_tokens" in fields, "max_tokens: Field required")
        check(fields, betas)
        prefix, signatures, dropped = self._verify(fields, betas)
        sizes = [_tokens(part) for _, part in parts(fields)]
        request.tokens, window = sum(sizes), self._standin.window
        require(request.tokens <= window, f"prompt is too long: {request.tokens} tokens > {window} maximum")

        reply, number = self._standin.script(request), next(self._numbers)
        content = [{"type": "text", "text": reply["content"]}] if reply.get("content") else []
        content += [{"type": "tool_use", "id": id, "name": name, "input": input} for id, name, input in calls_of(reply)]
        if (fields.get("thinking") or {}).get("type", "disabled") != "disabled":
            thinking, signature = f"Thought {number}: what comes next?", _digest(prefix, number)
            self._bindings[signature] = Binding(thinking, prefix, signatures)
            content.insert(0, {"type": "thinking", "thinking": thinking, "signature": signature})
        message = {
            "id": f"msg_{_digest(prefix, number)[:24]}",
            "type": "message",
            "role": "assistant",
            "model": fields["model"],
            "content": content,
            "stop_reason": "tool_use" if reply.get("tool_calls") else "end_turn",
            "stop_sequence": None,
            "usage": self._usage(fields, sizes) | {"output_tokens": count_tokens([reply])},
        } | ({"input_transformations": dropped} if dropped else {})
        if fields.get("thread"):
            said = {"role": "assistant", "content": content}
            self._threads[message["id"]] = fields | {"messages": [*fields["messages"], said]}
        return Answer(map(named_event, events(message)) if fields.get("stream") else message)

    def _with_thread(self, fields: dict[str, Any], betas: str) -> dict[str, Any]:
        if not (thread := fields.get("thread")):
            return fields
        require(THREADS_BETA in betas, "thread: Extra inputs are not permitted")
        if thread["type"] == "create":
            return fields
        held = self._threads.get(thread["previous_message_id"])
        require(held, "thread.previous_message_id: no such thread", "thread_not_found")
        # Breakpoints belong to the request that set them.
        kept = {name: _unmarked(held[name]) for name in ("system", "tools") if name in held}
        return kept | fields | {"messages": _unmarked(held["messages"]) + fields["messages"]}

    def _verify(self, fields: dict[str, Any], betas: str) -> tuple[str, list[str], list[Message]]:
        """The digest of the whole prompt, its valid signatures, and the blocks dropped at the client's wish."""
        controls = (fields.get("thinking") or {}).get("block_binding")
        require(not controls or BINDING_BETA in betas, "thinking.block_binding: Extra inputs are not permitted")
        # A deferred tool is no part of the prompt until a result names it.
        tools = [tool for tool in fields.get("tools") or [] if not tool.get("defer_loading")]
        prefix, signatures, dropped = _digest(blocks(fields.get("system")), tools), [], []
        for i, message in enumerate(fields["messages"]):
            content = blocks(message.get("content"))
            for j, block in enumerate(content):
                if block["type"] not in THINKING:
                    continue
                path, bound = f"messages.{i}.content.{j}", self._bindings.get(block.get("signature"))
                invalid = f"{path}: Invalid `signature` in `thinking` block."
                require(bound and bound.thinking == block["thinking"], invalid)
                if bound.prefix == prefix and bound.earlier[len(bound.earlier) - len(signatures) :] == signatures:
                    signatures.append(block["signature"])
                    continue
                lenient = controls and controls.get("prefix_mismatch_behavior") == "drop_block"
                require(lenient, f"{invalid} The block is bound to a different conversation.")
                dropped.append({"type": "thinking_dropped", "path": path, "reason": "prefix_binding_mismatch"})
            prefix = _digest(prefix, message | {"content": [each for each in content if each["type"] not in THINKING]})
        return prefix, signatures, dropped

    def _usage(self, fields: dict[str, Any], sizes: list[int]) -> dict[str, int]:
        prefixes, marks = [""], []
        for path, part in parts(fields):
            prefixes.append(_digest(prefixes[-1], path, part))
            marks += [len(prefixes) - 1] if part.get("cache_control") else []
        marks += [len(sizes)] if fields.get("cache_control") else []
        sought = (end for mark in marks for end in range(max(mark - LOOKBACK, 0), mark + 1))
        read = max((end for end in sought if prefixes[end] in self._cache), default=0)
        written = max(marks, default=0)
        self._cache |= {prefixes[mark] for mark in marks}
        return {
            "cache_read_input_tokens": sum(sizes[:read]),
            "cache_creation_input_tokens": sum(sizes[read:written]),
            "input_tokens": sum(sizes[written:]),
        }


def events(message: Message) -> Iterator[dict[str, Any]]:
    usage = message["usage"]
    start = message | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield {"type": "message_start", "message": start}
    for index, block in enumerate(message["content"]):
        if block["type"] == "tool_use":
            empty = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": each} for each in pieces(json.dumps(block["input"]))]
        else:
            kind = block["type"]
            empty = dict.fromkeys(block.keys() - {"type"}, "")
            deltas = [{"type": f"{kind}_delta", kind: each} for each in pieces(block[kind])]
            deltas += [{"type": "signature_delta", "signature": block["signature"]}] if kind == "thinking" else []
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield PING
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": usage}
    yield {"type": "message_stop"}


def _unmarked(value: Any) -> Any:
    """The value without its breakpoints and unset fields, and with every content spelt as blocks."""
    if isinstance(value, list):
        return [_unmarked(each) for each in value]
    if not isinstance(value, dict):
        return value
    if "content" in value:
        value = value | {"content": _unmarked(blocks(value["content"]))}
    return {name: each for name, each in value.items() if name != "cache_control" and each is not None}


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(_unmarked(list(values)), sort_keys=True).encode()).hexdigest()


def _tokens(part: Message) -> int:
    match part.get("type"):
        case "text" | "thinking" as kind:
            return 2 + count_text(part[kind])
        case "tool_result":
            return 4 + sum(map(_tokens, blocks(part.get("content"))))
        case "image" | "document":
            return IMAGE_TOKENS
    return count_text(json.dumps(_unmarked(part)))


def _as_chat(fields: dict[str, Any]) -> list[Message]:
    chat = [{"role": "system", "content": text_of(fields["system"])}] if fields.get("system") else []
    for message in fields["messages"]:
        content = blocks(message.get("content"))
        calls = [tool_call(b.get("id"), b.get("name"), b.get("input")) for b in content if b.get("type") == "tool_use"]
        chat += [
            {"role": "tool", "tool_call_id": block.get("tool_use_id"), "content": text_of(block.get("content"))}
            for block in content
            if block.get("type") == "tool_result"
        ]
        if calls or text_of(content):
            chat.append({"role": message.get("role"), "content": text_of(content), "tool_calls": calls})
    return chat
