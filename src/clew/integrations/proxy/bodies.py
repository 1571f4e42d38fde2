"""Read the bodies that pass through the proxy without changing them, and join a stream's pieces into one response."""

import asyncio
import json
import re
import sys
import time
import zlib
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, Protocol

import msgspec
from starlette.requests import Request

from clew.decoding import Object, dig, from_json, load_json, mapping, text
from clew.formats.messages import Message
from clew.store.step import call_of

_CALL_TEXTS = ("name", "arguments")
_DELTA_FIELDS = ("text", "thinking", "partial_json", "content")

READ_AHEAD = 64  # pieces; beyond that, a slow client slows the upstream, as it would without Clew
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_EVENT_END, _LINE_END = re.compile(rb"\r?\n\r?\n"), re.compile(rb"\n")
_PREAMBLE = ("response.created", "response.queued", "response.in_progress", "keepalive", None)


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


if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


class TooLarge(Exception):
    pass


async def read_body(request: Request, limit: int) -> tuple[bytes, Any]:
    """Return a request's bytes and their JSON, which is None if they cannot be read: that is the provider's to say."""
    if int(request.headers.get("content-length", 0)) > limit:
        raise TooLarge
    received = bytearray()
    async for piece in request.stream():
        received += piece
        if len(received) > limit:
            raise TooLarge
    body = bytes(received)
    if len(data := _unpacked(body, request.headers.get("content-encoding", "").strip().lower(), limit + 1)) > limit:
        raise TooLarge
    return body, decoded(data)


def _unpacked(body: bytes, encoding: str, most: int) -> bytes:
    with suppress(zlib.error, zstd.ZstdError):
        if encoding in ("gzip", "x-gzip", "deflate", "zstd"):
            unpacker = zstd.ZstdDecompressor() if encoding == "zstd" else zlib.decompressobj(_GZIP_OR_ZLIB)
            return bytes(unpacker.decompress(body, most))
    return body if encoding in ("", "identity") else b""


def decoded(data: bytes) -> Any:
    with suppress(ValueError, RecursionError):  # quicker, but it refuses the half characters that some clients send
        return msgspec.json.decode(data)
    with suppress(ValueError):
        return load_json(data)
    return None


def encoded(value: Any) -> bytes:
    with suppress(UnicodeEncodeError):
        return msgspec.json.encode(value)
    return json.dumps(value).encode()


async def tapped(
    stream: AsyncIterator[bytes],
    assembly: Assembly,
    on_response: Callable[[Any], Awaitable[None]],
    *,
    lines: bool = False,
    hide_usage: bool = False,
) -> AsyncIterator[bytes]:
    """Yield the same bytes, an event at a time. The response is handed over before the event that completes it."""
    async for event in _split(stream, _LINE_END if lines else _EVENT_END):
        data = event if lines else _data(event)
        response, hidden = assembly.end() if data == b"[DONE]" else None, False
        with suppress(ValueError, TypeError, AttributeError):  # what Clew cannot read, the client may
            chunk = load_json(data)
            response = assembly.add(chunk)
            hidden = hide_usage and chunk.get("usage") and not chunk.get("choices")
        if response:
            await on_response(response)
        if not hidden:
            yield event
    if response := assembly.end():
        await on_response(response)


async def peek(stream: AsyncIterator[bytes], seconds: float) -> tuple[str, AsyncIterator[bytes]]:
    """Return the error, if a Responses stream fails before it says anything; and the whole stream again."""
    events, preamble, deadline = _split(stream, _EVENT_END), b"", time.monotonic() + seconds
    while True:
        reading = asyncio.ensure_future(anext(events, b""))  # a task, since a read that is cancelled ends the stream
        await asyncio.wait([reading], timeout=deadline - time.monotonic())
        event = reading.result() if reading.done() and not reading.exception() else b""
        opening = decoded(_data(event))
        if not event or dig(opening, "type") not in _PREAMBLE or time.monotonic() > deadline:
            break
        preamble += event

    async def again() -> AsyncIterator[bytes]:
        yield preamble
        yield await reading  # a stream that broke off does so here, for the client
        async for event in events:
            yield event

    failure = opening if dig(opening, "type") in ("response.failed", "error") else None
    return text(dig(failure, "response", "error") or failure), again()


def _data(event: bytes) -> bytes:
    return b"\n".join(line[5:].strip() for line in event.splitlines() if line.startswith(b"data:"))


async def _split(stream: AsyncIterator[bytes], ending: re.Pattern[bytes]) -> AsyncIterator[bytes]:
    buffer = bytearray()
    try:
        async for piece in stream:
            searched = max(len(buffer) - 3, 0)
            buffer += piece
            while end := ending.search(buffer, searched):
                yield bytes(buffer[: end.end()])
                del buffer[: end.end()]
                searched = 0
    except Exception:
        yield bytes(buffer)  # all that came before the break
        raise
    if buffer:
        yield bytes(buffer)


async def batched(stream: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
    """Yield all that has arrived so far, as one piece.

    A write costs more than all else that is done with an event. So a busy proxy, whose events pile up, catches up.
    """
    arrived: asyncio.Queue[bytes | Exception | None] = asyncio.Queue(READ_AHEAD)

    async def read() -> None:
        try:
            async for piece in stream:
                await arrived.put(piece)
        except Exception as error:  # raised in its place, after the bytes that came before it
            await arrived.put(error)
        else:
            await arrived.put(None)

    reading = asyncio.ensure_future(read())
    try:
        while True:
            news = [await arrived.get(), *(arrived.get_nowait() for _ in range(arrived.qsize()))]
            if data := b"".join(piece for piece in news if isinstance(piece, bytes)):
                yield data
            if isinstance(last := news[-1], Exception):
                raise last
            if last is None:
                return
    finally:
        reading.cancel()
        await asyncio.wait([reading])
