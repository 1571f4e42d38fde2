"""The loop: write what is new, manage what it adds up to, read what the model needs."""

import logging
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self
from weakref import WeakKeyDictionary

from msgspec import structs

from clew.coach.coach import Coach, Coaches, CoachMode, Reminder, read_intent
from clew.coach.cue import Situation
from clew.errors import ClewError
from clew.formats.dialects.dialect import Completion, Dialect, is_signature_broken, read_too_long
from clew.formats.history_reader import HistoryReader, Prompt, dialect_of_response
from clew.formats.messages import Message, read_message, tools_size
from clew.ledger.speakers import voice
from clew.recall.earlier import Earlier
from clew.recall.indexer import Indexer
from clew.store import records
from clew.store.history import History, Turn
from clew.store.interfaces import LOCK_SECONDS
from clew.store.marks import warn_once
from clew.store.records import Overflow, Size, Usage, total
from clew.store.secrets.masking import mask_id
from clew.store.step import Step
from clew.store.trace import Trace
from clew.store.traces import Caller, Ending, Traces, ending_of, finish_history, finish_named
from clew.store.users import Scope
from clew.threads import in_own_thread
from clew.window.dose import Dosing
from clew.window.hook_window import DOSED_WINDOW, HookWindow, is_proxied
from clew.window.layout import SentRequest, Watcher, drop_stale_signatures, request_record
from clew.window.meter import NEARING, Meter, limit_after, limit_of, room_for_input
from clew.window.notes import opened_entries
from clew.window.policy import Harnessed, Policy
from clew.window.run_state import RunState, Sources
from clew.window.window import Window
from clew.window.written_story import Writer
from clew.writers import Writers, is_story_due, order_for

logger = logging.getLogger("clew")


@dataclass(frozen=True)
class RunParts:
    """What `Memory` hands to each of its runs."""

    traces: Traces
    reader: HistoryReader
    earlier: Earlier
    coaching: Coaches
    writers: Writers
    indexer: Indexer
    watchers: list[Watcher] = field(default_factory=list)
    states: WeakKeyDictionary[Trace, RunState] = field(default_factory=WeakKeyDictionary)


@dataclass(frozen=True)
class _Request:
    prompt: Prompt
    history: History
    overhead: Size = Size()  # noqa: RUF009 - immutable; tool definitions and the chat template
    reply_tokens: int | None = None
    sent: Size | None = None  # not known where the provider holds the history
    watched: SentRequest | None = None


def _is_result(step: Step) -> bool:
    return voice(step) == "tool"


