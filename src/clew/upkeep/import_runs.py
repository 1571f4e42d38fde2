"""`clew import`, and its transcripts. A conversation is one run, whether it came by hook, proxy or import."""

import math
import re
from bisect import bisect, insort
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from weakref import WeakKeyDictionary

from msgspec import Struct, field
from msgspec.structs import replace

from clew.errors import ClewError
from clew.formats.messages import read_message
from clew.formats.recording import Recording
from clew.formats.transcripts.files import (
    NoTranscript,
    files_under,
    id_beside,
    is_among,
    may_be_transcript,
    read_recordings,
    under_stored_id,
)
from clew.formats.transcripts.gemini import without_hooks
from clew.ledger.speakers import evidence_in, is_from_user
from clew.library.library import Library
from clew.store.records import Rewrite
from clew.store.refs import is_session
from clew.store.step import PROMPT_ROLES, Call, Step, ToolResult
from clew.store.trace import Trace, now
from clew.store.traces import Traces, finish_named
from clew.store.users import Scope, user_of
from clew.times import timestamp
from clew.upkeep.import_notes import ImportedNote, checked_into, import_notes
from clew.upkeep.note_files import NoteFile, find_notes, is_note
from clew.words import encodable, squeeze

LOOK_AHEAD = 400  # steps, among which a message of the transcript is looked for
AddRun = Callable[..., str]  # `Memory.add_run`, the one way in which a finished run is recorded
_UNHOOKED = re.compile(r"\s*(<[a-z]+[-_ >]|\[Request inter)")


def add_recording(traces: Traces, add_run: AddRun, recording: Recording, scope: Scope) -> str:
    """Write what is new in a recording, and return the id of the run that holds it."""
    recording = under_stored_id(recording, traces.store.runs.exists)
    if user_of(traces.store, recording.id) not in (None, scope.user):  # so it goes beside that run, or joins it
        recording = recording._replace(id=traces.caller(recording.id, None, None, scope.user).id)
    with (trace := Trace(traces.store, recording.id)).reading():
        is_live = _was_recorded_live(trace, recording)
        id = recording.id if is_live else id_beside(recording, trace.order)
    if is_live:
        _complete(traces.get(id), recording)
    elif id != recording.id or not is_among(recording, trace.order):
        return add_run(recording.messages, id=id, user=scope, model=recording.model, success=recording.success)
    caller = traces.caller(id, None, None, scope.user)
    finish_named(traces, caller.id, caller, recording.success)
    return id


def _was_recorded_live(trace: Trace, recording: Recording) -> bool:
    """Return whether a session's run came by hooks or the proxy, or from an import that still kept the hooks' words."""
    if any(step.hooked for step in trace.order):
        return True
    if not (trace.path and is_session(recording.id)) or id_beside(recording, trace.order) != recording.id:
        return False
    if trace.path[0].role not in PROMPT_ROLES:
        return any(step.role != "assistant" and without_hooks(step.text) != step.text for step in trace.order)
    return bool(trace.usage) or trace.path[0].key != read_message(recording.messages[0]).step.key


def _complete(trace: Trace, recording: Recording) -> None:
    """Add what only the transcript has, each in its place: calls that raised no hook, and turns without hooks."""
    steps = [read_message(message).step for message in recording.messages]
    with trace.writing():
        end, missing = len(trace.path), list(_Match(trace).missing(steps))
        # The proxy saw all that the model did; and what was forgotten can no longer be recognised.
        if trace.forgotten or not trace.path or trace.path[0].role in PROMPT_ROLES:
            missing = [(end, step) for _, step in missing if timestamp(step.time) > timestamp(trace.order[-1].time) + 1]
        new = trace.numbered((step for _, step in missing), now())
        history: list[tuple[int, int] | str] = []
        done = 0
        for (place, _), step in zip(missing, new, strict=True):
            history += [(done, place), step.ref] if place > done else [step.ref]
            done = place
        is_in_order = all(place == end for place, _ in missing)
        trace.append(*new, *([] if is_in_order else [Rewrite([*history, (done, end)])]))


