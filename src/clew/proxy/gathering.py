"""Passing a stream on in as few writes as it allows. Nothing is ever held back for more to come."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator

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
