"""The records that bring a trace up to a history: what is new, and how the rest was rearranged."""

from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from clew.store.differences import Deletions
from clew.store.history import History, shared_length
from clew.store.matching import is_distinctive, withdrawn
from clew.store.records import Record, Rewrite
from clew.store.step import Step
from clew.store.trace import Trace

Place = int | str  # a position in the trace's path, or the ref of a step that has left it
RETRIES_REMEMBERED = 16  # latest steps among which a caller may take up an abandoned one after all
REACH = 4  # steps searched for each message that a history brings back, as retries and remarks lie between them


def changes(trace: Trace, history: History, time: str, is_result: Callable[[Step], bool] | None = None) -> list[Record]:
    """With `is_result`, which tells a tool's output from a person's words, edits and deletions are recorded too."""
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
    """Where the trace already has each message after the shared ones, as far as the last one that it surely has.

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
    """The steps that compactions took from the path, if this history may bring them back, as a transcript does."""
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
