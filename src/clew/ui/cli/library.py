"""The library's commands: `remember`, `curate`, `apply`, `tree`, `review`, `undo` and `tidy`."""

import sys
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter
from msgspec.structs import asdict

import clew  # `Memory` and upkeep load at first use, so that `tree` starts quickly
from clew.decoding import decoded, load_json
from clew.errors import ClewError
from clew.library.display import Level, Waiting, browse, heading, marks, previewed
from clew.library.entry import SIZE_LIMIT, Entry
from clew.library.journal import BatchRecord
from clew.library.lessons import Lesson
from clew.library.library import Library
from clew.library.operations import Batch, person
from clew.store.store import find_store
from clew.store.users import EVERYTHING, scope_or
from clew.ui.cli.arguments import DryRun, Json, Positive, Switch, UserId
from clew.ui.cli.output import Report, Table, console, print_batch, print_report, to_the_minute
from clew.words import clip, counted, squeeze

if TYPE_CHECKING:
    from clew.upkeep.tidy import TidyReport

BATCH_BYTES = 50 * SIZE_LIMIT
BATCHES_LISTED = 20
LEAST_SUMMARY = 30  # characters shown of an entry in the tree, however long its name
_ENTRY_FIELDS = "ref", "title", "tags", "author", "created", "updated", "archived", "maturity", "private", "problem"
_FLAG_HEADINGS = {
    "contradiction": "Contradictions",
    "duplicate": "Possible duplicates",
    "stale": "Cited files that have changed",
    "broken": "Broken links",
    "problem": "Files to fix",
    "decayed": "Shared entries that look unused",
}
Repeated = Annotated[tuple[str, ...], Parameter(negative="")]


def remember(
    *text: str,
    path: str | None = None,
    title: str | None = None,
    tag: Repeated = (),
    source: Repeated = (),
    private: Switch = False,
    user_id: UserId = None,
    json: Json = False,
) -> None:
    """Save a fact or a note in the library. Nothing is stored twice, and a changed fact supersedes the old one.

    Args:
        text: What to remember. If you give none, it is read from standard input.
        path: A folder such as infra/database, or an entry's ref. By default, it goes beside the most similar entry.
        title: The new entry's title, which also names its file.
        tag: A tag. Repeat the option for more.
        source: A step's ref, a file or a URL that it came from. Repeat the option for more.
        private: Keep it out of git until you share it.
    """
    with clew.Memory() as memory:
        said = _text_from(text)
        result = memory.remember(said, path, title=title, tags=tag, sources=source, private=private, user=user_id)
    print_report(result, [str(result)], json)


def curate(
    *text: str,
    file: Path | None = None,
    run: str | None = None,
    private: Switch = False,
    llm: str | None = None,
    json: Json = False,
) -> int:
    """Have a language model save what matters in a run, a file or a text.

    Args:
        text: A text to read. If you give no text, file or run, it is read from standard input.
        file: A text file to read.
        run: A run to read. What is saved from it stays private until you share it with `clew review`.
        private: Keep what is saved from a text or a file out of git too.
        llm: The model, such as `http://127.0.0.1:11434/v1#qwen3`. By default, $CLEW_LLM.
    """
    with clew.Memory(llm=llm) as memory:
        said = _text_from(text) if text or not (file or run) else None
        return print_batch(memory.curate(said, file=file, run=run, private=private), json)


def apply(file: Path | None = None, /, *, private: Switch = False, json: Json = False) -> int:
    """Apply a batch of operations to the library: all of them, or none.

    Args:
        file: A JSON list of operations, each with `op` (add, update, upsert, merge, move or delete), `path` and
            `reason`. If you give no file, it is read from standard input.
        private: Keep new entries out of git until you share them.
    """
    try:
        given = load_json(_read(file, BATCH_BYTES))
    except ValueError as error:
        raise ClewError(f"{file or 'standard input'} is not JSON: {error}") from None
    with clew.Memory() as memory:
        return print_batch(memory.apply([given] if isinstance(given, dict) else given, private=private), json)


