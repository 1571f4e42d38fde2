"""The pages on runs, search, costs and trials."""

import heapq
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from clew.models.calls import DailyCap, spending
from clew.recall.ask import QUESTION_LENGTH
from clew.recall.hits import TIERS
from clew.recall.query import checked_filter
from clew.store.history import digest
from clew.store.overview import in_full
from clew.store.refs import run_of
from clew.ui.viewer.charts import RunChart, Tick, around, linear, round_values, run_chart
from clew.ui.viewer.render import address
from clew.ui.viewer.site import Missing, Onward, Page, Paged, Query, Site, paged
from clew.ui.viewer.timeline import MARKS, RunBill, Timeline, sending, total
from clew.workshop.calibrate import stored_calibrations
from clew.workshop.compare import stored_comparisons
from clew.workshop.search.candidates import Candidate, frontier, stored_searches

RUNS_LISTED = 50
STEPS_LISTED = 100
STEPS_OPENED = 30  # of a request's recent steps; in a large window the earlier ones are a link away
_charts: WeakKeyDictionary[Timeline, tuple[int, RunChart | None]] = WeakKeyDictionary()  # each for a trace's size


def runs_page(site: Site, query: Query) -> Page:
    words = query["q"].casefold().split()
    with site.run_list() as run_list:
        files = run_list.files()
        rows = run_list.rows(files)
        if words:
            named = ((row, f"{row.run.id} {row.run.task} {row.run.model or ''}".casefold()) for row in rows)
            shown = paged(
                [row for row, text in named if all(w in text for w in words)], query.number("page"), RUNS_LISTED
            )
        else:  # only as many traces are read as this page needs
            _, number, pages, total = paged(range(len(files)), query.number("page"), RUNS_LISTED)
            shown = Paged(list(islice(rows, (number - 1) * RUNS_LISTED, number * RUNS_LISTED)), number, pages, total)
    return Page("runs", {"rows": shown}, version=digest(repr(sorted(files.items()))))


def run(site: Site, query: Query) -> Page | Onward:
    timeline = site.timeline(query["id"])
    if wanted := query.number("step", 0):
        return Onward(address("step", ref=f"{timeline.run.id}:{wanted}"))
    mark = next((mark for mark in MARKS if mark == query["show"]), None)
    places: Sequence[int] = timeline.marks[mark] if mark else range(len(timeline.steps))
    # With no page given, a run that has not ended opens where it is at work.
    first = 1 if timeline.run.finished else len(places)
    number = query.number("at", 0) // STEPS_LISTED + 1 if query["at"] else query.number("page", first)
    values = {**overall(timeline), "places": paged(places, number, STEPS_LISTED), "mark": mark}
    return Page("run", values, version=str(timeline.trace.log.offset))


def step(site: Site, query: Query) -> Page:
    ref = in_full(site.store, query["ref"])
    timeline = site.timeline(run_of(ref) or ref)
    if (at := timeline.places.get(ref)) is None:
        raise Missing(f"there is no {ref:.200}: the run has {len(timeline.steps):,} steps of its own")
    moment = timeline.moment_of(at)
    blocks = moment and sending(moment, timeline.trace, STEPS_OPENED)
    return Page("step", {**overall(timeline), "at": at, "moment": moment, "blocks": blocks})


def overall(timeline: Timeline) -> dict[str, object]:
    if (size := timeline.trace.log.offset) != (drawn := _charts.get(timeline, (0, None)))[0]:
        drawn = _charts[timeline] = size, run_chart(timeline)
    return {"timeline": timeline, "run": timeline.run, "bill": timeline.billing.bill, "chart": drawn[1]}


DAYS = 30
COSTLIEST_LISTED = 10


def costs(site: Site, query: Query) -> Page:
    with site.run_list() as run_list:
        rows = [row for row in run_list.rows(run_list.files()) if not row.problem]
    billed = [row for row in rows if row.billing.bill.requests]
    models: defaultdict[str, list[RunBill]] = defaultdict(list)
    for row in billed:
        models[row.run.model or "not named"].append(row.billing.bill)
    by_model = {model: total(bills) for model, bills in sorted(models.items())}
    values = {
        "bill": total(by_model.values()),
        "models": by_model,
        "dearest": heapq.nlargest(COSTLIEST_LISTED, billed, key=lambda row: row.billing.bill.sent),
        "unbilled": len(rows) - len(billed),
        "spending": spending(site.store, DAYS)[::-1],
        "days": DAYS,
        "today": DailyCap(site.store).spent(),
        "settings": site.store.settings,
    }
    return Page("cost", values)


