"""A request as it will be sent: which messages, with what added and what shortened."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

from clew.formats.openai import Message, read_message, shortened, with_note
from clew.ledger.voices import AFTER_LEDGER, BEFORE_LEDGER, OUT_OF_VIEW
from clew.trace.history import History
from clew.trace.records import Note, Short
from clew.trace.size import Size, measure, total
from clew.trace.step import Step
from clew.words import squeeze


@dataclass(frozen=True)
class Layout:
    messages: Sequence[Any]
    history: History
    steps: Sequence[Step]  # the recorded step of each message
    head: int  # the messages before this are the task
    first: int  # those from this on are the recent steps
    ledger: str
    shorts: Mapping[str, Short]
    notes: Mapping[str, Note]

    def view(self) -> list[Any]:
        if self._is_whole and not self.notes:
            return list(self.messages)
        return [*map(self._sent, range(self.head)), *self._bridge(), *map(self._sent, self._recent)]

    @cached_property
    def size(self) -> Size:
        task = (turn.size for turn in self.history.turns[: self.head])
        bridge = (measure(message["content"], messages=1) for message in self._bridge())
        notes = (measure(f"\n\n{note.text}") for note in self._notes)
        if self._is_whole:
            return total([self.history.size, *notes])
        return total([*task, *bridge, *map(self.size_of, self._recent), *notes])

    def size_of(self, index: int) -> Size:
        short = self.shorts.get(self.steps[index].ref)
        return read_message(shortened(self.messages[index], short)).size if short else self.history.turns[index].size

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
        """All that is sent, without quotation marks or line breaks."""
        texts = [self.task_text(), self.ledger, self.recent_text(), *(note.text for note in self._notes)]
        return squeeze("\n".join(texts).replace("\n> ", "\n"))

    @property
    def _is_whole(self) -> bool:
        return self.first == self.head and not self.shorts and not self.ledger

    @property
    def _recent(self) -> range:
        return range(self.first, len(self.steps))

    @property
    def _notes(self) -> list[Note]:
        shown = chain(self.steps[: self.head], self.steps[self.first :]) if self.notes else ()
        return [self.notes[step.ref] for step in shown if step.ref in self.notes]

    def _bridge(self) -> list[Message]:
        """The ledger is a user's message between two of the agent's, as many templates insist that roles alternate."""
        after = [] if self.first == len(self.steps) or self.steps[self.first].role == "assistant" else [AFTER_LEDGER]
        texts = [BEFORE_LEDGER, self.ledger, *after] if self.ledger else []
        if not self.ledger and after and self.first > self.head:
            texts = [OUT_OF_VIEW]
        return [{"role": "user" if i % 2 else "assistant", "content": text} for i, text in enumerate(texts)]

    def _sent(self, index: int) -> Any:
        message, ref = self.messages[index], self.steps[index].ref
        if short := self.shorts.get(ref):
            message = shortened(message, short)
        return with_note(message, self.notes[ref].text) if ref in self.notes else message
