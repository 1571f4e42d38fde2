"""Calling the loop from async code."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


async def in_own_thread(work: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Do the work on a new thread. Calls that wait for one held run would use up the host's own few."""
    import asyncio  # loaded already by whoever awaits this, and slow to load for those who do not

    pool = ThreadPoolExecutor(1, "clew")
    done = pool.submit(copy_context().run, partial(work, *arguments, **options))
    pool.shutdown(wait=False)
    return await asyncio.wrap_future(done)
