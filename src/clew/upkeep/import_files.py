"""`clew import`: bringing the transcripts and the Markdown notes at some paths into the store."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

from msgspec import Struct, field

from clew.errors import ClewError
from clew.formats.recording import Recording
from clew.formats.transcripts.files import NoTranscript, files_under, may_be_transcript, read_recordings
from clew.library.library import Library
from clew.store.trace import Trace
from clew.store.traces import Traces
from clew.upkeep.import_notes import ImportedNote, checked_into, import_notes
from clew.upkeep.import_runs import AddRun, add_recording
from clew.upkeep.note_files import NoteFile, find_notes, is_note
from clew.words import encodable


class ImportedRun(Struct):
    id: str
    new_steps: int = 0


class NotesReport(Struct):
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    conflicts: int = 0
    skipped: dict[str, int] = {}  # by reason
    batch: str | None = None
    entries: list[ImportedNote] = []


class ImportReport(Struct):
    files: int = 0
    skipped: int = 0  # files in folders that are no transcript
    failed: int = 0  # named files, runs and notes that could not be imported
    new_steps: int = 0
    runs: list[ImportedRun] = []
    problems: list[str] = []
    notes: NotesReport = field(default_factory=NotesReport)


class Importer:
    """One import, for the user whom `library` is scoped to. `progress` gets a stage, the work done and the total."""

    def __init__(
        self, traces: Traces, library: Library, add_run: AddRun, progress: Callable[[str, int, int], object]
    ) -> None:
        self._traces, self._library, self._add_run, self._progress = traces, library, add_run, progress
        self._report = ImportReport()
        self._runs: dict[str, ImportedRun] = {}
        self._counted: WeakKeyDictionary[Trace, int] = WeakKeyDictionary()

    def run(self, paths: Sequence[Path], into: str | None = None, *, private: bool = False) -> ImportReport:
        report, folders = self._report, checked_into(into)
        named = [path for path in paths if path.is_dir() or not is_note(path)]
        files = dict.fromkeys(file for path in named for file in (files_under(path) if path.is_dir() else [path]))
        transcripts = []
        for done, file in enumerate(files):
            self._progress("Importing", done, len(files))
            if self._add_transcript(file, is_named=file in paths):
                transcripts.append(file)
        report.files, report.runs = len(transcripts), list(self._runs.values())
        report.new_steps = sum(run.new_steps for run in report.runs)
        taken = {note.file for note in self._add_notes(paths, transcripts, folders, private=private)}
        report.skipped -= sum(is_note(file) and not file.is_symlink() and file.resolve() in taken for file in files)
        return report

    def _add_transcript(self, file: Path, *, is_named: bool) -> bool:
        try:
            if not is_named and not may_be_transcript(file):
                raise NoTranscript
            for recording in read_recordings(file, self._complain):
                self._add_recording(file, recording)
        except ClewError as error:
            if is_named or not isinstance(error, NoTranscript):
                self._complain(str(error), failed=is_named)
            self._report.skipped += not is_named
            return False
        return True

    def _add_recording(self, file: Path, recording: Recording) -> None:
        try:
            trace = self._traces.get(add_recording(self._traces, self._add_run, recording, self._library.scope))
        except ClewError as error:
            self._complain(f"{file}, run {recording.id}: {error}", failed=True)
            return
        run = self._runs.setdefault(trace.id, ImportedRun(trace.id))
        run.new_steps += trace.steps_written - self._counted.get(trace, 0)
        self._counted[trace] = trace.steps_written

    def _add_notes(
        self, paths: Sequence[Path], transcripts: Sequence[Path], into: list[str], *, private: bool
    ) -> list[NoteFile]:
        notes: list[NoteFile] = []
        skipped: Counter[str] = Counter()
        for path in (path for path in dict.fromkeys(paths) if path.is_dir() or is_note(path)):
            beside = any(file.is_relative_to(path) for file in transcripts)
            try:
                notes += find_notes(path, self._library.store, skipped, private=private, has_transcripts=beside)
            except ClewError as error:
                if not beside:
                    self._complain(str(error), failed=True)
        entries, batch = import_notes(self._library, notes, into, self._progress) if notes else ([], None)
        for entry in (entry for entry in entries if entry.status == "failed"):
            self._complain(f"{entry.source}: {entry.detail}", failed=True)
        counts = Counter(entry.status for entry in entries)
        figures = counts["added"], counts["updated"], counts["unchanged"], counts["skipped"]
        self._report.notes = NotesReport(*figures, dict(skipped), batch, entries)
        return notes

    def _complain(self, problem: str, *, failed: bool = False) -> None:
        self._report.problems.append(encodable(problem))  # a file's name may be any bytes
        self._report.failed += failed
