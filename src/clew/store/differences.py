"""How a history differs from a run's path: what both hold, what was reworded, and what was dropped or put in."""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from enum import Flag, auto
from typing import NamedTuple

from clew.store.history import History, digest
from clew.store.step import PROMPT_ROLES, Step
from clew.store.trace import Trace
from clew.words import terms

DISTINCTIVE_LENGTH = 60  # characters; shorter replies ("Done.") turn up in unrelated conversations
SAME_MESSAGE = 0.5  # share of the longer one's words that a message and its edit have in common
LIKENESS_LENGTH = 4000  # characters by which a message is looked up
NOTICE_LENGTH = 200  # characters, at most, that say that a result was left out
CLIPPED_LENGTH = 50  # characters; a shorter beginning that ends on a word was typed
_SENTENCE_END = re.compile(r"[.!?。\n]")
_NUMBER = re.compile(r"\d+")
_LEFT_OUT = r"(?i:truncated|omitted|elided|cleared|skipped|shortened)"
_CUT_MARK = re.compile(
    rf"[\[(]?(?:\.\.\.|…)(?: [^.\n]{{0,40}}{_LEFT_OUT} \.\.\.)?[\])]?"
    rf"|[\[(<][^\[(<\n]{{0,80}}{_LEFT_OUT}[^\])>\n]{{0,80}}[\])>]"
)


class Shortening(Flag):
    """The ways in which a message is a shorter form of another."""

    NONE = 0
    PART = auto()  # its words are a part of the other's
    CLIPPED = auto()  # it was cut by a program. A person who trims one leaves no mark, and ends a sentence.
    BLANKED = auto()  # it is a short notice, or only begins alike, as clients leave of old results


SAVES_ROOM = Shortening.CLIPPED | Shortening.BLANKED


class Gap(NamedTuple):
    start: int  # in the path
    old: Sequence[Step]
    new: Sequence[Step]


class Difference(NamedTuple):
    same: list[Step]  # after the shared start
    reworded: list[tuple[Step, Step]]  # only a counter or a clock has changed, or a result was blanked
    gaps: list[Gap]
    end: Gap  # what follows the last step that both hold


def difference(path: Sequence[Step], history: History, shared: int) -> Difference:
    """Compare the two from the end of their shared start."""
    old, new = path[shared:], [turn.step for turn in history.turns[shared:]]
    blocks = SequenceMatcher(None, [step.key for step in old], [step.key for step in new]).get_matching_blocks()
    same: list[Step] = []
    reworded, gaps, i, j = [], [], 0, 0
    for next_i, next_j, size in blocks:
        while i < next_i and j < next_j and _is_reworded(old[i], new[j], is_last=not size):
            reworded.append((old[i], new[j]))
            i, j = i + 1, j + 1
        gaps.append(Gap(shared + i, old[i:next_i], new[j:next_j]))
        same += old[next_i : next_i + size]
        i, j = next_i + size, next_j + size
    return Difference(same, reworded, [gap for gap in gaps[:-1] if gap.old or gap.new], gaps[-1])


def likeness(step: Step) -> str:
    """Return a key that is the same for a user's message whatever its counter or its clock says."""
    return digest(_NUMBER.sub("", step.text[:LIKENESS_LENGTH])) if step.role == "user" else step.key


def spoken(steps: Iterable[Step]) -> list[Step]:
    return [step for step in steps if step.role not in PROMPT_ROLES]


def is_distinctive(step: Step) -> bool:
    return step.role == "assistant" and (bool(step.calls) or len(step.text) >= DISTINCTIVE_LENGTH)


def withdrawn(trace: Trace, history: History, shared: int) -> range:
    """Return the positions in the path of what the caller took back, if that is all that it dropped.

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


def _is_reworded(old: Step, new: Step, *, is_last: bool) -> bool:
    if old.role != new.role or old.role == "assistant":
        return False
    if old.role == "tool":  # no client blanks the newest result
        return not is_last and bool(shortening(old, new) & SAVES_ROOM)
    return _NUMBER.sub("", old.text) == _NUMBER.sub("", new.text)


def shortening(old: Step, new: Step) -> Shortening:
    """Return the ways in which a message is a shorter form of the one that had its place."""
    before, after, found = old.text, new.text, Shortening.NONE
    if len(after) < len(before) and (len(after) <= NOTICE_LENGTH or before.startswith(after[:NOTICE_LENGTH])):
        found |= Shortening.BLANKED
    if after not in before:
        pieces = [piece.strip() for piece in _CUT_MARK.split(after)]
        return found | Shortening.CLIPPED if len(pieces) > 1 and all(piece in before for piece in pieces) else found
    if after != before and before.startswith(after):
        around = before[max(len(after) - 1, 0) : len(after) + 1]
        is_typed = new.role == "user" and len(after) < CLIPPED_LENGTH
        if around.isalnum() or not (is_typed or _SENTENCE_END.search(around)):
            found |= Shortening.CLIPPED
    return found | Shortening.PART if after else found


def is_edit(old: Step, new: Step) -> bool:
    """Return whether one message of the user's is another, changed."""
    if not old.role == new.role == "user" or set(terms(old.text)).isdisjoint(terms(new.text)):
        return False
    before, after = (set(step.text.casefold().split()) | set(terms(step.text)) for step in (old, new))
    return len(before & after) >= SAME_MESSAGE * max(len(before), len(after))
