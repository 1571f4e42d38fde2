"""How a history differs from a run's path: what both hold, what was reworded, and what was dropped or put in."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from clew.store.history import History, digest, is_labelled, is_long
from clew.store.step import PROMPT_ROLES, Step
from clew.store.trace import Trace
from clew.words import terms

DELETED_TURNS = 2  # in one place, at once or one by one; with more, it is a client that saves room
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


class Deletions:
    """The steps that a history edits or deletes, unlike those that it drops to save room.

    A gap in the middle may be either. It counts as deleted until it has grown past what a person would delete.
    """

    def __init__(self, trace: Trace, history: History, shared: int, is_result: Callable[[Step], bool]) -> None:
        """`is_result` tells a tool's output from a person's words."""
        self._trace, self._history, self._is_result = trace, history, is_result
        self.removed: dict[str, Step] = {}
        self.doubtful: set[str] = set()  # those of them that may yet prove to be dropped
        self.restored: list[str] = []  # the doubtful of earlier requests that now do
        self.stand_ins: list[tuple[Step, Step]] = []  # steps, each with the shorter message that now has its place
        self._leaving: set[str] = set()
        if len(history) <= history.head:
            self._start_over(trace.path[shared:], [turn.step for turn in history.turns[shared:]])
            return
        found = difference(trace.path, history, shared)
        self._remove(old for old, _ in found.reworded if old.role != "tool")
        self.stand_ins += ((old, new) for old, new in found.reworded if old.role == "tool")
        for gap in (*found.gaps, found.end):
            self._judge(gap, is_end=gap is found.end)
            self._leaving.update(step.ref for step in gap.old)

    def _judge(self, gap: Gap, *, is_end: bool) -> None:
        old, new = spoken(gap.old), spoken(gap.new)
        if not old:
            return
        if is_end and gap.start < self._history.head:  # nothing was kept, as after a summary
            if self._asks(old) == 1:
                self._start_over(old, new)
        elif is_end and self._asks(old[:1]) and self._asks(new[:1]) and not is_labelled(new[0]):
            # Some programs send their opening and the newest message alone.
            opening = max(self._history.head + 1, self._positions.get(self._trace.first_asked, 0))
            (self._doubt if gap.start <= opening and self._asks(old) == 1 else self._remove)(old)
        elif [step.role for step in old] == [step.role for step in new]:
            if is_labelled(new[0]) and not is_labelled(old[0]):
                return  # a summary, and its acknowledgement
            for one, now in zip(old, new, strict=True):
                if one.calls or self._is_shortened(one, now):
                    self.stand_ins.append((one, now))
                else:
                    self._remove([one])
        elif not self._makes_room(gap, old):
            self._doubt(old)

    def _is_shortened(self, old: Step, new: Step) -> bool:
        if self._is_result(old):
            return _is_blanked(old, new) or len(new.text) <= len(old.text) / 2
        return _is_clipped(old, new)

    def _start_over(self, before: Sequence[Step], after: Sequence[Step]) -> None:
        """Take back the first turn if it was changed. The rest may be an earlier chat under the same id."""
        old, new = spoken(before), spoken(after)
        if old and new and is_edit(old[0], new[0]) and not (self._trace.finish or is_labelled(new[0])):
            self._doubt([old[0], *takewhile(lambda step: not self._asks([step]), old[1:])])

    def _makes_room(self, gap: Gap, old: Sequence[Step]) -> bool:
        """Whether a gap is plainly a compaction: at the front, after examples, of calls alone, or summarised."""
        if gap.start <= self._history.head or gap.old[0].ref == self._trace.first_asked:
            return True
        if not self._asks(old) and (not _replies(old) or any(step.role == "user" for step in old)):
            return True  # results that come as the user's messages follow calls that look like replies
        return any(is_labelled(step) or (is_long(step) and not is_edit(old[0], step)) for step in gap.new)

    def _doubt(self, steps: Sequence[Step]) -> None:
        earlier = []
        for step in self._dropped_before(steps[0]):
            if step.ref in self.doubtful or step.ref in self._trace.doubtful:
                earlier.append(step)
            elif step.ref not in self.removed and step.ref not in self._trace.abandoned:
                return  # it goes on from a compaction
        gone = [*earlier, *steps]
        if (self._asks(gone) or _replies(gone)) <= DELETED_TURNS:
            self._remove(steps)
            self.doubtful.update(step.ref for step in steps)
        else:
            self.restored += (step.ref for step in earlier if not self.removed.pop(step.ref, None))
            self.doubtful.difference_update(step.ref for step in earlier)

    def _dropped_before(self, first: Step) -> Iterator[Step]:
        """Yield the steps before one that have left the path, latest first, back to a kept one of its role."""
        order = self._trace.order
        for position in reversed(range(self._positions[first.ref])):
            if (step := order[position]).ref not in self._kept or step.ref in self._leaving:
                yield from spoken([step])
            elif step.role == first.role:
                return

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {step.ref: position for position, step in enumerate(self._trace.order)}

    @cached_property
    def _kept(self) -> set[str]:
        return set(self._trace.with_originals(step.ref for step in self._trace.path))

    def _remove(self, steps: Iterable[Step]) -> None:
        self.removed |= {step.ref: step for step in steps}

    def _asks(self, steps: Iterable[Step]) -> int:
        return sum(step.role == "user" and not self._is_result(step) for step in steps)


def spoken(steps: Iterable[Step]) -> list[Step]:
    return [step for step in steps if step.role not in PROMPT_ROLES]


def _replies(steps: Iterable[Step]) -> int:
    return sum(step.role == "assistant" and not step.calls for step in steps)


def _is_reworded(old: Step, new: Step, *, is_last: bool) -> bool:
    if old.role != new.role or old.role == "assistant":
        return False
    if old.role == "tool":  # no client blanks the newest result
        return not is_last and _is_blanked(old, new)
    return _NUMBER.sub("", old.text) == _NUMBER.sub("", new.text)


def _is_blanked(old: Step, new: Step) -> bool:
    """Whether a result gave way to a notice, or to a part of itself."""
    is_cut = len(new.text) <= NOTICE_LENGTH or old.text[:NOTICE_LENGTH] == new.text[:NOTICE_LENGTH]
    return (is_cut and len(new.text) < len(old.text)) or _is_clipped(old, new)


def _is_clipped(old: Step, new: Step) -> bool:
    """Whether a message was cut to save room. A person who trims one leaves no mark, and ends a sentence."""
    if new.text not in old.text:
        pieces = [piece.strip() for piece in _CUT_MARK.split(new.text)]
        return len(pieces) > 1 and all(piece in old.text for piece in pieces)
    if new.text == old.text or not old.text.startswith(new.text):
        return False
    around = old.text[max(len(new.text) - 1, 0) : len(new.text) + 1]
    is_typed = new.role == "user" and len(new.text) < CLIPPED_LENGTH
    return around.isalnum() or not (is_typed or _SENTENCE_END.search(around))


def is_edit(old: Step, new: Step) -> bool:
    """Whether one message of the user's is another, changed."""
    if not old.role == new.role == "user" or set(terms(old.text)).isdisjoint(terms(new.text)):
        return False
    before, after = (set(step.text.casefold().split()) | set(terms(step.text)) for step in (old, new))
    return len(before & after) >= SAME_MESSAGE * max(len(before), len(after))
