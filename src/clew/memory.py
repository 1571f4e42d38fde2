"""A store, opened."""

import os
from collections.abc import Callable, Sequence
from datetime import date
from typing import Any, Self

from clew.errors import ClewError
from clew.recall.filling import Coverage, complete
from clew.recall.hits import Hit
from clew.recall.query import checked_filter
from clew.run import Run
from clew.shared import Shared
from clew.trace.refs import checked_id
from clew.trace.store import find_store
from clew.trace.traces import Caller
from clew.window.policy import Policy, load_policy


class Memory:
    """Safe to share between threads, and beside other processes that use the same store."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        """Open the store at `path`, else at $CLEW_HOME, else the nearest `.clew`. It is made at the first write."""
        self._shared = Shared(find_store(path))

    def run(
        self,
        window: int | None = None,
        *,
        id: str | None = None,
        model: str | None = None,
        policy: str | Policy = "ranked",
        conversation: str | None = None,
        archive: bool | None = None,
    ) -> Run:
        """Begin or resume a run.

        Args:
            window: The model's whole context, in tokens. With None, nothing is cut until the provider refuses.
            id: The run's name. Without one, the run is recognised from its messages.
            model: The model's name, kept with the run.
            policy: `ranked`, `gated`, `ledger`, `rag`, `none`, a dotted path, or a policy itself.
            conversation: Your own id for the conversation. Unlike `id`, it may cover side calls too.
            archive: Whether earlier runs may add a brief or a strong hit. By default, as the store's settings say.
        """
        if window is not None and (not isinstance(window, int) or window < 1):
            raise ClewError(f"the window must be a positive whole number of tokens, not {window!r}")
        own = id if id is not None else conversation
        caller = Caller(
            id=self._shared.traces.unused_id() if id is None else checked_id(id),
            named=id is not None,
            conversation=None if own is None else checked_id(own),
            model=None if model is None else str(model),
        )
        archive = self._shared.traces.store.settings.archive if archive is None else archive
        return Run(self._shared, caller, window, load_policy(policy), archive)

    def add_run(
        self, messages: Sequence[Any], *, id: str | None = None, model: str | None = None, success: bool | None = None
    ) -> str:
        """Record a finished run, or what is new in it, and return its id."""
        run = self.run(id=id, model=model, archive=False)
        run.compose(messages)
        run.finish(success)
        return run.id

    def recall(
        self,
        query: str,
        k: int = 10,
        *,
        deep: bool = False,
        run: str | None = None,
        kind: str | None = None,
        since: date | str | None = None,
        until: date | str | None = None,
    ) -> list[Hit]:
        """The `k` steps of any run that best answer a query, best first.

        Args:
            deep: Rerank the first hits with a cross-encoder.
            run: Search this run alone.
            kind: `user`, `agent`, `call`, `tool` or `system` passages alone; or `episode`, for whole runs.
            since: The earliest day or time.
            until: The last day or time.
        """
        if not isinstance(query, str) or not query.strip():
            raise ClewError("the query is empty; give a question or some words")
        if not isinstance(k, int) or k < 1:
            raise ClewError(f"k must be a positive whole number, not {k!r}")
        traces, search = self._shared.traces, self._shared.search
        within = checked_filter(run, kind, since, until)
        if run is not None and not traces.exists(run):
            raise ClewError(f"there is no run {run!r} in {traces.store.home}; `clew runs` lists them")
        if not traces.store.runs.exists():
            return []
        return (search.episodes if kind == "episode" else search.steps)(query, k, within, deep=deep)

    def sync(self, *, vectors: bool = True, progress: Callable[[Coverage], object] | None = None) -> Coverage:
        """Return once the indexes are complete, as far as the models can be had. Only this call downloads them."""
        self._shared.filler.stop()
        return complete(self._shared.search, vectors, progress or (lambda _: None))

    def close(self) -> None:
        self._shared.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
