"""Decide what to send: the history as it is, the last request with more, or a cut; and what to send if that fails."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from msgspec import structs

from clew.errors import WindowTooSmall
from clew.formats.dialects.dialect import Plan, Said, Slot, TooLong
from clew.formats.history_reader import Prompt
from clew.formats.messages import as_given, read_message, tools_size
from clew.formats.recording import said
from clew.ledger.speakers import OUT_OF_VIEW
from clew.library.harness import MOST_KEPT
from clew.store.history import MORE_OPENING_MESSAGES, History
from clew.store.records import Note, Record, ReminderRecord, Short, total
from clew.store.step import PROMPT_ROLES
from clew.window.cut import compile_cut
from clew.window.layout import Layout
from clew.window.meter import DEFAULT_METER, RETREAT, Meter, room_for_input
from clew.window.notes import NoteWriter, fit_reminders, with_reminders
from clew.window.pickup import with_earlier_session, with_own_ledger
from clew.window.policy import Harnessed
from clew.window.recalls import is_trimmed
from clew.window.run_state import Sources
from clew.window.short_forms import fair_shares, shorten
from clew.words import terms

LEDGER_LIMIT = 12_000  # tokens; in a large window, more recent steps serve better than a longer list
OVERSIZED = 0.3  # of the whole room: a step that is larger may be shortened
GROWTH = 0.16  # of the room, by which a ledger may grow where the agent has told the user much
TOLD_PER_TOKEN = 10  # characters that were told, for each token of that growth
TASK_SHARE = 0.3  # of the room, for a task that must be shortened
REGROWTH = 1.5  # times the room that a cut was made for, at which it is worth making again
BRIDGE_TOKENS = 50  # for the messages around the ledger
REMINDER_SHARE = 0.2  # of the window, the most; a small one has room for a single reminder
STUB_TOKENS = 40  # the least of a shortened step: its ref and little else
UNANSWERED = 3  # messages in a row that still count as one exchange with the reply before them
Decision = tuple[Layout, list[Record]]


def room_for_ledger(policy: Harnessed, room: float) -> float:
    """Return the ledger's part of the tokens that the task leaves."""
    return min(policy.harness.settings.ledger_share * room, LEDGER_LIMIT) if policy.remembers else 0


