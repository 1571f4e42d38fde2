"""`clew review` and `clew undo`."""

from contextlib import closing
from itertools import islice
from typing import Annotated, Literal

import msgspec
from cyclopts import Parameter

from clew.cli.curating import print_batch
from clew.cli.lesson_report import described
from clew.cli.options import Flag, Json
from clew.cli.output import console, print_json, printable, table, to_the_minute
from clew.errors import ClewError
from clew.learning.deciding import disputes
from clew.lessons.lesson import Lesson
from clew.lessons.sharing import refs_to_share, unshared
from clew.lessons.stock import lessons_in
from clew.library.browsing import heading
from clew.library.history import previewed
from clew.library.library import Library
from clew.library.operations import Batch, Result, person
from clew.trace.store import find_store
from clew.words import squeeze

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
                _list(library, json)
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


def _list(library: Library, json: bool) -> None:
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
