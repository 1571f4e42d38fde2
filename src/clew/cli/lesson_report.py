"""A lesson, and the doses that were measured, as `clew lessons` tells of them."""

from collections.abc import Iterator, Sequence

import msgspec

from clew.errors import ClewError
from clew.learning.bars import still_needs
from clew.learning.deciding import rivals_of
from clew.lessons.calibrations import read_calibrations
from clew.lessons.lesson import Lesson, Outcomes
from clew.lessons.prescribing import prescribe
from clew.trace.store import Store
from clew.words import counted, squeeze

_FIELDS = "ref kind status trigger advice reason support because approved_by runs suspicion private version"


def described(lesson: Lesson, known: Sequence[Lesson]) -> dict[str, object]:
    return {name: getattr(lesson, name) for name in _FIELDS.split()} | {
        "sources": [msgspec.structs.asdict(source) for source in lesson.sources],
        "outcomes": msgspec.structs.asdict(lesson.shown),
        "contradicts": [rival.ref for rival in rivals_of(lesson, known)] if lesson.contradicts else [],
        "promoted": {"check": lesson.check, "skills": lesson.skills, "instructions": lesson.instructions},
        "lacks": still_needs(lesson),
    }


def explanation(lesson: Lesson, known: Sequence[Lesson]) -> str:
    marks = [lesson.kind, "private" if lesson.private else "shared", f"version {lesson.version}"]
    parts = [
        [f"{lesson.ref}  ({', '.join(marks)})"],
        [f"{label}: {text}" for label, text in _words(lesson).items() if text],
        list(_standing(lesson, known)),
        list(_evidence(lesson)),
        [_record(lesson.shown), *([f"Suspect: {lesson.suspicion}."] if lesson.suspicion else [])],
    ]
    return "\n\n".join("\n".join(part) for part in parts)


def doses(store: Store, active: Sequence[Lesson]) -> Iterator[str]:
    """What each model gets, a line each."""
    try:
        known = read_calibrations(store)
    except ClewError as error:
        yield f"No model gets a measured dose: {error}"
        return
    for at, latest in enumerate(known):
        if not any(later.is_for(latest.model) for later in known[at + 1 :]):
            dose = prescribe(latest.model, "measured", store.settings.dose, known, active).dose
            fresh = [one for one in known if one.is_for(latest.model) and not one.is_stale(active)]
            yield f"{latest.model} gets {dose}" + (
                f", as measured on {fresh[-1].spec}."
                if fresh
                else f": its calibration on {latest.spec} ({latest.dose}) is stale, as "
                f"{latest.change(active):.0%} of the lessons have changed."
            )
    gets = f"the store's dose, {store.settings.dose}" if store.settings.dose else "lessons only on cue"
    yield f"{'Any other model' if known else 'No model is calibrated, so each'} gets {gets}; see `clew calibrate`."


def _words(lesson: Lesson) -> dict[str, str]:
    return {"When": lesson.trigger, "Do": lesson.advice, "Why": lesson.reason}


def _standing(lesson: Lesson, known: Sequence[Lesson]) -> Iterator[str]:
    because = lesson.because.removeprefix(f"{lesson.status} ")
    yield f"Status: {lesson.status}" + (f" ({because})." if because else ".")
    if lacks := still_needs(lesson):
        yield f"To become active, it needs {lacks}."
    yield from (f"It contradicts {rival.ref}: {squeeze(rival.told)}" for rival in rivals_of(lesson, known))
    if lesson.check:
        yield f"Its check, where that has been adopted, stops any call {lesson.check}."
    yield from (f"It was promoted to {place}." for place in lesson.copies)
    if lesson.status != "active":
        yield f"`clew lessons approve {lesson.ref}` makes it active."


def _evidence(lesson: Lesson) -> Iterator[str]:
    yield f"Support: {counted(lesson.support, 'run')}" + (f" ({', '.join(lesson.runs)})." if lesson.runs else ".")
    yield from (f"  {source.ref}" + (f"  > {source.quote}" if source.quote else "") for source in lesson.sources)


def _record(shown: Outcomes) -> str:
    if not shown.runs:
        return "As of the last `clew learn`, no run has been shown it."
    unknown = shown.runs - shown.succeeded - shown.failed
    ends = f"{shown.succeeded:,} succeeded, {shown.failed:,} failed, {unknown:,} with no outcome"
    tried = f" Where it was followed, it worked in {counted(shown.worked, 'run')} and misfired in {shown.misfired:,}."
    return f"Shown in {counted(shown.runs, 'run')}: {ends}." + (tried if shown.worked or shown.misfired else "")
