"""Whether a history goes on with a run, forks from it, or has nothing to do with it."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from clew.store.changes import (
    Difference,
    Gap,
    Shortening,
    difference,
    is_distinctive,
    is_edit,
    likeness,
    shortening,
    spoken,
    withdrawn,
)
from clew.store.history import MORE_OPENING_MESSAGES, History, digest, shared_length, summarises
from clew.store.records import NOBODY, OWNER
from clew.store.step import PROMPT_ROLES, Step
from clew.store.trace import Trace

# What two strangers do not have in common by chance: so many characters of the user's, or so many messages in a row.
OWN_WORDS, OWN_MESSAGES = 60, 6
TAILS = (4, 2)  # messages at the end of a run by which it is found, if a client keeps no more than its latest


class Tie(IntEnum):
    """What is known to tie a history to a run, beside its messages. Each includes those before it."""

    NONE = 0  # they may be two people's
    USER = 1
    CURRENT = 2  # the caller's last history went there
    ID = 3


class Succession(IntEnum):
    """In rising order of preference."""

    FORKS = 0
    REWRITES = 1
    EXTENDS = 2


class Fit(IntEnum):
    """How the messages that both have a place for compare, in rising order of preference."""

    EDITED = 0
    REWORDED = 1
    EXACT = 2


class Match(NamedTuple):
    evidence: int  # how far into the history the run accounts for it
    relation: Succession
    fit: Fit = Fit.EDITED
    knows_more: bool = False  # the run holds steps that the history does not, and could bring them back


def marks_of(trace: Trace, newest: int) -> list[str]:
    """Return the marks by which a run's `newest` steps are looked up: each prefix, and each reply's key and id."""
    first = max(len(trace.path) - newest, 0)
    replies = [step.key for step in trace.path[first:] if step.role == "assistant"]
    return [*trace.chain[first:], *replies, *(step.reply_id for step in trace.path[first:] if step.reply_id)]


def ends_of(trace: Trace) -> list[str]:
    """Return the digests by which a run's end is looked up: of all its messages, and of its last few."""
    return [*trace.chain[-1:], *_tails(_likenesses(trace.path[-2 * max(TAILS) :]))]


def ends_in(history: History) -> list[Sequence[str]]:
    """Return, for each of `ends_of`, its values for a run that ends at the history's latest reply or later."""
    first = max(history.replied, 1)
    keys = _likenesses([turn.step for turn in history.turns[max(first - 2 * max(TAILS), 0) :]])
    tails = [_tails(keys[: len(keys) - behind]) for behind in range(len(history) - first + 1)]
    return [history.chain[first - 1 :], *zip(*tails, strict=True)]


def _likenesses(steps: Sequence[Step]) -> list[str]:
    return ["" if step.role in PROMPT_ROLES else likeness(step) for step in steps]


def _tails(likenesses: Sequence[str]) -> list[str]:
    keys = list(filter(None, likenesses[-2 * max(TAILS) :]))
    return [digest(f"{length} {keys[-length:]}") for length in TAILS]


def match(trace: Trace, history: History, tie: Tie, *, named: bool) -> Match | None:
    """Return how the history stands to the run, if at all. `named` says that the caller gave an id."""
    shared = shared_length(trace.chain, history.chain)
    same_task, only_task = shared >= history.head, len(history) <= history.head
    is_twin = tie is Tie.NONE and shared == len(history) and not trace.is_failed  # strangers often open alike
    if only_task and tie < Tie.CURRENT and (trace.finish or is_twin):
        return None
    # A client that keeps only its latest messages may begin a history in the same words as another's middle.
    knows_more = len(trace.order) - len(trace.abandoned) > len(trace.path)
    is_proven = tie > Tie.NONE or not knows_more or _proves_same(trace.path[:shared], tie)
    if shared == len(trace.path):
        is_proven = is_proven and (shared >= history.asked or tie >= Tie.CURRENT)  # a system prompt alone is anyone's
        return Match(shared, Succession.EXTENDS, Fit.EXACT, knows_more) if is_proven else None
    if same_task and is_proven and withdrawn(trace, history, shared):
        if named or not trace.finish:
            is_another = tie is Tie.NONE and not _proves_same(trace.path[:shared], tie)
            return None if is_another else Match(shared, Succession.REWRITES, Fit.EXACT, knows_more)
        if only_task:
            return None
    elif found := _overlap(trace, history, shared, tie, knows_more):
        return found
    elif _is_summary(trace, history, shared, tie) or _is_resent_edited(trace, history, shared, tie):
        return Match(shared, Succession.REWRITES, knows_more=True)
    may_inherit = tie > Tie.NONE or trace.order[:shared] == trace.path[:shared]
    return Match(shared, Succession.FORKS) if same_task and not only_task and may_inherit else None


def best(matches: Sequence[tuple[Match, Trace]], history: History, *, wary: bool) -> int | None:
    """Return which match to go by: the first of the best. `wary` is for runs that may be strangers'."""
    found = dict(enumerate(one for one, _ in matches))
    forks = [i for i, one in found.items() if one.relation is Succession.FORKS]
    close = [i for i, one in found.items() if i not in forks and one.evidence >= history.replied]
    close = [i for i in close if found[i].fit is max(found[other].fit for other in close)]
    if not wary or not close:
        return max([*close, *forks] if close else found, key=lambda i: found[i][:2], default=None)
    # Of conversations that are equal so far, each takes a run that has yet to see its newest message.
    waiting = [i for i in close if found[i].evidence < len(history)] or close
    harmless = [i for i in waiting if not found[i].knows_more]
    if not harmless and len(close) > 1 and len({_past(matches[i][1], history) for i in close}) > 1:
        return None  # two conversations have met in the same words, and either past could be this one's
    return max(harmless or waiting, key=lambda i: found[i][:2])


