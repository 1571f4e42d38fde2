"""Deciding what to add to a window that the agent keeps and compacts itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from clew.formats.dialects.prompt import Prompt
from clew.ledger.voices import evidence_in, is_preamble, voice
from clew.recall.earlier import Earlier
from clew.recall.told import Saying, told
from clew.trace.history import History
from clew.trace.records import Cut, Note, Record, Reminder
from clew.trace.trace import Trace
from clew.window import telling
from clew.window.compiling import compile_ledger
from clew.window.layout import Layout
from clew.window.meter import UNTAUGHT
from clew.window.notes import NoteWriter
from clew.window.past import Past
from clew.window.policy import Policy
from clew.window.recalling import Recaller
from clew.window.reminding import carrying, cost, fitting
from clew.window.telling import Telling

WINDOW = 100_000  # tokens; no coding agent has fewer, so it is each kind of note's own limit that binds
START = ""  # in place of a step's ref, for a note that comes before any step, or after a compaction
_UNSENT = Prompt.of([{"role": "user", "content": ""}])  # these layouts only say what is in view


@dataclass(frozen=True)
class Additions:
    """One event's worth of deciding. It returns what should be recorded, and writes nothing to the trace."""

    trace: Trace
    past: Past
    earlier: Earlier
    policy: Policy
    archive: bool

    def brief(self) -> Note | None:
        text, cites = telling.standing(self._sayings, UNTAUGHT)
        return Note(self.trace.next_ref("note"), START, text, list(cites), "archive") if text else None

    def cut(self, room: float, recent: int) -> Cut:
        """The core and ledger of all but so many of the newest steps."""
        trace = self.trace
        self.past.catch_up(trace, final=not recent)
        layout = Layout(_UNSENT, History(), trace.path, 0, len(trace.path) - recent, "", {}, {})
        text, kept, left_out, missed = compile_ledger(layout, self._recaller, self.policy, UNTAUGHT, room)
        first = trace.path[-recent].ref if recent else trace.next_ref()
        before, after = round(sum(UNTAUGHT.count(step.full_text) for step in trace.path)), round(UNTAUGHT.count(text))
        ref, newest, policy = trace.next_ref("cut"), trace.path[-1].ref, type(self.policy).__name__
        return Cut(ref, newest, first, text, policy, round(room), kept, left_out, before, after, passed_over=missed)

    def note(self, reminders: Sequence[Reminder], room: float) -> list[Record]:
        """What joins the newest step: the reminders that fit, and last the note that carries them, if there is one."""
        trace = self.trace
        if trace.path[-1].role == "assistant":
            return []
        opening = trace.cut is None and not any(step.role == "assistant" for step in trace.path)
        layout = self._layout(len(trace.path), len(trace.path)) if opening else self._layout(0, self._first_in_view)
        reminders = fitting(reminders, UNTAUGHT, room)
        room -= cost(reminders, UNTAUGHT)
        writer = NoteWriter(self._recaller, UNTAUGHT, WINDOW, self.archive)
        note = writer.write(layout, room, cut=trace.cut is not None)
        for text, cites in self._tellings(note, opening):
            if text and UNTAUGHT.count(text) + (UNTAUGHT.count(note.text) if note else 0) < room:
                note = note or Note(trace.next_ref("note"), trace.path[-1].ref, "", [], "archive")
                note = replace(note, text=f"{note.text}\n{text}".lstrip(), cites=[*note.cites, *cites])
        note = carrying(note, reminders, trace, opening=False)
        return [*reminders, note] if note else []

    def _tellings(self, note: Note | None, opening: bool) -> list[Telling]:
        newest = self.trace.path[-1]
        if not self.archive or voice(newest) != "user" or is_preamble(newest.text):
            return []
        prompt, notes = evidence_in(newest), [*self.trace.notes.values(), *filter(None, [note])]
        bearing = telling.bearing(prompt, self._sayings, "\n".join([prompt, *(one.text for one in notes)]), UNTAUGHT)
        return [bearing, telling.handover(prompt, self.earlier, self.trace.lineage)] if opening else [bearing]

    def _layout(self, head: int, first: int) -> Layout:
        trace, ledger = self.trace, self.trace.cut.ledger if self.trace.cut else ""
        return Layout(_UNSENT, History(), trace.path, head, first, ledger, {}, trace.notes)

    @property
    def _first_in_view(self) -> int:
        path, cut = self.trace.path, self.trace.cut
        return next((i for i in reversed(range(len(path))) if path[i].ref == cut.first), 0) if cut else 0

    @cached_property
    def _sayings(self) -> Sequence[Saying]:
        return told(self.earlier, self.trace.lineage) if self.archive else []

    @property
    def _recaller(self) -> Recaller:
        return Recaller(self.trace, self.past, self.earlier, by_meaning_alone=False)
