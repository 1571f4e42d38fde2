"""The runs, one run's timeline, and one step with the request around it."""

from collections.abc import Sequence
from itertools import islice
from weakref import WeakKeyDictionary

from clew.trace.browsing import in_full
from clew.trace.history import digest
from clew.trace.refs import run_of
from clew.web.charts import RunChart, run_chart
from clew.web.following.sending import sending
from clew.web.following.timeline import MARKS, Timeline
from clew.web.linking import address
from clew.web.page import Onward, Page, Paged, Query, paged
from clew.web.site import Missing, Site

RUNS_LISTED = 50
STEPS_LISTED = 100
STEPS_OPENED = 30  # of a request's recent steps; in a large window the earlier ones are a link away
_charts: WeakKeyDictionary[Timeline, tuple[int, RunChart | None]] = WeakKeyDictionary()  # each for a trace's size


def listed(site: Site, query: Query) -> Page:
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
