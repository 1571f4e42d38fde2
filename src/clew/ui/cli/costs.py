"""`clew costs`."""

from typing import Annotated

from cyclopts import Parameter, validators

from clew.models.calls import DailyCap, Spending, spending
from clew.store.store import find_store
from clew.ui.cli.arguments import Json
from clew.ui.cli.output import Table, print_report

Days = Annotated[int, Parameter(validator=validators.Number(gt=0, lte=36_500), help="How many days to show.")]


def costs(*, days: Days = 30, json: Json = False) -> None:
    """Show what Clew's own calls to language models have cost, and the daily cap."""
    store = find_store()
    rows, (tokens, dollars) = spending(store, days), DailyCap(store).spent()
    most_tokens, most_dollars = store.settings.llm_tokens_a_day, store.settings.llm_dollars_a_day
    headers = "Day", "Purpose", "Model", "Requests", "Failed", "In", "Cached", "Out", "Cost"
    money = "" if most_dollars is None else f", and ${dollars:.2f} of ${most_dollars:.2f}"
    none = f"No language model was called in the last {days} days. Set $CLEW_LLM to use one."
    lines = ["" if rows else none, f"Today (UTC): {tokens:,} of {most_tokens:,} tokens{money}."]
    if any(row.estimated for row in rows):
        lines.append("~ includes an estimate, where a server reported no usage.")
    if most_dollars is not None and any(row.dollars is None and row.tokens_in for row in rows):
        lines.append("A model with no known price counts only against the cap on tokens.")
    today, cap = {"tokens": tokens, "dollars": dollars}, {"tokens": most_tokens, "dollars": most_dollars}
    table = Table(headers, list(map(_cost_row, rows)), wide=("Model",))
    print_report({"today": today, "cap": cap, "spending": rows}, [table, *lines], json)


def _cost_row(row: Spending) -> list[object]:
    about = "~" if row.estimated else ""
    tokens = f"{about}{row.tokens_in:,}", row.tokens_cached, f"{about}{row.tokens_out:,}"
    dollars = "unknown" if row.dollars is None else f"{about}${row.dollars:.4f}"
    return [row.day, row.purpose, row.model.rpartition("#")[2], row.requests, row.failed, *tokens, dollars]
