"""Decide what to send: the history as it is, the last request with more at its end, or a cut."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from clew.errors import WindowTooSmall
from clew.formats.dialects.prompt import Prompt
from clew.formats.messages import as_given
from clew.library.harness import harness_of, name_of
from clew.recall.earlier import Earlier
from clew.store.history import History
from clew.store.records import Cut, Note, Record, Reminder, Short, total
from clew.store.step import PROMPT_ROLES
from clew.store.trace import Trace
from clew.window.layout import Layout
from clew.window.ledger_page import compile_ledger
from clew.window.meter import Meter
from clew.window.notes import REMINDER_SHARE, NoteWriter, carrying, cost, fitting
from clew.window.policy import Policy, remembers
from clew.window.recalls import Recaller
from clew.window.run_state import RunState
from clew.window.short_forms import fair_shares, shorten
from clew.words import terms

LEDGER_LIMIT = 12_000  # tokens; in a large window, more recent steps serve better than a longer list
OVERSIZED = 0.3  # of the whole room: a step that is larger may be shortened
REGROWTH = 1.5  # times the room that a cut was made for, at which it is worth making again
BRIDGE_TOKENS = 50  # for the messages around the ledger
STUB_TOKENS = 40  # the least of a shortened step: its ref and little else
UNANSWERED = 3  # messages in a row that still count as one exchange with the reply before them
Decision = tuple[Layout, list[Record]]


@dataclass(frozen=True)
class Window:
    """One request's worth of deciding. It returns what should be recorded, and writes nothing to the trace."""

    prompt: Prompt
    history: History
    trace: Trace
    past: RunState
    earlier: Earlier
    policy: Policy
    archive: bool
    meter: Meter
    room: float  # tokens for the messages
    reminders: Sequence[Reminder] = ()  # the coach's; those that find room are recorded
    lessons: str = ""

    def compose(self) -> Decision:
        try:
            return self._whole() or self._appended() or self._cut()
        except WindowTooSmall:
            if not self.lessons:
                raise
            return replace(self, lessons="").compose()

    def _whole(self) -> Decision | None:
        """The history itself if it fits, with what earlier runs and the coach have added to it."""
        head = self.history.head
        kinds = ("reminder", "archive", "brief") if self.archive else ("reminder",)
        notes = {ref: note for ref, note in self._notes.items() if note.kind in kinds}
        layout = self._layout(head, head, "", {}, notes)
        if self._free(layout) >= 0:
            return self._noted(layout, self._free(layout), cut=False)
        bare = replace(layout, notes={})  # a task with nothing after it cannot be cut, so its brief gives way
        return (bare, []) if not self._exchange and self._free(bare) >= 0 else None

    def _appended(self) -> Decision | None:
        """The last cut with the new steps after it, if it still applies and they fit."""
        trace, cut = self.trace, self.trace.cut
        if cut is None or cut.policy != name_of(self.policy) or self.room > REGROWTH * cut.room:
            return None
        first = next((i for i in reversed(range(self._head, len(trace.path))) if trace.path[i].ref == cut.first), None)
        if first is None:
            return None
        layout = self._layout(self._head, first, cut.ledger, trace.shorts, self._notes)
        shorts: dict[str, Short] = {}
        if self._free(layout) < 0:
            exchange = self._exchange
            room = self._free(layout) + sum(self._tokens(layout, i) for i in exchange)
            if exchange.start < first or room < self._due or any(trace.path[i].ref in trace.notes for i in exchange):
                return None
            shorts = self._shorten(room)
            layout = replace(layout, shorts={**layout.shorts, **shorts})
        # The note is written as if there were room: one that does not fit brings the next cut forward.
        # On a retry of the cut's own request, that was decided already.
        layout, note = self._noted(layout, self.room, cut=True) if cut.step != trace.path[-1].ref else (layout, [])
        return (layout, [*shorts.values(), *note]) if self._free(layout) >= 0 else None

    def _cut(self) -> Decision:
        self.past.catch_up(self.trace)
        briefs = {ref: note for ref, note in self._notes.items() if note.kind == "brief"}
        bare = self._layout(self._head, len(self.history), "", {}, briefs)
        room = self._free(bare) - BRIDGE_TOKENS
        if not self._exchange or room < 0:
            raise self._too_small(bare)
        shares = harness_of(self.policy).settings
        ledger_room = min(shares.ledger_share * room, LEDGER_LIMIT) if remembers(self.policy) else 0
        layout = self._with_recent(bare, room, (shares.ledger_share + shares.recent_share) * room - ledger_room)
        ledger_room = min(ledger_room, self._free(layout) - BRIDGE_TOKENS)
        text, kept, left_out, missed = compile_ledger(layout, self._recaller, self.policy, self.meter, ledger_room)
        layout = replace(layout, ledger=text)
        layout, note = self._noted(layout, self._free(layout), cut=True)
        before, after = (round(self.meter.tokens(size)) for size in (self.history.size, layout.size))
        if after > self.room:
            raise self._too_small(bare)
        first, ref = layout.steps[layout.first].ref, self.trace.next_ref("cut")
        newest, policy = layout.steps[-1].ref, name_of(self.policy)
        cut = Cut(ref, newest, first, text, policy, round(self.room), kept, left_out, before, after, passed_over=missed)
        return layout, [cut, *layout.shorts.values(), *note]

    def _with_recent(self, bare: Layout, room: float, wanted: float) -> Layout:
        """The newest exchange in any case, and as many whole ones before it as `wanted` tokens hold."""
        first, share = self._exchange.start, harness_of(self.policy).settings.exchange_share
        layout = replace(bare, first=first, shorts=self._shorten(min(self._due, share * room)))
        spent = sum(self._tokens(layout, i) for i in self._exchange)
        for i in reversed(range(bare.head, first)):
            spent += self._tokens(bare, i)
            if spent > wanted:
                break
            if bare.steps[i].role == "assistant":
                first = i
        return replace(layout, first=first)

    def _shorten(self, room: float) -> dict[str, Short]:
        """Short forms of those steps of the newest exchange that need one, for it to fit in `room` tokens."""
        steps, whole = zip(*((self.trace.path[i], self.history.turns[i].size) for i in self._exchange), strict=True)
        sizes = [self.meter.tokens(size._replace(media=0, messages=0)) for size in whole]
        room -= self.meter.tokens(total(whole)) - sum(sizes)
        shares = fair_shares(sizes, room)
        if len(steps) == 2:  # the model has yet to read the newest step, and wrote the other itself
            newest = max(shares[1], min(sizes[1], OVERSIZED * self.room, room - STUB_TOKENS))
            shares = [room - newest, newest]
        self.past.catch_up(self.trace)
        asks = self.past.ledger.asks
        focus = set(terms(f"{steps[0].full_text[:1000]} {asks[-1].text[:400] if asks else ''}"))
        return {
            step.ref: shorten(step, as_given(self.prompt.message(i)), focus, self.meter, max(share, STUB_TOKENS))
            for i, step, size, share in zip(self._exchange, steps, sizes, shares, strict=True)
            if size > max(share, STUB_TOKENS) + 1
        }

    def _noted(self, layout: Layout, free: float, *, cut: bool) -> Decision:
        aside = self.trace.start and self.trace.start.aside
        if aside or layout.steps[-1].hooked or not remembers(self.policy) or layout.steps[-1].ref in layout.notes:
            return layout, []
        told = fitting(self.reminders, self.meter, min(free - 1, REMINDER_SHARE * self.room))
        writer = NoteWriter(self._recaller, self.meter, self.room, self.archive, harness_of(self.policy))
        note = writer.write(layout, free - 1 - cost(told, self.meter), cut=cut)
        note = carrying(note, told, self.trace, opening=len(layout.steps) == layout.head and self.archive)
        return (replace(layout, notes={**layout.notes, note.step: note}), [*told, note]) if note else (layout, [])

    @cached_property
    def _notes(self) -> dict[str, Note]:
        """Those on a step that a hook recorded are in the history already, as the hook's own words."""
        steps = self.trace.steps
        return {ref: note for ref, note in self.trace.notes.items() if ref in steps and not steps[ref].hooked}

    @cached_property
    def _head(self) -> int:
        """The whole opening, unless it leaves too little room: then the user's first message stands for the task."""
        opening = total(turn.size for turn in self.history.turns[: self.history.head])
        return self.history.head if self.meter.tokens(opening) < self.room / 2 else self.history.asked

    @cached_property
    def _exchange(self) -> range:
        """The agent's latest message and what came after it. A tool's result is never parted from its call."""
        end, unanswered = len(self.history), 0
        for start in reversed(range(self._head, end)):
            role = self.trace.path[start].role
            if role == "assistant" or (start == self._head and self.trace.path[-1].role == "tool"):
                return range(start, end)
            unanswered += role not in ("tool", *PROMPT_ROLES)
            if unanswered > UNANSWERED:
                break
        return range(max(end - 1, self._head), end)

    @cached_property
    def _due(self) -> float:
        """The room that the newest exchange is owed: its ordinary steps whole, and its oversized ones in part."""
        return sum(min(self.meter.tokens(self.history.turns[i].size), OVERSIZED * self.room) for i in self._exchange)

    @property
    def _recaller(self) -> Recaller:
        return Recaller(self.trace, self.past, self.earlier, getattr(self.policy, "by_meaning_alone", False))

    def _layout(self, head: int, first: int, ledger: str, shorts: dict[str, Short], notes: dict[str, Note]) -> Layout:
        steps = self.trace.path
        return Layout(self.prompt, self.history, steps, head, first, ledger, shorts, notes, lessons=self.lessons)

    def _tokens(self, layout: Layout, index: int) -> float:
        return self.meter.tokens(layout.size_of(index))

    def _free(self, layout: Layout) -> float:
        return self.room - self.meter.most(layout.size)

    def _too_small(self, bare: Layout) -> WindowTooSmall:
        task = round(self.meter.tokens(bare.size))
        what = "the task alone is" if task > self.room else "there is no space for the newest step beside a task of"
        return WindowTooSmall(
            f"{what} about {task:,} tokens, and the window has {max(round(self.room), 0):,} after tool definitions "
            "and the reply; use a larger window, or shorten the system prompt or the first message"
        )