def tree(
    path: str = "", /, *, depth: Annotated[int, Positive] = 99, user_id: UserId = None, json: Json = False
) -> None:
    """List the library's folders and entries, each with a one-line summary.

    Args:
        path: Show only this folder.
        depth: How many levels of folders to open.
    """
    with closing(Library(find_store())) as library:
        top = browse(library.within(scope_or(user_id, EVERYTHING)), path)
        print_report(json and _level_json(library, top), _tree_report(top, depth, library.store.home), json)


def review(action: Literal["list", "approve", "reject", "share"] = "list", /, *what: str, json: Json = False) -> int:
    """List what needs your decision: changes that would lose something, and entries that are still private.

    Args:
        action: `approve` or `reject` a change by its id, or `share` a private entry or folder.
        what: The ids of changes, or the refs and folders to share.
    """
    from clew.ui.cli.lessons import lesson_json
    from clew.upkeep.lessons.edit import disputes, refs_to_share, unshared

    if (action == "list") == bool(what):
        raise ClewError(f"`clew review {action}` {'takes nothing more' if what else 'needs an id or a ref'}")
    with clew.Memory() as memory:
        library = memory.library
        match action:
            case "approve":
                return max(print_batch(library.approve(id), json) for id in what)
            case "share":
                refs = [ref for one in what for ref in refs_to_share(library, one)]
                return print_batch(library.share(refs, person()), json)
            case "reject":
                for id in what:
                    library.reject(id)
                print_report({"rejected": what}, [f"Rejected {', '.join(what)}."], json)
            case "list":
                waiting = [previewed(library, proposal)[0] for proposal in library.queue.all()]
                lessons, private = memory.lessons(), unshared(library)
                data = {"waiting": waiting, "private": [{"ref": entry.ref, "title": entry.title} for entry in private]}
                rivals = [[lesson_json(lesson, lessons) for lesson in pair] for pair in disputes(lessons)]
                report = _review_report(waiting, lessons, private)
                print_report(data | {"contradictions": rivals} if rivals else data, report, json)
    return 0


def undo(
    batch: str | None = None, /, *, list_: Annotated[Switch, Parameter(name="--list")] = False, json: Json = False
) -> int:
    """Undo a change to the library. An undo can itself be undone, by its id.

    Args:
        batch: The change's id. By default, the latest that has not been undone.
        list_: List the latest changes, and undo nothing.
    """
    with clew.Memory() as memory:
        if not list_:
            return print_batch(memory.undo(batch), json)
        records = list(islice(memory.library.journal.records(), BATCHES_LISTED))
    data = [{name: value for name, value in asdict(record).items() if name != "files"} for record in records]
    table = Table(
        ("Batch", "Time", "By", "Change", "Reason"), list(map(_batch_row, records)), wide=("Change", "Reason")
    )
    print_report(data, [table if records else "Clew has not changed the library yet."], json)
    return 0


def tidy(*, dry_run: DryRun = False, archive_shared: Switch = False, json: Json = False) -> None:
    """Merge duplicates, flag problems for you to fix, and archive unused entries. Nothing is deleted.

    Args:
        archive_shared: Archive and demote shared entries too, judging only by their use on this machine.
    """
    from clew.upkeep import tidy as tidying

    with clew.Memory() as memory:
        report = tidying.tidy(memory.library, dry_run=dry_run, archive_shared=archive_shared)
    print_report(report, ["\n".join(_tidy_lines(report)).lstrip()], json)


def _text_from(words: tuple[str, ...]) -> str:
    return " ".join(words) if words and words != ("-",) else _read(None, 4 * SIZE_LIMIT)


def _read(file: Path | None, limit: int) -> str:
    if file is None and sys.stdin.isatty():
        raise ClewError("nothing was given, as an argument or on standard input; see --help")
    with file.open("rb") if file else sys.stdin.buffer as source:
        data = source.read(limit + 1)
    if len(data) > limit:
        raise ClewError(f"{file or 'standard input'} is over {limit:,} bytes; give it in parts")
    return decoded(data).text


