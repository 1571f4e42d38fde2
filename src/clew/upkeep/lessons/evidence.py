"""Weighing evidence: which cases make or strengthen a lesson, and when a lesson becomes active."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from clew.ledger.supersession import contradicts, gist
from clew.library.draft import Draft
from clew.library.lessons import Lesson, LessonKind, LessonStatus, placed, read_lesson
from clew.store.history import digest
from clew.store.records import FORGOTTEN
from clew.upkeep.lessons.cases import SAID, LessonCase, nearest
from clew.upkeep.lessons.edit import save
from clew.upkeep.lessons.findings import RunFindings
from clew.words import counted, squeeze

# Runs of different tasks.
RUNS: dict[LessonKind, int] = {
    "correction": 2,
    "preference": 3,
    "procedure": 3,
    "recovery": 2,  # each run saw the failure and then the fix work; one alone may have brought the failure about
    "strategy": 3,
    "optimisation": 3,
}
MODEL_RUNS = 3  # for a model's guideline of any kind, since no run put it to the test
GUIDELINE = "guideline "  # opens the subject of a lesson that a model worded
DECISIONS, ALIKE = 5, 0.8  # for a preference: how often the user spoke on the matter, and the share that agree


class Evidence(NamedTuple):
    decisions: int
    dissent: int = 0  # decisions that went another way
    by_model: bool = False  # nothing but a model found it


def runs_needed(lesson: Lesson) -> int:
    """Where its findings are not at hand."""
    return MODEL_RUNS if lesson.subject.startswith(GUIDELINE) else RUNS[lesson.kind]


def earned_status(lesson: Lesson, evidence: Evidence) -> tuple[LessonStatus, str]:
    """With the reason for it."""
    needed = MODEL_RUNS if evidence.by_model else RUNS[lesson.kind]
    what = "a model's guideline" if evidence.by_model else f"a {lesson.kind}".replace("a o", "an o")
    if lesson.from_tool:
        return "proposed", "it rests on a tool's words, so a person must approve it"
    if lesson.support < needed:
        return "proposed", f"{what} needs {needed} runs, or a person's approval"
    if lesson.kind != "preference":
        return "active", f"it met the bar for {what}: {needed} runs"
    bar = f"{DECISIONS} decisions over {needed} runs, {ALIKE:.0%} alike"
    total = evidence.decisions + evidence.dissent
    if total < DECISIONS or evidence.decisions < ALIKE * total:
        return "proposed", f"a preference needs {bar}, or a person's approval"
    return "active", f"it met the bar for a preference: {bar}"


def still_needs(lesson: Lesson) -> str:
    """To become active, in words. Empty if it is."""
    if lesson.status == "active":
        return ""
    if lesson.status == "retired" or lesson.from_tool or lesson.contradicts or FORGOTTEN in lesson.told:
        return "a person's approval"
    if (more := runs_needed(lesson) - lesson.support) > 0:
        return f"{counted(more, 'run')} more, of other tasks, or a person's approval"
    return "more evidence, or a person's approval"


RUNS_NAMED = 20  # the latest
RUNS_CITED = 3  # and the one whose words it has


def merge(
    draft: Draft,
    known: Sequence[Lesson],
    cases: Sequence[LessonCase],
    readings: Mapping[str, RunFindings],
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


def _drafted(case: LessonCase, usual: Counter[str], sizes: Counter[str]) -> Lesson:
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


def _weighed(lesson: Lesson, case: LessonCase, cases: Sequence[LessonCase]) -> Lesson:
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


def _disputed(lesson: Lesson, others: Collection[Lesson], case: LessonCase) -> Lesson:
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