@dataclass(frozen=True)
class Window:
    """The decisions for one request. `compose` returns the layout, and the records that `Run` is to write."""

    sources: Sources
    prompt: Prompt
    history: History
    meter: Meter
    room: float  # tokens for the messages
    reminders: Sequence[ReminderRecord] = ()  # the coach's; those that find room are recorded
    lessons: str = ""

    def compose(self) -> Decision:
        try:
            return self._whole() or self._appended() or self._cut()
        except WindowTooSmall:
            if not self.lessons:
                raise
            return replace(self, lessons="").compose()

    def _whole(self) -> Decision | None:
        """Send the history itself if it fits, with what earlier runs and the coach have added to it."""
        head = self.history.head
        kinds = ["reminder", "ledger", *(("archive", "brief") if self.sources.archive else ())]
        kinds += ["recall"] if is_trimmed(self.sources.trace) else []
        notes = {ref: note for ref, note in self._notes.items() if note.kind in kinds}
        layout = self._layout(head, head, "", {}, notes)
        if self._free(layout) >= 0:
            return self._noted(layout, self._free(layout), cut=False)
        bare = replace(layout, notes={})  # a task with nothing after it cannot be cut, so its brief gives way
        return (bare, []) if not self._exchange and self._free(bare) >= 0 else None

    def _appended(self) -> Decision | None:
        """Send the last cut with the new steps after it, if it still applies and they fit."""
        trace, cut = self.sources.trace, self.sources.trace.cut
        if cut is None or cut.policy != self.sources.policy.name or self.room > REGROWTH * cut.room:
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
        trace, policy = self.sources.trace, self.sources.policy
        self.sources.state.catch_up(trace)
        briefs = {ref: note for ref, note in self._notes.items() if note.kind == "brief"}
        bare = self._layout(self._head, len(self.history), "", {}, briefs)
        if self._exchange and self._free(bare) < BRIDGE_TOKENS + 2 * STUB_TOKENS:
            bare = replace(bare, shorts=self._shortened_task(bare))
        room = self._free(bare) - BRIDGE_TOKENS
        if not self._exchange or room < 0:
            raise self._too_small(bare)
        shares = policy.harness.settings
        ledger_room = room_for_ledger(policy, room)
        layout = self._with_recent(bare, room, (shares.ledger_share + shares.recent_share) * room - ledger_room)
        if ledger_room:
            spare = min(GROWTH * room, MOST_KEPT * room - ledger_room, LEDGER_LIMIT - ledger_room)
            ledger_room += min(spare, self.sources.state.ledger.story.told / TOLD_PER_TOKEN)
        cut = compile_cut(self.sources, layout, self.meter, min(ledger_room, self._free(layout) - BRIDGE_TOKENS))
        layout = replace(layout, ledger=cut.ledger)
        layout, note = self._noted(layout, self._free(layout), cut=True)
        before, after = (round(self.meter.tokens(size)) for size in (self.history.size, layout.size))
        if after > self.room:
            raise self._too_small(bare)
        cut = structs.replace(cut, room=round(self.room), tokens_before=before, tokens_after=after)
        return layout, [cut, *layout.shorts.values(), *note]

    def _shortened_task(self, bare: Layout) -> dict[str, Short]:
        """Return a short form of a task that leaves no room at all. The agent has read it, in a larger window."""
        steps = bare.steps
        asks = [i for i in range(bare.head) if steps[i].role == "user"]
        if not asks or steps[self._exchange.start].role != "assistant":
            return {}
        longest = max(asks, key=lambda i: self._tokens(bare, i))
        room = TASK_SHARE * (self._free(bare) + self._tokens(bare, longest))
        focus, given = set(terms(steps[self._exchange.start].full_text[:1000])), as_given(self.prompt.message(longest))
        return (
            {steps[longest].ref: shorten(steps[longest], given, focus, self.meter, room)} if room > STUB_TOKENS else {}
        )

    def _with_recent(self, bare: Layout, room: float, wanted: float) -> Layout:
        """Keep the newest exchange in any case, and as many whole ones before it as `wanted` tokens hold."""
        first, share = self._exchange.start, self.sources.policy.harness.settings.exchange_share
        layout = replace(bare, first=first, shorts={**bare.shorts, **self._shorten(min(self._due, share * room))})
        spent = sum(self._tokens(layout, i) for i in self._exchange)
        for i in reversed(range(bare.head, first)):
            spent += self._tokens(bare, i)
            if spent > wanted:
                break
            if bare.steps[i].role == "assistant":
                first = i
        return replace(layout, first=first)

    def _shorten(self, room: float) -> dict[str, Short]:
        """Return short forms of those steps of the newest exchange that need one, for it to fit in `room` tokens."""
        trace, state = self.sources.trace, self.sources.state
        steps, whole = [trace.path[i] for i in self._exchange], [self.history.turns[i].size for i in self._exchange]
        sizes = [self.meter.tokens(size._replace(media=0, messages=0)) for size in whole]
        room -= self.meter.tokens(total(whole)) - sum(sizes)
        shares = fair_shares(sizes, room)
        if len(steps) == 2:  # the model has yet to read the newest step, and wrote the other itself
            newest = max(shares[1], min(sizes[1], OVERSIZED * self.room, room - STUB_TOKENS))
            shares = [room - newest, newest]
        state.catch_up(trace)
        asks = state.ledger.asks
        focus = set(terms(f"{steps[0].full_text[:1000]} {asks[-1].text[:400] if asks else ''}"))
        return {
            step.ref: shorten(step, as_given(self.prompt.message(i)), focus, self.meter, max(share, STUB_TOKENS))
            for i, step, size, share in zip(self._exchange, steps, sizes, shares, strict=True)
            if size > max(share, STUB_TOKENS) + 1
        }

    def _noted(self, layout: Layout, free: float, *, cut: bool) -> Decision:
        trace, newest = self.sources.trace, layout.steps[-1]
        is_aside = trace.start and trace.start.aside
        if is_aside or newest.ref in layout.notes or not self.sources.policy.remembers:
            return layout, []
        if newest.hooked:  # the hook has added all else, but leaves a compaction to the proxy
            note = None if cut else with_own_ledger(None, self.sources, layout, self.meter, free - 1, self.room)
            return (replace(layout, notes={**layout.notes, note.step: note}), [note]) if note else (layout, [])
        told, spent = fit_reminders(self.reminders, self.meter, min(free - 1, REMINDER_SHARE * self.room))
        recalls = cut or is_trimmed(trace)  # what the caller has dropped is recalled like what was cut
        note = NoteWriter(self.sources, layout, self.meter, self.room).write(free - 1 - spent, cut=recalls)
        if not cut:
            note = with_earlier_session(note, self.sources, self.meter, free - 1 - spent, self.room)
            note = with_own_ledger(note, self.sources, layout, self.meter, free - 1 - spent, self.room)
        note = with_reminders(note, told, trace, opening=len(layout.steps) == layout.head and self.sources.archive)
        return (replace(layout, notes={**layout.notes, note.step: note}), [*told, note]) if note else (layout, [])

    @cached_property
    def _notes(self) -> dict[str, Note]:
        """The notes to send. One on a step that a hook recorded is in the history already, as the hook's words."""
        trace = self.sources.trace
        known = ((trace.steps[ref], note) for ref, note in trace.notes.items() if ref in trace.steps)
        return {step.ref: note for step, note in known if not step.hooked or note.kind == "ledger"}

    @cached_property
    def _head(self) -> int:
        """The whole opening, unless it leaves too little room: then the user's first message stands for the task."""
        opening = total(turn.size for turn in self.history.turns[: self.history.head])
        return self.history.head if self.meter.tokens(opening) < self.room / 2 else self.history.asked

    @cached_property
    def _exchange(self) -> range:
        """The agent's latest message and what came after it. A tool's result is never parted from its call."""
        steps, end, unanswered = self.sources.trace.path, len(self.history), 0
        for start in reversed(range(self._head, end)):
            role = steps[start].role
            if role == "assistant" or (start == self._head and steps[-1].role == "tool"):
                return range(start, end)
            unanswered += role not in ("tool", *PROMPT_ROLES)
            if unanswered > UNANSWERED:
                break
        return range(max(end - 1, self._head), end)

    @cached_property
    def _due(self) -> float:
        """The room that the newest exchange is owed: its ordinary steps whole, and its oversized ones in part."""
        return sum(min(self.meter.tokens(self.history.turns[i].size), OVERSIZED * self.room) for i in self._exchange)

    def _layout(self, head: int, first: int, ledger: str, shorts: dict[str, Short], notes: dict[str, Note]) -> Layout:
        steps = self.sources.trace.path
        return Layout(steps, head, first, ledger, shorts, notes, self.lessons, prompt=self.prompt, history=self.history)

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


