"""One round of `clew learn`: which cases make or strengthen a lesson, and when a lesson becomes active.

A run is marked as merged only once the library has its findings, so a round may be interrupted.
"""

import heapq
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from clew.coach.experience import Experience
from clew.errors import ClewError
from clew.ledger.supersession import contradicts, gist
from clew.library.journal import Draft
from clew.library.lessons import Lesson, LessonKind, LessonStatus, best_first, lessons_in, placed, read_lesson
from clew.library.library import WAIT_SECONDS, Library
from clew.library.operations import Result
from clew.store.history import digest
from clew.store.interfaces import Lock
from clew.store.records import FORGOTTEN
from clew.upkeep.lessons.distil import distil
from clew.upkeep.lessons.edit import LEARNER, save, warnings
from clew.upkeep.lessons.extract import FindingsCache
from clew.upkeep.lessons.findings import SAID, LessonCase, RunFindings, cases_of, read_subject
from clew.upkeep.lessons.outcomes import judged
from clew.upkeep.lessons.recoveries import recoveries
from clew.words import counted, squeeze, terms

if TYPE_CHECKING:
    from clew.models.llm import Llm


RUNS = 3  # of different tasks, that make a lesson active without a person's word
# Each run of a recovery saw the failure and then the fix work; one alone may have brought the failure about.
FEWER_RUNS: dict[LessonKind, int] = {"correction": 2, "recovery": 2}
DECISIONS, ALIKE = 5, 0.8  # for a preference: how often the user spoke on the matter, and the share that agree
RUNS_NAMED = 20  # the latest
RUNS_CITED = 3  # and the one whose words it has
COMPARED = 12  # pieces of advice that one is compared with closely; with all, a round would be quadratic


def runs_needed(lesson: Lesson) -> int:
    """Return the runs that make a lesson active. No run put a model's guideline to the test, whatever its kind."""
    return RUNS if read_subject(lesson.subject)[0] == "guideline" else FEWER_RUNS.get(lesson.kind, RUNS)


def still_needs(lesson: Lesson) -> str:
    """Return what a lesson needs to become active, in words; empty if it is."""
    if lesson.status == "active":
        return ""
    if lesson.status == "retired" or lesson.from_tool or lesson.contradicts or FORGOTTEN in lesson.told:
        return "a person's approval"
    if (more := runs_needed(lesson) - lesson.support) > 0:
        return f"{counted(more, 'run')} more, of other tasks, or a person's approval"
    return "more evidence, or a person's approval"


def merge(
    draft: Draft, known: Collection[Lesson], cases: Sequence[LessonCase], runs: Mapping[str, RunFindings]
) -> list[Lesson]:
    """Return all the lessons as they are to be. A new one is put in the draft, since others may have to name it."""
    lessons = {lesson.ref: lesson for lesson in known}
    refs = {key: lesson.ref for lesson in reversed(lessons.values()) for key in _keys(lesson)}
    usual = Counter(word for run in runs.values() for word in run.topics)
    sizes = Counter(run.project for run in runs.values() if run.project)
    said = [case for case in cases if case.typical.kind in SAID]
    for case in cases:
        if all(runs[one.run].merged for one in case.findings):  # so a lesson that a person removed stays away
            continue
        found = _drafted(case, usual, sizes)
        keys = [*(one.subject for one in case.findings), *_keys(found)]
        old = next((lessons[refs[key]] for key in keys if key in refs), None)
        if (old is None and not case.is_worth_filing) or (old and old.status == "retired"):
            continue
        lesson = _confirmed(old, found) if old else found
        # Evidence only ever raises a lesson, and not one whose words have a gap where something was forgotten.
        if lesson.status == "proposed" and FORGOTTEN not in lesson.told:
            status, because = _earned_status(lesson, case, said)
            lesson = replace(lesson, status=status, because=because)
        if old is None:
            # Two ways to do a job or to fix a failure may both work, so only rules and guidelines can clash.
            if lesson.kind in SAID or case.typical.by_model:
                lesson = replace(lesson, contradicts=_contradicted(lesson, lessons.values()))
            lesson = read_lesson(draft.entry(save(draft, lesson).ref))
            refs.update(dict.fromkeys(keys, lesson.ref))
        rivals = ", ".join(ref for ref in lesson.contradicts if ref in lessons and lessons[ref].status != "retired")
        if rivals and not lesson.approved_by:
            lesson = replace(lesson, status="proposed", because=f"it contradicts {rivals}; a person must choose")
        lessons[lesson.ref] = lesson
    return list(lessons.values())


