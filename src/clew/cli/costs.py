"""`clew costs`."""

from typing import Annotated

from cyclopts import Parameter, validators

from clew.cli.options import Json
from clew.cli.output import console, print_json, table
from clew.llm import budget
from clew.llm.spending import Spending, spending
from clew.trace.store import find_store

Days = Annotated[int, Parameter(validator=validators.Number(gt=0, lte=36_500), help="How many days to show.")]


def costs(*, days: Days = 30, json: Json = False) -> None:
    """Show what language models have used, against the daily cap."""
    store = find_store()
    rows = spending(store, days)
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
