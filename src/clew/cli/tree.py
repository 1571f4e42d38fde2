"""`clew tree`, and an entry in `clew show`."""

from collections.abc import Iterator
from contextlib import closing
from typing import Annotated

import msgspec

from clew.cli.options import Json, Positive, UserId
from clew.cli.output import console, print_json, printable
from clew.library.browsing import Level, browse, heading, marks, open_entry, particulars
from clew.library.entry import Entry
from clew.library.library import Library
from clew.trace.store import Store, find_store
from clew.trace.users import EVERYTHING, scope_or
from clew.words import clip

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
