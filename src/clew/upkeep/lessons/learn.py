"""One round of `clew learn`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from clew.coach.experience import Experience
from clew.errors import ClewError
from clew.library.lessons import Lesson, LessonKind, LessonStatus, best_first, lessons_in
from clew.library.library import WAIT_SECONDS, Library
from clew.library.operations import Result
from clew.store.disk import unusable
from clew.store.records import OWNER
from clew.store.traces import Traces
from clew.upkeep.lessons import findings as record
from clew.upkeep.lessons.cases import gather
from clew.upkeep.lessons.edit import LEARNER, save, warnings
from clew.upkeep.lessons.evidence import merge
from clew.upkeep.lessons.extract import read_run
from clew.upkeep.lessons.findings import RunFindings
from clew.upkeep.lessons.outcomes import judged
from clew.upkeep.lessons.recoveries import recoveries

if TYPE_CHECKING:
    from clew.models.llm import Llm


class LearntLesson(Struct, frozen=True):
    ref: str
    new: bool
    kind: LessonKind
    status: LessonStatus
    support: int
    because: str
    told: str
    warnings: list[str]  # of its check and its copies, if it is no longer active


class LearnReport(Struct, frozen=True, kw_only=True):
    read: int = 0  # runs
    others: int = 0  # runs that are not the owner's, and are never read
    distilled: int = 0  # runs that a model read
    undistilled: int = 0  # runs that it was to read, and has not
    stopped: str = ""  # why the model did not read them
    lessons: list[LearntLesson] = []
    waiting: int = 0  # findings that are remembered, and are no lesson until another run bears them out
    batch: str | None = None  # for `undo`; None if nothing was written


def learn(
    library: Library, traces: Traces, experience: Experience, llm: "Llm | None", *, again: bool, dry_run: bool
) -> LearnReport:
    store = traces.store
    if not store.runs.exists():
        return LearnReport()
    try:
        with store.lock(record.LOCK, WAIT_SECONDS):
            readings = _read(traces, again=again)
            others = len(traces.catalogue.sizes().keys() - readings.keys())
            report = LearnReport(read=sum(not reading.merged for reading in readings.values()), others=others)
            if llm:
                report = _distil(library, traces, llm, readings, report, again=again, dry_run=dry_run)
            report = _write(library, traces, experience, readings, report, dry_run=dry_run)
            if not dry_run:
                record.keep(store, (replace(one, merged=True) for one in readings.values() if not one.merged))
            return report
    except TimeoutError as error:
        raise ClewError("another `clew learn` is at work; try again when it is done") from error
    except OSError as error:
        raise unusable(store.private, store.cache, error) from error


def _read(traces: Traces, *, again: bool) -> dict[str, RunFindings]:
    """A reading of each of the owner's runs, the oldest first. What a model found is kept, since that was paid for."""
    store, readings = traces.store, {}
    old = {reading.run: reading for reading in record.readings(store)}
    for run, size in reversed(traces.catalogue.sizes([OWNER]).items()):
        last = old.pop(run, RunFindings(run=run, size=-1))
        if again or last.size != size:
            last = replace(read_run(store, run, size), distilled=last.distilled, guidelines=last.guidelines)
        readings[run] = last
    for deleted in old:
        record.drop(store, deleted)
    return readings


def _distil(
    library: Library,
    traces: Traces,
    llm: "Llm",
    readings: dict[str, RunFindings],
    report: LearnReport,
    *,
    again: bool,
    dry_run: bool,
) -> LearnReport:
    """Each run's guidelines are recorded as they come, and what was found before a failure is still merged."""
    from clew.upkeep.lessons.distil import distil

    due = [run for run, one in readings.items() if one.task and (again or one.distilled != one.size)]
    done, stopped = 0, ""
    known = library.read(lambda listing: sorted(lessons_in(listing), key=best_first))
    try:
        for run, found in distil(llm, traces, due, known) if due and not dry_run else ():
            readings[run] = replace(readings[run], distilled=readings[run].size, guidelines=tuple(found), merged=False)
            record.keep(traces.store, [readings[run]])
            done += 1
    except ClewError as error:
        stopped = str(error)
    return replace(report, distilled=done, undistilled=len(due) - done, stopped=stopped)


def _write(
    library: Library,
    traces: Traces,
    experience: Experience,
    readings: dict[str, RunFindings],
    report: LearnReport,
    *,
    dry_run: bool,
) -> LearnReport:
    fresh = {run for run, reading in readings.items() if not reading.merged}
    findings = [one for reading in readings.values() for one in (*reading.findings, *reading.guidelines)]
    cases = gather([*findings, *recoveries(experience.pitfalls(least=1), readings)], readings)
    with library.drafting(LEARNER) as draft:
        known = {lesson.ref: lesson for lesson in lessons_in(draft.listing)}
        lessons = judged(merge(draft, list(known.values()), cases, readings, fresh), traces)
        changed = sorted((lesson for lesson in lessons if lesson != known.get(lesson.ref)), key=best_first)
        results = [_saved(save(draft, lesson), is_new=lesson.ref not in known) for lesson in changed]
        batch = None if dry_run else library.journal.commit(draft, ["learnt from runs"], results)
    waiting = sum(not case.is_worth_filing for case in cases)
    return replace(report, lessons=_written(changed, list(known)), waiting=waiting, batch=batch)


def _saved(result: Result, *, is_new: bool) -> Result:
    return Result("add", result.ref, "added") if is_new else result


def _written(changed: Sequence[Lesson], known: Sequence[str]) -> list[LearntLesson]:
    return [
        LearntLesson(
            one.ref, one.ref not in known, one.kind, one.status, one.support, one.because, one.told, warnings(one)
        )
        for one in changed
    ]
