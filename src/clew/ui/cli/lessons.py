"""`clew learn` and `clew lessons`."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter
from msgspec.structs import asdict

from clew.errors import ClewError
from clew.library.doses import CURATED_LIMIT, MEASURED, prescribe, read_calibrations, serve
from clew.library.lessons import Lesson, LessonKind, LessonStatus
from clew.library.operations import person
from clew.memory import Memory
from clew.store.store import Store
from clew.ui.cli.arguments import Json, Switch
from clew.ui.cli.output import Report, Table, echo, print_batch, print_json, print_report
from clew.upkeep.lessons import edit
from clew.upkeep.lessons.learn import still_needs
from clew.window.meter import DEFAULT_METER
from clew.words import clip, counted, squeeze

if TYPE_CHECKING:  # the library's commands import this module, and need not wait for the learner to load
    from clew.upkeep.lessons.learn import LearnReport

LEARNT_LISTED = 20  # the best of the lessons that `learn` wrote, beside any that it retired
LESSONS_LISTED = 40  # proposals may run to hundreds
NAME_SHOWN = 28  # characters, unless more are needed to tell two lessons apart
_FIELDS = "ref kind status trigger advice reason support because approved_by runs suspicion private version"
_OPTIONS = {  # that each action of `clew lessons` takes
    "list": {"status", "kind", "for", "all"},
    "show": set(),
    "approve": {"why", "seen"},
    "retire": {"why", "seen"},
    "add": {"when", "why", "kind"},
}


def learn(*, distil: Switch = False, again: Switch = False, dry_run: Switch = False, json: Json = False) -> None:
    """Draw lessons from the runs that have not been read yet.

    Args:
        distil: Have the language model read the runs too.
        again: Read every run again. None is counted twice.
        dry_run: Only report: write no lesson and call no model.
    """
    with Memory() as memory:
        report = memory.learn(distil=distil, again=again, dry_run=dry_run)
    print_report(report, _learn_report(report), json)
    if report.stopped:
        raise ClewError(f"the model has {counted(report.undistilled, 'run')} left to read: {report.stopped}")


def lessons(
    *words: str,
    status: LessonStatus | None = None,
    kind: LessonKind | None = None,
    for_: Annotated[str | None, Parameter(name="--for")] = None,
    all_: Annotated[Switch, Parameter(name="--all")] = False,
    when: str | None = None,
    why: str | None = None,
    seen: str | None = None,
    json: Json = False,
) -> int:
    """List, explain, approve, retire or add lessons.

    Args:
        words: Nothing, to list them; `REF` or `show REF`, to explain one; `approve REF`; `retire REF`; `add ADVICE`.
        status: List only lessons with this status.
        kind: List only lessons of this kind. With `add`, the new lesson's kind: `preference` by default.
        for_: List the lessons that the `curated` dose would give for this task.
        all_: List every lesson, however many there are.
        when: With `add`, the situation in which the lesson applies.
        why: Your reason for adding, approving or retiring it.
        seen: The version that you read. If the lesson has changed since, nothing is done.
    """
    action, *rest = words if words and words[0] in _OPTIONS else ("show" if words else "list", *words)
    given = {"status": status, "kind": kind, "for": for_, "all": all_ or None, "when": when, "why": why, "seen": seen}
    if unused := sorted({name for name, value in given.items() if value is not None} - _OPTIONS[action]):
        raise ClewError(f"`clew lessons {action}` takes no --{unused[0]}; see --help")
    if action == "list" and rest:
        raise ClewError("`clew lessons list` takes nothing more; narrow it with --status, --kind or --for")
    if action not in ("list", "add") and len(rest) != 1:
        raise ClewError(f"`clew lessons {action}` needs one lesson's ref; the other actions are in --help")
    with Memory() as memory:
        match action:
            case "add":
                batch = edit.add(memory.library, person(), kind or "preference", when or "", " ".join(rest), why or "")
                return print_batch(batch, json)
            case "approve" | "retire":
                decide = edit.approve if action == "approve" else edit.retire
                return print_batch(decide(memory.library, rest[0], person(), version=seen, why=why or ""), json)
            case "show":
                lesson, known = edit.find(memory.library, rest[0]), memory.lessons()
                print_report(lesson_json(lesson, known), _explanation(lesson, known), json)
            case _:
                _list(memory, status, kind, for_, None if all_ else LESSONS_LISTED, json)
    return 0


def lesson_json(lesson: Lesson, known: Sequence[Lesson]) -> dict[str, object]:
    return {name: getattr(lesson, name) for name in _FIELDS.split()} | {
        "sources": [asdict(source) for source in lesson.sources],
        "outcomes": asdict(lesson.shown),
        "contradicts": [rival.ref for rival in edit.rivals_of(lesson, known)] if lesson.contradicts else [],
        "promoted": {"check": lesson.check, "skills": lesson.skills, "instructions": lesson.instructions},
        "lacks": still_needs(lesson),
    }


def _learn_report(report: "LearnReport") -> Report:
    shown = [one for at, one in enumerate(report.lessons) if at < LEARNT_LISTED or one.status == "retired"]
    for one in shown:
        yield f"{'added' if one.new else 'updated':<8}{one.ref} ({one.status}, {counted(one.support, 'run')})"
        yield f"        {clip(squeeze(one.told), 200)}"
        if one.status == "retired":
            yield f"        Retired: {'; '.join([one.because, *one.warnings])}."
    if rest := len(report.lessons) - len(shown):
        yield f"and {rest:,} more"
    read = f"Read {counted(report.read, 'run')}" if report.read else "There were no new runs to read"
    model = f"; the model read {report.distilled:,} of {report.distilled + report.undistilled:,}"
    yield f"{read}{model if report.distilled or report.undistilled else ''}."
    if report.others:
        yield f"Left out {counted(report.others, 'run')} of other users or of no user; `archive` makes new runs yours."
    new = sum(one.new for one in report.lessons)
    changes = f"{counted(new, 'new lesson')} and {counted(len(report.lessons) - new, 'update')}"
    if report.batch:
        yield f"Wrote {changes}. `clew lessons` lists them, and `clew undo` reverts them."
    else:
        yield f"This was a dry run: {changes}, and nothing was written." if report.lessons else "Nothing was written."
    if report.waiting:
        yield f"Waiting for a later run to confirm: {counted(report.waiting, 'finding')}."


def _list(
    memory: Memory, status: str | None, kind: str | None, task: str | None, limit: int | None, json: bool
) -> None:
    known = memory.lessons()
    active = [lesson for lesson in known if lesson.status == "active"]
    offered = known if task is None else serve("curated", active, task, CURATED_LIMIT, DEFAULT_METER.count).lessons
    chosen = [lesson for lesson in offered if status in (None, lesson.status) and kind in (None, lesson.kind)]
    if json:
        return print_json([lesson_json(lesson, known) for lesson in chosen])
    if not known:
        return echo(f"No lessons in {memory.store.home} yet. `clew learn` draws them from runs.")
    if listed := chosen[:limit]:
        counts = ", ".join(f"{count:,} {name}" for name, count in Counter(one.status for one in chosen).items())
        more = f" --all lists the other {len(chosen) - len(listed):,}." if len(listed) < len(chosen) else ""
        headers = "Name", "Kind", "Status", "Support", "Shown", "Advice"
        echo(Table(headers, [_row(lesson, known) for lesson in listed], wide=("Advice",)))
        echo(f"\n{counts}.{more} `clew lessons NAME` explains one.")
    else:
        echo("No lesson matches." if task is None else "`curated` would give no such lesson for that task.")
    echo(*(f"A lesson is {one.status}, but {edit.left_behind(one)}." for one in known if edit.left_behind(one)))
    if waiting := edit.disputes(known):
        echo(f"Contradictions that wait for you in `clew review`: {len(waiting):,}.")
    return echo(*_doses(memory.store, active))


def _row(lesson: Lesson, known: list[Lesson]) -> tuple[object, ...]:
    advice = clip(squeeze(lesson.advice), 400)  # its name gives its trigger
    return _short_name(lesson, known), lesson.kind, lesson.status, lesson.support, lesson.shown.runs, advice


def _short_name(lesson: Lesson, known: list[Lesson]) -> str:
    """Return a start of the lesson's file name that no other lesson has, or else its ref."""
    own = lesson.ref.rpartition("/")[2][:-3]
    others = [other.ref.rpartition("/")[2][:-3] for other in known if other is not lesson]
    starts = (own[:end] for end in range(NAME_SHOWN, len(own)) if not any(one.startswith(own[:end]) for one in others))
    return next(starts, lesson.ref if own in others or own in _OPTIONS else own)


