"""Listening to a stream as it passes: server-sent events, or a JSON value on each line."""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any

from clew.formats.source import dig, text
from clew.formats.streams import Assembly
from clew.proxy.bodies import decoded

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
