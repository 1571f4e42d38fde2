"""Running the proxy on loopback."""

import asyncio
import os
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import uvicorn

from clew.errors import ClewError
from clew.proxy.app import Proxy

WORKERS = 40  # threads for the loop: enough that a few runs which wait on a lock hold up no others
GRACE_SECONDS = 3  # for answers under way when the proxy is told to stop
KEEP_ALIVE_SECONDS = 120  # longer than clients keep a connection, so that they never reuse one as it closes


class Server:
    def __init__(self, proxy: Proxy, port: int) -> None:
        """Take the port at once, so that a client may connect from now on. Port 0 takes any free one."""
        try:
            self._socket = socket.create_server(("127.0.0.1", port), backlog=512)
        except (OSError, OverflowError) as error:
            reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
            raise ClewError(f"cannot listen on port {port}: {reason}; choose another with --port") from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._proxy = proxy
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/v1"
        self._uvicorn = uvicorn.Server(
            uvicorn.Config(
                proxy,
                interface="asgi3",
                lifespan="off",
                ws="none",
                log_config=None,
                log_level="error",
                server_header=False,
                date_header=False,
                proxy_headers=False,
                timeout_keep_alive=KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=GRACE_SECONDS,
            )
        )

    def serve(self) -> None:
        if sys.platform == "win32":
            asyncio.run(self._serve())
        else:
            import uvloop  # a millisecond less for each request

            uvloop.run(self._serve())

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