class _Match:
    """Goes through a transcript and a run side by side."""

    def __init__(self, trace: Trace) -> None:
        self._path, self._at, self._after = trace.path, 0, 0  # where to look next, and where to put what is missing
        self._words = [_words(step) for step in trace.path]
        places = {step.ref: place for place, step in enumerate(trace.path)}
        self._dropped = "\n".join(_words(step) for step in trace.order if step.ref not in places)
        self._by_id = {call.id: places.get(step.ref, 0) for step in trace.order for call in step.calls}
        self._answered = {id for step in trace.order for id in _answers(step)}
        # Calls under ids that the transcript lacks: Gemini CLI tells its hooks none, and Codex makes calls in scripts.
        self._by_content: defaultdict[str, deque[int]] = defaultdict(deque)
        self._by_time: list[tuple[float, int]] = []
        self._ends: dict[str, float] = {}

    def missing(self, steps: Sequence[Step]) -> Iterator[tuple[int, Step]]:
        """Yield the steps that the run lacks, each with the place in its path before which it goes."""
        ids = {call.id for step in steps for call in step.calls}
        for place, step in enumerate(self._path):
            for call in step.calls:
                if call.id not in ids and step.hooked:
                    self._by_content[_content(call)].append(place)
                    insort(self._by_time, (timestamp(step.time), place))
        self._ends = {id: timestamp(step.time) for step in steps for id in _answers(step)}
        is_gap = True
        for step in steps:
            new = self._new_in(step)
            # Between steps that hooks reported, a reply that they did not is the agent's summary for itself.
            if new and (is_gap or new.calls or new.role != "assistant" or self._after == len(self._path)):
                yield self._after, new
            if step.role not in PROMPT_ROLES:
                is_gap = new is not None

    def _new_in(self, step: Step) -> Step | None:
        if step.role == "tool":
            return None if self._answered.issuperset(_answers(step)) else step
        if step.calls:
            unknown = [call for call in step.calls if not self._has_call(call, timestamp(step.time))]
            if len(unknown) == len(step.calls):
                return step
            return replace(step, parts=tuple(unknown)) if unknown else None
        is_said = step.role == "assistant" or _was_typed(step)
        return step if is_said and _words(step).strip() and not self._has_words(step) else None

    def _has_call(self, call: Call, began: float) -> bool:
        place = self._by_id.get(call.id)
        if place is None and (place := self._under_another_id(call, began)) is not None:
            self._answered.add(call.id)
        if place is not None:
            self._at = max(self._at, place)
            self._pass(place)
        return place is not None

    def _under_another_id(self, call: Call, began: float) -> int | None:
        """Return the place of the same call, or else of the last that a hook reported while this one ran."""
        if alike := self._by_content[_content(call)]:
            return alike.popleft()
        last = bisect(self._by_time, (self._ends.get(call.id, math.inf), len(self._path))) - 1
        return self._by_time[last][1] if last >= 0 and self._by_time[last][0] >= began else None

    def _has_words(self, step: Step) -> bool:
        words = _words(step)
        for place in islice(range(self._at, len(self._path)), LOOK_AHEAD):
            stored = self._words[place]
            # Agents add attachments to a prompt, and Gemini CLI gives all of a turn's replies as one.
            is_part = words in stored or (step.role == "user" and stored.strip() and words.startswith(stored))
            if self._path[place].role == step.role and is_part:
                self._at = place + 1 if step.role == "user" else self._at
                self._pass(place)
                return True
        return words in self._dropped

    def _pass(self, place: int) -> None:
        self._after = max(self._after, place + 1)
        while self._after < len(self._path) and self._path[self._after].role == "tool":
            self._after += 1


def _was_typed(step: Step) -> bool:
    """Return whether a prompt raises a hook, which an agent's notices and a slash command's tags do not."""
    return is_from_user(step) and not _UNHOOKED.match(evidence_in(step))


def _words(step: Step) -> str:
    """Return a step's words with a space at each end, so that it is found in a text by whole words."""
    return "" if step.role == "tool" else f" {squeeze(without_hooks(evidence_in(step)))} "


def _answers(step: Step) -> list[str]:
    return [part.call_id for part in step.parts if isinstance(part, ToolResult)]


def _content(call: Call) -> str:
    return repr((call.name, sorted(call.values())))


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
