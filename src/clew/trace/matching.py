"""Whether a history goes on with a run, forks from it, or has nothing to do with it."""

from enum import IntEnum
from typing import NamedTuple

from clew.trace.history import History, shared_length
from clew.trace.step import PROMPT_ROLES, Step
from clew.trace.summaries import summarises
from clew.trace.trace import Trace
from clew.words import terms

DISTINCTIVE_LENGTH = 60  # characters; shorter replies ("Done.") turn up in unrelated conversations
SAME_PROMPT = 0.5  # share of a system prompt's terms that remain when only its date or its like has changed


class Relation(IntEnum):
    """In rising order of preference."""

    FORKS = 0
    REWRITES = 1
    EXTENDS = 2


class Match(NamedTuple):
    evidence: int  # how far into the history the run accounts for it
    relation: Relation


def match(trace: Trace, history: History, *, expected: bool, named: bool) -> Match | None:
    """`expected` says that the caller has given some sign of meaning this run, and `named` that the sign is an id."""
    shared = shared_length(trace.chain, history.chain)
    same_task = shared >= history.head
    only_task = len(history) <= history.head
    if only_task and trace.finish and not expected:
        return None
    if shared == len(trace.path):
        return Match(shared, Relation.EXTENDS)
    if same_task and withdrawn(trace, history, shared):
        if named or not trace.finish:
            return Match(shared, Relation.REWRITES)
        return None if only_task else Match(shared, Relation.FORKS)
    if _answers_under_new_prompt(trace, history):
        return Match(shared, Relation.REWRITES)
    if (position := _latest_reply_in(trace, history, shared, expected)) is not None:
        # Under another opening it may be chance, as agents often begin alike, and a run that is extended comes first.
        return Match((position if shared >= history.asked else shared) + 1, Relation.REWRITES)
    # A summary that follows the task looks like more of the task, so here the run's own task is the measure.
    kept_task = same_task or (shared >= history.asked and trace.path[shared].role == "assistant")
    if summarises(trace.path, history, shared, related=expected or kept_task):
        return Match(shared, Relation.REWRITES)
    if same_task and not only_task:
        return Match(shared, Relation.FORKS)
    return None


def is_distinctive(step: Step) -> bool:
    return step.role == "assistant" and (bool(step.calls) or len(step.text) >= DISTINCTIVE_LENGTH)


def withdrawn(trace: Trace, history: History, shared: int) -> range:
    """The positions in the path of what the caller took back, if that is all that it dropped.

    That is the last reply with any prefill, or a passing remark such as some clients add to the end of each request.
    """
    following = history.turns[shared].step if history.head <= shared < len(history) else None
    match trace.path[shared : shared + 3]:
        case [Step(role="assistant")] | [Step(role="assistant"), Step(role="assistant")]:
            return range(shared, len(trace.path))
        case [remark, *replies] if (
            remark.role in ("user", *PROMPT_ROLES) and following and following.role == "assistant"
        ):
            if [reply.key for reply in replies] in ([], [following.key]):
                return range(shared, shared + 1)
    return range(0)


def _answers_under_new_prompt(trace: Trace, history: History) -> bool:
    """The run is a task with no reply yet, and the history goes on from it with the system prompt a little changed."""
    if trace.finish or not len(trace.path) == history.head < len(history) or trace.path[-1].role != "user":
        return False
    pairs = zip(trace.path, (turn.step for turn in history.turns), strict=False)
    return all(old.key == new.key or _is_same_prompt(old, new) for old, new in pairs)


def _is_same_prompt(old: Step, new: Step) -> bool:
    if old.role != new.role or old.role not in PROMPT_ROLES:
        return False
    before = set(terms(old.text))
    return len(before.intersection(terms(new.text))) >= SAME_PROMPT * len(before)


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
