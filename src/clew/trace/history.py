"""A history: the messages of one request, read into steps that have no refs yet."""

import hashlib
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from clew.trace.size import Size, total
from clew.trace.step import Step

MORE_OPENING_MESSAGES = 2  # some agents send their rules and surroundings as user messages ahead of the task


class Turn(NamedTuple):
    step: Step
    size: Size  # of the message as sent, before masking


@dataclass(frozen=True)
class History:
    turns: list[Turn] = field(default_factory=list)
    chain: list[str] = field(default_factory=list)  # chain[i] is a digest of the first i + 1 keys
    size: Size = field(default_factory=Size)

    def __len__(self) -> int:
        return len(self.turns)

    def extended(self, turns: Sequence[Turn]) -> "History":
        chain = self.chain.copy()
        for turn in turns:
            extend_chain(chain, turn.step.key)
        return History([*self.turns, *turns], chain, total([self.size, *(turn.size for turn in turns)]))

    @cached_property
    def asked(self) -> int:
        """The least that stands for the task: a count of messages, up to and including the user's first.

        If the agent sets to work before that, with a call or more than a greeting, the task is what precedes it.
        """
        greeted = False
        for i, (step, _) in enumerate(self.turns):
            if step.role == "user":
                return i + 1
            if step.role == "assistant":
                if greeted or step.calls:
                    break
                greeted = True
        return self._next_reply(0)

    @cached_property
    def head(self) -> int:
        """The whole opening: `asked`, and the few further messages that come before the agent answers."""
        return min(self._next_reply(self.asked), self.asked + MORE_OPENING_MESSAGES)

    @cached_property
    def replied(self) -> int:
        """Where the agent's latest message stands; 0 if there is none."""
        return next((i for i in reversed(range(len(self))) if self.turns[i].step.role == "assistant"), 0)

    def _next_reply(self, start: int) -> int:
        return next((i for i in range(start, len(self)) if self.turns[i].step.role == "assistant"), len(self))


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def extend_chain(chain: list[str], key: str) -> None:
    chain.append(digest(chain[-1] + key if chain else key))


def shared_length(one: list[str], other: list[str]) -> int:
    """How many messages two chains have in common at their start."""
    return bisect_left(range(min(len(one), len(other))), True, key=lambda i: one[i] != other[i])
