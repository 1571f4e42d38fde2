"""The Markdown half of `clew import`."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec
from rich.progress import Progress

from clew.curation.importing.finding import NoteFile, find_notes, is_note
from clew.curation.importing.notes import Outcome, import_notes
from clew.errors import ClewError
from clew.library.library import Library
from clew.trace.store import Store
from clew.trace.users import Scope
from clew.words import counted

LISTED = 10  # folders and renamed notes in a summary; `--json` has them all
_SKIPPED = {
    "derived": ("file", "that ByteRover derives from its entries"),
    "folders": ("folder", "of tools or of the store, such as .git and .obsidian"),
    "links": ("link", "on disk"),
    "unreadable": ("folder", "that cannot be read"),
    "beside_transcripts": ("Markdown file", "found beside transcripts; name the ones you want, or add --private"),
}


class NotesReport(msgspec.Struct):
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    conflicts: int = 0
    skipped: dict[str, int] = {}  # by reason
    batch: str | None = None
    entries: list[dict[str, object]] = []


class NotesImport:
    def __init__(self, store: Store, into: str | None, scope: Scope, *, private: bool) -> None:
        self.problems: list[str] = []
        self.notes: list[NoteFile] = []
        self._store, self._into, self._scope, self._private = store, into, scope, private
        self._skipped: Counter[str] = Counter()
        self._outcomes: list[Outcome] = []
        self._batch: str | None = None

    def run(self, paths: Sequence[Path], transcripts: Collection[Path], progress: Progress) -> None:
        for path in dict.fromkeys(paths):
            has_transcripts = any(file.is_relative_to(path) for file in transcripts)
            if path.is_dir() or is_note(path):
                try:
                    found = find_notes(path, self._store, private=self._private, has_transcripts=has_transcripts)
                except ClewError as error:
                    self.problems += [] if has_transcripts else [str(error)]
                    continue
                self.notes += found.notes
                self._skipped += found.skipped
        if self.notes:
            library, bar = Library(self._store), progress.add_task("Importing notes", total=2 * len(self.notes))
            try:
                self._outcomes, self._batch = import_notes(
                    library.within(self._scope), self.notes, self._into, lambda: progress.advance(bar)
                )
            finally:
                library.close()
        self.problems += [f"{one.source}: {one.detail}" for one in self._outcomes if one.status == "failed"]

    def report(self) -> NotesReport:
        counts = Counter(one.status for one in self._outcomes)
        entries = [one._asdict() for one in self._outcomes]
        figures = counts["added"], counts["updated"], counts["unchanged"], counts["skipped"]
        return NotesReport(*figures, dict(self._skipped), self._batch, entries)

    def summary(self) -> list[str]:
        report, read = self.report(), [one for one in self._outcomes if one.status != "failed"]
        if not read:
            return _skipped({reason: n for reason, n in self._skipped.items() if reason == "beside_transcripts"})
        figures = {"added": report.added, "updated": report.updated, "unchanged": report.unchanged}
        news = ", ".join(f"{number:,} {what}" for what, number in figures.items() if number)
        lines = [f"Read {counted(len(read), 'note')}: {news if report.batch else 'nothing was written'}."]
        written = [one for one in read if one.status in ("added", "updated")]
        domains = Counter((one.private, one.ref.partition("/")[0]) for one in written)
        where = {False: "library/{}, which is shared through git", True: "local/{}, which is private"}
        lines += _some([f"  {n:,} in {where[private].format(name)}" for (private, name), n in sorted(domains.items())])
        lines += _some([f"{one.source} is {one.ref}, since {one.detail}." for one in written if one.detail])
        lines += [
            f"{one.source} has changed, but {one.detail}, so {one.ref} was left as it is."
            for one in read
            if one.status == "skipped"
        ]
        if not self._private and any(one.private and one.status == "added" for one in written):
            lines.append("Chat logs, an agent's own notes and notes among transcripts stay private until shared.")
        lines += _skipped(report.skipped)
        return lines + ["`clew tree` shows the library; `clew undo` takes the notes back."] * bool(report.batch)


def _skipped(counts: dict[str, int]) -> list[str]:
    return [f"Skipped {counted(counts[key], thing)} {why}." for key, (thing, why) in _SKIPPED.items() if key in counts]


def _some(lines: list[str]) -> list[str]:
    return lines[:LISTED] + [f"  and {len(lines) - LISTED:,} more; `--json` lists them"] * (len(lines) > LISTED)
