"""Listening to a stream of server-sent events as it passes."""

import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any

from clew.formats.completions import Assembly

_EVENT_END = re.compile(rb"\r?\n\r?\n")


async def overheard(
    stream: AsyncIterator[bytes], on_completion: Callable[[Any], Awaitable[None]], *, hide_usage: bool
) -> AsyncIterator[bytes]:
    """The same bytes, an event at a time.

    Clients may stop reading at the finish reason or at `[DONE]`, and usage comes between the two. So the reply is
    handed over before the first, and again with its usage before the second.
    """
    assembly, told, counted = Assembly(), False, False
    async for event in _events(stream):
        data = b"\n".join(line[5:].strip() for line in event.splitlines() if line.startswith(b"data:"))
        with suppress(ValueError, TypeError, AttributeError, RecursionError):  # what Clew cannot read, the client may
            chunk = json.loads(data)
            assembly.add(chunk)
            if hide_usage and chunk.get("usage") and not chunk.get("choices"):
                continue
        if assembly.finished and not told:
            await on_completion(assembly.completion() | {"usage": None})
            told = True
        if data == b"[DONE]" and told and assembly.usage and not counted:
            await on_completion(assembly.completion())
            counted = True
        yield event
    if told and assembly.usage and not counted:
        await on_completion(assembly.completion())


async def _events(stream: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    buffer = bytearray()
    async for piece in stream:
        searched = max(len(buffer) - 3, 0)
        buffer += piece
        while end := _EVENT_END.search(buffer, searched):
            yield bytes(buffer[: end.end()])
            del buffer[: end.end()]
            searched = 0
    if buffer:
        yield bytes(buffer)