def _past(trace: Trace, history: History) -> frozenset[str]:
    """Return the keys of the steps that the run holds and the history does not show, but for a reply to it."""
    with trace.reading():
        steps = trace.order[: -1 if trace.order[-1].role == "assistant" else None]
        held = frozenset(step.key for step in steps if step.ref not in trace.abandoned)
    return held - {turn.step.key for turn in history.turns}


def _overlap(trace: Trace, history: History, shared: int, tie: Tie, knows_more: bool) -> Match | None:
    """Match a history that goes on from the run's end, though earlier messages were dropped or edited."""
    found = difference(trace.path, history, shared)
    reach = len(history) - len(found.end.new)
    is_kept = _keeps_reply if tie is Tie.ID else _keeps_end
    if len(history) == shared or not is_kept(found):
        return None
    reworded = {old.role for old, _ in found.reworded}
    knows_more = knows_more or "tool" in reworded or any(len(gap.old) > len(gap.new) for gap in found.gaps)
    renumbered = "user" in reworded and tie < Tie.CURRENT
    edits = [gap for gap in found.gaps if gap.new]
    fit = Fit.EDITED if edits else Fit.REWORDED if found.reworded else Fit.EXACT
    if tie is Tie.ID:
        is_sure = bool(found.same) and (len(found.same) > 1 or knows_more or is_distinctive(found.same[0]))
        is_sure = is_sure or (not found.gaps and not found.end.old)
    elif renumbered and (trace.finish or not found.end.new):  # tasks from one template differ in no more than that
        is_sure = False
    elif not found.gaps and not knows_more:  # nothing but numbers differs
        has_begun = _proves_same(found.same, tie) if tie is Tie.NONE else any(map(is_distinctive, found.same))
        is_sure = len(history) > history.head and (has_begun or not renumbered)
    elif tie < Tie.CURRENT and any(_is_another_opening(gap, history) for gap in edits):
        is_sure = False
    else:
        trimmed = bool(edits) and all(map(_is_trimmed, edits))
        held = [*trace.path[:shared], *found.same] if trimmed else found.same
        is_sure = _proves_same(held, tie, edited=bool(edits))
    return Match(reach, Succession.REWRITES, fit, knows_more) if is_sure else None


def _keeps_end(found: Difference) -> bool:
    """Return whether the history lacks no more of the run's end than a reply, or a passing remark with its reply."""
    roles, following = [step.role for step in found.end.old], found.end.new[:1]
    if roles and not found.same:
        return False
    if roles[:1] != ["assistant"] and [step.role for step in following] == ["assistant"]:
        roles = roles[1:]
    return set(roles) <= {"assistant", *PROMPT_ROLES}


def _keeps_reply(found: Difference) -> bool:
    """Return whether the latest reply is kept, or the one before, as callers may reformat one that Clew recorded."""
    lost = sum(step.role == "assistant" for step in found.end.old)
    return not found.end.old or (lost <= 1 and any(step.role == "assistant" for step in found.same))


def _is_another_opening(gap: Gap, history: History) -> bool:
    """Return whether the task was replaced, which makes another run. A summary replaces far more than itself."""
    old, new = spoken(gap.old), spoken(gap.new)
    is_summary = len(new) < len(old) and len(new) <= 1 + MORE_OPENING_MESSAGES
    return bool(new) and gap.start < history.head and not is_summary and not _is_trimmed(gap)


def _is_trimmed(gap: Gap) -> bool:
    """Return whether messages only lost a part, such as the passages that a client adds to the newest one."""
    pairs = zip(gap.old, gap.new, strict=False)
    return len(gap.old) == len(gap.new) and all(Shortening.PART in shortening(old, new) for old, new in pairs)


def _proves_same(steps: Sequence[Step], tie: Tie, *, edited: bool = False) -> bool:
    """Return whether two histories that both hold these steps are one conversation. Replies alone may be canned."""
    said = spoken(steps)
    typed = sum(len(step.text) for step in said if step.role != "assistant")
    enough = OWN_MESSAGES if tie is Tie.NONE else 2 + edited
    has_reply = any(step.role == "assistant" for step in said)
    return has_reply and (any(step.calls for step in said) or typed >= OWN_WORDS or len(said) >= enough)


def _is_resent_edited(trace: Trace, history: History, shared: int, tie: Tie) -> bool:
    """Return whether a person went back to one of their messages and changed it. Trials that part ways are forks."""
    if trace.finish or shared != len(history) - 1:
        return False
    old, new = trace.path[shared], history.turns[shared].step
    is_person = trace.start is not None and trace.start.user not in (OWNER, NOBODY)
    if shared < history.head:  # their first; subagents that share an id have no reply yet
        return tie is Tie.ID and is_person and is_edit(old, new) and trace.path[-1].role == "assistant"
    if tie >= Tie.CURRENT:
        return is_edit(old, new) or (is_person and old.role == new.role == "user")
    return is_person and is_edit(old, new) and _proves_same(trace.path[:shared], tie)


def _is_summary(trace: Trace, history: History, shared: int, tie: Tie) -> bool:
    # A summary that follows the task looks like more of the task, so here the run's own task is the measure.
    kept_task = shared >= history.head or (shared >= history.asked and trace.path[shared].role == "assistant")
    return summarises(trace.path, history, shared, related=tie >= Tie.CURRENT or kept_task, wary=tie is Tie.NONE)
