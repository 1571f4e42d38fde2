"""Lessons with their evidence, and the dose of them that each model gets."""

from collections import Counter

from clew.lessons.calibrations import read_calibrations
from clew.lessons.dose import MEASURED
from clew.lessons.prescribing import prescribe
from clew.web.page import Page, Query, paged
from clew.web.site import Site

LISTED = 40


def listed(site: Site, query: Query) -> Page:
    lessons = site.shared.stock.all()
    chosen = [lesson for lesson in lessons if query["status"] in ("", lesson.status)]
    counts = Counter(lesson.status for lesson in lessons)
    return Page("lessons", {"lessons": paged(chosen, query.number("page"), LISTED), "counts": counts})


def doses(site: Site, query: Query) -> Page:
    known, active, otherwise = read_calibrations(site.store), site.shared.stock.active(), site.store.settings.dose
    models = {next(first.model for first in known if first.is_for(one.model)) for one in known}
    gets = {model: prescribe(model, MEASURED, otherwise, known, active).dose for model in sorted(models)}
    return Page("doses", {"gets": gets, "known": known[::-1], "active": active, "otherwise": otherwise})
