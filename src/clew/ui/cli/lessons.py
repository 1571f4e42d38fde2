"""`clew learn`, `lessons`, `review` and `undo`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Annotated, Literal

import msgspec
from cyclopts import Parameter

from clew.errors import ClewError
from clew.library.display import heading, previewed
from clew.library.doses import prescribe, read_calibrations
from clew.library.lessons import Lesson, LessonKind, LessonStatus, Outcomes
from clew.library.library import Library
from clew.library.operations import Batch, Result, person
from clew.memory import Memory
from clew.recall.lessons import CURATED_LIMIT, lessons_in, serve
from clew.shared import Shared
from clew.store.store import Store, find_store
from clew.ui.cli.arguments import Flag, Json
from clew.ui.cli.library import print_batch
from clew.ui.cli.output import console, print_json, printable, table, to_the_minute
from clew.upkeep.lessons import edit as deciding
from clew.upkeep.lessons.edit import disputes, left_behind, refs_to_share, rivals_of, unshared
from clew.upkeep.lessons.evidence import still_needs
from clew.upkeep.lessons.learn import LearnReport
from clew.window.meter import DEFAULT_METER
from clew.words import clip, counted, squeeze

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


LISTED = 40  # rows of the table; proposals may run to hundreds
NAME_SHOWN = 28  # characters, unless more are needed to tell two lessons apart
_OPTIONS = {
    "list": {"status", "kind", "for", "all"},
    "show": set(),
    "approve": {"why", "seen"},
    "retire": {"why", "seen"},
    "add": {"when", "why", "kind"},
}


def lessons(
    *words: str,
    status: LessonStatus | None = None,
    kind: LessonKind | None = None,
    for_: Annotated[str | None, Parameter(name="--for")] = None,
    all_: Annotated[Flag, Parameter(name="--all")] = False,
    when: str | None = None,
    why: str | None = None,
    seen: str | None = None,
    json: Json = False,
) -> int:
    """List and explain lessons, and approve, retire or write one.

    Args:
        words: Nothing, to list them. `REF` or `show REF` explains one. `approve REF`, `retire REF`, `add ADVICE`.
        status: List only these.
        kind: List only these; or the kind of the one that you add, by default `preference`.
        for_: List what the dose `curated` would give for this task.
        all_: List every lesson, however many there are.
        when: The situation in which the one that you add applies.
        why: Your reason for adding, approving or retiring it.
        seen: The version that you read. If the lesson has changed since, nothing is done.
    """
    action, *rest = words if words and words[0] in _OPTIONS else ("show" if words else "list", *words)
    given = {"status": status, "kind": kind, "for": for_, "all": all_ or None, "when": when, "why": why, "seen": seen}
    _check(action, rest, {name for name, value in given.items() if value is not None})
    with closing(Shared(find_store())) as shared:
        match action:
            case "add":
                told = when or "", " ".join(rest), why or ""
                return print_batch(deciding.add(shared.library, person(), kind or "preference", *told), json)
            case "approve" | "retire":
                decide = deciding.approve if action == "approve" else deciding.retire
                return print_batch(decide(shared.library, rest[0], person(), version=seen, why=why or ""), json)
            case "show":
                lesson, known = deciding.find(shared.library, rest[0]), shared.stock.all()
                print_json(described(lesson, known)) if json else print(printable(explanation(lesson, known)))
            case _:
                _list(shared, status, kind, for_, all_, json)
    return 0


def _check(action: str, rest: list[str], options: set[str]) -> None:
    if unused := sorted(options - _OPTIONS[action]):
        raise ClewError(f"`clew lessons {action}` takes no --{unused[0]}; see --help")
    if action == "list" and rest:
        raise ClewError("`clew lessons list` takes nothing more; narrow it with --status, --kind or --for")
    if action not in ("list", "add") and len(rest) != 1:
        raise ClewError(f"`clew lessons {action}` needs one lesson's ref; the other actions are in --help")


def _list(
    shared: Shared, status: LessonStatus | None, kind: LessonKind | None, task: str | None, whole: bool, json: bool
) -> None:
    known = shared.stock.all()
    active = [lesson for lesson in known if lesson.status == "active"]
    offered = known if task is None else serve("curated", active, task, CURATED_LIMIT, DEFAULT_METER.count).lessons
    chosen = [lesson for lesson in offered if status in (None, lesson.status) and kind in (None, lesson.kind)]
    if json:
        print_json([described(lesson, known) for lesson in chosen])
        return
    if not known:
        print(f"No lessons in {shared.traces.store.home} yet. `clew learn` draws them from runs.")
        return
    if listed := chosen if whole else chosen[:LISTED]:
        rows = [_row(lesson, known) for lesson in listed]
        headers = "Name", "Kind", "Status", "Support", "Shown", "Advice"
        console().print(table(rows, *headers, right=("Support", "Shown"), wide=("Advice",)))
        counts = ", ".join(f"{count:,} {name}" for name, count in Counter(one.status for one in chosen).items())
        more = f" --all lists the other {len(chosen) - len(listed):,}." if len(listed) < len(chosen) else ""
        print(f"\n{counts}.{more} `clew lessons NAME` explains one.")
    else:
        print("No lesson is of that sort." if task is None else "`curated` would give no such lesson for that task.")
    for lesson in filter(left_behind, known):
        print(printable(f"A lesson is {lesson.status}, but {left_behind(lesson)}."))
    if waiting := deciding.disputes(known):
        print(f"Contradictions that wait for you in `clew review`: {len(waiting):,}.")
    print(printable("\n".join(doses(shared.traces.store, active))))


def _row(lesson: Lesson, known: list[Lesson]) -> list[str]:
    advice = clip(squeeze(lesson.advice), 400)  # its name gives its trigger
    return [_name(lesson, known), lesson.kind, lesson.status, str(lesson.support), str(lesson.shown.runs), advice]


def _name(lesson: Lesson, known: list[Lesson]) -> str:
    """A short start of its file's name by which it can be found; failing that, its ref."""
    own = lesson.ref.rpartition("/")[2][:-3]
    others = [other.ref.rpartition("/")[2][:-3] for other in known if other is not lesson]
    starts = (own[:end] for end in range(NAME_SHOWN, len(own)) if not any(one.startswith(own[:end]) for one in others))
    return next(starts, lesson.ref if own in others or own in _OPTIONS else own)


