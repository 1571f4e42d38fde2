"""Decide what to add to a window that the agent keeps and compacts itself."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from clew.ledger.rules import Firmness
from clew.ledger.speakers import block, evidence_in, is_preamble, voice
from clew.recall.earlier import Saying, bearing_on
from clew.store.records import Note, Record, ReminderRecord, Rewrite
from clew.store.step import PROMPT_ROLES, Step
from clew.times import local, timestamp
from clew.window.cut import compile_cut
from clew.window.layout import InView
from clew.window.meter import DEFAULT_METER
from clew.window.notes import NoteWriter, fit_reminders, with_reminders
from clew.window.pickup import with_earlier_session
from clew.window.quotations import quotation
from clew.window.run_state import Sources

WINDOW = 100_000  # tokens; no coding agent has fewer, so it is each kind of note's own limit that binds
ROOM = 2200  # tokens for all that one event adds: under Codex's cap of 2,500, and Claude Code's of 10,000 characters
DOSED_WINDOW = 1750  # tokens, of which lessons get their share: 700, which leaves a ledger its room
BESIDE_LEDGER = 300  # tokens that are left for reminders, where a ledger comes with a step
REPORTED_AGAIN = 200  # latest steps, among which a call may be known already
START = ""  # in place of a step's ref, for a note that comes before any step, or after a compaction
STANDING_LIMIT, BEARING_LIMIT = 600, 250  # tokens: about a dozen sayings, and three or four
_TOLD = (
    "The user said this in other sessions on this project, newest first. Where two disagree, the newer holds. "
    "Some of it may have been meant for that session alone."
)


class _Block(NamedTuple):
    text: str = ""
    cites: Sequence[str] = ()


def is_proxied(steps: Sequence[Step]) -> bool:
    """Return whether the proxy carries a run, and so records and adds all there is. Only it sees a system prompt."""
    return bool(steps) and steps[0].role in PROMPT_ROLES


def latest_calls(steps: Sequence[Step]) -> set[str]:
    return {call.id for step in steps[-REPORTED_AGAIN:] if step.role == "assistant" for call in step.calls}


@dataclass(frozen=True)
class HookWindow:
    """The decisions for one event. Each method returns the records that `Run` is to write before it calls the next."""

    sources: Sources

    def take_over(self, reported: Sequence[Step]) -> list[Rewrite]:
        """Drop the system prompt of a run that was imported or whose proxy has ended. A new proxy puts it back."""
        trace = self.sources.trace
        if not (is_proxied(trace.path) and trace.finish and reported[0].role == "user"):
            return []
        first = next((i for i, step in enumerate(trace.path) if step.role not in PROMPT_ROLES), len(trace.path))
        return [Rewrite([(first, len(trace.path))])]

    def is_new(self, reported: Sequence[Step]) -> bool:
        """Return whether the run lacks these steps. A hook may be installed twice, or try again after a crash."""
        steps = self.sources.trace.path
        if ids := {call.id for call in reported[0].calls}:
            return not ids <= latest_calls(steps)
        return not steps or steps[-1].key != reported[-1].key

    def is_cut_due(self, compacted_at: str) -> bool:
        trace = self.sources.trace
        last = trace.steps.get(trace.cut.step) if trace.cut else None
        return bool(compacted_at) and (last is None or timestamp(last.time) < timestamp(compacted_at))

    def brief(self) -> list[Note]:
        """Return the note that a session starts with, if any: the firmest of the user's rules and facts that fit."""
        firm = [saying for saying in self._sayings if saying.firmness > Firmness.REMARK]
        text, cites = self._quote_sayings(sorted(firm, key=lambda saying: -saying.firmness), STANDING_LIMIT)
        return [Note(self.sources.trace.next_ref("note"), START, text, list(cites), "archive")] if text else []

    def cut(self, recent: int, summary: str) -> list[Record]:
        """Return a cut of all but so many of the newest steps, and the brief again; nothing if the last one holds."""
        trace, count = self.sources.trace, DEFAULT_METER.count
        if trace.cut and trace.cut.first == trace.next_ref():
            return []
        brief = self.brief()
        room = ROOM - count(self._dose) - sum(count(note.text) for note in brief) - (BESIDE_LEDGER if recent else 0)
        self.sources.state.catch_up(trace, final=not recent)
        view = InView(trace.path, 0, len(trace.path) - recent)
        cut = compile_cut(self.sources, view, DEFAULT_METER, room, summary)
        before, after = round(sum(count(step.full_text) for step in trace.path)), round(count(cut.ledger))
        return [replace(cut, room=round(room), tokens_before=before, tokens_after=after), *brief]

    def after_cut(self) -> str:
        """Return what stands in for the history since the agent compacted it: the dose, the brief and the ledger."""
        trace = self.sources.trace
        brief = trace.notes[START].text if START in trace.notes else ""
        return "\n".join(filter(None, [self._dose, brief, trace.cut.ledger if trace.cut else ""]))

    def note(self, reminders: Sequence[ReminderRecord], added: str) -> tuple[str, list[Record]]:
        """Return the text and the records of what joins the newest step, beside what this event has `added` so far."""
        trace, count = self.sources.trace, DEFAULT_METER.count
        steps, cut = trace.path, trace.cut
        if steps[-1].role == "assistant":
            return "", []
        opening = cut is None and not any(step.role == "assistant" for step in steps)
        head = len(steps) if opening else 0
        first = next((i for i in reversed(range(len(steps))) if steps[i].ref == cut.first), 0) if cut else head
        view = InView(steps, head, first, cut.ledger if cut else "", notes=trace.notes)
        reminders, spent = fit_reminders(reminders, DEFAULT_METER, ROOM - count(added))
        room = ROOM - count(added) - spent
        note = NoteWriter(self.sources, view, DEFAULT_METER, WINDOW).write(room, cut=cut is not None)
        note = with_earlier_session(note, self.sources, DEFAULT_METER, room - 1, WINDOW)
        text, cites = self._from_other_sessions(note)
        if text and count(text) + (count(note.text) if note else 0) < room:
            note = note or Note(trace.next_ref("note"), steps[-1].ref, "", [], "archive")
            note = replace(note, text=f"{note.text}\n{text}".lstrip(), cites=[*note.cites, *cites])
        note = with_reminders(note, reminders, trace, opening=False)
        return (note.text, [*reminders, note]) if note else ("", [])

    def _from_other_sessions(self, note: Note | None) -> _Block:
        """Return the user's sayings that bear on a prompt."""
        trace, newest = self.sources.trace, self.sources.trace.path[-1]
        if not self.sources.archive or voice(newest) != "user" or is_preamble(newest.text):
            return _Block()
        prompt = evidence_in(newest)
        shown = "\n".join([prompt, *(one.text for one in [*trace.notes.values(), note] if one)])
        unseen = (saying for saying in bearing_on(prompt, self._sayings) if saying.text not in shown)
        return self._quote_sayings(unseen, BEARING_LIMIT)

    def _quote_sayings(self, wanted: Iterable[Saying], limit: float) -> _Block:
        """Quote as many of the first as fit in `limit` tokens, newest first."""
        taken: set[Saying] = set()
        fitting = _Block()
        for saying in wanted:
            taken.add(saying)
            messages = groupby(filter(taken.__contains__, self._sayings), key=lambda one: (one.ref, one.time))
            quoted = [
                quotation(ref, (0, 0), "user", "\n".join(one.text for one in said), f", {local(max(time, 0)).date()}")
                for (ref, time), said in messages
            ]
            if DEFAULT_METER.count(text := block("note", "\n".join([_TOLD, *(one.text for one in quoted)]))) > limit:
                break
            fitting = _Block(text, [one.ref for one in quoted])
        return fitting

    @cached_property
    def _sayings(self) -> Sequence[Saying]:
        return self.sources.earlier.told(self.sources.trace.lineage) if self.sources.archive else []

    @property
    def _dose(self) -> str:
        return next((note.text for note in self.sources.trace.doses.values()), "")
