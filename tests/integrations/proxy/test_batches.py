import asyncio

import pytest

from clew.integrations.proxy.bodies import READ_AHEAD, batched


def test_what_has_piled_up_goes_as_one_piece_and_nothing_waits_for_more():
    async def listen():
        heard = asyncio.Event()

        async def stream():
            yield b"a"
            yield b"b"
            await heard.wait()
            yield b"c"

        pieces = []
        async for piece in batched(stream()):
            pieces.append(piece)
            heard.set()
        return pieces

    assert asyncio.run(listen()) == [b"ab", b"c"]


def test_a_break_comes_after_the_bytes_before_it():
    async def stream():
        yield b"a"
        raise ConnectionError

    async def listen():
        pieces = batched(stream())
        assert await anext(pieces) == b"a"
        await anext(pieces)

    with pytest.raises(ConnectionError):
        asyncio.run(listen())


def test_a_listener_that_stops_holds_the_stream_back_and_then_ends_it():
    made = []

    async def endless():
        while True:
            made.append(b"a")
            yield b"a"

    async def listen():
        pieces = batched(endless())
        await anext(pieces)
        await pieces.aclose()
        return len(asyncio.all_tasks())

    assert asyncio.run(listen()) == 1
    assert len(made) <= 2 * READ_AHEAD + 1
