"""Score any coach against hindsight, on recorded runs."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

from clew.coach.model.advisor import UPKEEP_SECONDS, ask
from clew.coach.model.moment import error_of
from clew.coach.model.replies import judged
from clew.errors import ClewError
from clew.formats.recording import recording_of
from clew.memory import Memory
from clew.models.llm import Llm
from clew.store.files.runs import Log
from clew.store.history import digest
from clew.store.records import Reminder
from clew.store.store import Store, find_store
from clew.store.trace import Trace
from clew.words import terms
from clew.workshop.training.examples import Point, points, recorded_runs

Z = 1.96  # for 95% intervals
NAMED = 0.5  # share of an error's terms that a reminder has, if it is about that error


class CoachAnswer(NamedTuple):
    valid: bool = True
    said: str = ""  # what would have reached the agent
    dropped: bool = False
    valid_edit: bool | None = None  # None if it was not asked to edit the bank


class Share(Struct, frozen=True):
    count: int
    of: int
    low: float
    high: float


class CoachScore(Struct, frozen=True):
    coach: str
    runs: int
    due: Share  # the precision of a coach that always speaks
    valid: Share
    valid_edits: Share
    dropped: Share  # of the reminders that it tried to give
    spoke: Share
    precision: Share
    recall: Share
    named: Share  # of the reminders given when one was due, those about the error in question


def sample(store: Store, *, every_run: bool, limit: int | None) -> list[Point]:
    """The same points at every call; a larger limit only adds to them."""
    runs = [run.id for run in recorded_runs(store) if every_run or run.held_out]
    found = [point for run in runs for point in points(store, run)]
    if not found:
        mend = "record longer runs" if every_run else "record more runs, or use --all"
        raise ClewError(f"no {'' if every_run else 'held-out '}run has an event that a coach is asked about; {mend}")
    return sorted(found, key=lambda point: digest(point.moment.step))[:limit]


def score(coach: str, chosen: Sequence[Point], answers: Sequence[CoachAnswer]) -> CoachScore:
    pairs = list(zip(chosen, answers, strict=True))
    spoken = [(point, answer.said) for point, answer in pairs if answer.said]
    return CoachScore(
        coach=coach,
        runs=len({point.run for point in chosen}),
        due=share([bool(point.due) for point in chosen]),
        valid=share([answer.valid for answer in answers]),
        valid_edits=share([answer.valid_edit for answer in answers if answer.valid_edit is not None]),
        dropped=share([answer.dropped for answer in answers if answer.dropped or answer.said]),
        spoke=share([bool(answer.said) for answer in answers]),
        precision=share([bool(point.due) for point, _ in spoken]),
        recall=share([bool(answer.said) for point, answer in pairs if point.due]),
        named=share([any(_names(said, error) for error in point.due) for point, said in spoken if point.due]),
    )


def share(outcomes: Sequence[bool]) -> Share:
    """With Wilson's interval."""
    count, of = sum(outcomes), len(outcomes)
    spread = Z * math.sqrt(count * (of - count) / max(of, 1) + Z**2 / 4)
    low, high = ((count + Z**2 / 2 + side * spread) / (of + Z**2) for side in (-1, 1))
    return Share(count, of, round(max(low, 0), 3), round(min(high, 1), 3))


def _names(said: str, error: str) -> bool:
    wanted, found = set(terms(error)), {term for word in said.split() for term in terms(error_of(word))}
    return len(wanted & found) >= NAMED * len(wanted)


def by_model(llm: Llm, chosen: Sequence[Point], edits: int) -> Iterator[CoachAnswer]:
    """Decoding is free, and time is ample. At the first `edits` points, it is asked to edit the bank as well."""
    for number, point in enumerate(chosen):
        moment, valid_edit = point.moment, None
        calls, outcome = judged(ask(llm, moment, "remind", UPKEEP_SECONDS), moment, "remind")
        if number < edits:
            valid_edit = judged(ask(llm, moment, "bank", UPKEEP_SECONDS), moment, "bank")[1] != "invalid"
        yield CoachAnswer(outcome != "invalid", calls[0].text if calls else "", outcome == "dropped", valid_edit)


def by_cues(store: Store, chosen: Sequence[Point]) -> list[CoachAnswer]:
    """The runs pass through a scratch store, oldest first, so that each profits from the earlier ones alone."""
    runs, scored = [run.id for run in recorded_runs(store)], {point.run for point in chosen}
    said: dict[str, dict[str, str]] = {}
    with tempfile.TemporaryDirectory(prefix="clew-eval-") as home, Memory(home) as scratch:
        for run in runs[: max(map(runs.index, scored)) + 1]:
            said[run] = _replayed(Trace(store, run), scratch, find_store(home), coached=run in scored)
    return [CoachAnswer(said=said[point.run].get(point.moment.step, "")) for point in chosen]


def _replayed(trace: Trace, scratch: Memory, store: Store, *, coached: bool) -> dict[str, str]:
    """What was added to the request that ended in each step, or given as a warning of the reply to it."""
    recording = recording_of(trace)
    messages, steps = recording.messages, [step for step in trace.order if step.ref not in trace.abandoned]
    run = scratch.run(id=trace.id, coach="cues")
    for end, (step, reply) in enumerate(pairwise(steps if coached else ()), 1):
        if step.role != "assistant" == reply.role:
            run.compose(messages[:end])
            run.check(messages[end])
    if messages:
        scratch.add_run(messages, id=run.id, success=recording.success)
    told: dict[str, str] = {}
    for record in Log(store.trace_file(run.id)).read() if coached else ():
        if isinstance(record, Reminder):
            ref = steps[record.position - 1].ref
            told[ref] = f"{told.get(ref, '')} {record.text}".strip()
    return told
