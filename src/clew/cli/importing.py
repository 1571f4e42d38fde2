"""`clew import` and `clew export`."""

import glob
import sys
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from cyclopts import Parameter
from rich.progress import Progress

from clew.cli.importing_notes import NotesImport
from clew.cli.options import Flag, Json, UserId
from clew.cli.output import print_json, printable, progress_bars
from clew.curation.importing.finding import is_note
from clew.curation.importing.placing import checked_into
from clew.errors import ClewError
from clew.formats import anthropic, atif, lists
from clew.formats.files import NoTranscript, files_under, may_be_transcript, read_recordings
from clew.formats.recording import Recording
from clew.formats.stored import recording_of
from clew.importing.recordings import add_recording
from clew.memory import Memory
from clew.trace.browsing import in_full, records_of
from clew.trace.log import Log
from clew.trace.step import Step
from clew.trace.store import Store, find_store
from clew.trace.trace import Trace
from clew.trace.users import OWNERS, Scope, scope_or
from clew.words import counted, encodable

_WRITERS = {"atif": atif.write, "openai": lists.write, "anthropic": anthropic.write}


class _Report(msgspec.Struct):
    files: int = 0
    skipped: int = 0  # files in folders that are no transcript
    failed: int = 0  # named files, and runs, that could not be imported
    new_steps: int = 0
    runs: dict[str, int] = {}  # new steps, by run
    problems: list[str] = []


def import_(
    path: Path,
    /,
    *more: Path,
    into: str | None = None,
    private: Flag = False,
    user_id: UserId = None,
    json: Json = False,
) -> int:
    """Bring agents' transcripts and Markdown notes into the store. Importing again adds only what is new.

    Args:
        path: A file, or a folder to search. Transcripts are from Claude Code, Codex, Gemini CLI, ATIF,
            mini-swe-agent, tau2 or OpenTelemetry GenAI, or of OpenAI or Anthropic messages, in JSON or JSON Lines,
            gzipped or not. Notes are a ByteRover tree, an Obsidian vault or any Markdown.
        more: Further files and folders.
        into: The DOMAIN or DOMAIN/TOPIC to put new notes under.
        private: Keep notes out of git, in the store's `local` folder.
    """
    checked_into(into)
    scope = scope_or(user_id, OWNERS)
    paths, store = [found for one in (path, *more) for found in _matching(one)], find_store()
    named = [one for one in paths if one.is_dir() or not is_note(one)]
    files = dict.fromkeys(file for one in named for file in (files_under(one) if one.is_dir() else [one]))
    progress = progress_bars()
    notes = NotesImport(store, into, scope, private=private or user_id is not None)
    with Memory() as memory, progress:
        job = _Import(memory, store, progress, len(files), scope)
        for file in files:
            job.add_file(file, named=file in paths)
        notes.run(paths, job.transcripts, progress)
        if job.report.runs:
            progress.add_task("Indexing", total=None)
            memory.sync(vectors=False)
    for problem in notes.problems:
        job.complain(problem)
    report, taken = job.report, {note.file for note in notes.notes}
    report.failed += len(notes.problems)
    report.skipped -= sum(is_note(file) and not file.is_symlink() and file.resolve() in taken for file in files)
    if json:
        runs = [{"id": id, "new_steps": steps} for id, steps in report.runs.items()]
        print_json(msgspec.structs.asdict(report) | {"runs": runs, "notes": notes.report()})
    else:
        for line in (_summary(report) if report.runs else []) + notes.summary():
            print(printable(line))
    if not (report.runs or report.failed or notes.notes):
        places = ", ".join(map(str, paths))
        raise ClewError(f"no transcripts in {places}, and no notes; `clew import --help` lists the formats")
    return int(report.failed > 0)


def export(
    run: str,
    /,
    *,
    format: Literal["atif", "openai", "anthropic"] = "atif",
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
) -> None:
    """Write a run as ATIF or as a list of messages.

    Args:
        run: The run's id.
        format: ATIF 1.8, or an object with OpenAI's or Anthropic's `messages`.
        output: The file to write, in place of standard output.
    """
    store = find_store()
    records_of(store, run := in_full(store, run))
    recording = recording_of(Trace(store, run))
    if not recording.messages:
        raise ClewError(f"run {run} has no steps that can be read")
    data = msgspec.json.format(msgspec.json.encode(_WRITERS[format](recording))) + b"\n"
    if output is None:
        sys.stdout.buffer.write(data)
    else:
        output.write_bytes(data)
        print(f"Wrote {counted(len(recording.messages), 'step')} to {output}.")


def _matching(path: Path) -> list[Path]:
    """Windows's shells leave `~` and `*` to the program."""
    if sys.platform != "win32" or path.exists():
        return [path]
    return sorted(map(Path, glob.glob(str(path.expanduser())))) or [path]  # noqa: PTH207 - Path.glob takes no whole path


class _Import:
    def __init__(self, memory: Memory, store: Store, progress: Progress, files: int, scope: Scope) -> None:
        self._scope = scope
        self.report = _Report()
        self.transcripts: list[Path] = []
        self._memory, self._store, self._progress = memory, store, progress
        self._bar = progress.add_task("Importing", total=files)
        # How far each trace went at the start: a recording may join any of them, as a fork does.
        self._counted = {file.name: file.stat().st_size for file in store.trace_files() if file.is_file()}

    def add_file(self, file: Path, *, named: bool) -> None:
        try:
            if not named and not may_be_transcript(file):
                raise NoTranscript
            for recording in read_recordings(file, self.complain):
                self._add_run(file, recording)
            self.report.files += 1
            self.transcripts.append(file)
        except ClewError as error:
            if named or not isinstance(error, NoTranscript):
                self.complain(str(error))
            self.report.failed += named
            self.report.skipped += not named
        self._progress.advance(self._bar)

    def _add_run(self, file: Path, recording: Recording) -> None:
        try:
            id = add_recording(self._memory, self._store, recording, self._scope)
        except ClewError as error:
            self.complain(f"{file}, run {recording.id}: {error}")
            self.report.failed += 1
            return
        trace_file = self._store.trace_file(id)
        log = Log(trace_file, self._counted.get(trace_file.name, 0))
        new = sum(isinstance(record, Step) for record in log.read())
        self._counted[trace_file.name] = log.offset
        self.report.runs[id] = self.report.runs.get(id, 0) + new
        self.report.new_steps += new
        self._progress.update(self._bar, description=f"Importing: {counted(self.report.new_steps, 'new step')}")

    def complain(self, problem: str) -> None:
        problem = encodable(problem)  # a file's name may be any bytes
        self.report.problems.append(problem)
        print(f"clew: {printable(problem)}", file=sys.stderr)


def _summary(report: _Report) -> list[str]:
    news = counted(report.new_steps, "new step") if report.new_steps else "nothing new"
    lines = [f"Read {counted(len(report.runs), 'run')} from {counted(report.files, 'file')}: {news}."]
    if report.skipped:
        lines.append(f"Skipped {counted(report.skipped, 'file')} with no transcript.")
    if report.new_steps:
        lines.append("`clew recall` finds them by words now; `clew sync` adds search by meaning.")
    return lines
