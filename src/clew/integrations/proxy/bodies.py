"""Read the bodies that pass through the proxy, whole or as streams, without changing them."""

import asyncio
import json
import re
import sys
import time
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec
from starlette.requests import Request

from clew.decoding import dig, load_json, text
from clew.formats.dialects.streams import Assembly

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

READ_AHEAD = 64  # pieces; beyond that, a slow client slows the upstream, as it would without Clew
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_EVENT_END, _LINE_END = re.compile(rb"\r?\n\r?\n"), re.compile(rb"\n")
_PREAMBLE = ("response.created", "response.queued", "response.in_progress", "keepalive", None)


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
