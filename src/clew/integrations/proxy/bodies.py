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

from clew.formats.dialects.streams import Assembly
from clew.formats.source import dig, text

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BODY_LIMIT = 128 * 2**20  # bytes, packed or not: four times what the most generous provider takes
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class TooLarge(Exception):
    pass


async def read_body(request: Request) -> bytes:
    if int(request.headers.get("content-length", 0)) > BODY_LIMIT:
        raise TooLarge
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > BODY_LIMIT:
            raise TooLarge
    return bytes(body)


def unpacked(body: bytes, encoding: str) -> bytes:
    """Empty if the encoding is unknown or the data is broken, which is the provider's to say."""
    encoding = encoding.strip().lower()
    if encoding not in ("gzip", "x-gzip", "deflate", "zstd"):
        return body if encoding in ("", "identity") else b""
    unpacker = zstd.ZstdDecompressor() if encoding == "zstd" else zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        data: bytes = unpacker.decompress(body, BODY_LIMIT + 1)
    except (zlib.error, zstd.ZstdError):
        return b""
    if len(data) > BODY_LIMIT:
        raise TooLarge
    return data


def decoded(data: bytes) -> Any:
    try:
        with suppress(msgspec.DecodeError):  # quicker, but it refuses the half characters that some clients send
            return msgspec.json.decode(data)
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def encoded(value: Any) -> bytes:
    with suppress(UnicodeEncodeError):
        return msgspec.json.encode(value)
    return json.dumps(value).encode()


_EVENT_END = re.compile(rb"\r?\n\r?\n")
_LINE_END = re.compile(rb"\n")
_PREAMBLE = ("response.created", "response.queued", "response.in_progress", "keepalive", None)
PEEK_SECONDS = 5  # a refusal comes at once; after that, pings must reach the client


async def overheard(
    stream: AsyncIterator[bytes],
    assembly: Assembly,
    on_response: Callable[[Any], Awaitable[None]],
    *,
    lines: bool = False,
    hide_usage: bool = False,
) -> AsyncIterator[bytes]:
    """The same bytes, an event at a time. The response is handed over before the event that completes it."""
    async for event in _split(stream, _LINE_END if lines else _EVENT_END):
        data = event if lines else _data(event)
        response, hidden = assembly.end() if data == b"[DONE]" else None, False
        with suppress(ValueError, TypeError, AttributeError, RecursionError):  # what Clew cannot read, the client may
            chunk = json.loads(data)
            response = assembly.add(chunk)
            hidden = hide_usage and chunk.get("usage") and not chunk.get("choices")
        if response:
            await on_response(response)
        if not hidden:
            yield event
    if response := assembly.end():
        await on_response(response)


async def peek(stream: AsyncIterator[bytes]) -> tuple[str, AsyncIterator[bytes]]:
    """The error, if a Responses stream fails before it says anything; and the whole stream again."""
    events, seen, deadline = _split(stream, _EVENT_END), [], time.monotonic() + PEEK_SECONDS

    async def read_opening() -> Exception | None:
        try:
            async for event in events:
                seen.append(event)
                if dig(decoded(_data(event)), "type") not in _PREAMBLE or time.monotonic() > deadline:
                    break
        except Exception as error:  # a stream that breaks off must do so for the client, in its place
            return error
        return None

    async def again() -> AsyncIterator[bytes]:
        passed = len(seen)
        yield b"".join(seen)
        error = await opening
        yield b"".join(seen[passed:])
        if error:
            raise error
        async for event in events:
            yield event

    opening = asyncio.ensure_future(read_opening())  # a task, since a read that is cancelled ends the stream
    await asyncio.wait([opening], timeout=PEEK_SECONDS)
    last = decoded(_data(seen[-1])) if seen else None
    failure = last if dig(last, "type") in ("response.failed", "error") else None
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


READ_AHEAD = 64  # pieces; beyond that, a slow client slows the upstream, as it would without Clew


async def gathered(stream: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
    """All that has arrived so far, as one piece.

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
