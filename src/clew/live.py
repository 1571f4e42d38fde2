"""The loop, for an agent that keeps its own history and reports each step as it happens."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from clew.coach.coaches import chosen_mode, read_intent
from clew.formats.messages import Message, read_message
from clew.ledger.speakers import block
from clew.run import Run
from clew.shared import Shared
from clew.store.records import FORMAT, OWNER, Note, Record, Rewrite, Start, tombstone
from clew.store.secrets.masking import mask
from clew.store.settings import Settings
from clew.store.step import PROMPT_ROLES, Step
from clew.store.trace import Trace, now
from clew.store.users import OWNERS
from clew.times import timestamp
from clew.window.hook_window import START, HookWindow
from clew.window.meter import DEFAULT_METER
from clew.window.policy import load_policy

ROOM = 2200  # tokens for all that one event adds: under Codex's cap of 2,500, and Claude Code's of 10,000 characters
DOSED_WINDOW = 1750  # tokens, of which lessons get their share: 700, which leaves a ledger its room
REPORTED_AGAIN = 200  # latest steps, among which a call may be known already
BESIDE_LEDGER = 300  # tokens that are left for reminders, where a ledger comes with a step


class Added(NamedTuple):
    brief: str = ""  # with a run's first step; the agent may have it already
    text: str = ""


class LiveRun(Run):
    """It returns the words to add to the agent's window, which are mostly none."""

    _patience = 15  # seconds; after 20 a hook ends the resident, which serves other sessions too

    def __init__(self, shared: Shared, settings: Settings, id: str, model: str | None = None) -> None:
        caller = shared.traces.caller(id, None, model, OWNER)
        coach = chosen_mode(None, settings.coach)
        super().__init__(shared, caller, OWNERS, None, load_policy("ranked"), settings.archive, coach)

    @property
    def is_new(self) -> bool:
        with self._trace.reading():
            return not self._trace.path

    @property
    def is_proxied(self) -> bool:
        """Only the proxy sees a system prompt. While it carries the run, it records and adds all that there is."""
        with self._trace.reading():
            return _is_proxied(self._trace)

    @property
    def last_words(self) -> str:
        """What the agent last said since the user spoke."""
        with self._trace.reading():
            turn = takewhile(lambda step: step.role != "user", reversed(self._trace.path[-REPORTED_AGAIN:]))
            return next((step.text for step in turn if step.role == "assistant" and step.text), "")

    def unknown(self, exchanges: Iterable[Sequence[Message]]) -> list[Sequence[Message]]:
        """Those of these calls with their results that the run lacks."""
        with self._trace.reading():
            known = _latest_calls(self._trace)
        return [pair for pair in exchanges if pair[1]["tool_call_id"] not in known]

    def objection(self, call: Message) -> str:
        """Why an adopted check stops this call, if one does. It does not touch the trace."""
        advice = self._coach and self._shared.coaching.enforcer.objection(read_intent(call))
        return block("warning", mask(advice.text)) if advice else ""

    def brief(self) -> str:
        """For a run with no steps. It is recorded with the first, as a session that is merely opened is no run."""
        with self._trace.reading():
            note = self._additions(self._trace).brief()
            return note.text if note else ""

    def resume(self) -> None:
        """Have ready what the next step would otherwise wait for."""
        with self._holding() as trace:
            if self._coach and trace.path and not _is_proxied(trace):
                coach, situation = self._coached(trace, self._coach)
                coach.remind(situation)

    def add(
        self,
        messages: Sequence[Message],
        earlier: Callable[[], Sequence[Message]],
        *,
        compacted: str = "",
        quietly: bool = False,
    ) -> Added:
        """Record one event's messages, unless they were reported before.

        Args:
            earlier: Gives what came before them, which is asked for if the run has no steps.
            compacted: When the agent last compacted its history, for an agent that has no event for that.
            quietly: Nothing can be added now.
        """
        steps = [read_message(message).step for message in messages]
        with self._holding() as trace:
            if _is_proxied(trace) and trace.finish and steps[0].role == "user":
                _take_over(trace)
            if _is_proxied(trace) or _is_known(trace, steps):
                return Added()
            additions, brief = self._additions(trace), None
            if is_new := not trace.path:
                start = Start(FORMAT, trace.id, now(), self._caller.model, trace.id)
                trace.append(*([] if trace.start else [start]), *filter(None, [brief := additions.brief()]))
                self._record(trace, [read_message(message).step for message in earlier()])
            self._record(trace, steps)
            if quietly:
                return Added()
            texts = self._cut(trace, len(steps)) if not is_new and _is_due(trace, compacted) else []
            if is_new:
                texts = list(filter(None, [self._dosing.lessons(trace, trace.path, DOSED_WINDOW, math.inf, 0)]))
            room = ROOM - DEFAULT_METER.count("\n".join([brief.text, *texts] if brief else texts))
            trace.append(*(records := additions.note(self._reminders(trace), room)))
            return Added(brief.text if brief else "", "\n".join([*texts, *_texts(records)]))

    def restore(self) -> str:
        """After the agent's own compaction: the core and the ledger, and the brief again."""
        with self._holding() as trace:
            if _is_proxied(trace) or not trace.path:
                return ""
            if trace.cut and trace.cut.first == trace.next_ref():  # no step has come since the last
                return "\n".join(filter(None, [_dose(trace), *_texts(trace.notes.values(), START), trace.cut.ledger]))
            return "\n".join(self._cut(trace, 0))

    def _cut(self, trace: Trace, recent: int) -> list[str]:
        additions = self._additions(trace)
        brief = additions.brief()
        standing = [_dose(trace), brief.text if brief else ""]
        cut = additions.cut(ROOM - sum(map(DEFAULT_METER.count, standing)) - (BESIDE_LEDGER if recent else 0), recent)
        trace.append(cut, *filter(None, [brief]))
        return list(filter(None, [*standing, cut.ledger]))

    def _record(self, trace: Trace, steps: Sequence[Step]) -> None:
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        new = [replace(s, ref=trace.next_ref(ahead=i), time=s.time or time, hooked=True) for i, s in enumerate(steps)]
        if new:
            trace.append(*(tombstone(step) if step.key in trace.forgotten else step for step in new))
            self._shared.traces.catalogue.add(trace, len(new))

    @contextmanager
    def _holding(self) -> Iterator[Trace]:
        self._shared.traces.store.create()
        trace = self._trace
        with trace.writing(self._patience):
            yield trace

    @property
    def _trace(self) -> Trace:
        return self._shared.traces.get(self._caller.id)

    def _additions(self, trace: Trace) -> HookWindow:
        return HookWindow(trace, self._shared.past(trace), self._earlier, self._policy, self._archive)


