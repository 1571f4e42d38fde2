"""`clew tidy`."""

from collections.abc import Iterator
from contextlib import closing
from itertools import groupby

import msgspec

from clew.cli.options import Flag, Json
from clew.cli.output import print_json, printable
from clew.curation.tidying import tidy as tidying
from clew.curation.tidying.report import MENDS, Flagged, Report
from clew.library.library import Library
from clew.trace.store import find_store
from clew.words import counted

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


def _lines(report: Report) -> Iterator[str]:
    yield from (f"{action.kind:<9}{action.ref}: {action.detail}" for action in report.actions)
    for kind, flags in groupby(report.flags, lambda flag: flag.kind):
        yield f"\n{_HEADINGS[kind]}. {MENDS[kind]}"
        for flag in flags:
            yield f"  {flag.detail}" if kind == "contradiction" else f"  {', '.join(flag.refs)}: {flag.detail}"
    figures = f"{counted(len(report.actions), 'change')}, {counted(len(report.flags), 'flag')}"
    yield f"\nLooked at {counted(report.entries, 'entry', 'entries')}: {figures}."
    if report.actions:
        yield "`clew undo` takes the changes back." if report.batch else "This was a dry run; nothing was written."
