"""The pages on runs, search, costs and trials."""

import heapq
import time
from collections.abc import Sequence
from typing import Any

from clew.models.calls import DailyCap, spending
from clew.recall.ask import QUESTION_LENGTH
from clew.recall.hits import TIERS
from clew.store.history import digest
from clew.store.overview import in_full
from clew.store.refs import run_of
from clew.ui.viewer.render import address, frontier_chart
from clew.ui.viewer.site import Fields, NotFound, Paged, Redirect, RunRow, Site, WebPage, paged
from clew.ui.viewer.timeline import total
from clew.workshop.calibrate import stored_calibrations
from clew.workshop.candidates import frontier, stored_searches
from clew.workshop.compare import stored_comparisons

RUNS_LISTED = 50
STEPS_LISTED = 100
STEPS_OPENED = 30  # of a request's recent steps; in a large window the earlier ones are a link away
HITS_LISTED = 20
COSTLIEST_LISTED = 10
COMPARISONS_LISTED = 30
DAYS_OF_SPENDING = 30


def runs(site: Site, query: Fields) -> WebPage:
    heads, number = site.heads(), query.number("page")
    page: Paged[Any]
    if words := query["q"].casefold().split():
        page = paged([row for row in site.rows(heads) if _has_words(row, words)], number, RUNS_LISTED)
        rows = page.items
    else:  # only the runs on this page are read
        page = paged(heads, number, RUNS_LISTED)
        rows = site.rows(page.items)
    return WebPage("runs", {"paged": page, "rows": rows}, version=digest(repr(heads)))


def run(site: Site, query: Fields) -> WebPage | Redirect:
    timeline = site.timeline(query["id"])
    if wanted := query.number("step", 0):
        return Redirect(address("step", ref=f"{timeline.run.id}:{wanted}"))
    mark = query["show"] if query["show"] in timeline.marks else None
    places: Sequence[int] = timeline.marks[mark] if mark else range(len(timeline.steps))
    first = 1 if timeline.run.finished else len(places)  # a run that is still going opens at its last page
    number = query.number("at", 0) // STEPS_LISTED + 1 if query["at"] else query.number("page", first)
    values = {"timeline": timeline, "places": paged(places, number, STEPS_LISTED), "mark": mark}
    return WebPage("run", values, version=str(timeline.trace.size))


def step(site: Site, query: Fields) -> WebPage:
    ref = in_full(site.store, query["ref"])
    timeline = site.timeline(run_of(ref) or ref)
    if (at := timeline.places.get(ref)) is None:
        raise NotFound(f"there is no {ref:.200}: the run has {len(timeline.steps):,} steps of its own")
    moment = timeline.moment_of(at)
    blocks = moment and moment.blocks(timeline.trace, STEPS_OPENED)
    return WebPage("step", {"timeline": timeline, "at": at, "moment": moment, "blocks": blocks})


def search(site: Site, query: Fields) -> WebPage:
    text, run, kind = query["q"].strip(), query["run"] or None, query["kind"] or None
    values: dict[str, object] = {"hits": None, "answer": None}
    if text:
        began = time.perf_counter()
        hits = site.memory.recall(text, HITS_LISTED, deep=bool(query["deep"]), run=run, kind=kind)
        recalled = time.perf_counter()
        values |= {"hits": hits, "recall_ms": 1000 * (recalled - began)}
        values["largest"] = max((abs(odds) for hit in hits for _, odds in hit.why), default=1)
        values["by_meaning"] = any(cause == "its meaning" for hit in hits for cause, _ in hit.why)
        if not (run or kind) and len(text) <= QUESTION_LENGTH:
            answer = site.memory.ask(text)
            values |= {"answer": answer, "tier": TIERS[answer.tier], "ask_ms": 1000 * (time.perf_counter() - recalled)}
    return WebPage("search", values)


def cost(site: Site, query: Fields) -> WebPage:
    rows = [row for row in site.rows(site.heads()) if not row.problem]
    billed = [row for row in rows if row.billing.bill.requests]
    models = sorted({row.run.model for row in billed}, key=str)
    values = {
        "bill": total(row.billing.bill for row in billed),
        "models": {model: total(row.billing.bill for row in billed if row.run.model == model) for model in models},
        "costliest": heapq.nlargest(COSTLIEST_LISTED, billed, key=lambda row: row.billing.bill.sent),
        "shadow": total(row.shadow_billing.bill for row in rows),
        "unbilled": sum(not (row.billing.bill.requests or row.shadow_billing.bill.requests) for row in rows),
        "spending": spending(site.store, DAYS_OF_SPENDING)[::-1],
        "days": DAYS_OF_SPENDING,
        "today": DailyCap(site.store).spent(),
        "settings": site.store.settings,
    }
    return WebPage("cost", values)


def workshop(site: Site, query: Fields) -> WebPage:
    values = {
        "comparisons": paged(list(stored_comparisons(site.store).items()), query.number("page"), COMPARISONS_LISTED),
        "calibrations": stored_calibrations(site.store),
        "searches": stored_searches(site.store),
    }
    return WebPage("workshop", values)


def comparison(site: Site, query: Fields) -> WebPage:
    if not (report := stored_comparisons(site.store).get(query["id"])):
        raise NotFound("there is no such comparison; `clew compare` makes one")
    return WebPage("comparison", {"report": report})


def calibration(site: Site, query: Fields) -> WebPage:
    if not (report := stored_calibrations(site.store).get(query["id"])):
        raise NotFound("there is no such calibration; `clew calibrate` makes one")
    return WebPage("calibration", {"report": report})


def candidates(site: Site, query: Fields) -> WebPage:
    if (found := stored_searches(site.store).get(query["spec"])) is None:
        raise NotFound("that spec has not been searched; `clew optimize` does that")
    # Scores compare only on the same tasks, so the chart shows the candidates that had the latest one's tasks.
    scored = [one for one in found if one.basis]
    rivals = [one for one in scored if one.basis == scored[-1].basis]
    best = frontier(rivals, rivals[0].basis) if rivals else []
    points, steps = ([(one.cost, one.quality) for one in some] for some in (rivals, best))
    values = {"spec": query["spec"], "candidates": found, "rivals": rivals, "frontier": best}
    return WebPage("candidates", values | {"plot": frontier_chart(points, steps) if rivals else None})


def _has_words(row: RunRow, words: list[str]) -> bool:
    text = f"{row.run.id} {row.run.task} {row.run.model or ''}".casefold()
    return all(word in text for word in words)
