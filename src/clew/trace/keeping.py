"""How much of its runs a process keeps in memory. What is let go is read again when it is next wanted."""

import time

RUNS_KEPT = 128  # twice the agents that one proxy is meant to serve at once
IDLE_BYTES = 48_000_000  # of their text; a run in memory, with its ledger, takes several times that
# Agents take turns, so the run that was used longest ago is the next to come back. If it had to make room, every
# request would read a whole run again. Hence a far higher bound for live runs: 64 of a million tokens each.
LIVE_BYTES = 256_000_000
LIVE_SECONDS = 300  # since its last request; longer than most replies and most commands take


def is_too_much(runs: int, size: int, oldest_used: float | None) -> bool:
    """Whether the run that was used longest ago must go. Its time is by `monotonic`, and None if it is not live."""
    is_live = oldest_used is not None and time.monotonic() - oldest_used < LIVE_SECONDS
    return runs > RUNS_KEPT or (runs > 1 and size > (LIVE_BYTES if is_live else IDLE_BYTES))
