"""How a history differs from a run's path: what both hold, what was reworded, and what was dropped or put in."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import dropwhile, islice, takewhile
from typing import NamedTuple

from clew.trace.history import History, digest
from clew.trace.step import PROMPT_ROLES, Step
from clew.trace.summaries import is_labelled
from clew.trace.trace import Trace
from clew.words import terms

KEPT_FIRST = 4  # messages after the task, at most, that a client keeps when it drops the middle of a history
DELETED_TURNS = 2  # in one place near the task; with more, it is a client that keeps its first and its last messages
SAME_MESSAGE = 0.5  # share of the longer one's terms that a message and its edit have in common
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


class Withdrawal(NamedTuple):
    """The steps that a client took back, unlike those that it dropped to save room."""

    removed: list[Step]
    restored: list[Step]  # were taken for deleted, and prove to be where the client drops messages


def withdrawal(trace: Trace, history: History, shared: int, is_result: Callable[[Step], bool]) -> Withdrawal:
    """Return what a history takes back of its run. `is_result` tells a tool's output from a person's words."""
    found = difference(trace.path, history, shared)
    removed, restored = [old for old, _ in found.reworded if old.role != "tool"], []

    def asks(steps: Iterable[Step]) -> int:
        return sum(step.role == "user" and not is_result(step) for step in steps)

    for gap in (*found.gaps, found.end):
        old, new = ([step for step in steps if step.role not in PROMPT_ROLES] for steps in (gap.old, gap.new))
        if not old:
            continue
        if gap is found.end and gap.start < history.head:  # nothing was kept, as after a summary
            starts_over = asks(old) == 1 or len(history) <= history.head
            removed += old if starts_over and new and is_edit(old[0], new[0]) else ()
        elif gap is found.end and asks(old[:1]) and asks(new[:1]) and not is_labelled(new[0]):
            removed += old
        elif [step.role for step in old] == [step.role for step in new]:
            pairs = zip(old, new, strict=True)
            removed += (one for one, now in pairs if not one.calls and not (is_result(one) and _is_blanked(one, now)))
        elif not _makes_room(trace, history, gap, asks(old)):
            earlier = list(takewhile(lambda step: step.ref in trace.removed, _dropped_before(trace, gap)))
            if gap.start <= history.head + KEPT_FIRST and asks([*earlier, *old]) > DELETED_TURNS:
                restored += earlier
            else:
                removed += old
    return Withdrawal(removed, restored)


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


def is_edit(old: Step, new: Step) -> bool:
    """Whether one message of the user's is another, changed."""
    before, after = set(terms(old.text)), set(terms(new.text))
    return old.role == new.role == "user" and len(before & after) >= SAME_MESSAGE * max(len(before), len(after)) > 0


def _makes_room(trace: Trace, history: History, gap: Gap, asks: int) -> bool:
    """Whether a gap is plainly a client's compaction: at the front, after its examples, or next to an earlier one."""
    if gap.start <= history.head or gap.old[0].ref == trace.first_asked:
        return True
    if not asks and any(step.calls or step.role != "assistant" for step in gap.old):
        return True  # calls and results were cleared
    if gap.new and len(gap.old) > len(gap.new) + 2:
        return True  # a summary stands in their place
    return any(step.ref not in trace.abandoned for step in _dropped_before(trace, gap))


def _dropped_before(trace: Trace, gap: Gap) -> Iterator[Step]:
    """Yield the steps that once stood just before a gap and have left the path, the latest first."""
    kept = {step.ref for step in trace.path}
    earlier = islice(dropwhile(lambda step: step is not gap.old[0], reversed(trace.order)), 1, None)
    spoken = (step for step in earlier if step.role not in PROMPT_ROLES)
    return takewhile(lambda step: step.ref not in kept, spoken)
