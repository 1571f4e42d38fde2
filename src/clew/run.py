"""The loop: write what is new, manage what it adds up to, read what the model needs."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

from msgspec import structs

from clew.coach.coach import Coach
from clew.coach.coaches import CoachMode, Reminder, read_intent
from clew.coach.cue import Situation
from clew.errors import ClewError
from clew.formats.dialects.dialect import Dialect
from clew.formats.dialects.errors import Completion, is_signature_broken, read_too_long
from clew.formats.dialects.prompt import Prompt, dialect_of_response
from clew.formats.messages import read_message, tools_size
from clew.ledger.speakers import voice
from clew.library.doses import chosen_dose
from clew.shared import Shared
from clew.store import records
from clew.store.history import History, Turn
from clew.store.records import Overflow, Size, total
from clew.store.secrets.masking import mask_id
from clew.store.step import Step
from clew.store.store import LOCK_SECONDS
from clew.store.trace import Trace
from clew.store.traces import Caller, Ending, ending_of, finish_history, finish_named
from clew.store.users import Scope
from clew.threads import in_own_thread
from clew.window.dose import Dosing
from clew.window.layout import SentRequest, accounted, resigned
from clew.window.meter import NEARING, Gauge, Meter, room_for_input
from clew.window.policy import Policy, remembers
from clew.window.window import Window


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

    _patience: float = LOCK_SECONDS  # for another process that holds the run

    def __init__(
        self,
        shared: Shared,
        caller: Caller,
        scope: Scope,
        window: int | None,
        policy: Policy,
        archive: bool,
        coach: CoachMode | None,
        dose: str | None = None,
    ) -> None:
        self._shared = shared
        self._caller = caller
        self._own: dict[str, float] = {}  # its run, and how much it inherits of others; its tools follow this
        self.scope = replace(scope, runs=self._own) if scope.users == () else scope
        self._earlier = shared.earlier.within(scope)
        self._window = window
        self._policy = policy
        self._archive = archive
        self._coach = coach
        self._dosing = Dosing(shared.traces.store, shared.stock, caller.model, chosen_dose(dose, archive), scope)
        self._last: _Request | None = None
        self._ending: Ending | None = None
        self._lock = threading.RLock()
        if coach:
            shared.coaching.prepare(coach)

    @property
    def id(self) -> str:
        """The run that the last history went to. It changes when a history joins a stored run, or forks."""
        trace = self._caller.current
        return trace.saved_id if trace else self._shared.traces.settled(self._caller).id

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
        return self._compose(_Request(prompt, self._shared.reader.read(prompt, live=True), overhead, reply_tokens))

    async def acompose(
        self,
        messages: Sequence[Any],
        *,
        system: Any = None,
        tools: Any = None,
        reply_tokens: int | None = None,
        format: str | Dialect | None = None,
    ) -> list[Any]:
        """`compose` on a worker thread, so that the event loop goes on."""
        return await in_own_thread(
            self.compose, messages, system=system, tools=tools, reply_tokens=reply_tokens, format=format
        )

    def observe(self, prompt: Prompt, *, after: str | None) -> None:
        """Record messages that go to a provider which holds the history. `after` is the id that they go on from."""
        with self._lock:
            held = History() if after is None else self._shared.traces.held(after, self._caller)
            history = held.extended(self._shared.reader.read(prompt).turns[len(prompt.system) if held else 0 :])
            with self._recording(history, None):
                self._last = _Request(prompt, history)

    def check(self, call: Any) -> Reminder | None:
        """The coach's warning of a tool call that is about to be made, or of a whole reply; mostly None."""
        with self._lock:
            current = self._caller.current
            trace = current if current and not current.deleted else self._shared.traces.get(self.id)
            intent = read_intent(call)
            if self._coach is None:
                return None
            with trace.writing(self._patience) if trace.saved else trace.reading():
                coach, situation = self._coached(trace, self._coach)
                warning = coach.warn(situation, intent)
                if warning and trace.saved and warning.ref == trace.next_ref("reminder"):
                    trace.append(warning)
            return Reminder.of(warning) if warning else None

    def record(self, response: Any) -> None:
        """Take in the provider's answer to the last view: its reply is recorded, and its usage tunes the estimates."""
        with self._lock:
            last = self._last_request()
            if self._shared.traces.is_erased(self._caller):
                return
            completion = dialect_of_response(response, last.prompt.dialect).completion(response)
            with self._recording(last.history.extended(_reply(completion))) as trace:
                if completion.prompt_tokens and last.sent:
                    self._gauge(trace).learn(last.sent, completion.prompt_tokens, completion.cached_tokens)
            if self._shared.watcher and last.watched:
                self._shared.watcher(last.watched, completion)

    def shrink(self, error: object) -> list[Any] | None:
        """If the provider's error says that the last view was too long, a shorter one to retry with; else None.

        Likewise if it says that signed reasoning no longer holds: then the view goes without it.
        """
        complaint, broken = read_too_long(str(error)), is_signature_broken(str(error))
        if complaint is None and not broken:
            return None
        with self._lock:
            last = self._last_request()
            if last.sent is None or self._shared.traces.is_erased(self._caller):
                return None
            if complaint is None:
                return self._compose(last, unsign=True) if last.prompt.dialect.SIGNS else None
            with self._recording(last.history) as trace:
                overflow = self._gauge(trace).refused(last.sent, last.reply_tokens, complaint)
            return self._compose(last, overflow)

    def aside(self) -> Self:
        """Mark this as a side call: it may go on from a run's steps and notes, but as a run of its own."""
        self._caller, self._coach = replace(self._caller, aside=True), None
        return self

    def hang_up(self) -> None:
        """Say that no more of an answer is coming. If none was recorded, the same request again is a retry."""
        if (trace := self._caller.current) and self._last and trace.chain[-1:] == self._last.history.chain[-1:]:
            trace.is_failed = True

    def look_ahead(self) -> None:
        """Bring the ledger up to date if a cut is coming, so that the request which brings it need not wait."""
        trace, last = self._caller.current, self._last
        if trace and last:
            with trace.reading():
                gauge = self._gauge(trace)
                if gauge.meter.tokens(last.history.size) > NEARING * gauge.limit:
                    self._shared.past(trace).catch_up(trace)

    def finish(self, success: bool | None = None) -> None:
        """Record that the run has ended, and how. If it shared an id with another trial so far, it gets its own."""
        traces, outcome = self._shared.traces, None if success is None else bool(success)
        with self._lock:
            if traces.is_erased(self._caller):
                return
            if self._ending and not self._ending.trace.deleted:
                self._ending = finish_history(traces, self._ending, self._caller, outcome)
                trace = self._ending.trace
            else:
                trace = finish_named(traces, self.id, self._caller, outcome)
            self._caller = replace(self._caller, current=trace)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Nothing is pending, and leaving is not finishing: the run may go on in another process."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    @contextmanager
    def _recording(self, history: History, is_result: Callable[[Step], bool] | None = _is_result) -> Iterator[Trace]:
        with self._shared.traces.recording(history, self._caller, is_result) as trace:
            if trace is not self._caller.current:
                self._own.clear()
                self._own |= trace.reach()
            self._caller, self._ending = replace(self._caller, current=trace), ending_of(trace, history)
            yield trace

    def _compose(self, request: _Request, refusal: Overflow | None = None, *, unsign: bool = False) -> list[Any]:
        shared = self._shared
        shared.filler.note_request()
        with self._lock, self._recording(request.history) as trace:
            gauge = self._gauge(trace)
            meter, limit = gauge.meter, refusal.limit if refusal else gauge.limit
            room = room_for_input(limit, request.reply_tokens) - meter.tokens(request.overhead)
            past, earlier, policy = shared.past(trace), self._earlier, self._policy
            prompt, history = request.prompt, request.history
            lessons, told = self._lessons(trace, history, meter, limit, room), self._reminders(trace)
            window = Window(prompt, history, trace, past, earlier, policy, self._archive, meter, room, told, lessons)
            layout, decided = window.compose()
            layout, edits = resigned(layout, trace, refused=unsign) if request.prompt.dialect.SIGNS else (layout, [])
            # A refusal is kept only once a request fits under it, or a wrong guess would end the run for good.
            trace.append(*([refusal] if refusal else []), *decided, *edits)
            trace.append(*accounted(layout, trace, request.overhead, meter, limit))
            self._last = replace(request, sent=total([layout.sent_size, request.overhead]))
            if shared.watcher:
                self._last = replace(
                    self._last, watched=(sent := SentRequest(trace.id, layout, request.overhead, meter))
                )
                shared.watcher(sent, None)
            return layout.view()

    def _lessons(self, trace: Trace, history: History, meter: Meter, window: float, room: float) -> str:
        if not remembers(self._policy):
            return ""
        opening = history.turns[: history.head]
        task = meter.tokens(total(turn.size for turn in opening))
        return self._dosing.lessons(trace, [turn.step for turn in opening], window, room, task)

    def _reminders(self, trace: Trace) -> list[records.Reminder]:
        if self._coach is None or not remembers(self._policy):
            return []
        coach, situation = self._coached(trace, self._coach)
        if sequels := list(coach.follow_up(situation)):
            trace.append(*sequels)
            self._shared.traces.catalogue.judged(trace)
        newest = trace.path[-1]
        return [] if newest.role == "assistant" or newest.ref in trace.notes else coach.remind(situation)

    def _coached(self, trace: Trace, mode: CoachMode) -> tuple[Coach, Situation]:
        past = self._shared.past(trace)
        past.keep_up(trace)
        return self._shared.coaching.of(trace, mode), Situation(trace, past.ledger, self._archive, self.scope)

    def _gauge(self, trace: Trace) -> Gauge:
        model = self._caller.model
        return Gauge(trace, self._shared.past(trace).meter(trace, model), self._window, model)

    def _last_request(self) -> _Request:
        if self._last is None:
            raise ClewError("nothing was composed yet; call compose first")
        return self._last


def _reply(completion: Completion) -> list[Turn]:
    if not completion.reply:
        return []
    step, size = read_message(completion.reply)
    return [Turn(structs.replace(step, reply_id=mask_id(completion.id)), size)]
