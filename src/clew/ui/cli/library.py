"""The library's commands: `remember`, `curate`, `apply`, `tree` and `tidy`."""

import json as jsonlib
import sys
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from clew.errors import ClewError
from clew.library.display import Level, browse, heading, marks, open_entry, particulars
from clew.library.document import decode
from clew.library.entry import SIZE_LIMIT, Entry
from clew.library.library import Library
from clew.library.operations import Batch
from clew.memory import Memory
from clew.store.store import Store, find_store
from clew.store.users import EVERYTHING, scope_or
from clew.ui.cli.arguments import Flag, Json, Positive, UserId
from clew.ui.cli.output import console, print_json, printable
from clew.upkeep import tidy as tidying
from clew.upkeep.tidy import FIXES, Flagged, TidyReport
from clew.words import clip, counted

BATCH_BYTES = 50 * SIZE_LIMIT
Repeated = Annotated[tuple[str, ...], Parameter(negative="")]


def remember(
    *text: str,
    path: str | None = None,
    title: str | None = None,
    tag: Repeated = (),
    source: Repeated = (),
    private: Flag = False,
    user_id: UserId = None,
    json: Json = False,
) -> None:
    """File a text in the library. What is known is not stored twice, and a changed fact supersedes the old one.

    Args:
        text: What to remember. With none, it is read from standard input.
        path: A folder such as infra/database, or an entry's ref. Without one, it goes beside the most alike.
        title: The new entry's title, which also names its file.
        tag: A tag. Repeat the option for more.
        source: A step's ref, a file or an address that it came from. Repeat the option for more.
        private: Keep it out of git until you share it.
    """
    with Memory() as memory:
        said = _given(text)
        result = memory.remember(said, path, title=title, tags=tag, sources=source, private=private, user=user_id)
    print_json(result) if json else print(printable(str(result)))


def curate(
    *text: str,
    file: Path | None = None,
    run: str | None = None,
    private: Flag = False,
    llm: str | None = None,
    json: Json = False,
) -> int:
    """Have a language model file what matters in a run, a file or a text.

    Args:
        text: A text to curate. With none, and no file or run, it is read from standard input.
        file: A text file to curate.
        run: A run to curate. What is drawn from it stays private until you share it in `clew review`.
        private: Keep what is drawn from a text or a file out of git too.
        llm: The model, such as `http://127.0.0.1:11434/v1#qwen3`. By default, $CLEW_LLM.
    """
    with Memory(llm=llm) as memory:
        batch = memory.curate(_given(text) if text or not (file or run) else None, file=file, run=run, private=private)
    return print_batch(batch, json)


def apply(file: Path | None = None, /, *, private: Flag = False, json: Json = False) -> int:
    """Carry out a batch of operations on the library: all of them, or none.

    Args:
        file: A JSON list of operations, each with `op` (add, update, upsert, merge, move or delete), `path` and
            `reason`. With none, it is read from standard input.
        private: Keep new entries out of git until you share them.
    """
    try:
        operations = jsonlib.loads(_read(file, BATCH_BYTES))
    except (ValueError, RecursionError) as error:
        raise ClewError(f"{file or 'standard input'} is not JSON: {error}") from None
    with Memory() as memory:
        return print_batch(
            memory.apply([operations] if isinstance(operations, dict) else operations, private=private), json
        )


def print_batch(batch: Batch, json: bool) -> int:
    """Print a batch's results, and give the exit status: it fails if something failed and nothing was written."""
    print_json(batch) if json else print(printable(str(batch)))
    return int(batch.id is None and any(result.status == "failed" for result in batch.results))


def _given(words: tuple[str, ...]) -> str:
    return " ".join(words) if words and words != ("-",) else _read(None, 4 * SIZE_LIMIT)


def _read(file: Path | None, limit: int) -> str:
    if file is None and sys.stdin.isatty():
        raise ClewError("nothing was given, as an argument or on standard input; see --help")
    with file.open("rb") if file else sys.stdin.buffer as source:
        data = source.read(limit + 1)
    if len(data) > limit:
        raise ClewError(f"{file or 'standard input'} is over {limit:,} bytes; give it in parts")
    return decode(data).text


LEAST_GIST = 30  # characters that are shown of an entry, however long its name


