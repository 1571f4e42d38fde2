"""A request as it will be sent: which messages, with what added and what shortened."""

import json
import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from operator import sub
from typing import Any, NamedTuple

from clew.formats.dialects.dialect import Completion, Said, Slot
from clew.formats.history_reader import Prompt
from clew.formats.messages import as_given, read_message, shortened
from clew.ledger.speakers import AFTER_LEDGER, AFTER_LESSONS, BEFORE_LEDGER, OUT_OF_VIEW, untagged
from clew.store.history import History, digest
from clew.store.records import Edits, Note, Request, Short, Size, measure, total
from clew.store.step import PROMPT_ROLES, Reasoning, Step
from clew.store.trace import Trace
from clew.window.meter import Meter
from clew.window.short_forms import unmasked
from clew.words import squeeze

# Prices of a token under prefix caching, against the plain input price, as the large providers set them.
CACHED_PRICE, FRESH_PRICE = 0.1, 1.25


@dataclass(frozen=True)
class InView:
    """What a model can see of a run."""

    steps: Sequence[Step]  # the recorded step of each message
    head: int  # the messages before this are the task
    first: int  # those from this on are the recent steps
    ledger: str = ""
    shorts: Mapping[str, Short] = field(default_factory=dict)
    notes: Mapping[str, Note] = field(default_factory=dict)
    lessons: str = ""

    @cached_property
    def whole(self) -> set[str]:
        """The refs of the steps that are sent in full."""
        return {step.ref for step in [*self.steps[: self.head], *self.steps[self.first :]]} - self.shorts.keys()

    def task_text(self) -> str:
        return "\n".join(step.text for step in reversed(self.steps[: self.head]))  # the user's words lead

    def recent_text(self) -> str:
        return "\n".join(
            "\n".join([short.text, *short.arguments]) if (short := self.shorts.get(step.ref)) else step.full_text
            for step in self.steps[self.first :]
        )

    @cached_property
    def plain_text(self) -> str:
        """The text of all that is sent, without quotation marks or line breaks."""
        texts = [self.lessons, self.task_text(), self.ledger, self.recent_text()]
        return squeeze("\n".join([*texts, *(note.text for note in self.shown_notes)]).replace("\n> ", "\n"))

    @property
    def shown_notes(self) -> list[Note]:
        shown = chain(self.steps[: self.head], self.steps[self.first :]) if self.notes else ()
        return [self.notes[step.ref] for step in shown if step.ref in self.notes]


@dataclass(frozen=True, kw_only=True)
class Layout(InView):
    """What is in view, applied to the caller's own messages."""

    prompt: Prompt
    history: History
    signed: Container[str] | None = None  # the refs of the steps that keep their signed reasoning, if not all do

    def view(self) -> list[Any]:
        if self._is_whole and not self.notes and not self.lessons and self.signed is None:
            return list(self.prompt.history)
        return self.prompt.view(self.plan())

    def plan(self) -> list[Slot | Said]:
        apart = len(self.prompt.system)
        system, task = map(self._slot, range(apart)), map(self._slot, range(apart, self.head))
        return [*system, *self._preface(), *task, *self._bridge(), *map(self._slot, self._recent)]

    @property
    def sent_size(self) -> Size:
        """The size without the reasoning that is left out."""
        shown = () if self.signed is None else map(self._slot, self._recent)
        parts = (part for slot in shown if slot.unsigned and not slot.short for part in self.steps[slot.step].parts)
        return Size(*map(sub, self.size, total(measure(part.text) for part in parts if isinstance(part, Reasoning))))

    @cached_property
    def size(self) -> Size:
        task = map(self.size_of, range(self.head))
        between = (measure(said.text, messages=1) for said in self._bridge())
        notes = (measure(f"\n\n{note.text}") for note in self.shown_notes)
        lessons = [measure(said.text, messages=1) for said in self._preface()] or [measure(self.lessons)]
        if self._is_whole:
            return total([self.history.size, *lessons, *notes])
        return total([*lessons, *task, *between, *map(self.size_of, self._recent), *notes])

    def size_of(self, index: int) -> Size:
        short = self._short(index)
        return (read_message(shortened(self.prompt.message(index), short)) if short else self.history.turns[index]).size

    @property
    def _is_whole(self) -> bool:
        return self.first == self.head and not self.shorts and not self.ledger

    @property
    def _recent(self) -> range:
        return range(self.first, len(self.steps))

    @property
    def _carrier(self) -> int | None:
        return carrier(self.steps, len(self.prompt.system), self.head) if self.lessons else None

    def _preface(self) -> list[Said]:
        """Return the lessons as an exchange of their own, if there is no system message for them to join."""
        stands_alone = self.lessons and self._carrier is None
        return [Said("user", self.lessons), Said("assistant", AFTER_LESSONS)] if stands_alone else []

    def _bridge(self) -> list[Said]:
        return bridge(self.ledger, self.steps, self.head, self.first)

    def _short(self, index: int) -> Short | None:
        short = self.shorts.get(self.steps[index].ref)
        return unmasked(short, as_given(self.prompt.message(index))) if short and short.outlines is not None else short

    def _slot(self, index: int) -> Slot:
        step = self.steps[index]
        note = self.notes.get(step.ref)
        unsigned = self.signed is not None and step.role == "assistant" and step.ref not in self.signed
        text = note.text if note else ""
        if self.lessons and index == self._carrier:
            text = f"{untagged(self.lessons)}\n{text}".rstrip()
        return Slot(index, self._short(index), text, unsigned)


