"""What each kind of coach says at recorded decision points."""

import tempfile
from collections.abc import Iterator, Sequence
from itertools import pairwise

from clew.coach.model.consultant import UPKEEP_SECONDS, ask
from clew.coach.model.editing import judged
from clew.formats.stored import recording_of
from clew.llm.model import Llm
from clew.memory import Memory
from clew.trace.log import Log
from clew.trace.records import Reminder
from clew.trace.store import Store, find_store
from clew.trace.trace import Trace
from clew.training.hindsight import Point
from clew.training.runs import recorded_runs
from clew.training.scoring import Answer


def by_model(llm: Llm, chosen: Sequence[Point], edits: int) -> Iterator[Answer]:
    """Decoding is free, and time is ample. At the first `edits` points, it is asked to edit the bank as well."""
    for number, point in enumerate(chosen):
        moment, valid_edit = point.moment, None
        calls, outcome = judged(ask(llm, moment, "remind", UPKEEP_SECONDS), moment, "remind")
        if number < edits:
            valid_edit = judged(ask(llm, moment, "bank", UPKEEP_SECONDS), moment, "bank")[1] != "invalid"
        yield Answer(outcome != "invalid", calls[0].text if calls else "", outcome == "dropped", valid_edit)


def by_cues(store: Store, chosen: Sequence[Point]) -> list[Answer]:
    """The runs pass through a scratch store, oldest first, so that each profits from the earlier ones alone."""
    runs, scored = [run.id for run in recorded_runs(store)], {point.run for point in chosen}
    said: dict[str, dict[str, str]] = {}
    with tempfile.TemporaryDirectory(prefix="clew-eval-") as home, Memory(home) as scratch:
        for run in runs[: max(map(runs.index, scored)) + 1]:
            said[run] = _replayed(Trace(store, run), scratch, find_store(home), coached=run in scored)
    return [Answer(said=said[point.run].get(point.moment.step, "")) for point in chosen]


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
