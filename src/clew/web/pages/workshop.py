"""Comparisons, calibrations, and each search's frontier of candidates."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clew.errors import ClewError
from clew.web.charts import Tick, around, linear, round_values
from clew.web.page import Page, Query, paged
from clew.web.site import Missing, Site
from clew.workshop.calibrating.reports import CalibrationReport, kept
from clew.workshop.candidates import CODE, HARNESS, REASONING, Candidate, candidates_in, read_source, undominated
from clew.workshop.reports import Report
from clew.workshop.trial import load

LISTED = 30


class Plot(NamedTuple):
    dots: list[tuple[Candidate, float, float]]
    stairs: str  # the points of the frontier's line
    costs: list[Tick]
    qualities: list[Tick]


def listed(site: Site, query: Query) -> Page:
    files = paged(sorted(_reports(site).values(), key=lambda file: -file.stat().st_mtime), query.number("page"), LISTED)
    reports = [(file.stem, report) for file in files.items if (report := load(file, Report))]
    searches = {spec: len(list(folder.glob("[0-9]*/"))) for spec, folder in _searches(site).items()}
    return Page("workshop", {"files": files, "reports": reports, "searches": searches, "calibrations": _kept(site)})


def calibration(site: Site, query: Query) -> Page:
    if not (report := _kept(site).get(query["id"])):
        raise Missing("there is no such calibration; `clew calibrate` makes one")
    return Page("calibration", {"report": report})


def comparison(site: Site, query: Query) -> Page:
    if not (file := _reports(site).get(query["id"])) or not (report := load(file, Report)):
        raise Missing("there is no such comparison; `clew compare` makes one")
    return Page("comparison", {"report": report})


def candidates(site: Site, query: Query) -> Page:
    if not (folder := _searches(site).get(query["spec"])):
        raise Missing("that spec has not been searched; `clew optimize` does that")
    found = candidates_in(folder)
    # Scores compare only on the same tasks, so it is those of the latest that are drawn.
    scored = [one for one in found if one.basis]
    rivals = [one for one in scored if one.basis == scored[-1].basis]
    frontier = undominated(rivals)
    values = {"spec": query["spec"], "candidates": found, "rivals": rivals, "frontier": frontier}
    return Page("candidates", values | {"plot": _plot(rivals, frontier), "sources": _sources})


def _reports(site: Site) -> dict[str, Path]:
    return {file.stem: file for file in (site.store.private / "workshop").glob("*/*/reports/*.json")}


def _kept(site: Site) -> dict[str, CalibrationReport]:
    return {Path(report.trials.file).stem: report for report in kept(site.store)}


def _searches(site: Site) -> dict[str, Path]:
    return {
        folder.parts[-3]: folder for folder in sorted((site.store.private / "workshop").glob("*/search/candidates"))
    }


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


def _sources(candidate: Candidate) -> dict[str, str]:
    texts = {}
    for name in (REASONING, HARNESS, CODE):
        with suppress(ClewError):
            texts[name] = read_source(Path(candidate.folder, name)) or ""
    return {name: text for name, text in texts.items() if text}