def _tree_report(top: Level, depth: int, home: Path) -> Report:
    if not (top.count or top.levels):
        yield f"The library in {home} is empty. Fill it with `clew remember` or `clew import`."
        return
    width = console().width
    for name, about in _tree_rows(top, f"{top.path or 'library'}/", "", depth):
        yield f"{name}  {clip(about, max(width - len(name) - 2, LEAST_SUMMARY))}".rstrip()
    yield from (f"To fix in {entry.ref}: {entry.problem}." for entry in top.all() if entry.problem)


def _tree_rows(level: Level, name: str, indent: str, depth: int) -> Iterator[tuple[str, str]]:
    yield f"{name} ({level.count:,})", level.overview
    items: list[Level | Entry] = [*level.levels, *level.entries] if depth else []
    for item in items:
        branch, below = ("└─ ", "   ") if item is items[-1] else ("├─ ", "│  ")
        if isinstance(item, Level):
            yield from _tree_rows(item, f"{indent}{branch}{item.path.rpartition('/')[2]}/", indent + below, depth - 1)
        else:
            labels = f" [{', '.join(marks(item))}]" if marks(item) else ""
            yield f"{indent}{branch}{item.ref.rpartition('/')[2]}{labels}", heading(item, 1000)


def _level_json(library: Library, level: Level) -> dict[str, object]:
    entries = [
        {name: getattr(entry, name) for name in _ENTRY_FIELDS}
        | {"summary": entry.gist, "importance": library.standing(entry).importance}
        for entry in level.entries
    ]
    return asdict(level) | {"levels": [_level_json(library, one) for one in level.levels], "entries": entries}


def _review_report(waiting: list[Waiting], lessons: list[Lesson], private: list[Entry]) -> Report:
    from clew.upkeep.lessons.edit import disputes

    for one in waiting:
        yield f"{one.id}  by {one.author}, {one.time[:10]}: {'; '.join(one.reasons)}"
        yield from (*one.doubts, f"{one.diff}\n")
    if waiting:
        yield "`clew review approve ID` applies a change, and `clew review reject ID` drops it.\n"
    for pair in (pairs := disputes(lessons)):
        yield "These lessons contradict each other:"
        yield from (f"  {one.ref}  ({one.status}, support {one.support})\n    {squeeze(one.told)}" for one in pair)
    if pairs:
        yield "\n`clew lessons approve REF` makes one of them active, and retires the other.\n"
    if private:
        yield "Private entries:"
        yield from (f"  {entry.ref}  {heading(entry, 100)}" for entry in private)
        yield "\n`clew show REF` opens one. `clew review share REF` moves it, with its quotes, to where git sees it."
    if not (waiting or pairs or private):
        yield "Nothing waits for review."
    if proposed := sum(lesson.status == "proposed" for lesson in lessons):
        yield f"Proposed lessons: {proposed:,}. `clew lessons --status proposed` lists them."


def _batch_row(record: BatchRecord) -> tuple[str, ...]:
    written = Batch(record.results).written
    change = next((f"{one.status} {one.ref}" for one in record.results if one.ref in written), "")
    change += f" and {len(written) - 1:,} more" if written[1:] else ""
    return record.id, to_the_minute(record.time), record.author, change, "; ".join(record.reasons[:3])


def _tidy_lines(report: "TidyReport") -> Iterator[str]:
    from clew.upkeep.tidy import FIXES

    yield from (f"{action.kind:<9}{action.ref}: {action.detail}" for action in report.actions)
    for kind, flags in groupby(report.flags, lambda flag: flag.kind):
        yield f"\n{_FLAG_HEADINGS[kind]}. {FIXES[kind]}"
        for flag in flags:
            yield f"  {flag.detail}" if kind == "contradiction" else f"  {', '.join(flag.refs)}: {flag.detail}"
    figures = f"{counted(len(report.actions), 'change')}, {counted(len(report.flags), 'flag')}"
    yield f"\nLooked at {counted(report.entries, 'entry', 'entries')}: {figures}."
    if report.actions:
        yield "`clew undo` reverts the changes." if report.batch else "This was a dry run; nothing was written."
