"""A check, tried on the stored runs: each call that it would have stopped, and how that call ended."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from clew.coach.checks.matching import meets
from clew.coach.pitfalls.shapes import read_shape
from clew.coach.pitfalls.slips import read_slip
from clew.coach.remedies import attempts_in
from clew.ledger.attempts import Attempt
from clew.ledger.prose import ask_kind
from clew.ledger.voices import own_words, voice
from clew.lessons.lesson import Lesson
from clew.trace.records import OWNER
from clew.trace.refs import run_of
from clew.trace.step import Step
from clew.trace.trace import Trace
from clew.trace.traces import Traces
from clew.words import LINE_LIMIT, clip, squeeze, terms

# `slipped`: it was refused, hung or crashed. `failed`: it ran and reported a failure, as a test may, which is no fault.
Ending = Literal["slipped", "corrected", "failed", "worked"]


class Stop(Struct, frozen=True):
    ref: str  # of the call
    call: str
    ending: Ending
    said: str  # the error, or the user's correction


class Replay(Struct, frozen=True):
    runs: int
    calls: int
    caught: list[Stop]
    unclear: list[Stop]
    wrongly_stopped: list[Stop]


def replay(traces: Traces, lesson: Lesson) -> Replay:
    """Of the lesson's check. A call that was never made, or never answered, counts nowhere."""
    runs, calls, stops = sorted(traces.catalogue.sizes([OWNER])), 0, []
    for run in runs:
        with (trace := Trace(traces.store, run)).reading():
            steps = [step for step in trace.order if run_of(step.ref) == run]  # a fork's inherited ones count once
        for attempt in attempts_in(steps):
            calls += 1
            if lesson.check and meets(attempt.move.call, lesson.check):
                later = steps[steps.index(attempt.result) + 1 :]
                stops.append(_stop(attempt, _correction(lesson, later)))
    groups = ("slipped", "corrected"), ("failed",), ("worked",)
    return Replay(len(runs), calls, *([stop for stop in stops if stop.ending in group] for group in groups))


def _correction(lesson: Lesson, later: Sequence[Step]) -> str:
    """The user's next words, if the lesson came from them, or if they put the agent right on what the check names."""
    step = next((step for step in later if step.role == "user" and voice(step) == "user"), None)
    if step is None or not (check := lesson.check):
        return ""
    said, named = own_words(step), " ".join([check.tool, *check.commands, *check.words, *check.paths])
    is_source = lesson.kind == "correction" and any(source.ref == step.ref for source in lesson.sources)
    is_about = ask_kind(said) == "correction" and not set(terms(named)).isdisjoint(terms(said))
    return clip(squeeze(said), LINE_LIMIT) if is_source or is_about else ""


def _stop(attempt: Attempt, correction: str) -> Stop:
    move, ending = attempt.move, _ending(attempt, correction)
    said = correction if ending == "corrected" else clip(attempt.reason or "", LINE_LIMIT)
    return Stop(move.item.ref, move.action.description, ending, said)


def _ending(attempt: Attempt, correction: str) -> Ending:
    if read_slip(attempt, read_shape(attempt.move, {})):
        return "slipped"
    return "corrected" if correction else "worked" if attempt.reason is None else "failed"