def carrier(steps: Sequence[Step], apart: int, head: int) -> int | None:
    """Return the index of the system message that lessons join. One that is sent apart is not Clew's to change."""
    return apart if apart < head and steps[apart].role in PROMPT_ROLES else None


def bridge(ledger: str, steps: Sequence[Step], head: int, first: int) -> list[Said]:
    """Return the messages between the task and the recent steps. Many templates insist that their roles alternate."""
    after = [] if first == len(steps) or steps[first].role == "assistant" else [AFTER_LEDGER]
    texts = [BEFORE_LEDGER, ledger, *after] if ledger else []
    if not ledger and after and first > head:
        texts = [OUT_OF_VIEW]
    return [Said("user" if i % 2 else "assistant", text) for i, text in enumerate(texts)]


def drop_stale_signatures(layout: Layout, trace: Trace, *, refused: bool) -> tuple[Layout, list[Edits]]:
    """Return the layout without the signed reasoning that no longer holds, and the record of that.

    A provider refuses signed reasoning under any other prefix. So once an edit reaches back past a reply, every reply
    so far loses its reasoning for good. `refused` says that the provider has found a signature broken in any case.
    """
    if not layout.prompt.dialect.SIGNS:
        return layout, []
    last, steps = trace.edits or Edits(), layout.steps
    reply = next((i for i in reversed(range(len(steps))) if steps[i].role == "assistant"), -1)
    now = _digest(layout, len(steps))
    holds = not refused and last.digest in (now, _digest(layout, reply + 1))
    edits = Edits(now, last.unsigned if holds else len(trace.order), last.shadow)
    signed = {step.ref for step in trace.order[edits.unsigned :]} if edits.unsigned else None
    return replace(layout, signed=signed), [edits] if edits != last else []


def _digest(layout: Layout, end: int) -> str:
    """Return a digest of the cut, the lessons, and what is changed in the steps before `end`. Empty if nothing is."""
    cut = [layout.steps[layout.first].ref, layout.ledger] if layout.first > layout.head else []
    cut += filter(None, [layout.lessons])
    shown = (step.ref for step in [*layout.steps[: min(layout.head, end)], *layout.steps[layout.first : end]])
    changed = [
        (ref, short and [short.text, short.arguments], note and note.text)
        for ref in (shown if layout.notes or layout.shorts else ())
        if any([short := layout.shorts.get(ref), note := layout.notes.get(ref)])
    ]
    return digest(json.dumps([cut, changed])) if cut or changed else ""


def request_record(layout: Layout, trace: Trace, overhead: Size, meter: Meter, window: float) -> list[Request]:
    """Return the record of what the model saw, unless the trace has it. The trace has its cut and notes already."""

    def tokens(*sizes: Size) -> int:
        return round(meter.tokens(total([overhead, *sizes])))

    is_cut = layout.first > layout.head or layout.shorts
    unsent = trace.notes.keys() - layout.notes.keys()
    new = Request(
        step=layout.steps[-1].ref,
        head=layout.head,
        first=layout.first,
        history=tokens(layout.history.size),
        sent=tokens(layout.sent_size),
        opening=tokens(measure(layout.lessons), *(turn.size for turn in layout.history.turns[: layout.head])),
        window=None if window == math.inf else round(window),
        cut=trace.cut.ref if trace.cut and is_cut else "",
        lessons=next((note.ref for note in trace.doses.values() if note.text and note.text == layout.lessons), ""),
        apart=len(layout.prompt.system),
        withheld=tuple(sorted(trace.notes[step].ref for step in unsent)),
        unsigned=trace.edits.unsigned if trace.edits and layout.signed is not None else 0,
        shadow=trace.shadow,
    )
    return [] if new == trace.request else [new]


class SentRequest(NamedTuple):
    """A request that the loop has composed."""

    run: str
    layout: Layout
    overhead: Size
    meter: Meter


Watcher = Callable[[SentRequest, Completion | None], object]  # told of each request, and again of its answer


def cached_cost(tokens: float, cached: float) -> float:
    """Return what a request costs under prefix caching, in tokens at the plain price."""
    return CACHED_PRICE * cached + FRESH_PRICE * (tokens - cached)
