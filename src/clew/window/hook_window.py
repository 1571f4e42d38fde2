"""Decide what to add to a window that the agent keeps and compacts itself."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from clew.formats.dialects.prompt import Prompt
from clew.ledger.english import any_of
from clew.ledger.rules import Firmness
from clew.ledger.speakers import block, evidence_in, is_preamble, voice
from clew.recall.earlier import Earlier, Saying, bearing_on, latest_session, told
from clew.recall.episodes import load_episode
from clew.store.history import History
from clew.store.records import Cut, Note, Record, Reminder
from clew.store.trace import Trace
from clew.times import local
from clew.window.layout import Layout
from clew.window.ledger_page import compile_ledger
from clew.window.meter import DEFAULT_METER, Meter
from clew.window.notes import NoteWriter, carrying, cost, fitting
from clew.window.policy import Policy
from clew.window.quotations import quotation, recounted
from clew.window.recalls import Recaller
from clew.window.run_state import RunState

STANDING_LIMIT, BEARING_LIMIT = 600, 250  # tokens: about a dozen sayings, and three or four
EPISODE_LINES = 8
OPENING_LENGTH = 200  # characters of a prompt in which it may ask to go on; further down, it describes the task
_TOLD = (
    "The user said this in other sessions on this project, newest first. Where two disagree, the newer holds. "
    "Some of it may have been meant for that session alone."
)
_LATEST = "This is a record of the latest other session on this project."
_GOES_ON = any_of(
    r"^(?:please |let's )?(?:continue|carry on|resume)|left off|where (?:were|was|did) (?:we|I)"
    r"|(?:last|previous|yesterday's) (?:session|work)|(?:we|you) (?:\w+ ){1,4}(?:yesterday|last time)"
)


class Telling(NamedTuple):
    text: str = ""
    cites: Sequence[str] = ()


def standing(sayings: Sequence[Saying], meter: Meter) -> Telling:
    """For the start of a session: the firmest that fit."""
    firm = [saying for saying in sayings if saying.firmness > Firmness.REMARK]
    return _fitted(sorted(firm, key=lambda saying: -saying.firmness), sayings, meter, STANDING_LIMIT)


def relevant_rules(prompt: str, sayings: Sequence[Saying], in_view: str, meter: Meter) -> Telling:
    unseen = (saying for saying in bearing_on(prompt, sayings) if saying.text not in in_view)
    return _fitted(unseen, sayings, meter, BEARING_LIMIT)


def handover(prompt: str, earlier: Earlier, own: Sequence[str]) -> Telling:
    """The latest session in brief, if a first prompt asks to go on with it."""
    latest = latest_session(earlier, own) if _GOES_ON.search(prompt[:OPENING_LENGTH]) else None
    if latest is None or not earlier.traces.exists(latest):
        return Telling()
    episode = load_episode(earlier.traces.store, latest)
    lines = list(recounted(episode, episode.lines()[:EPISODE_LINES]))
    text = block("note", "\n".join([_LATEST, *(line for _, line in lines)]))
    return Telling(text, [ref for ref, _ in lines]) if lines else Telling()


def _fitted(wanted: Iterable[Saying], order: Sequence[Saying], meter: Meter, limit: float) -> Telling:
    taken: set[Saying] = set()
    telling = Telling()
    for saying in wanted:
        taken.add(saying)
        more = _worded([one for one in order if one in taken])
        if meter.count(more.text) > limit:
            break
        telling = more
    return telling


def _worded(sayings: list[Saying]) -> Telling:
    quotations = [
        quotation(ref, (0, 0), "user", "\n".join(one.text for one in said), f", {local(max(time, 0)).date()}")
        for (ref, time), said in groupby(sayings, key=lambda saying: (saying.ref, saying.time))
    ]
    return Telling(block("note", "\n".join([_TOLD, *(one.text for one in quotations)])), [q.ref for q in quotations])


WINDOW = 100_000  # tokens; no coding agent has fewer, so it is each kind of note's own limit that binds
START = ""  # in place of a step's ref, for a note that comes before any step, or after a compaction
_UNSENT = Prompt.of([{"role": "user", "content": ""}])  # these layouts only say what is in view


@dataclass(frozen=True)
class HookWindow:
    """One event's worth of deciding. It returns what should be recorded, and writes nothing to the trace."""

    trace: Trace
    past: RunState
    earlier: Earlier
    policy: Policy
    archive: bool

    def brief(self) -> Note | None:
        text, cites = standing(self._sayings, DEFAULT_METER)
        return Note(self.trace.next_ref("note"), START, text, list(cites), "archive") if text else None

    def cut(self, room: float, recent: int) -> Cut:
        """The core and ledger of all but so many of the newest steps."""
        trace = self.trace
        self.past.catch_up(trace, final=not recent)
        layout = Layout(_UNSENT, History(), trace.path, 0, len(trace.path) - recent, "", {}, {})
        text, kept, left_out, missed = compile_ledger(layout, self._recaller, self.policy, DEFAULT_METER, room)
        first = trace.path[-recent].ref if recent else trace.next_ref()
        before, after = (
            round(sum(DEFAULT_METER.count(step.full_text) for step in trace.path)),
            round(DEFAULT_METER.count(text)),
        )
        ref, newest, policy = trace.next_ref("cut"), trace.path[-1].ref, type(self.policy).__name__
        return Cut(ref, newest, first, text, policy, round(room), kept, left_out, before, after, passed_over=missed)

    def note(self, reminders: Sequence[Reminder], room: float) -> list[Record]:
        """What joins the newest step: the reminders that fit, and last the note that carries them, if there is one."""
        trace = self.trace
        if trace.path[-1].role == "assistant":
            return []
        opening = trace.cut is None and not any(step.role == "assistant" for step in trace.path)
        layout = self._layout(len(trace.path), len(trace.path)) if opening else self._layout(0, self._first_in_view)
        reminders = fitting(reminders, DEFAULT_METER, room)
        room -= cost(reminders, DEFAULT_METER)
        writer = NoteWriter(self._recaller, DEFAULT_METER, WINDOW, self.archive)
        note = writer.write(layout, room, cut=trace.cut is not None)
        for text, cites in self._tellings(note, opening):
            if text and DEFAULT_METER.count(text) + (DEFAULT_METER.count(note.text) if note else 0) < room:
                note = note or Note(trace.next_ref("note"), trace.path[-1].ref, "", [], "archive")
                note = replace(note, text=f"{note.text}\n{text}".lstrip(), cites=[*note.cites, *cites])
        note = carrying(note, reminders, trace, opening=False)
        return [*reminders, note] if note else []

    def _tellings(self, note: Note | None, opening: bool) -> list[Telling]:
        newest = self.trace.path[-1]
        if not self.archive or voice(newest) != "user" or is_preamble(newest.text):
            return []
        prompt, notes = evidence_in(newest), [*self.trace.notes.values(), *filter(None, [note])]
        bearing = relevant_rules(
            prompt, self._sayings, "\n".join([prompt, *(one.text for one in notes)]), DEFAULT_METER
        )
        return [bearing, handover(prompt, self.earlier, self.trace.lineage)] if opening else [bearing]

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