HITS = 20
KINDS = {
    "": "Everything",
    "entry": "Entries",
    "user": "Users' words",
    "pasted": "Pasted text",
    "agent": "Agents' words",
    "call": "Calls",
    "tool": "Results",
}


def search(site: Site, query: Query) -> Page:
    text, found = query["q"].strip(), site.shared.search
    values: dict[str, object] = {"kinds": KINDS, "hits": None, "answer": None}
    if text:
        within = checked_filter(query["run"] or None, query["kind"] or None, None, None)
        began = time.perf_counter()
        hits = found.steps(text, HITS, within, deep=bool(query["deep"]))
        recalled = time.perf_counter()
        values |= {"hits": hits, "recall_ms": 1000 * (recalled - began)}
        values["weightiest"] = max((abs(odds) for hit in hits for _, odds in hit.why), default=1)
        values["by_meaning"] = any(cause == "its meaning" for hit in hits for cause, _ in hit.why)
        if not (query["run"] or query["kind"]) and len(text) <= QUESTION_LENGTH:
            answer = site.shared.asker.ask(text)
            values |= {"answer": answer, "tier": TIERS[answer.tier], "ask_ms": 1000 * (time.perf_counter() - recalled)}
    return Page("search", values)


LISTED = 30


class Plot(NamedTuple):
    dots: list[tuple[Candidate, float, float]]
    stairs: str  # the points of the frontier's line
    costs: list[Tick]
    qualities: list[Tick]


def workshop_page(site: Site, query: Query) -> Page:
    files = paged(list(stored_comparisons(site.store).items()), query.number("page"), LISTED)
    searches = {spec: len(found) for spec, found in stored_searches(site.store).items()}
    calibrations = stored_calibrations(site.store)
    return Page(
        "workshop", {"files": files, "reports": files.items, "searches": searches, "calibrations": calibrations}
    )


def calibration(site: Site, query: Query) -> Page:
    if not (report := stored_calibrations(site.store).get(query["id"])):
        raise Missing("there is no such calibration; `clew calibrate` makes one")
    return Page("calibration", {"report": report})


def comparison(site: Site, query: Query) -> Page:
    if not (report := stored_comparisons(site.store).get(query["id"])):
        raise Missing("there is no such comparison; `clew compare` makes one")
    return Page("comparison", {"report": report})


def candidates(site: Site, query: Query) -> Page:
    if (found := stored_searches(site.store).get(query["spec"])) is None:
        raise Missing("that spec has not been searched; `clew optimize` does that")
    # Scores compare only on the same tasks, so it is those of the latest that are drawn.
    scored = [one for one in found if one.basis]
    rivals = [one for one in scored if one.basis == scored[-1].basis]
    best = frontier(rivals, rivals[0].basis) if rivals else []
    values = {"spec": query["spec"], "candidates": found, "rivals": rivals, "frontier": best}
    return Page("candidates", values | {"plot": _plot(rivals, best)})


def _plot(rivals: Sequence[Candidate], frontier: Sequence[Candidate]) -> Plot | None:
    if not rivals:
        return None
    costs, qualities = around(one.cost for one in rivals), around((one.quality for one in rivals), 0.12)
    x, y = linear(*costs), linear(*reversed(qualities))
    ends = [*(x(one.cost) for one in frontier[1:]), 100]
    stairs = (f"{x(one.cost)},{y(one.quality)} {end},{y(one.quality)}" for one, end in zip(frontier, ends, strict=True))
    return Plot(
        [(one, x(one.cost), y(one.quality)) for one in rivals],
        " ".join(stairs),
        [Tick(x(value), value) for value in round_values(*costs)],
        [Tick(y(value), value) for value in round_values(*qualities)],
    )
