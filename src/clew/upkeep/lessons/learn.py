"""One round of `clew learn`. A run is marked as merged only once the library has its findings, so nothing is lost."""

from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from clew.coach.experience import Experience
from clew.errors import ClewError
from clew.library.lessons import LessonKind, LessonStatus, best_first, lessons_in
from clew.library.library import WAIT_SECONDS, Library
from clew.library.operations import Result
from clew.store.interfaces import Lock
from clew.upkeep.lessons.distil import distil
from clew.upkeep.lessons.edit import LEARNER, save, warnings
from clew.upkeep.lessons.evidence import merge
from clew.upkeep.lessons.extract import FindingsCache
from clew.upkeep.lessons.findings import RunFindings, cases_of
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


class LearnReport(Struct, kw_only=True):
    read: int = 0  # runs
    others: int = 0  # runs that are not the owner's, and are never read
    distilled: int = 0  # runs that a model read
    undistilled: int = 0  # runs that it was to read, and has not
    stopped: str = ""  # why the model did not read them
    lessons: list[LearntLesson] = []
    waiting: int = 0  # findings that are remembered, and are no lesson until another run confirms them
    batch: str | None = None  # for `undo`; None if nothing was written


def learn(library: Library, experience: Experience, llm: "Llm | None", *, again: bool, dry_run: bool) -> LearnReport:
    store, cache, report = library.store, FindingsCache(library.store), LearnReport()
    if not store.exists():
        return report
    try:
        with store.locks.hold(Lock.LEARNING, WAIT_SECONDS):
            runs = cache.read_new(again=again)
            report.read = sum(not run.merged for run in runs.values())
            report.others = sum(head.id not in runs for head in store.catalogue.heads(None))
            due = [run for run, one in runs.items() if llm and one.task and (again or not one.distilled)]
            try:
                known = sorted(lessons_in(library.listing()), key=best_first)
                for run, found in distil(llm, store, due, runs, known) if llm and not dry_run else ():
                    runs[run] = replace(runs[run], distilled=True, guidelines=tuple(found), merged=False)
                    cache.put(runs[run])
                    report.distilled += 1
            except ClewError as error:  # what the model found before that is still merged
                report.stopped = str(error)
            report.undistilled = len(due) - report.distilled
            _write(library, experience, runs, report, dry_run=dry_run)
            for unmerged in (one for one in runs.values() if not (one.merged or dry_run)):
                cache.put(replace(unmerged, merged=True))
    except TimeoutError as error:
        raise ClewError("another `clew learn` is at work; try again when it is done") from error
    except OSError as error:
        raise store.unusable(error) from error
    return report


def _write(
    library: Library, experience: Experience, runs: dict[str, RunFindings], report: LearnReport, *, dry_run: bool
) -> None:
    findings = [one for run in runs.values() for one in (*run.findings, *run.guidelines)]
    cases = cases_of([*findings, *recoveries(experience.pitfalls(least=1), runs)], runs)
    report.waiting = sum(not case.is_worth_filing for case in cases)
    with library.drafting(LEARNER) as draft:
        known, results = {lesson.ref: lesson for lesson in lessons_in(draft.listing)}, []
        lessons = judged(merge(draft, known.values(), cases, runs), library.store)
        for one in sorted((lesson for lesson in lessons if lesson != known.get(lesson.ref)), key=best_first):
            result, is_new = save(draft, one), one.ref not in known
            results.append(Result("add", one.ref, "added") if is_new else result)
            facts = one.kind, one.status, one.support, one.because, one.told
            report.lessons.append(LearntLesson(one.ref, is_new, *facts, warnings(one)))
        report.batch = None if dry_run else library.journal.commit(draft, ["learnt from runs"], results)
