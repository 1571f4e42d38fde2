"""Tokens sent, cached and saved, and what Clew's own model calls spent."""

import heapq
from collections import defaultdict

from clew.llm.budget import Budget
from clew.llm.spending import spending
from clew.web.following.billing import Bill, total
from clew.web.page import Page, Query
from clew.web.site import Site

DAYS = 30
RUNS_LISTED = 10


def costs(site: Site, query: Query) -> Page:
    with site.run_list() as run_list:
        rows = [row for row in run_list.rows(run_list.files()) if not row.problem]
    billed = [row for row in rows if row.billing.bill.requests]
    models: defaultdict[str, list[Bill]] = defaultdict(list)
    for row in billed:
        models[row.run.model or "not named"].append(row.billing.bill)
    by_model = {model: total(bills) for model, bills in sorted(models.items())}
    values = {
        "bill": total(by_model.values()),
        "models": by_model,
        "dearest": heapq.nlargest(RUNS_LISTED, billed, key=lambda row: row.billing.bill.sent),
        "unbilled": len(rows) - len(billed),
        "spending": spending(site.store, DAYS)[::-1],
        "days": DAYS,
        "today": Budget(site.store).spent(),
        "settings": site.store.settings,
    }
    return Page("cost", values)
