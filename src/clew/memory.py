"""A store, opened."""

import os
from collections.abc import Sequence
from typing import Any, Self

from clew.errors import ClewError
from clew.run import Run, Shared
from clew.trace.refs import checked_id
from clew.trace.store import find_store
from clew.trace.traces import Caller, Traces
from clew.window.policy import Policy, load_policy


class Memory:
    """Safe to share between threads, and beside other processes that use the same store."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        """Open the store at `path`, else at $CLEW_HOME, else the nearest `.clew`. It is made at the first write."""
        self._shared = Shared(Traces(find_store(path)))

    def run(
        self,
        window: int | None = None,
        *,
        id: str | None = None,
        model: str | None = None,
        policy: str | Policy = "ranked",
        conversation: str | None = None,
    ) -> Run:
        """Begin or resume a run.

        Args:
            window: The model's whole context, in tokens. With None, nothing is cut until the provider refuses.
            id: The run's name. Without one, the run is recognised from its messages.
            model: The model's name, kept with the run.
            policy: `ranked`, `gated`, `ledger`, `none`, a dotted path, or a policy itself.
            conversation: Your own id for the conversation. Unlike `id`, it may cover side calls too.
        """
        if window is not None and (not isinstance(window, int) or window < 1):
            raise ClewError(f"the window must be a positive whole number of tokens, not {window!r}")
        own = id if id is not None else conversation
        caller = Caller(
            id=self._shared.traces.unused_id() if id is None else checked_id(id),
            named=id is not None,
            conversation=None if own is None else checked_id(own),
            model=model,
        )
        return Run(self._shared, caller, window, load_policy(policy))

    def add_run(self, messages: Sequence[Any], *, id: str | None = None, success: bool | None = None) -> str:
        """Record a finished run, or what is new in it, and return its id."""
        run = self.run(id=id)
        run.compose(messages)
        run.finish(success)
        return run.id

    def close(self) -> None:
        self._shared.traces.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
