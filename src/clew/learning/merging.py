"""Bringing the evidence to the library's lessons, one lesson at a time."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec.structs import replace

from clew.learning.agreement import contradicts, gist, nearest
from clew.learning.bars import Evidence, earned_status, runs_needed
from clew.learning.cases import SAID, Case
from clew.learning.keeping import save
from clew.learning.record import Reading
from clew.lessons.lesson import Lesson, placed, read_lesson
from clew.library.draft import Draft
from clew.trace.history import digest
from clew.trace.tombstones import FORGOTTEN
from clew.words import squeeze

RUNS_NAMED = 20  # the latest
RUNS_CITED = 3  # and the one whose words it has


def merge(
    draft: Draft,
    known: Sequence[Lesson],
    cases: Sequence[Case],
    readings: Mapping[str, Reading],
    fresh: Collection[str],
) -> list[Lesson]:
    """All the lessons, as they are to be. A new one is put in the draft, since others may have to name it."""
    lessons = {lesson.ref: lesson for lesson in known}
    refs = {key: lesson.ref for lesson in reversed(known) for key in _keys(lesson)}
    usual = Counter(word for reading in readings.values() for word in reading.topics)
    sizes = Counter(reading.project for reading in readings.values() if reading.project)
    for case in cases:
        if not any(one.run in fresh for one in case.findings):  # so a lesson that a person removed stays away
            continue
        found = _drafted(case, usual, sizes)
        keys = [*(one.subject for one in case.findings), *_keys(found)]
        old = next((lessons[refs[key]] for key in keys if key in refs), None)
        if (old is None and not case.is_worth_filing) or (old and old.status == "retired"):
            continue
        lesson = _weighed(_borne_out(old, found) if old else found, case, cases)
        if old is None:
            lesson = _disputed(lesson, lessons.values(), case)
            lesson = read_lesson(draft.entry(save(draft, lesson).ref))
            refs.update(dict.fromkeys(keys, lesson.ref))
        lessons[lesson.ref] = _held_back(lesson, lessons)
    return list(lessons.values())


def _keys(lesson: Lesson) -> Iterator[object]:
    """By which the same is known again, though a person wrote it or has reworded it."""
    yield from filter(None, [lesson.subject, lesson.wording])
    if lesson.kind in SAID:
        yield gist(lesson.advice)
        yield gist(lesson.subject.partition(" ")[2] or lesson.advice)


def _drafted(case: Case, usual: Counter[str], sizes: Counter[str]) -> Lesson:
    typical, projects = case.typical, case.projects(sizes)
    latest = sorted(case.witnesses, key=lambda one: (one.time, one.run))
    cited = dict.fromkeys(source for one in (typical, *latest[-RUNS_CITED:]) for source in one.sources)
    lesson = Lesson(
        kind=typical.kind,
        subject=typical.subject,
        trigger=placed(typical.trigger, projects),
        advice=typical.advice,
        reason=typical.reason,
        sources=tuple(cited),
        support=len(latest),
        runs=tuple(one.run for one in latest[-RUNS_NAMED:]),
        topics=case.topics(usual),
        projects=projects,
    )
    return replace(lesson, drafted=_digest(lesson), from_tool=case.rests_on_tools(runs_needed(lesson)))


def _borne_out(old: Lesson, found: Lesson) -> Lesson:
    """Its words are Clew's to better only until a person has had a hand in them. Another machine's runs still count."""
    kept = replace(old, subject=old.subject or found.subject, from_tool=old.from_tool or found.from_tool)
    if found.support < old.support:
        return kept
    kept = replace(kept, support=found.support, runs=found.runs, sources=found.sources, topics=found.topics)
    if old.drafted != _digest(old) or old.approved_by or not old.private:
        return kept
    words = ("kind", "trigger", "advice", "reason", "projects", "drafted")
    return replace(kept, **{name: getattr(found, name) for name in words})


def _weighed(lesson: Lesson, case: Case, cases: Sequence[Case]) -> Lesson:
    """Evidence only ever raises a lesson, and not one whose words have a gap where something was forgotten."""
    if lesson.status != "proposed" or FORGOTTEN in lesson.told:
        return lesson
    others = (other for other in cases if lesson.kind == "preference" and other.typical.kind in SAID)
    rivals = nearest(case.typical.advice, others, lambda other: other.typical.advice)
    dissent = sum(other.decisions for other in rivals if contradicts(other.typical.advice, case.typical.advice))
    status, because = earned_status(
        lesson, Evidence(case.decisions, dissent, all(one.by_model for one in case.findings))
    )
    return replace(lesson, status=status, because=because)


def _disputed(lesson: Lesson, others: Collection[Lesson], case: Case) -> Lesson:
    """Two ways to do a job or to mend a failure may both work, so only rules and guidelines can clash."""
    if lesson.kind not in SAID and not case.typical.by_model:
        return lesson
    live = (other for other in others if other.status != "retired" and other.kind != "procedure")
    rivals = nearest(lesson.advice, live, lambda other: other.advice)
    return replace(lesson, contradicts=tuple(other.ref for other in rivals if _clash(other, lesson)))


def _clash(old: Lesson, new: Lesson) -> bool:
    apart = old.trigger and new.trigger and gist(old.trigger) != gist(new.trigger)
    return not apart and contradicts(old.advice, new.advice)


def _held_back(lesson: Lesson, lessons: Mapping[str, Lesson]) -> Lesson:
    rivals = [ref for ref in lesson.contradicts if ref in lessons and lessons[ref].status != "retired"]
    if not rivals or lesson.approved_by:
        return lesson
    return replace(lesson, status="proposed", because=f"it contradicts {', '.join(rivals)}; a person must choose")


def _digest(lesson: Lesson) -> str:
    return digest(squeeze(lesson.body))[:8]
