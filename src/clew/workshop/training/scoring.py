"""Score any coach against hindsight, on recorded runs."""

import math
import tempfile
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

from clew.coach.coaches import coach_llm
from clew.coach.model.advisor import UPKEEP_SECONDS, ask
from clew.coach.model.moment import Moment, error_of
from clew.coach.model.replies import judged
from clew.errors import ClewError
from clew.formats.recording import recording_of
from clew.memory import Memory
from clew.models.llm import Llm, load_llm
from clew.store.history import digest
from clew.store.records import Reminder
from clew.store.store import Store
from clew.store.trace import Trace
from clew.words import terms
from clew.workshop.training.examples import DecisionPoint, decision_points, recorded_runs

Z = 1.96  # for 95% intervals
NAMED = 0.5  # share of an error's terms that a reminder has, if it is about that error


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


class _Answer(NamedTuple):
    said: str = ""  # what would have reached the agent
    outcome: str = ""  # of a model's reply
    edit_outcome: str = ""  # the same, if it was asked to edit the bank


def find_coach(store: Store, name: str) -> str | Llm:
    """Return `silent`, `cues`, or the language model that a name stands for."""
    if name in ("silent", "cues"):
        return name
    if name != "model" and ":" not in name:
        raise ClewError(f"there is no coach {name!r}; use silent, cues, model, or a spec such as URL#MODEL")
    return (name != "model" and load_llm(store, name)) or coach_llm(store, lambda: load_llm(store))


def sample_points(store: Store, *, every_run: bool, limit: int | None) -> list[DecisionPoint]:
    """Return the same points at every call. A larger limit only adds to them."""
    runs = [run for run, is_held_out in recorded_runs(store).items() if every_run or is_held_out]
    if not (found := [point for run in runs for point in decision_points(store, run)]):
        fix = "record longer runs" if every_run else "record more runs, or use --all"
        raise ClewError(f"no {'' if every_run else 'held-out '}run has an event that a coach is asked about; {fix}")
    return sorted(found, key=lambda point: digest(point.moment.step))[:limit]


def score_coach(store: Store, coach: str | Llm, points: Iterable[DecisionPoint], edits: int) -> CoachScore:
    """Score a coach at these points. At the first `edits` of them, a model is asked to edit the bank as well."""
    if isinstance(coach, Llm):
        pairs = [(point, _ask_model(coach, point.moment, number < edits)) for number, point in enumerate(points)]
    else:
        points = list(points)
        said = _said_by_cues(store, {point.run for point in points}) if coach == "cues" else {}
        pairs = [(point, _Answer(said.get((point.run, point.moment.step), ""))) for point in points]
    answers, spoken = [answer for _, answer in pairs], [(point, answer.said) for point, answer in pairs if answer.said]
    return CoachScore(
        coach=coach.name if isinstance(coach, Llm) else coach,
        runs=len({point.run for point, _ in pairs}),
        due=share([point.due for point, _ in pairs]),
        valid=share([answer.outcome != "invalid" for answer in answers]),
        valid_edits=share([answer.edit_outcome != "invalid" for answer in answers if answer.edit_outcome]),
        dropped=share([one.outcome == "dropped" for one in answers if one.outcome == "dropped" or one.said]),
        spoke=share([answer.said for answer in answers]),
        precision=share([point.due for point, _ in spoken]),
        recall=share([answer.said for point, answer in pairs if point.due]),
        named=share([any(_is_about(said, error) for error in point.due) for point, said in spoken if point.due]),
    )


def share(outcomes: Sequence[object]) -> Share:
    """Count those that are true, with Wilson's interval."""
    count, of = sum(map(bool, outcomes)), len(outcomes)
    spread = Z * math.sqrt(count * (of - count) / max(of, 1) + Z**2 / 4)
    low, high = ((count + Z**2 / 2 + side * spread) / (of + Z**2) for side in (-1, 1))
    return Share(count, of, round(max(low, 0), 3), round(min(high, 1), 3))


def _is_about(said: str, error: str) -> bool:
    wanted, found = set(terms(error)), {term for word in said.split() for term in terms(error_of(word))}
    return len(wanted & found) >= NAMED * len(wanted)


def _ask_model(llm: Llm, moment: Moment, edits: bool) -> _Answer:
    calls, outcome = judged(ask(llm, moment, "remind", UPKEEP_SECONDS), moment, "remind")
    edited = judged(ask(llm, moment, "bank", UPKEEP_SECONDS), moment, "bank")[1] if edits else ""
    return _Answer(calls[0].text if calls else "", outcome, edited)


def _said_by_cues(store: Store, scored: set[str]) -> dict[tuple[str, str], str]:
    """Return what was added to the request that ended in each step, or given as a warning of the reply to it.

    The runs pass through a scratch store, oldest first, so that each profits from the earlier ones alone.
    """
    runs, said = list(recorded_runs(store)), dict[tuple[str, str], str]()
    with tempfile.TemporaryDirectory(prefix="clew-eval-") as home, Memory(home) as scratch:
        for id in runs[: max(map(runs.index, scored)) + 1]:
            recording = recording_of(trace := Trace(store, id))
            messages, steps = recording.messages, [step for step in trace.order if step.ref not in trace.abandoned]
            run = scratch.run(id=id, coach="cues")
            for end, (step, reply) in enumerate(pairwise(steps if id in scored else ()), 1):
                if step.role != "assistant" == reply.role:
                    run.compose(messages[:end])
                    run.check(messages[end])
            if messages:
                scratch.add_run(messages, id=run.id, success=recording.success)
            for record in scratch.store.runs.read(run.id).records if id in scored else ():
                if isinstance(record, Reminder):
                    key = id, steps[record.position - 1].ref
                    said[key] = f"{said.get(key, '')} {record.text}".strip()
    return said