_GAP = Said("assistant", OUT_OF_VIEW)  # many templates want roles to alternate
_LEFT_OUT = "\n[... left out ...]\n"
SHORTEST = 200  # characters that a shortened message keeps


def task_and_recent(prompt: Prompt, window: int | None, tools: Any, reply_tokens: int | None) -> list[Any]:
    if window is None:
        return prompt.history
    return _within(prompt, room_for_input(window, reply_tokens) - DEFAULT_METER.tokens(tools_size(tools)))


def after_refusal(prompt: Prompt, view: Prompt, complaint: TooLong, reply_tokens: int | None) -> list[Any] | None:
    """Return a view that is shorter than the refused one, if there is any."""
    share = RETREAT
    if complaint.limit and complaint.tokens:
        share *= min(room_for_input(complaint.limit, reply_tokens) / complaint.tokens, 1)
    room = share * sum(map(_tokens, _messages(view)))
    if complaint.limit:
        room = min(room, room_for_input(complaint.limit, reply_tokens))
    shorter = _within(prompt, room)
    return None if shorter == view.history else shorter


def unsigned(prompt: Prompt) -> list[Any]:
    """Return the history without any signed reasoning."""
    return prompt.view([Slot(i, unsigned=True) for i in range(len(prompt.contents))])


def _within(prompt: Prompt, room: float) -> list[Any]:
    messages = _messages(prompt)
    roles = [message.get("role") if isinstance(message, dict) else None for message in messages]
    sizes = list(map(_tokens, messages))
    if sum(sizes) <= room or None in roles or "user" not in roles:
        return prompt.history
    head = _head(roles, sizes, room)
    room -= sum(sizes[:head]) + _tokens({"role": _GAP.role, "content": _GAP.text})
    first, spent, answering = len(messages), 0.0, False
    for i in range(len(messages) - 1, head - 1, -1):
        spent += sizes[i]
        if spent > room and first < len(messages):
            break
        answering = roles[i] in ("tool", "function") or (answering and roles[i] != "assistant")
        if not answering:  # coding agents put messages of their own between a call and its result
            first = i
    recent = range(first, len(messages))
    share = room / len(recent) if recent and sum(sizes[first:]) > room else None
    gap = [_GAP] if recent and first > head and roles[first] != "assistant" else []
    slots = (Slot(i, None if share is None else _short(messages[i], share), unsigned=True) for i in recent)
    plan: Plan = [*map(Slot, range(head)), *gap, *slots]
    return prompt.view(plan)


def _head(roles: list[Any], sizes: list[float], room: float) -> int:
    """Return how many messages are the task. Some agents send their rules and surroundings ahead of it."""
    head = roles.index("user") + 1
    for _ in range(MORE_OPENING_MESSAGES):
        head += roles[head : head + 1] == ["user"] and sizes[head] < (room - sum(sizes[:head])) / 2
    return head


def _short(message: dict[str, Any], room: float) -> Short | None:
    """Return the message with the middle of its text left out, as far as is needed."""
    text = said(message.get("content"))
    if message.get("tool_calls") or _tokens(message) <= room or len(text) <= SHORTEST:
        return None
    half = max(int(len(text) * room / _tokens(message)), SHORTEST) // 2
    return Short("", text[:half] + _LEFT_OUT + text[-half:], [])


def _messages(prompt: Prompt) -> list[Any]:
    return [prompt.message(i) for i in range(len(prompt.contents))]


def _tokens(message: Any) -> float:
    try:
        return DEFAULT_METER.tokens(read_message(message).size)
    except Exception:  # the message itself may be what the loop failed on
        return DEFAULT_METER.count(json.dumps(message, ensure_ascii=False))