def _is_proxied(trace: Trace) -> bool:
    return bool(trace.path) and trace.path[0].role in PROMPT_ROLES


def _dose(trace: Trace) -> str:
    return next((note.text for note in trace.doses.values()), "")


def _take_over(trace: Trace) -> None:
    """The run was imported, or its proxy's session has ended. If a proxy is there again, it puts the prompt back."""
    first = next((i for i, step in enumerate(trace.path) if step.role not in PROMPT_ROLES), len(trace.path))
    trace.append(Rewrite([(first, len(trace.path))]))


def _is_known(trace: Trace, steps: Sequence[Step]) -> bool:
    """A hook may be installed twice, or try again because its resident died."""
    if ids := {call.id for call in steps[0].calls}:
        return ids <= _latest_calls(trace)
    return bool(trace.path) and trace.path[-1].key == steps[-1].key


def _latest_calls(trace: Trace) -> set[str]:
    return {call.id for step in trace.path[-REPORTED_AGAIN:] if step.role == "assistant" for call in step.calls}


def _is_due(trace: Trace, compacted: str) -> bool:
    """Whether the agent has compacted since the last cut."""
    last = trace.steps.get(trace.cut.step) if trace.cut else None
    return bool(compacted) and (last is None or timestamp(last.time) < timestamp(compacted))


def _texts(records: Iterable[Record], step: str | None = None) -> list[str]:
    return [record.text for record in records if isinstance(record, Note) and step in (None, record.step)]
