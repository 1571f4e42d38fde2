"""`clew costs`."""

from datetime import timedelta
from typing import Annotated

import msgspec
from cyclopts import Parameter, validators

from clew.cli.options import Json
from clew.cli.output import console, print_json, table
from clew.llm import budget
from clew.llm.calls import day_files, read_day
from clew.trace.store import Store, find_store

Days = Annotated[int, Parameter(validator=validators.Number(gt=0, lte=36_500), help="How many days to show.")]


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


def costs(*, days: Days = 30, json: Json = False) -> None:
    """Show what language models have used, against the daily cap."""
    store = find_store()
    rows = _spending(store, (budget.now() - timedelta(days - 1)).date().isoformat())
    tokens, dollars = budget.Budget(store).spent()
    most_tokens, most_dollars = store.settings.llm_tokens_a_day, store.settings.llm_dollars_a_day
    if json:
        today, cap = {"tokens": tokens, "dollars": dollars}, {"tokens": most_tokens, "dollars": most_dollars}
        print_json({"today": today, "cap": cap, "spending": rows})
        return
    if rows:
        figures = "Requests", "Failed", "In", "Cached", "Out", "Cost"
        shown = table(list(map(_cells, rows)), "Day", "Purpose", "Model", *figures, right=figures, wide=("Model",))
        console().print(shown, "")
    else:
        print(f"No language model was called in the last {days} days. $CLEW_LLM chooses one.")
    money = "" if most_dollars is None else f", and ${dollars:.2f} of ${most_dollars:.2f}"
    print(f"Today (UTC): {tokens:,} of {most_tokens:,} tokens{money}.")
    if any(row.estimated for row in rows):
        print("~ includes an estimate, where a server reported no usage.")
    if most_dollars is not None and any(row.dollars is None and row.tokens_in for row in rows):
        print("A model with no known price counts against the tokens alone.")


def _spending(store: Store, since: str) -> list[Spending]:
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


def _cells(row: Spending) -> list[str]:
    about = "~" if row.estimated else ""
    return [
        row.day,
        row.purpose,
        row.model.rpartition("#")[2],
        f"{row.requests:,}",
        f"{row.failed:,}",
        f"{about}{row.tokens_in:,}",
        f"{row.tokens_cached:,}",
        f"{about}{row.tokens_out:,}",
        "unknown" if row.dollars is None else f"{about}${row.dollars:.4f}",
    ]