class Run:
    """One conversation with a model. Get one from `Memory.run`."""

    lock_seconds: float = LOCK_SECONDS  # to wait for another process that holds the run

    def __init__(
        self,
        parts: RunParts,
        caller: Caller,
        scope: Scope,
        window: int | None,
        policy: Policy,
        archive: bool,
        coach: CoachMode | None,
        dosing: Dosing,
        writer: Writer | None,
    ) -> None:
        self._parts, self._traces, self._store = parts, parts.traces, parts.traces.store
        self._caller = caller
        self._own: dict[str, float] = {}  # its run, and how much it inherits of others; its tools follow this
        self.scope = replace(scope, runs=self._own) if scope.users == () else scope
        self._earlier = parts.earlier.within(scope)
        self._window, self._archive, self._coach, self._dosing = window, archive, coach, dosing
        self._policy = policy if isinstance(policy, Harnessed) else Harnessed(policy)
        self._writer = writer
        self._shadow = False
        self._last: _Request | None = None
        self._ending: Ending | None = None
        self._lock = threading.RLock()
        if coach:
            parts.coaching.prepare(coach)

    @property
    def id(self) -> str:
        """The run that the last history went to. It changes when a history joins a stored run, or forks."""
        trace = self._caller.current
        return trace.saved_id if trace else self._traces.settled(self._caller).id

    def compose(
        self,
        messages: Sequence[Any],
        *,
        system: Any = None,
        tools: Any = None,
        reply_tokens: int | None = None,
        format: str | Dialect | None = None,
    ) -> list[Any]:
        """Record what is new in the whole history, and return the messages to send, in the same shape.

        Args:
            system: The system prompt or instructions, where they are sent apart from the messages.
            format: `chat`, `anthropic`, `responses` or `ollama`. By default, the messages and tools show it.
        """
        if reply_tokens is not None and (not isinstance(reply_tokens, int) or reply_tokens < 0):
            raise ClewError(f"reply_tokens must be a whole number, not {reply_tokens!r}")
        prompt, overhead = Prompt.of(messages, system, format, tools), total([Size(requests=1), tools_size(tools)])
        return self._compose(_Request(prompt, self._parts.reader.read(prompt, live=True), overhead, reply_tokens))

    async def acompose(
        self,
        messages: Sequence[Any],
        *,
        system: Any = None,
        tools: Any = None,
        reply_tokens: int | None = None,
        format: str | Dialect | None = None,
    ) -> list[Any]:
        """Run `compose` on a worker thread, so that the event loop goes on."""
        return await in_own_thread(
            self.compose, messages, system=system, tools=tools, reply_tokens=reply_tokens, format=format
        )

    def observe(self, prompt: Prompt, *, after: str | None) -> None:
        """Record messages that go to a provider which holds the history. `after` is the id that they go on from."""
        with self._lock:
            held = History() if after is None else self._traces.held(after, self._caller)
            history = held.extended(self._parts.reader.read(prompt).turns[len(prompt.system) if held else 0 :])
            with self._recording(history, None):
                self._last = _Request(prompt, history)

    def check(self, call: Any) -> Reminder | None:
        """Return the coach's warning of a tool call that is about to be made, or of a whole reply; mostly None."""
        with self._lock:
            current = self._caller.current
            trace = current if current and not current.deleted else self._traces.get(self.id)
            intent = read_intent(call)
            if self._coach is None:
                return None
            with trace.writing(self.lock_seconds) if trace.saved else trace.reading():
                coach, situation = self._coached(trace, self._coach)
                warning = coach.warn(situation, intent)
                if warning and trace.saved and warning.ref == trace.next_ref("reminder"):
                    trace.append(warning)
            return Reminder.of(warning) if warning else None

    def record(self, response: Any) -> None:
        """Take in the provider's answer to the last view: its reply is recorded, and its usage tunes the estimates."""
        with self._lock:
            last = self._last_request()
            if self._traces.is_erased(self._caller):
                return
            completion = dialect_of_response(response, last.prompt.dialect).completion(response)
            with self._recording(last.history.extended(_reply(completion))) as trace:
                if completion.prompt_tokens and last.sent:
                    self._learn(trace, last.sent, completion.prompt_tokens, completion.cached_tokens)
            if last.watched:
                for watcher in self._parts.watchers:
                    watcher(last.watched, completion)

    def shrink(self, error: object) -> list[Any] | None:
        """Return a shorter view to retry with, if the provider's error says that the last was too long; else None.

        Likewise if it says that signed reasoning no longer holds: then the view goes without it.
        """
        complaint, broken = read_too_long(str(error)), is_signature_broken(str(error))
        if complaint is None and not broken:
            return None
        with self._lock:
            last = self._last_request()
            if last.sent is None or self._shadow or self._traces.is_erased(self._caller):
                return None
            if complaint is None:
                return self._compose(last, unsign=True) if last.prompt.dialect.SIGNS else None
            with self._recording(last.history) as trace:
                if complaint.tokens:
                    self._learn(trace, last.sent, complaint.tokens, 0)
                tokens = self._meter(trace).tokens(last.sent)
                limit = limit_after(complaint, tokens, self._limit(trace), last.reply_tokens)
            return self._compose(last, Overflow(self._window, limit, self._caller.model))

    def write_story(self, messages: Sequence[Any], *, system: Any = None, format: str | Dialect | None = None) -> None:
        """Record a history, and wait until the writer has told all of it, as before you resume a long one."""
        if self._writer is None or self._window is None:
            raise ClewError("this run has no writer or no window; give both to `memory.run`")
        history = self._parts.reader.read(Prompt.of(messages, system, format), live=True)
        with self._lock, self._recording(history) as trace:
            limit, meter = self._limit(trace), self._meter(trace)
            order = order_for(trace, history, self._policy, meter, limit, room_for_input(limit, None), self.scope.user)
        self._parts.writers.write(order, self._writer)

    def aside(self) -> Self:
        """Mark this as a side call: it may go on from a run's steps and notes, but as a run of its own."""
        self._caller, self._coach = replace(self._caller, aside=True), None
        return self

    def shadow(self) -> Self:
        """Have `compose` return each history as it is, and record what it would have returned as not sent."""
        self._shadow = True
        return self

    def hang_up(self) -> None:
        """Say that no more of an answer is coming. If none was recorded, the same request again is a retry."""
        if (trace := self._caller.current) and self._last and trace.chain[-1:] == self._last.history.chain[-1:]:
            trace.is_failed = True

    def look_ahead(self, writer: Writer | None = None) -> None:
        """Bring the ledger up to date if a cut is coming, so that the request which brings it need not wait.

        `writer` is one that can only begin now that the last request has been answered.
        """
        trace, last = self._caller.current, self._last
        if trace and last:
            with trace.reading():
                self._order_story(trace, last, writer)
                if self._meter(trace).tokens(last.history.size) > NEARING * self._limit(trace):
                    self._state(trace).catch_up(trace)

    def finish(self, success: bool | None = None) -> None:
        """Record that the run has ended, and how. If it shared an id with another trial so far, it gets its own."""
        traces, outcome = self._traces, None if success is None else bool(success)
        with self._lock:
            if traces.is_erased(self._caller):
                return
            if self._ending and not self._ending.trace.deleted:
                self._ending = finish_history(traces, self._ending, self._caller, outcome)
                trace = self._ending.trace
            else:
                trace = finish_named(traces, self.id, self._caller, outcome)
            self._caller = replace(self._caller, current=trace)

    # For an agent that keeps its own history, and reports each step to a hook as it happens.

    def steps(self) -> list[Step]:
        """Return the steps of the history so far."""
        with (trace := self._traces.get(self._caller.id)).reading():
            return list(trace.path)

    def brief(self) -> str:
        """Return what a run with no steps starts with. It is recorded with the first, as an idle session is no run."""
        with (trace := self._traces.get(self._caller.id)).reading():
            return "".join(note.text for note in HookWindow(self._sources(trace)).brief())

    def objection(self, call: Message) -> str:
        """Return why an adopted check stops this call, if one does."""
        return self._parts.coaching.objection(call) if self._coach else ""

    def warm_up(self) -> None:
        """Have the coach read a resumed run, so that its next step need not wait for that."""
        with self._holding() as (trace, _):
            if self._coach:
                coach, situation = self._coached(trace, self._coach)
                coach.remind(situation)

    def report(
        self,
        messages: Sequence[Message],
        earlier: Sequence[Message] = (),
        *,
        compacted_at: str = "",
        summary: str = "",
        quietly: bool = False,
    ) -> tuple[str, str]:
        """Record one event's messages, unless the run has them. Return the brief, if they are its first, and a note.

        Args:
            earlier: What came before them, for a run that has no steps.
            compacted_at: When the agent last compacted its history, if it has no event for that.
            summary: What it wrote then.
            quietly: Nothing can be added to the agent's window now.
        """
        steps = [read_message(message).step for message in messages]
        with self._holding() as (trace, window):
            self._write(trace, window.take_over(steps))
            if is_proxied(trace.path) or not window.is_new(steps):
                return "", ""
            brief, lead = "", ""
            if is_first := not trace.path:
                self._traces.append_steps(trace, [], self._caller)
                self._write(trace, notes := window.brief())
                brief, steps = "".join(note.text for note in notes), [*(read_message(m).step for m in earlier), *steps]
            self._traces.append_steps(trace, steps, self._caller)
            if quietly:
                return "", ""
            if is_first:
                lead = self._dose(trace, trace.path, DOSED_WINDOW, math.inf, 0)
            elif window.is_cut_due(compacted_at):
                self._write(trace, window.cut(len(steps), summary))
                lead = window.after_cut()
            note, decided = window.note(self._reminders(trace), "\n".join(filter(None, [brief, lead])))
            self._write(trace, decided)
            return brief, "\n".join(filter(None, [lead, note]))

    def restore(self, summary: str = "") -> str:
        """Record that the agent has compacted its history to this, and return the dose, the brief and the ledger."""
        with self._holding() as (trace, window):
            if is_proxied(trace.path) or not trace.path:
                return ""
            self._write(trace, window.cut(0, summary))
            return window.after_cut()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Do nothing, since leaving is not finishing: the run may go on in another process."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    @contextmanager
    def _recording(self, history: History, is_result: Callable[[Step], bool] | None = _is_result) -> Iterator[Trace]:
        with self._traces.recording(history, self._caller, is_result) as trace:
            if trace is not self._caller.current:
                self._own.clear()
                self._own |= trace.reach()
            self._caller, self._ending = replace(self._caller, current=trace), ending_of(trace, history)
            yield trace

    @contextmanager
    def _holding(self) -> Iterator[tuple[Trace, HookWindow]]:
        self._store.create()
        with (trace := self._traces.get(self._caller.id)).writing(self.lock_seconds):
            yield trace, HookWindow(self._sources(trace))

    def _compose(self, request: _Request, refusal: Overflow | None = None, *, unsign: bool = False) -> list[Any]:
        prompt, history, overhead = request.prompt, request.history, request.overhead
        self._parts.indexer.note_request()
        with self._lock, self._recording(history) as trace:
            trace.set_shadow(self._shadow)
            meter, limit = self._meter(trace), refusal.limit if refusal else self._limit(trace)
            room = room_for_input(limit, request.reply_tokens) - meter.tokens(overhead)
            opening = history.turns[: history.head]
            task = meter.tokens(total(turn.size for turn in opening))
            lessons = self._dose(trace, [turn.step for turn in opening], limit, room, task)
            reminders = self._reminders(trace)
            layout, decided = Window(self._sources(trace), prompt, history, meter, room, reminders, lessons).compose()
            layout, edits = drop_stale_signatures(layout, trace, refused=unsign)
            # A refusal is kept only once a request fits under it, or a wrong guess would end the run for good.
            self._write(trace, [*filter(None, [refusal]), *decided, *edits])
            self._write(trace, request_record(layout, trace, overhead, meter, limit))
            watched = SentRequest(trace.id, layout, overhead, meter)
            sent = history.size if self._shadow else layout.sent_size
            self._last = replace(request, sent=total([sent, overhead]), watched=watched)
            for watcher in self._parts.watchers:
                watcher(watched, None)
            self._order_story(trace, self._last, self._writer)
            return list(prompt.history) if self._shadow else layout.view()

    def _order_story(self, trace: Trace, request: _Request, writer: Writer | None) -> None:
        """Have the story written in the background, if a cut is near."""
        if not (writer and request.watched and request.sent and self._policy.remembers) or self._caller.aside:
            return
        layout, meter, limit = request.watched.layout, self._meter(trace), self._limit(trace)
        room = room_for_input(limit, request.reply_tokens) - meter.tokens(request.overhead)
        if is_story_due(trace, layout, meter, room):
            order = order_for(trace, request.history, self._policy, meter, limit, room, self.scope.user)
            shown = [*layout.steps[: layout.head], *layout.steps[layout.first : len(request.history)]]
            in_view = {step.ref for step in shown} - layout.shorts.keys()
            self._parts.writers.start(order._replace(in_view=in_view, sent=round(meter.tokens(request.sent))), writer)

    def _write(self, trace: Trace, decided: Sequence[records.Record]) -> None:
        if self._shadow:
            trace.append(*(structs.replace(r, shadow=True) if isinstance(r, records.Sent) else r for r in decided))
        else:
            trace.append(*decided)
            self._earlier.note_use(opened_entries(decided))

    def _dose(self, trace: Trace, opening: Sequence[Step], window: float, room: float, task: float) -> str:
        """Return the run's lessons, and record them when they are first given."""
        if not self._policy.remembers:
            return ""
        note, notice = self._dosing.for_run(trace, opening, window, room, task)
        warn_once(self._store, notice)
        if note and note is not trace.doses.get(note.model):
            trace.doses[note.model] = note  # an empty dose holds for the run too, but is not worth a line of each trace
            self._write(trace, [note] if note.text else [])
        return note.text if note else ""

    def _reminders(self, trace: Trace) -> list[records.ReminderRecord]:
        if self._coach is None or not self._policy.remembers:
            return []
        coach, situation = self._coached(trace, self._coach)
        # A reminder that was not sent is neither heeded nor ignored.
        if not self._shadow and (sequels := list(coach.follow_up(situation))):
            trace.append(*sequels)
            self._store.catalogue.judged(trace)
        newest = trace.path[-1]
        return [] if newest.role == "assistant" or newest.ref in trace.notes else coach.remind(situation)

    def _coached(self, trace: Trace, mode: CoachMode) -> tuple[Coach, Situation]:
        state = self._state(trace)
        state.keep_up(trace)
        return self._parts.coaching.of(trace, mode), Situation(trace, state.ledger, self._archive, self.scope)

    def _learn(self, trace: Trace, sent: Size, tokens: int, cached: int) -> None:
        """Record how many tokens the provider counted for a request, and tune the estimates."""
        meter = self._meter(trace)
        usage = Usage(sent, tokens, cached, self._caller.model, meter.is_truncated(sent, tokens))
        if usage.truncated and not any(earlier.truncated for earlier in trace.usage):
            logger.warning(
                "run %s: the provider counted %d tokens of about %d sent, so it seems to have truncated the request; "
                "lower the window, or raise the server's (Ollama: OLLAMA_CONTEXT_LENGTH)",
                *(trace.id, tokens, meter.tokens(sent)),
            )
        trace.append(usage)
        meter.learn(usage)

    def _sources(self, trace: Trace) -> Sources:
        return Sources(trace, self._state(trace), self._earlier, self._policy, self._archive)

    def _meter(self, trace: Trace) -> Meter:
        return self._state(trace).meter(trace, self._caller.model)

    def _limit(self, trace: Trace) -> float:
        return limit_of(trace.overflow, self._window, self._caller.model)

    def _state(self, trace: Trace) -> RunState:
        return self._parts.states.get(trace) or self._parts.states.setdefault(trace, RunState())

    def _last_request(self) -> _Request:
        if self._last is None:
            raise ClewError("nothing was composed yet; call compose first")
        return self._last


def _reply(completion: Completion) -> list[Turn]:
    if not completion.reply:
        return []
    step, size = read_message(completion.reply)
    return [Turn(structs.replace(step, reply_id=mask_id(completion.id)), size)]
