"""Whether a history goes on with a run, forks from it, or has nothing to do with it."""

import re
from enum import IntEnum
from typing import NamedTuple

from clew.trace.history import History, shared_length
from clew.trace.step import Step
from clew.trace.trace import Trace

DISTINCTIVE_LENGTH = 60  # characters; shorter replies ("Done.") turn up in unrelated conversations
QUOTE_LENGTH = 80  # characters of a summary that a new opening must repeat to count as made from it
_SUMMARY = re.compile(
    r"\b(summary|summari[sz]ed|compacted|condensed|recap|continued from|so far|earlier conversation)\b|摘要|总结|要約",
    re.IGNORECASE,
)


class Relation(IntEnum):
    """In rising order of preference."""

    FORKS = 0
    REWRITES = 1
    EXTENDS = 2


class Match(NamedTuple):
    evidence: int  # how far into the history the run accounts for it
    relation: Relation


def match(trace: Trace, history: History, *, expected: bool) -> Match | None:
    """`expected` says that the caller has given some sign, such as an id, of meaning this run."""
    shared = shared_length(trace.chain, history.chain)
    same_task = shared >= history.head
    only_task = len(history) <= history.head
    if only_task and trace.finish and not expected:
        return None
    if shared == len(trace.path):
        return Match(shared, Relation.EXTENDS)
    if same_task and _is_retry(trace, history, shared):
        return Match(shared, Relation.REWRITES)
    if (position := _latest_reply_in(trace, history, shared, expected)) is not None:
        return Match(position + 1, Relation.REWRITES)
    # A summary that follows the task looks like more of the task, so here the run's own task is the measure.
    kept_task = same_task or (shared >= history.asked and trace.path[shared].role == "assistant")
    if _is_summary_of(trace, history, shared, expected or kept_task):
        return Match(shared, Relation.REWRITES)
    if same_task and not only_task:
        return Match(shared, Relation.FORKS)
    return None


def opens_with_summary(history: History, shared: int = 0) -> bool:
    # Two messages, since a summary may follow a changed system prompt or stand inside one.
    return any(_SUMMARY.search(turn.step.text[:400]) for turn in history.turns[shared : shared + 2])


def is_distinctive(step: Step) -> bool:
    return step.role == "assistant" and (bool(step.calls) or len(step.text) >= DISTINCTIVE_LENGTH)


def _is_retry(trace: Trace, history: History, shared: int) -> bool:
    """The caller dropped nothing but the last reply, or a passing remark that it adds to the end of each request."""
    dropped = [step.role for step in trace.path[shared : shared + 3]]
    answered = shared < len(history) and history.turns[shared].step.role == "assistant"
    return dropped == ["assistant"] or (answered and dropped in (["user"], ["system"], ["developer"]))


def _latest_reply_in(trace: Trace, history: History, shared: int, expected: bool) -> int | None:
    """Where the run's latest reply stands in a history whose earlier messages were dropped or edited."""
    if len(history) == shared:
        return None
    positions = {turn.step.key: i for i, turn in enumerate(history.turns[shared:], shared)}
    replies = (i for i in range(len(trace.path) - 1, shared - 1, -1) if trace.path[i].role == "assistant")
    task = history.turns[history.head - 1].step.key if history.head else None
    same_task = any(step.key == task for step in trace.path[: history.head + 1])
    # The one before the latest counts too, as callers may reformat a reply that Clew recorded first.
    for _, was_at in zip(range(2), replies, strict=False):
        at = positions.get(trace.path[was_at].key)
        if at is None:
            continue
        same_prompt = at > 0 and history.turns[at - 1].step.key == trace.path[was_at - 1].key
        sure = is_distinctive(trace.path[was_at]) or same_prompt
        if (sure and (same_task or at < was_at)) or (expected and (sure or at < was_at)):
            return at
    return None


def _is_summary_of(trace: Trace, history: History, shared: int, related: bool) -> bool:
    if len(history) >= len(trace.path) or not opens_with_summary(history, shared):
        return False
    last = trace.path[-1]
    middle = len(last.text) // 2
    quote = last.text[middle : middle + QUOTE_LENGTH]
    quoted = any(quote in turn.step.text for turn in history.turns[shared : shared + 2])
    return related or (last.role == "assistant" and len(quote) == QUOTE_LENGTH and quoted)
