"""How a history differs from a run's path: what both hold, what was reworded, and what was dropped or put in."""

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from clew.trace.history import History, digest
from clew.trace.step import PROMPT_ROLES, Step
from clew.trace.trace import Trace
from clew.words import terms

KEPT_FIRST = 4  # messages after the task, at most, that a client keeps when it drops the middle of a history
SAME_MESSAGE = 0.5  # share of their terms that a message and its edit have in common
LIKENESS_LENGTH = 4000  # characters by which a message is looked up
NOTICE_LENGTH = 200  # characters, at most, that say that a result was left out
_NUMBER = re.compile(r"\d+")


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


def taken_back(trace: Trace, history: History, shared: int, is_result: Callable[[Step], bool]) -> Iterator[Step]:
    """Yield the steps that the client edited or deleted. Those that it only dropped to save room are not among them."""
    found = difference(trace.path, history, shared)
    yield from (old for old, _ in found.reworded if old.role != "tool")
    for gap in (*found.gaps, found.end):
        old, new = ([step for step in steps if step.role not in PROMPT_ROLES] for steps in (gap.old, gap.new))
        asks = [step for step in old if step.role == "user" and not is_result(step)]
        if gap is found.end and gap.start <= history.head:  # nothing was kept, as after a summary
            edited = len(asks) == 1 and bool(new) and _is_edit(asks[0], new[0])
            yield from old if edited else ()
        elif [step.role for step in old] == [step.role for step in new]:
            pairs = zip(old, new, strict=True)
            yield from (one for one, now in pairs if not one.calls and not (is_result(one) and _is_blanked(one, now)))
        elif not _is_compaction(trace, history, gap, len(asks)):
            yield from old


def _is_reworded(old: Step, new: Step, *, is_last: bool) -> bool:
    if old.role != new.role or old.role == "assistant":
        return False
    if old.role == "tool":  # no client blanks the newest result
        return not is_last and _is_blanked(old, new)
    return _NUMBER.sub("", old.text) == _NUMBER.sub("", new.text)


def _is_blanked(old: Step, new: Step) -> bool:
    """Whether a result gave way to a notice, or to its own beginning."""
    is_cut = len(new.text) <= NOTICE_LENGTH or old.text[:NOTICE_LENGTH] == new.text[:NOTICE_LENGTH]
    return is_cut and len(new.text) < len(old.text)


def _is_edit(old: Step, new: Step) -> bool:
    before, after = set(terms(old.text)), set(terms(new.text))
    return new.role == old.role and len(before & after) >= SAME_MESSAGE * len(before | after)


def _is_compaction(trace: Trace, history: History, gap: Gap, asks: int) -> bool:
    """Room is made at the front, or by clearing calls and results. A person deletes a turn or two, anywhere."""
    if gap.start <= history.head or (not asks and any(step.calls or step.role != "assistant" for step in gap.old)):
        return True
    if gap.new and len(gap.old) > len(gap.new) + 2:  # a summary stands in their place
        return True
    if gap.start > history.head + KEPT_FIRST or not gap.old:
        return False
    before = trace.order[trace.order.index(gap.old[0]) - 1]
    return asks > 2 or before is not trace.path[gap.start - 1]  # it goes on from where room was made before
