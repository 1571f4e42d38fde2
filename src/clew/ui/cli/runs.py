"""`clew runs`, `show`, `finish`, `import` and `export`."""

import glob
import re
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Literal, TypeGuard

import msgspec
from cyclopts import Parameter
from rich.progress import Progress

from clew.errors import ClewError
from clew.formats.recording import Recording, recording_of
from clew.formats.transcripts import anthropic, atif, lists
from clew.formats.transcripts.files import NoTranscript, files_under, may_be_transcript, read_recordings
from clew.ledger.episode import Episode, outcome
from clew.ledger.speakers import readable
from clew.library.library import Library
from clew.library.refs import is_markdown, names_entry
from clew.memory import Memory
from clew.recall.episodes import load_episode
from clew.store.files.runs import Log
from clew.store.overview import RunOverview, in_full, look_up, overview, overviews, records_of
from clew.store.records import NOBODY, OWNER, Cut, Item, Note, Record, Reminder
from clew.store.step import Media, Reasoning, Step
from clew.store.store import Store, find_store
from clew.store.trace import Trace
from clew.store.users import OWNERS, Scope, as_stored, scope_or, stored_name, user_of
from clew.ui.cli.arguments import Flag, Json, UserId
from clew.ui.cli.output import console, print_json, printable, progress_bars, table, to_the_minute
from clew.upkeep.import_notes import ImportedNote, checked_into, import_notes
from clew.upkeep.import_runs import add_recording
from clew.upkeep.note_files import NoteFile, find_notes, is_note
from clew.words import counted, encodable, lines, squeeze


def runs(*, user_id: UserId = None, json: Json = False) -> None:
    """List the runs in the store."""
    store = find_store()
    found = overviews(store, None if user_id is None else stored_name(user_id))
    if json:
        print_json(found)
    elif not found and user_id:
        print(printable(f"No runs of {user_id} in {store.home}."))
    elif not found:
        print(f"No runs in {store.home} yet. Record one with `clew serve`, `clew wrap` or `clew replay --keep`.")
    else:
        rows = [
            [
                run.id,
                str(run.steps),
                str(run.cuts),
                to_the_minute(run.updated),
                outcome(run.finished, run.success),
                _about(run),
            ]
            for run in found
        ]
        headers: tuple[str, ...] = ("Run", "Steps", "Cuts", "Last step", "State", "Task")
        if any(run.user not in (OWNER, NOBODY) for run in found) or len({run.user for run in found}) > 1:
            headers = "User", *headers
            rows = [[run.user or "(owner)", *row] for run, row in zip(found, rows, strict=True)]
        console().print(table(rows, *headers, right=("Steps", "Cuts"), wide=("Task",)))


def show(ref: str, /, *, json: Json = False) -> None:
    """Show a run, or open a ref.

    Args:
        ref: An entry's path, a run's id, or `RUN:7` or `RUN:7#L10-20` for a step, `RUN:cut1` for a ledger,
            `RUN:note1` for a note.
    """
    store = find_store()
    ref = in_full(store, ref)
    if paged := re.fullmatch(r"(.+:\d+)#L(\d+)(?:-L?(\d+))?", ref):
        rows = list(lines(readable(step))) if isinstance(step := look_up(store, paged[1]), Step) else []
        rows = rows[max(int(paged[2]) - 1, 0) : int(paged[3] or paged[2])]
        print_json(rows) if json else print(printable("\n".join(rows)))
    elif names_entry(ref) and ("/" in ref or is_markdown(ref)) and not store.trace_file(ref).exists():
        from clew.ui.cli.library import show_entry

        show_entry(store, ref, json)
    elif ":" not in ref or store.trace_file(ref).exists():
        _show_run(records_of(store, ref), load_episode(store, ref), json)
    elif json:
        print_json(look_up(store, ref))
    else:
        print(printable(_text_of(look_up(store, ref))))


def finish(run: str, /, *, success: Annotated[bool | None, Parameter(negative="--failure")] = None) -> None:
    """Record that a run has ended, and how.

    Args:
        run: The run's id.
        success: Whether it did what was asked, if you know.
    """
    from clew.memory import Memory

    store = find_store()
    records_of(store, run := in_full(store, run))
    with Memory() as memory:
        named = memory.run(id=run, user=as_stored(user_of(store, run) or OWNER))
        named.finish(success)
    print(f"{named.id}: {outcome(True, success)}")


def _show_run(records: list[Record], episode: Episode, json: bool) -> None:
    run = overview(records)
    if json:
        print_json({"run": run, "episode": episode, "records": records})
        return
    rows = [[record.ref, *_in_brief(record)] for record in records if _is_listed(record)]
    facts = [f"{run.steps} steps", run.model, run.parent and f"forked from {run.parent}"]
    print(printable(f"{episode.text}\n\n{', '.join(filter(None, facts))}"))
    console().print(table(rows, "Ref", "From", "Text", wide=("Text",)))


def _is_listed(record: Record) -> TypeGuard[Step | Note | Cut | Reminder]:
    """A note that only carries a reminder would list it twice."""
    return isinstance(record, Step | Cut | Reminder) or (isinstance(record, Note) and record.kind != "reminder")


def _in_brief(record: Step | Note | Cut | Reminder) -> tuple[str, str]:
    match record:
        case Step():
            return record.role, squeeze(record.full_text[:400])
        case Note():
            return "clew", f"brought back {', '.join(dict.fromkeys(record.cites))}"
        case Reminder():
            return "coach", squeeze(record.text)
        case Cut():
            return "clew", f"cut {record.tokens_before:,} tokens of history to {record.tokens_after:,}"


def _text_of(record: Step | Note | Cut | Reminder | Item) -> str:
    match record:
        case Step():
            heading = "  ".join(filter(None, [record.ref, record.role, record.name, record.time]))
            thoughts = [f"(reasoning) {part.text}" for part in record.parts if isinstance(part, Reasoning)]
            media = [f"({part.kind}; --json has its data)" for part in record.parts if isinstance(part, Media)]
            return "\n\n".join([heading, *thoughts, record.full_text, *media])
        case Note() | Reminder() | Item():
            return record.text
        case Cut():
            return record.ledger or f"The steps before {record.first} were dropped, with no ledger."


def _about(run: RunOverview) -> str:
    return f"(fork of {run.parent}) {run.task}" if run.parent else run.task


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
        self._outcomes: list[ImportedNote] = []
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