def tree(
    path: str = "", /, *, depth: Annotated[int, Positive] = 99, user_id: UserId = None, json: Json = False
) -> None:
    """Show the library: each level with its overview, and each entry in a line.

    Args:
        path: A folder, to show it alone.
        depth: How many levels to open.
    """
    with closing(Library(find_store())) as library:
        top = browse(library.within(scope_or(user_id, EVERYTHING)), path)
        if json:
            print_json(_described(library, top))
        elif top.count or top.levels:
            width = console().width
            for name, about in _rows(top, f"{top.path or 'library'}/", "", depth):
                print(printable(f"{name}  {clip(about, max(width - len(name) - 2, LEAST_GIST))}".rstrip()))
            for entry in filter(lambda entry: entry.problem, top.all()):
                print(printable(f"To mend in {entry.ref}: {entry.problem}."))
        else:
            print(f"The library in {library.store.home} is empty. Fill it with `clew remember` or `clew import`.")


def show_entry(store: Store, ref: str, json: bool) -> None:
    with closing(Library(store)) as library:
        opened = open_entry(library, ref)
    if json:
        print_json(opened)
    else:
        entry = opened.entry
        print(printable("\n\n".join([f"{entry.ref}  {entry.title}", entry.text, "\n".join(particulars(opened))])))


def _rows(level: Level, name: str, indent: str, depth: int) -> Iterator[tuple[str, str]]:
    yield f"{name} ({level.count:,})", level.overview
    items: list[Level | Entry] = [*level.levels, *level.entries] if depth else []
    for item in items:
        branch, below = ("└─ ", "   ") if item is items[-1] else ("├─ ", "│  ")
        if isinstance(item, Level):
            yield from _rows(item, f"{indent}{branch}{item.path.rpartition('/')[2]}/", indent + below, depth - 1)
        else:
            labels = f" [{', '.join(marks(item))}]" if marks(item) else ""
            yield f"{indent}{branch}{item.ref.rpartition('/')[2]}{labels}", heading(item, 1000)


def _described(library: Library, level: Level) -> dict[str, object]:
    fields = "ref", "title", "tags", "author", "created", "updated", "archived", "maturity", "private", "problem"
    entries = [
        {name: getattr(entry, name) for name in fields}
        | {"summary": entry.gist, "importance": library.standing(entry).importance}
        for entry in level.entries
    ]
    levels = [_described(library, one) for one in level.levels]
    return msgspec.structs.asdict(level) | {"levels": levels, "entries": entries}


_HEADINGS: dict[Flagged, str] = {
    "contradiction": "Contradictions",
    "duplicate": "Possible duplicates",
    "stale": "Cited files that have changed",
    "broken": "Broken links",
    "problem": "Files to mend",
    "decayed": "Shared entries that look decayed",
}


def tidy(*, dry_run: Flag = False, archive_shared: Flag = False, json: Json = False) -> None:
    """Merge duplicates, flag what needs a person, and archive what has decayed. Nothing is deleted.

    Args:
        dry_run: Report, and change nothing.
        archive_shared: Archive and demote shared entries too, going by this machine's uses alone.
    """
    with closing(Library(find_store())) as library:
        report = tidying.tidy(library, dry_run=dry_run, archive_shared=archive_shared)
    if json:
        flags = [msgspec.structs.asdict(flag) | {"mend": flag.mend} for flag in report.flags]
        print_json(msgspec.structs.asdict(report) | {"flags": flags})
    else:
        print(printable("\n".join(_lines(report)).lstrip()))


def _lines(report: TidyReport) -> Iterator[str]:
    yield from (f"{action.kind:<9}{action.ref}: {action.detail}" for action in report.actions)
    for kind, flags in groupby(report.flags, lambda flag: flag.kind):
        yield f"\n{_HEADINGS[kind]}. {FIXES[kind]}"
        for flag in flags:
            yield f"  {flag.detail}" if kind == "contradiction" else f"  {', '.join(flag.refs)}: {flag.detail}"
    figures = f"{counted(len(report.actions), 'change')}, {counted(len(report.flags), 'flag')}"
    yield f"\nLooked at {counted(report.entries, 'entry', 'entries')}: {figures}."
    if report.actions:
        yield "`clew undo` takes the changes back." if report.batch else "This was a dry run; nothing was written."
