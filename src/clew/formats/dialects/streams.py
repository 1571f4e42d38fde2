"""Joining the pieces of a streamed answer into the response that an unstreamed call would have returned."""

import json
from collections import defaultdict
from typing import Any, Protocol

from clew.decoding import Object, dig, from_json, mapping, text
from clew.formats.messages import Message
from clew.store.step import call_of

_CALL_TEXTS = ("name", "arguments")
_DELTA_FIELDS = ("text", "thinking", "partial_json", "content")


class Assembly(Protocol):
    def add(self, chunk: Object, /) -> Object | None:
        """Take a chunk, and return the response if that completes it. Clients may stop reading there."""

    def end(self) -> Object | None:
        """Return the response again, if more of it came after that."""


class ChatAssembly:
    """Usage comes after the finish reason, so the reply is handed over first without it."""

    def __init__(self) -> None:
        self._finished = False
        self._usage: Any = None
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._calls: list[Object] = []
        self._by_index: dict[Any, Object] = {}

    def add(self, chunk: Object) -> Object | None:
        was_finished, self._usage = self._finished, chunk.get("usage") or self._usage
        for choice in chunk.get("choices") or []:
            if choice.get("index"):
                continue
            self._finished |= bool(choice.get("finish_reason"))
            for field, piece in (choice.get("delta") or {}).items():
                if field == "tool_calls":
                    for call in piece or []:
                        self._add_call(call)
                elif field != "role" and isinstance(piece, str):
                    self._texts[field].append(piece)
        return self._response(None) if self._finished and not was_finished else None

    def end(self) -> Object | None:
        usage, self._usage = self._usage, None
        return self._response(usage) if self._finished and usage else None

    def _response(self, usage: Any) -> Object:
        reply: Message = {field: "".join(pieces) for field, pieces in self._texts.items()}
        reply["tool_calls"] = [
            call_of(call["id"], "".join(call["name"]), "".join(call["arguments"])) for call in self._calls
        ]
        return {"choices": [{"message": reply}], "usage": usage}

    def _add_call(self, piece: Object) -> None:
        call = self._by_index.get(piece.get("index"))
        # Some servers give every call the same index, or none; a new id tells them apart.
        if call is None or piece.get("id") not in (None, "", call["id"]):
            call = self._by_index[piece.get("index")] = {"id": piece.get("id"), "name": [], "arguments": []}
            self._calls.append(call)
        for key in _CALL_TEXTS:
            words = dig(piece, "function", key) or ""
            call[key].append(words if isinstance(words, str) else json.dumps(words))


class AnthropicAssembly:
    def __init__(self) -> None:
        self._message: Object = {}
        self._blocks: dict[Any, Object] = {}
        self._deltas: defaultdict[tuple[Any, str], list[str]] = defaultdict(list)

    def add(self, chunk: Object) -> Object | None:
        match chunk.get("type"):
            case "message_start":
                self._message = mapping(chunk.get("message"))
            case "content_block_start":
                self._blocks[chunk.get("index")] = mapping(chunk.get("content_block"))
            case "content_block_delta":
                for field in _DELTA_FIELDS:
                    if piece := dig(chunk, "delta", field):
                        self._deltas[chunk.get("index"), field].append(text(piece))
            case "message_delta" if dig(chunk, "delta", "stop_reason"):
                counts = {name: count for name, count in mapping(chunk.get("usage")).items() if count}
                response = self._response(mapping(self._message.get("usage")) | counts)
                return response | {"stop_reason": chunk["delta"]["stop_reason"]}  # by which its dialect is known
        return None

    def end(self) -> None:
        return None

    def _response(self, usage: Object) -> Object:
        blocks = {index: dict(block) for index, block in self._blocks.items()}
        for (index, field), pieces in self._deltas.items():
            block, whole = blocks.setdefault(index, {}), "".join(pieces)
            block |= {"input": from_json(whole)} if field == "partial_json" else {field: text(block.get(field)) + whole}
        return self._message | {"content": list(blocks.values()), "usage": usage}


class ResponsesAssembly:
    """Some servers leave the output out of the last event, so the finished items are kept too."""

    def __init__(self) -> None:
        self._items: list[Any] = []

    def add(self, chunk: Object) -> Object | None:
        kind, response = chunk.get("type"), mapping(chunk.get("response"))
        if kind == "response.output_item.done":
            self._items.append(chunk.get("item"))
        if kind in ("response.completed", "response.incomplete"):
            return response | {"output": response.get("output") or self._items}
        return None

    def end(self) -> None:
        return None


class OllamaAssembly:
    def __init__(self) -> None:
        self._parts: list[Object] = []

    def add(self, chunk: Object) -> Object | None:
        self._parts.append(mapping(chunk.get("message")))
        if not chunk.get("done"):
            return None
        texts = {name: "".join(text(part.get(name)) for part in self._parts) for name in ("content", "thinking")}
        calls = [call for part in self._parts for call in part.get("tool_calls") or []]
        return chunk | {"message": {"role": "assistant", **texts, "tool_calls": calls}}

    def end(self) -> None:
        return None