def _doses(store: Store, active: Sequence[Lesson]) -> Report:
    try:
        known = read_calibrations(store)
    except ClewError as error:
        yield f"No model gets a measured dose: {error}"
        return
    for at, latest in enumerate(known):
        if any(later.is_for(latest.model) for later in known[at + 1 :]):
            continue
        gets = f"{latest.model} gets {prescribe(latest.model, MEASURED, store.settings.dose, known, active).dose}"
        if fresh := [one for one in known if one.is_for(latest.model) and not one.is_stale(active)]:
            yield f"{gets}, as measured on {fresh[-1].spec}."
        else:
            changed = f"{latest.change(active):.0%} of the lessons have changed"
            yield f"{gets}: its calibration on {latest.spec} ({latest.dose}) is stale, as {changed}."
    gets = f"the store's dose, {store.settings.dose}" if store.settings.dose else "lessons only on cue"
    yield f"{'Any other model' if known else 'No model is calibrated, so each'} gets {gets}; see `clew calibrate`."


def _explanation(lesson: Lesson, known: Sequence[Lesson]) -> Report:
    yield f"{lesson.ref}  ({lesson.kind}, {'private' if lesson.private else 'shared'}, version {lesson.version})\n"
    words = {"When": lesson.trigger, "Do": lesson.advice, "Why": lesson.reason}
    yield from (f"{label}: {text}" for label, text in words.items() if text)

    because = lesson.because.removeprefix(f"{lesson.status} ")
    yield f"\nStatus: {lesson.status}" + (f" ({because})." if because else ".")
    if lacks := still_needs(lesson):
        yield f"To become active, it needs {lacks}."
    yield from (f"It contradicts {rival.ref}: {squeeze(rival.told)}" for rival in edit.rivals_of(lesson, known))
    if lesson.check:
        yield f"Its check, where that has been adopted, stops any call {lesson.check}."
    yield from (f"It was promoted to {place}." for place in lesson.copies)
    if lesson.status != "active":
        yield f"`clew lessons approve {lesson.ref}` makes it active."

    yield f"\nSupport: {counted(lesson.support, 'run')}" + (f" ({', '.join(lesson.runs)})." if lesson.runs else ".")
    yield from (f"  {source.ref}" + (f"  > {source.quote}" if source.quote else "") for source in lesson.sources)

    if (shown := lesson.shown).runs:
        unknown = shown.runs - shown.succeeded - shown.failed
        ends = f"{shown.succeeded:,} succeeded, {shown.failed:,} failed, {unknown:,} with no outcome"
        yield f"\nShown in {counted(shown.runs, 'run')}: {ends}."
    else:
        yield "\nAs of the last `clew learn`, no run has been shown it."
    if shown.worked or shown.misfired:
        yield f"Where it was followed, it worked in {counted(shown.worked, 'run')} and misfired in {shown.misfired:,}."
    if lesson.suspicion:
        yield f"Suspect: {lesson.suspicion}."