def _keys(lesson: Lesson) -> Iterator[object]:
    """Yield the keys by which a lesson is known again, though a person wrote it or has reworded it."""
    yield from filter(None, [lesson.subject, lesson.wording])
    if lesson.kind in SAID:
        yield from map(gist, [lesson.advice, *read_subject(lesson.subject)[1]])


def _drafted(case: LessonCase, usual: Counter[str], sizes: Counter[str]) -> Lesson:
    typical, projects = case.typical, case.projects(sizes)
    latest = sorted(case.witnesses, key=lambda one: (one.time, one.run))
    lesson = Lesson(
        kind=typical.kind,
        subject=typical.subject,
        trigger=placed(typical.trigger, projects),
        advice=typical.advice,
        reason=typical.reason,
        sources=tuple(dict.fromkeys(source for one in (typical, *latest[-RUNS_CITED:]) for source in one.sources)),
        support=len(latest),
        runs=tuple(one.run for one in latest[-RUNS_NAMED:]),
        topics=case.topics(usual),
        projects=projects,
    )
    return replace(lesson, drafted=_digest(lesson), from_tool=case.rests_on_tools(runs_needed(lesson)))


def _confirmed(old: Lesson, found: Lesson) -> Lesson:
    """Return a lesson with new evidence. Its words are Clew's to improve only until a person has a hand in them."""
    kept = replace(old, subject=old.subject or found.subject, from_tool=old.from_tool or found.from_tool)
    if found.support < old.support:  # another machine's runs still count
        return kept
    fields = ["support", "runs", "sources", "topics"]
    if old.drafted == _digest(old) and old.private and not old.approved_by:
        fields += ["kind", "trigger", "advice", "reason", "projects", "drafted"]
    return replace(kept, **{name: getattr(found, name) for name in fields})


def _earned_status(lesson: Lesson, case: LessonCase, said: Sequence[LessonCase]) -> tuple[LessonStatus, str]:
    by_model = all(one.by_model for one in case.findings)
    needed = RUNS if by_model else FEWER_RUNS.get(lesson.kind, RUNS)
    what = "a model's guideline" if by_model else f"a {lesson.kind}".replace("a o", "an o")
    if lesson.from_tool:
        return "proposed", "it rests on a tool's words, so a person must approve it"
    if lesson.support < needed:
        return "proposed", f"{what} needs {needed} runs, or a person's approval"
    if lesson.kind != "preference":
        return "active", f"it met the bar for {what}: {needed} runs"
    against = _against(case.typical.advice, [other.typical.advice for other in said])
    total = case.decisions + sum(said[at].decisions for at in against)
    bar = f"{DECISIONS} decisions over {needed} runs, {ALIKE:.0%} alike"
    if total < DECISIONS or case.decisions < ALIKE * total:
        return "proposed", f"a preference needs {bar}, or a person's approval"
    return "active", f"it met the bar for a preference: {bar}"


def _contradicted(new: Lesson, lessons: Collection[Lesson]) -> tuple[str, ...]:
    live = [old for old in lessons if old.status != "retired" and old.kind != "procedure"]
    rivals = (live[at] for at in _against(new.advice, [old.advice for old in live]))
    return tuple(
        old.ref for old in rivals if not (old.trigger and new.trigger) or gist(old.trigger) == gist(new.trigger)
    )


def _against(advice: str, others: Sequence[str]) -> list[int]:
    """Return the places of the others that contradict some advice, among the few that share most terms with it."""
    nearest = heapq.nlargest(COMPARED, range(len(others)), lambda at: (len(_terms(advice) & _terms(others[at])), at))
    return [at for at in sorted(nearest) if contradicts(others[at], advice)]


@lru_cache(maxsize=8192)
def _terms(advice: str) -> frozenset[str]:
    return frozenset(terms(advice))


def _digest(lesson: Lesson) -> str:
    return digest(squeeze(lesson.body))[:8]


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
