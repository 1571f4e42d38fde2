"""Work off the caller's thread: the loop called from async code, and jobs that wait for a model."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
FIRST_REST, LONGEST_REST = 30.0, 900.0  # seconds for which a failing model is left alone, doubled at each failure
GIVING_UP_SECONDS = 5.0  # a call that is given up ends at once; a program's own code may never


async def in_own_thread(work: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Do the work on a new thread. Calls that wait for one held run would use up the host's own few."""
    import asyncio  # loaded already by whoever awaits this, and slow to load for those who do not

    pool = ThreadPoolExecutor(1, "clew")
    done = pool.submit(copy_context().run, partial(work, *arguments, **options))
    pool.shutdown(wait=False)
    return await asyncio.wrap_future(done)


@dataclass
class Health:
    faults: int = 0  # in a row
    rest: float = FIRST_REST / 2
    back_at: float = 0.0

    def is_up(self, now: float) -> bool:
        return now >= self.back_at

    def fail(self, now: float, weight: int = 1, enough: int = 1) -> None:
        """Count a fault, and begin a rest if they weigh `enough`."""
        self.faults += weight
        if self.faults >= enough and self.is_up(now):
            self.rest = min(2 * self.rest, LONGEST_REST)
            self.back_at = now + self.rest


class Backlog:
    """Jobs that run in order, on threads that live only while there are any. A job handles its own errors."""

    def __init__(self, name: str, limit: int, threads: int = 1) -> None:
        self.closed: Future[None] = Future()  # a job gives its call up once this is done
        self._name, self._limit, self._most_threads = name, limit, threads
        self._waiting: deque[Callable[[], object]] = deque()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()

    def add(self, job: Callable[[], object]) -> bool:
        """Queue a job. Return False if too many wait already."""
        with self._lock:
            if len(self._waiting) >= self._limit:
                return False
            self._waiting.append(job)
            self._threads = [thread for thread in self._threads if thread.is_alive()]  # a fork leaves them behind
            if len(self._threads) < self._most_threads:
                self._threads.append(threading.Thread(target=self._work, name=self._name, daemon=True))
                self._threads[-1].start()
            return True

    def close(self, seconds: float) -> None:
        """Give the jobs so long to finish, and then give them up."""
        self._join(seconds)
        with suppress(InvalidStateError):  # two threads may close at once
            self.closed.set_result(None)
        self._join(GIVING_UP_SECONDS)

    def _join(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for thread in list(self._threads):
            thread.join(max(deadline - time.monotonic(), 0))

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._threads.remove(threading.current_thread())
                    return
                job = self._waiting.popleft()
            job()