SHOWN = 20  # lessons, the best, beside any that retired
LINE = 200  # characters of each


def learn(*, distil: Flag = False, again: Flag = False, dry_run: Flag = False, json: Json = False) -> None:
    """Draw lessons from the runs that have not been read yet.

    Args:
        distil: Have the language model read the runs too.
        again: Read every run anew. None counts twice.
        dry_run: Report, and neither write a lesson nor call a model.
    """
    with Memory() as memory:
        report = memory.learn(distil=distil, again=again, dry_run=dry_run)
    if json:
        print_json(report)
    else:
        print(printable("\n".join(_lines(report))))
    if report.stopped:
        raise ClewError(f"the model has {counted(report.undistilled, 'run')} left to read: {report.stopped}")


def _lines(report: LearnReport) -> Iterator[str]:
    shown = [one for at, one in enumerate(report.lessons) if at < SHOWN or one.status == "retired"]
    for one in shown:
        yield f"{'added' if one.new else 'updated':<8}{one.ref} ({one.status}, {counted(one.support, 'run')})"
        yield f"        {clip(squeeze(one.told), LINE)}"
        if one.status == "retired":
            yield f"        Retired: {'; '.join([one.because, *one.warnings])}."
    if rest := len(report.lessons) - len(shown):
        yield f"and {rest:,} more"
    read = f"Read {counted(report.read, 'run')}" if report.read else "There were no new runs to read"
    model = f"; the model read {report.distilled:,} of {report.distilled + report.undistilled:,}"
    yield f"{read}{model if report.distilled or report.undistilled else ''}."
    if report.others:
        yield f"Left out {counted(report.others, 'run')} of other users or of none; `archive` makes new ones yours."
    new = sum(one.new for one in report.lessons)
    changes = f"{counted(new, 'new lesson')} and {counted(len(report.lessons) - new, 'update')}"
    if report.batch:
        yield f"Wrote {changes}. `clew lessons` lists them, and `clew undo` takes them back."
    else:
        yield f"This was a dry run: {changes}, and nothing was written." if report.lessons else "Nothing was written."
    if report.waiting:
        yield f"Remembered for a later run to bear out: {counted(report.waiting, 'finding')}."


