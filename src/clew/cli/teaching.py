"""`clew lessons`."""

from collections import Counter
from contextlib import closing
from typing import Annotated

from cyclopts import Parameter

from clew.cli.curating import print_batch
from clew.cli.lesson_report import described, doses, explanation
from clew.cli.options import Flag, Json
from clew.cli.output import console, print_json, printable, table
from clew.errors import ClewError
from clew.learning import deciding
from clew.learning.keeping import left_behind
from clew.lessons.lesson import Kind, Lesson, Status
from clew.lessons.serving import CURATED_LIMIT, serve
from clew.library.operations import person
from clew.shared import Shared
from clew.trace.store import find_store
from clew.window.meter import UNTAUGHT
from clew.words import clip, squeeze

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
    status: Status | None = None,
    kind: Kind | None = None,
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


def _list(shared: Shared, status: Status | None, kind: Kind | None, task: str | None, whole: bool, json: bool) -> None:
    known = shared.stock.all()
    active = [lesson for lesson in known if lesson.status == "active"]
    offered = known if task is None else serve("curated", active, task, CURATED_LIMIT, UNTAUGHT.count).lessons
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
