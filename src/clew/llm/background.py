"""The event loop that requests run on, in a thread of its own.

The caller's thread may be running a loop already. One serves all calls, as a client's connections are tied to theirs.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeVar

T = TypeVar("T")

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process, since a fork leaves the thread behind
_starting = threading.Lock()


def wait_for(work: Coroutine[Any, Any, T], seconds: float, until: Future[Any] | None = None) -> T:
    """Its result; or TimeoutError, in time or once `until` is done. Then, and on Ctrl-C, the work is cancelled."""
    future = asyncio.run_coroutine_threadsafe(work, _loop())
    try:
        wait([future, until] if until else [future], min(seconds, threading.TIMEOUT_MAX), FIRST_COMPLETED)
        return future.result(0)
    finally:
        future.cancel()


def _loop() -> asyncio.AbstractEventLoop:
    with _starting:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="clew-llm", daemon=True).start()
        return _loops[os.getpid()]
