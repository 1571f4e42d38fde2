"""How a history differs from a run, and the records that bring the run up to it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from enum import Flag, auto
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from clew.store.history import History, digest, is_labelled, is_long, shared_length
from clew.store.records import Record, Rewrite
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
Place = int | str  # a position in the trace's path, or the ref of a step that has left it
DELETED_TURNS = 2  # in one place, at once or one by one; with more, it is a client that saves room
RETRIES_REMEMBERED = 16  # latest steps among which a caller may take up an abandoned one after all
REACH = 4  # steps searched for each message that a history brings back, as retries and remarks lie between them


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


def changes(trace: Trace, history: History, time: str, is_result: Callable[[Step], bool] | None = None) -> list[Record]:
    """Return the records to append: edits and deletions too, given `is_result` to tell a tool's words by."""
    shared = shared_length(trace.chain, history.chain)
    fresh = [turn.step for turn in history.turns[shared:]]
    known = _known_places(trace, history, shared)
    unknown = [step for step, place in zip(fresh, known, strict=False) if place is None]
    added = unknown + fresh[len(known) :]
    new = trace.numbered(added, time)
    if shared == len(trace.path) and len(unknown) == len(known):
        return [*new]
    # New steps that go between known ones are appended first, so that the rewrite can point at them.
    appended = iter(range(len(trace.path), len(trace.path) + len(unknown)))
    places = [next(appended) if place is None else place for place in known]
    left = [trace.path[i].ref for i in reversed(withdrawn(trace, history, shared)) if i not in places]
    abandoned, prefill, *_ = [*left, None, None]
    rewrite = Rewrite(_slices(shared, places), abandoned, prefill)
    if is_result:
        staying = {*left, *(trace.path[at].ref for at in places if isinstance(at, int) and at < len(trace.path))}
        found = Deletions(trace, history, shared, is_result)
        removed = [ref for ref, step in found.removed.items() if ref not in staying and not step.hooked]
        refs = {id(given): made.ref for given, made in zip(added, new, strict=True)}
        rewrite = replace(
            rewrite,
            removed=trace.with_originals(removed),
            doubtful=trace.with_originals(filter(found.doubtful.__contains__, removed)),
            restored=trace.with_originals(found.restored),
            stand_ins=tuple((refs[id(now)], old.ref) for old, now in found.stand_ins if id(now) in refs),
        )
    return [*new[: len(unknown)], rewrite, *new[len(unknown) :]]


def _known_places(trace: Trace, history: History, shared: int) -> list[Place | None]:
    """Return where the trace has each message after the shared ones, as far as the last one that it surely has.

    What follows that one is new even if it was said before, as "continue" often is.
    """
    steps = [turn.step for turn in history.turns[shared:]]
    dropped = _dropped(trace, history, shared)
    latest = trace.order[-RETRIES_REMEMBERED:]
    retried = [step for step in latest if step.ref in trace.abandoned and step.ref not in trace.removed]
    held: list[tuple[Step, Place]] = [(step, step.ref) for step in dropped + retried]
    held += [(step, position) for position, step in enumerate(trace.path[shared:], shared)]
    sure = {step.key for step in dropped if is_distinctive(step)}
    sure |= {step.key for step, _ in held[len(dropped) :] if step.role == "assistant" or step.hooked}
    end = max([0, history.head - shared, *(i + 1 for i, step in enumerate(steps) if step.key in sure)])
    indexes: defaultdict[str, list[int]] = defaultdict(list)
    for index, (step, _) in enumerate(held):
        indexes[step.key].append(index)
    found = [indexes[step.key].pop() if indexes.get(step.key) else None for step in reversed(steps[:end])][::-1]
    if found and (anchor := found[-1]) is not None:
        for step, index in zip(steps[end:], range(anchor + 1, len(held)), strict=False):
            if index not in indexes.get(step.key, ()):
                break
            found.append(index)
    return [None if index is None else held[index][1] for index in found]


def _dropped(trace: Trace, history: History, shared: int) -> list[Step]:
    """Return the steps that compactions dropped, if this history may bring them back, as a transcript does."""
    if not shared < len(trace.path) < len(history):
        return []
    reach = REACH * (len(history) - shared)
    current = {step.ref for step in trace.path[max(shared - reach, 0) :]}
    return [step for step in trace.order[-reach:] if step.ref not in current and step.ref not in trace.abandoned]


def _slices(shared: int, places: list[Place]) -> list[tuple[int, int] | str]:
    pieces: list[tuple[int, int] | str] = [(0, shared)]
    for place in places:
        last = pieces[-1]
        if isinstance(place, str):
            pieces.append(place)
        elif isinstance(last, tuple) and last[1] == place:
            pieces[-1] = (last[0], place + 1)
        else:
            pieces.append((place, place + 1))
    return pieces


class Deletions:
    """The steps that a history edits or deletes, unlike those that it drops to save room.

    A gap in the middle may be either. It counts as deleted until it has grown past what a person would delete.
    """

    def __init__(self, trace: Trace, history: History, shared: int, is_result: Callable[[Step], bool]) -> None:
        """Compare a history with a trace. `is_result` tells a tool's output from a person's words."""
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
            return bool(shortening(old, new) & SAVES_ROOM) or len(new.text) <= len(old.text) / 2
        return Shortening.CLIPPED in shortening(old, new)

    def _start_over(self, before: Sequence[Step], after: Sequence[Step]) -> None:
        """Take back the first turn if it was changed. The rest may be an earlier chat under the same id."""
        old, new = spoken(before), spoken(after)
        if old and new and is_edit(old[0], new[0]) and not (self._trace.finish or is_labelled(new[0])):
            self._doubt([old[0], *takewhile(lambda step: not self._asks([step]), old[1:])])

    def _makes_room(self, gap: Gap, old: Sequence[Step]) -> bool:
        """Return whether a gap is a compaction: at the front, after examples, of calls alone, or summarised."""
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


def _replies(steps: Iterable[Step]) -> int:
    return sum(step.role == "assistant" and not step.calls for step in steps)
