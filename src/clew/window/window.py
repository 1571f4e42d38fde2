"""Deciding what to send: the history as it is, the last request with more at its end, or a cut."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from clew.errors import WindowTooSmall
from clew.trace.history import History
from clew.trace.records import Cut, Note, Record, Short
from clew.trace.size import total
from clew.trace.step import Step
from clew.trace.trace import Trace
from clew.window import notes
from clew.window.layout import Layout
from clew.window.meter import Meter
from clew.window.past import Past
from clew.window.policy import Policy, remembers
from clew.window.shortening import fair_shares, shorten
from clew.window.summary import Shown, Summary, summarise
from clew.words import terms

# Shares of the room that the task leaves. What a cut leaves free decides how long the prefix then lasts.
LEDGER_SHARE = 0.4
RECENT_SHARE = 0.1
LEDGER_LIMIT = 12_000  # tokens; in a large window, more recent steps serve better than a longer list
# Shares of the whole room.
OVERSIZED = 0.3  # a step that is larger may be shortened, and to no less unless there is no other way
BRIDGE = 50  # tokens for the messages around the ledger
SHORTEST = 40  # tokens of a shortened step: its ref and little else


@dataclass(frozen=True)
class Window:
    """One request's worth of deciding. It returns what should be recorded, and writes nothing."""

    messages: Sequence[Any]
    history: History
    trace: Trace
    past: Past
    policy: Policy
    meter: Meter
    room: float  # tokens for the messages
    find: Callable[[str], Step | None]  # a step of any run, by ref

    def compose(self) -> tuple[Layout, list[Record]]:
        self.past.catch_up(self.trace)
        return self._appended() or self._cut()

    def _appended(self) -> tuple[Layout, list[Record]] | None:
        """The last cut with the new steps after it, if there is one and they fit."""
        trace, head = self.trace, self._head()
        newest_first = range(len(trace.path) - 1, head - 1, -1)
        first = next((i for i in newest_first if trace.path[i].ref == trace.cut.first), None) if trace.cut else None
        if trace.cut is None or first is None:
            return None
        layout = Layout(
            self.messages, self.history, trace.path, head, first, trace.cut.ledger, trace.shorts, trace.notes
        )
        shorts: dict[str, Short] = {}
        if self._free(layout) < 0:
            newest = self._newest_group(head)
            room = self._free(layout) + sum(self._tokens(layout, i) for i in newest)
            if room < self._due(newest) or any(trace.path[i].ref in trace.notes for i in newest):
                return None
            shorts = self._shorten(newest, room)
            layout = replace(layout, shorts={**layout.shorts, **shorts})
        layout, note = self._noted(layout, self.room)
        return (layout, [*shorts.values(), *note]) if self._free(layout) >= 0 else None

    def _cut(self) -> tuple[Layout, list[Record]]:
        head = self._head()
        bare = Layout(self.messages, self.history, self.trace.path, head, len(self.history), "", {}, {})
        room = self._free(bare) - BRIDGE
        ledger_room = min(LEDGER_SHARE * room, LEDGER_LIMIT) if remembers(self.policy) else 0
        layout = self._with_recent(bare, room, (LEDGER_SHARE + RECENT_SHARE) * room - ledger_room)
        summary = self._summary(layout, min(ledger_room, self._free(layout) - BRIDGE))
        layout = replace(layout, ledger=summary.text)
        layout, note = self._noted(layout, self._free(layout))
        if self.meter.tokens(layout.size) > self.room:
            raise self._too_small(bare)
        cut = Cut(
            ref=self.trace.next_ref("cut"),
            first=layout.steps[layout.first].ref,
            ledger=summary.text,
            policy=type(self.policy).__name__,
            kept=list(summary.kept),
            left_out=summary.left_out,
            tokens_before=round(self.meter.tokens(self.history.size)),
            tokens_after=round(self.meter.tokens(layout.size)),
        )
        return layout, [cut, *layout.shorts.values(), *note]

    def _with_recent(self, bare: Layout, room: float, wanted: float) -> Layout:
        """The newest step in any case, and as many whole exchanges before it as `wanted` tokens hold."""
        newest = self._newest_group(bare.head)
        if not newest or room < 0:
            raise self._too_small(bare)
        layout = replace(bare, first=newest.start, shorts=self._shorten(newest, min(self._due(newest), room)))
        spent, first = sum(self._tokens(layout, i) for i in newest), newest.start
        for i in range(newest.start - 1, bare.head - 1, -1):
            spent += self._tokens(bare, i)
            if spent > wanted:
                break
            if bare.steps[i].role == "assistant":
                first = i
        return replace(layout, first=first)

    def _summary(self, layout: Layout, room: float) -> Summary:
        gone = [step for step in (*self.trace.order[:8], layout.steps[layout.head]) if step.ref not in layout.whole]
        if layout.first == layout.head or not remembers(self.policy):
            return Summary()
        span = gone[0], layout.steps[layout.first - 1]
        shown = Shown(layout.task_text(), layout.recent_text(), layout.whole, span)
        return summarise(self.past, self.policy, shown, self.meter, room)

    def _noted(self, layout: Layout, free: float) -> tuple[Layout, list[Note]]:
        """The layout with a note on its newest step, if one is called for, in at most `free` tokens."""
        newest = layout.steps[-1]
        if newest.role == "assistant" or newest.ref in layout.notes or not remembers(self.policy):
            return layout, []
        exchange = list(self._since_reply(layout))[::-1]
        first = min(self.past.positions[step.ref] for step in layout.steps[layout.first :])
        view = notes.View(lambda: layout.plain_text, layout.whole, first)
        opened = notes.opened(exchange, self.trace.id, view, self._step, self.meter, min(self.room, 3 * free))
        limit = min(notes.RECALL_SHARE * self.room + self.meter.count(notes.note_text(opened, [])), free - 1)
        recalled: list[notes.Passage] = []
        for passage in notes.recalled(exchange, self.past, view):
            if self.meter.count(notes.note_text(opened, [*recalled, passage])) > limit:
                break
            recalled.append(passage)
        text = notes.note_text(opened, recalled)
        if not (opened or recalled) or self.meter.count(text) > free - 1:
            return layout, []
        note = Note(self.trace.next_ref("note"), newest.ref, text, [passage.ref for passage in opened + recalled])
        return replace(layout, notes={**layout.notes, newest.ref: note}), [note]

    def _shorten(self, group: range, room: float) -> dict[str, Short]:
        steps = [self.trace.path[i] for i in group]
        texts = [self.history.turns[i].size._replace(media=0, messages=0) for i in group]
        fixed = self.meter.tokens(total(self.history.turns[i].size for i in group)) - self.meter.tokens(total(texts))
        sizes = [self.meter.tokens(size) for size in texts]
        asks = self.past.ledger.asks
        focus = set(terms(f"{steps[0].full_text[:1000]} {asks[-1].text[:400] if asks else ''}"))
        return {
            step.ref: shorten(step, focus, self.meter, max(share, SHORTEST))
            for step, size, share in zip(steps, sizes, fair_shares(sizes, room - fixed), strict=True)
            if size > max(share, SHORTEST)
        }

    def _due(self, group: range) -> float:
        """The room that steps are owed, even at the ledger's cost: ordinary ones whole, oversized ones in part."""
        return sum(min(self.meter.tokens(self.history.turns[i].size), OVERSIZED * self.room) for i in group) + 1

    def _head(self) -> int:
        """The whole opening, unless it leaves too little room: then the user's first message stands for the task."""
        opening = total(turn.size for turn in self.history.turns[: self.history.head])
        return self.history.head if self.meter.tokens(opening) < self.room / 2 else self.history.asked

    def _newest_group(self, head: int) -> range:
        """The newest message; for a tool result, also its call and the call's other results."""
        start = len(self.history) - 1
        while start > head and self.trace.path[start].role == "tool":
            start -= 1
        return range(max(start, head), len(self.history))

    def _since_reply(self, layout: Layout) -> Iterator[Step]:
        for i in range(len(layout.steps) - 1, max(layout.first - 2, layout.head - 1), -1):
            yield layout.steps[i]
            if layout.steps[i].role == "assistant":
                return

    def _step(self, ref: str) -> Step | None:
        return self.trace.steps.get(ref) or self.find(ref)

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
