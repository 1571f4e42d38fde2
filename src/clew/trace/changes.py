"""The records that bring a trace up to a history: what is new, and how the rest was rearranged."""

from collections import defaultdict

from msgspec.structs import replace

from clew.trace.history import History, shared_length
from clew.trace.records import Record, Rewrite
from clew.trace.step import Step
from clew.trace.trace import Trace

Place = int | str  # a position in the trace's path, or the ref of a reply that was abandoned
RETRIES_REMEMBERED = 16  # latest steps among which a caller may take up an abandoned reply after all


def changes(trace: Trace, history: History, time: str) -> list[Record]:
    shared = shared_length(trace.chain, history.chain)
    fresh = [turn.step for turn in history.turns[shared:]]
    known = _known_places(trace, fresh, shared)
    unknown = [step for step, place in zip(fresh, known, strict=False) if place is None]
    new = [
        replace(step, ref=trace.next_ref(ahead=i), time=step.time or time)
        for i, step in enumerate(unknown + fresh[len(known) :])
    ]
    if shared == len(trace.path) and not known:
        return [*new]
    # New steps that go between known ones are appended first, so that the rewrite can point at them.
    appended = iter(range(len(trace.path), len(trace.path) + len(unknown)))
    places = [next(appended) if place is None else place for place in known]
    last = len(trace.path) - 1
    retried = shared == last and trace.path[last].role == "assistant" and last not in places
    rewrite = Rewrite(_slices(shared, places), trace.path[last].ref if retried else None)
    return [*new[: len(unknown)], rewrite, *new[len(unknown) :]]


def _known_places(trace: Trace, steps: list[Step], shared: int) -> list[Place | None]:
    """Where the trace already has each step, as far as the last one that it surely has.

    What follows that one is new even if it was said before, as "continue" often is.
    """
    places: defaultdict[str, list[Place]] = defaultdict(list)
    for step in trace.order[-RETRIES_REMEMBERED:]:
        if step.ref in trace.abandoned:
            places[step.key].append(step.ref)
    for position in range(shared, len(trace.path)):
        places[trace.path[position].key].append(position)
    replies = [i for i, step in enumerate(steps) if step.role == "assistant" and step.key in places]
    end = replies[-1] + 1 if replies else 0
    known = [places[step.key].pop() if places.get(step.key) else None for step in reversed(steps[:end])][::-1]
    if known and isinstance(anchor := known[-1], int):
        for step, old in zip(steps[end:], trace.path[anchor + 1 :], strict=False):
            if step.key != old.key:
                break
            anchor += 1
            known.append(anchor)
    return known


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
