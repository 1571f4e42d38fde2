"""The event loop that requests run on, in a thread of its own.

The caller's thread may be running a loop already. One serves all calls, as a client's connections are tied to theirs.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process, since a fork leaves the thread behind
_starting = threading.Lock()


def wait_for(work: Coroutine[Any, Any, T], seconds: float) -> T:
    """Its result, or TimeoutError. Then, and on Ctrl-C, the work is cancelled."""
    future = asyncio.run_coroutine_threadsafe(work, _loop())
    try:
        return future.result(min(seconds, threading.TIMEOUT_MAX))
    finally:
        future.cancel()


def _loop() -> asyncio.AbstractEventLoop:
    with _starting:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="clew-llm", daemon=True).start()
        return _loops[os.getpid()]
