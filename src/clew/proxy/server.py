"""Running the proxy on loopback."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from clew.listening import LOOPBACK, listen, server_for
from clew.proxy.app import Proxy

WORKERS = 10_000  # threads for the loop, made at need: requests that wait for a held run must leave one for the rest
KEEP_ALIVE_SECONDS = 120  # longer than clients keep a connection, so that they never reuse one as it closes


class Server:
    def __init__(self, proxy: Proxy, port: int) -> None:
        self._socket, self.root = listen(LOOPBACK, port)
        self._proxy, self.url = proxy, f"{self.root}/v1"
        self._uvicorn = server_for(
            proxy, interface="asgi3", lifespan="off", date_header=False, timeout_keep_alive=KEEP_ALIVE_SECONDS
        )

    def serve(self) -> None:
        try:
            from uvloop import run  # in the extra `fast`: a millisecond less for each request, and 14 MB
        except ImportError:
            from asyncio import run  # type: ignore[assignment]
        run(self._serve())

    @contextmanager
    def in_background(self) -> Iterator[None]:
        thread = threading.Thread(target=self.serve, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._uvicorn.should_exit = True
            thread.join()

    async def _serve(self) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(WORKERS))
        async with self._proxy.upstream.client:
            await self._uvicorn.serve([self._socket])
