"""The daily cap. It is counted from the record of calls, so it holds for all of a store's processes."""

import threading
from datetime import UTC, datetime

from clew.errors import OverBudget
from clew.llm.calls import day_file, read_day
from clew.trace.store import Store


def now() -> datetime:
    return datetime.now(UTC)


class Budget:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._day, self._offset, self._tokens, self._dollars = "", 0, 0, 0.0

    def spent(self) -> tuple[int, float]:
        """Today's tokens and dollars. Only what was recorded since the last time is read."""
        with self._lock:
            path = day_file(self._store, day := now().date().isoformat())
            if day != self._day or not path.is_file() or path.stat().st_size < self._offset:
                self._day, self._offset, self._tokens, self._dollars = day, 0, 0, 0.0
            for call, end in read_day(path, self._offset):
                self._offset = end
                self._tokens += call.tokens_in + call.tokens_out
                self._dollars += call.dollars or 0
            return self._tokens, self._dollars

    def allow(self, prompt_tokens: int) -> None:
        tokens, dollars = self.spent()
        settings = self._store.settings
        if tokens + prompt_tokens > settings.llm_tokens_a_day:
            raise OverBudget(
                f"language models have used {tokens:,} of today's {settings.llm_tokens_a_day:,} tokens, and this "
                f"request needs about {prompt_tokens:,}; wait for midnight UTC, or raise $CLEW_LLM_TOKENS_A_DAY"
            )
        if settings.llm_dollars_a_day is not None and dollars >= settings.llm_dollars_a_day:
            raise OverBudget(
                f"language models have cost ${dollars:.2f} of today's ${settings.llm_dollars_a_day:.2f}; "
                "wait for midnight UTC, or raise $CLEW_LLM_DOLLARS_A_DAY"
            )