BATCHES_LISTED = 20


def review(action: Literal["list", "approve", "reject", "share"] = "list", /, *what: str, json: Json = False) -> int:
    """Show what waits for you: changes that would lose something, and entries that are still private.

    Args:
        action: `approve` or `reject` a change by its id, or `share` a private entry or folder.
        what: Ids, or for `share` refs and folders.
    """
    if (action == "list") == bool(what):
        raise ClewError(f"`clew review {action}` {'takes nothing more' if what else 'needs an id or a ref'}")
    with closing(Library(find_store())) as library:
        match action:
            case "approve":
                return max(print_batch(library.approve(id), json) for id in what)
            case "reject":
                for id in what:
                    library.reject(id)
                print_json({"rejected": what}) if json else print(f"Rejected {', '.join(what)}.")
            case "share":
                refs = [ref for one in what for ref in refs_to_share(library, one)]
                return print_batch(library.share(refs, person()), json)
            case "list":
                _list_waiting(library, json)
    return 0


def undo(
    batch: str | None = None, /, *, list_: Annotated[Flag, Parameter(name="--list")] = False, json: Json = False
) -> int:
    """Take back a change to the library. An undoing can itself be undone, by its id.

    Args:
        batch: Its id. By default, the latest that still stands.
        list_: List the latest changes, and undo nothing.
    """
    with closing(Library(find_store())) as library:
        if not list_:
            return print_batch(library.undo(batch, person()), json)
        records = list(islice(library.journal.records(), BATCHES_LISTED))
    if json:
        print_json([{k: v for k, v in msgspec.structs.asdict(record).items() if k != "files"} for record in records])
    elif records:
        rows = [
            [one.id, to_the_minute(one.time), one.author, _in_brief(one.results), "; ".join(one.reasons[:3])]
            for one in records
        ]
        console().print(table(rows, "Batch", "Time", "By", "Did", "Because", right=("Batch",), wide=("Did", "Because")))
    else:
        print("Clew has not changed the library yet.")
    return 0


def _list_waiting(library: Library, json: bool) -> None:
    waiting = [previewed(library, proposal)[0] for proposal in library.queue.all()]
    lessons = library.read(lambda listing: list(lessons_in(listing))) if library.tree.exists() else []
    pairs, private = disputes(lessons), unshared(library)
    proposed = sum(lesson.status == "proposed" for lesson in lessons)
    if json:
        listed = [{"ref": entry.ref, "title": entry.title} for entry in private]
        rivals = [[described(lesson, lessons) for lesson in pair] for pair in pairs]
        print_json({"waiting": waiting, "private": listed} | ({"contradictions": rivals} if rivals else {}))
        return
    parts = [
        "\n".join([f"{one.id}  by {one.author}, {one.time[:10]}: {'; '.join(one.reasons)}", *one.doubts, one.diff])
        for one in waiting
    ]
    parts += ["`clew review approve ID` carries one out, and `clew review reject ID` drops it."] if waiting else []
    parts += ["\n".join(["These lessons contradict each other:", *map(_rival, pair)]) for pair in pairs]
    parts += ["`clew lessons approve REF` makes one of them active, and retires the other."] if pairs else []
    if private:
        parts.append("\n".join(["Private entries:", *(f"  {entry.ref}  {heading(entry, 100)}" for entry in private)]))
        parts.append(
            "`clew show REF` opens one, and `clew review share REF` puts it, with its quotes, where git sees it."
        )
    print(printable("\n\n".join(part.rstrip() for part in parts)) or "Nothing waits for review.")
    if proposed:
        print(f"\nProposed lessons: {proposed:,}. `clew lessons --status proposed` lists them.")


def _rival(lesson: Lesson) -> str:
    return f"  {lesson.ref}  ({lesson.status}, support {lesson.support})\n    {squeeze(lesson.told)}"


def _in_brief(results: list[Result]) -> str:
    written = Batch(results).written
    first = next((result for result in results if result.ref in written), None)
    return (f"{first.status} {first.ref}" if first else "") + (f" and {len(written) - 1:,} more" if written[1:] else "")
