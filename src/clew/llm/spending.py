"""What Clew's own calls have used, added up."""

from datetime import timedelta

import msgspec

from clew.llm import budget
from clew.llm.calls import day_files, read_day
from clew.trace.store import Store


class Spending(msgspec.Struct):
    day: str
    purpose: str
    model: str
    requests: int = 0
    failed: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    tokens_cached: int = 0
    estimated: bool = False
    dollars: float | None = None


def spending(store: Store, days: int) -> list[Spending]:
    """By day, purpose and model, oldest first."""
    since = (budget.now() - timedelta(days - 1)).date().isoformat()
    rows: dict[tuple[str, str, str], Spending] = {}
    for call in (call for path in day_files(store) if path.stem >= since for call, _ in read_day(path)):
        key = call.day, call.purpose, call.model
        row = rows.setdefault(key, Spending(*key))
        row.requests += 1
        row.failed += call.outcome not in ("ok", "tools")
        row.tokens_in += call.tokens_in
        row.tokens_out += call.tokens_out
        row.tokens_cached += call.tokens_cached
        row.estimated |= call.estimated
        if call.dollars is not None:
            row.dollars = (row.dollars or 0) + call.dollars
    return [rows[key] for key in sorted(rows)]
