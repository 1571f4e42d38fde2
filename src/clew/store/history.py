"""A request's messages as steps, the keys that they are known by, and whether they open with a summary of a run."""

import hashlib
import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from clew.store.records import Size, total
from clew.store.step import Call, Media, Part, Step, Text, ToolResult
from clew.words import names, terms

MORE_OPENING_MESSAGES = 2  # some agents send their rules and surroundings as user messages ahead of the task
_THINKING = re.compile(r"\s*<think>.*?</think>", re.DOTALL)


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


def step_key(role: str, name: str | None, parts: tuple[Part, ...]) -> str:
    """Return a digest that stays the same when a client trims a reply, drops its reasoning or rewrites its JSON.

    Keys are stored, and runs are recognised by them, so this must never change.
    """
    said = "".join(part.text for part in parts if isinstance(part, Text | ToolResult))
    if role == "assistant" and (thinking := _THINKING.match(said)):
        said = said[thinking.end() :]
    calls = [(part.id, part.name, sorted(part.values())) for part in parts if isinstance(part, Call)]
    answers = [part.call_id for part in parts if isinstance(part, ToolResult)][:1]
    media = [part.data for part in parts if isinstance(part, Media)]
    speaker = name if role == "user" else None
    return digest(json.dumps([role, speaker, said.strip(), calls, answers, media], sort_keys=True))


def steps_digest(steps: Iterable[Step]) -> str:
    """Return what is equal for the same steps, whatever else their run has gained or lost."""
    return digest(" ".join(sorted(f"{step.ref} {step.key} {step.forgotten}" for step in steps)))


def extend_chain(chain: list[str], key: str) -> None:
    chain.append(digest(chain[-1] + key if chain else key))


def shared_length(one: list[str], other: list[str]) -> int:
    """Return how many messages two chains have in common at their start."""
    return bisect_left(range(min(len(one), len(other))), True, key=lambda i: one[i] != other[i])


SHORTEST = 160  # UTF-8 bytes, which say about as much in any script; less is a question or a remark
NEW_MESSAGES = 8  # a summary is met in the request after it was made, which has little else that is new
QUOTE_LENGTH = 80  # characters of a reply that a new opening must repeat to count as made from it
RARE_LENGTH = 6  # letters of a stem; the words that any two texts share are mostly shorter
LEAST_TERMS, LEAST_SHARE = 3, 0.25  # of a summary's rare terms, that the dropped steps must hold
SAMPLED_STEPS, SAMPLED_LENGTH = 60, 1500  # steps, and characters of each: the cost is the same in any run
LEAD_LENGTH = 400  # characters in which a summary says that it is one, if it does
_LABEL = re.compile(r"\b(summar[yi]|compact|condens|recap|continued from|earlier conversation)|摘要|总结|要約", re.I)


def may_open_with_summary(history: History) -> bool:
    return len(history) <= NEW_MESSAGES and any(is_long(turn.step) for turn in history.turns[: history.head])


def summarises(path: list[Step], history: History, shared: int, *, related: bool, wary: bool) -> bool:
    """Return whether a history opens with a summary of the path, as it does after a client's own compaction.

    `related` says that a task or an id already ties the history to the run, so that shared terms are enough.
    `wary` says that it may be a stranger's, who has the same words for the same matter: then only names count.
    """
    if len(history) >= len(path) or len(history) - shared > NEW_MESSAGES:
        return False
    return any(
        _repeats_last_reply(step, path) or (related and _draws_on(step, path, shared, wary))
        for step in _supposed(history, shared)
    )


def _supposed(history: History, shared: int) -> Iterator[Step]:
    """Yield the steps that may be a summary. Two are tried, since one may follow a changed system prompt."""
    for i, (step, _) in enumerate(history.turns[shared : shared + 2], shared):
        # Past the opening, a long message on the same matters is what any fork begins with.
        if is_long(step) and (i < history.head or is_labelled(step)):
            yield step
        if step.role == "assistant":
            return


def _repeats_last_reply(step: Step, path: list[Step]) -> bool:
    """Return whether the model wrote the summary. A judge is shown that reply too, so one side must label it."""
    asked, reply = path[-2:]
    quote = reply.text[len(reply.text) // 2 :][:QUOTE_LENGTH]
    quoted = reply.role == "assistant" and len(quote) == QUOTE_LENGTH and quote in step.text
    return quoted and (is_labelled(step) or is_labelled(asked))


def _draws_on(step: Step, path: list[Step], shared: int, wary: bool) -> bool:
    # What the history kept proves nothing, nor does a message of which this one may be an edit.
    start = shared + (path[shared].role == step.role)
    own = _rare([step.text]) - _rare(old.full_text for old in path[:start])
    spread = path[start :: len(path) // SAMPLED_STEPS + 1]
    sample = {old.ref: old for old in spread + path[max(start, len(path) - SAMPLED_STEPS) :]}
    held = own & _rare(old.full_text[:SAMPLED_LENGTH] for old in sample.values())
    if wary and sum(not term.isalpha() for term in held) < LEAST_TERMS:
        return False
    return len(held) >= max(LEAST_TERMS, LEAST_SHARE * len(own))


def _rare(texts: Iterable[str]) -> set[str]:
    text = "\n".join(texts)
    found = set(terms(text))
    plain = {term for term in found if term.isascii() and (term.isalpha() or term.isdigit())}
    return names(text) | {term for term in found if term not in plain or len(term) >= RARE_LENGTH}


def is_long(step: Step) -> bool:
    return step.role != "tool" and not step.calls and len(step.text.encode()) >= SHORTEST


def is_labelled(step: Step) -> bool:
    return bool(_LABEL.search(step.text[:LEAD_LENGTH]))
