"""Training examples for a small coach, with the live coach's own prompts.

Their labels come from a model that coached the run, or from hindsight: `decision_points` works out what a coach should
have said, going by what came next.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import count, pairwise
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from clew.coach.advisor_prompt import (
    DECIDED,
    EDITS,
    LONGEST,
    ROLE,
    SILENCE,
    CoachCall,
    Moment,
    Question,
    ShownStep,
    error_of,
    event_after,
    is_supported,
    moment_of,
    prompt,
    records_of,
    written,
)
from clew.coach.cue import Situation
from clew.decoding import decoded, load_json
from clew.errors import ClewError
from clew.ledger.reading import read_steps
from clew.store.git import keep_from_git
from clew.store.history import digest
from clew.store.overview import all_runs
from clew.store.records import OWNER, Consultation, Item, Record
from clew.store.step import Step
from clew.store.store import Store
from clew.store.trace import Trace, banked, standing
from clew.window.run_state import RunState
from clew.words import clip
from clew.workshop.spec.schema import errors_at

HELD_OUT = 5  # one run in this many
HORIZON = 5  # actions; about as long as the coach waits before it says the same again
TRAIN, TEST = "train.jsonl", "test.jsonl"
SILENT_TO_SPOKEN = 1.5  # the most, in training; at its true rate, a small model learns nothing but silence
SILENT_ANYWAY = 50  # examples of each phase, however few speak
Labels = Literal["hindsight", "teacher"]


class Example(Struct, frozen=True):
    messages: list[dict[str, str]]
    run: str = ""
    step: str = ""
    phase: str = ""

    def __post_init__(self) -> None:
        roles = [message.get("role") if "content" in message else None for message in self.messages]
        if len(roles) < 2 or roles[-1] != "assistant" or None in roles:
            raise ValueError("an example is messages with a role and content, the last of them the assistant's")

    @property
    def silent(self) -> bool:
        return self.messages[-1]["content"] in SILENCE.values()


class ExportedFile(Struct):
    file: str
    runs: int
    examples: dict[str, int]  # by phase
    silent: dict[str, int]


class DecisionPoint(NamedTuple):
    run: str
    moment: Moment
    edits: Sequence[CoachCall]  # of the bank. They use no hindsight, as the bank is part of later prompts.
    due: Sequence[str]  # the errors that called for a reminder
    reminder: CoachCall | None  # None though one was due, if the prompt does not show what it should cite


def export(store: Store, folder: Path, labels: Labels) -> list[ExportedFile]:
    train, test = list[Example](), list[Example]()
    for run, is_held_out in recorded_runs(store).items():
        (test if is_held_out else train).extend((_by_teacher if labels == "teacher" else _by_hindsight)(store, run))
    if not train and not test:
        raise ClewError(
            "no run holds a decision of a model's; run with CLEW_COACH=model, or use --labels hindsight"
            if labels == "teacher"
            else "no run holds an event that the coach is asked about; record longer runs"
        )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    keep_from_git(folder, [TRAIN, TEST])
    return [_write(folder / TRAIN, _balanced(train)), _write(folder / TEST, test)]


def read_examples(path: Path) -> list[Example]:
    file, examples = path / TRAIN if path.is_dir() else path, []
    if not file.is_file():
        raise ClewError(f"there is no {file}; write it with `clew coach export`")
    for number, line in enumerate(decoded(file.read_bytes()).text.split("\n"), 1):
        with errors_at(f"{file}, line {number}", "fix it, or export again"):
            examples += [msgspec.convert(load_json(line), Example)] if line.strip() else []
    if not examples:
        raise ClewError(f"{file} has no examples; record more runs, and export again")
    return examples


def recorded_runs(store: Store) -> dict[str, bool]:
    """Return the owner's runs, oldest first, each with whether it is held out.

    A model would repeat one user's words to another. A fork goes with its first ancestor, whose steps it shares.
    """
    written = {head.id: head.written for head in store.runs.heads([OWNER])}
    runs = [run for run in all_runs(store) if run.start.id in written]
    if not runs:
        raise ClewError(f"there are no runs of your own in {store.home}; record some, or use `clew import`")
    runs.sort(key=lambda run: (run.start.time, written[run.start.id]))
    return {run.start.id: int(digest([run.start.id, *run.inherits][-1]), 16) % HELD_OUT == 0 for run in runs}


def decision_points(store: Store, run: str) -> Iterator[DecisionPoint]:
    """Yield each event that the coach is asked about.

    A reminder is due if an error that the run has met soon recurs, or if it ends in failure with one still open.
    """
    with (whole := Trace(store, run)).reading():
        steps, lost = whole.order, whole.finish is not None and whole.finish.success is False
    errors = {one.position: error_of(one.attempt.outcome.reason) for one in read_steps(steps) if one.attempt}
    by_ref = {steps[position].ref: error for position, error in errors.items()}
    answered = {step.ref for step, reply in pairwise(steps) if step.role != "assistant" == reply.role}
    bank, since, refs = dict[str, Item](), 0, map(str, count())
    for situation in (
        now() for record, now in _walk(store, run) if isinstance(record, Step) and record.ref in answered
    ):
        if not (event := event_after(situation, since)):
            continue
        moment, failures = moment_of(situation, event, list(bank.values())), situation.ledger.failures
        fixes = {failure.ref: moment.numbers.get(fix.result) for failure, fix in failures.fixed.items()}
        reminders, since, length = _reminders(moment, by_ref, fixes), moment.position, len(situation.trace.order)
        met = {error for position, error in errors.items() if position < length and error}
        coming = [error for position, error in errors.items() if position >= length][:HORIZON]
        due = [error for error in coming if error in met]
        if lost and event == "done":
            due += [error for error in reminders if any(error_of(one.text) == error for one in failures.open)]
        edits = [call for call in _bank_edits(moment, bank.values(), fixes) if is_supported(call, moment)][:EDITS]
        yield DecisionPoint(run, moment, edits, due, next(filter(None, map(reminders.get, due)), None))
        for record in records_of(edits, moment, refs, "", "edited"):
            bank = banked(bank, record)


def _walk(store: Store, run: str) -> Iterator[tuple[Record, Callable[[], Situation]]]:
    """Yield each record, with a way to get what the live coach saw just then."""
    trace, state = Trace(store, run), RunState()

    def situation() -> Situation:
        state.keep_up(trace)
        return Situation(trace, state.ledger, archive=False)

    return ((record, situation) for record in trace.replay())


def _reminders(moment: Moment, errors: Mapping[str, str], fixes: Mapping[str, int | None]) -> dict[str, CoachCall]:
    """Return a reminder for each error that the prompt shows. `fixes` has the shown step where a call then worked."""
    found: dict[str, CoachCall] = {}
    for number, line in moment.lines.items():
        if error := errors.get(line.step.ref):
            if fix := fixes.get(line.step.ref):
                found[error] = CoachCall("remind", (number, fix), _failure(line, moment.citable[fix]))
            else:
                found.setdefault(error, CoachCall("remind", (number,), _failure(line)))
    return {error: call for error, call in found.items() if is_supported(call, moment)}


def _bank_edits(moment: Moment, bank: Collection[Item], fixes: Mapping[str, int | None]) -> Iterator[CoachCall]:
    """Yield what the run's past calls for: a fix, or else a new ask, a failure or its repeat."""
    known = {ref for item in bank if item.kind == "procedure" for ref in item.cites}
    failures = {number: line for number, line in moment.lines.items() if line.kind == "failed" and line.words}
    for number, line in failures.items():
        if line.step.ref not in known and (fix := fixes.get(line.step.ref)):
            yield CoachCall("procedure", (number, fix), _failure(line, moment.citable[fix]))
            stale = (i for i, item in enumerate(moment.bank, 1) if item.cites == [line.step.ref])
            yield from (CoachCall("delete", (i,)) for i in stale)
            return
    number = max(moment.lines, default=0)
    if number and moment.event == "ask" and moment.lines[number].kind == "user":
        yield CoachCall("knowledge", (number,), f"The user asked: {moment.lines[number].words}")
    elif last := failures.pop(number, None):
        if all(other.words != last.words for other in failures.values()):
            yield CoachCall("status", (number,), f"{last.call} fails")
        elif not any(item.kind == "knowledge" and last.words in item.text for item in bank):
            yield CoachCall("knowledge", (number,), _failure(last))


def _failure(failed: ShownStep, worked: ShownStep | None = None) -> str:
    text = f"{failed.call} failed: {failed.words}"
    if worked is None:
        return text
    return clip(f"{text} {'It then' if worked.call == failed.call else f'Then {worked.call}'} worked", LONGEST)


def _by_hindsight(store: Store, run: str) -> Iterator[Example]:
    for point in decision_points(store, run):
        yield _example(run, point.moment, "bank", written(point.edits, "bank"))
        if point.reminder or not point.due:
            yield _example(run, point.moment, "remind", written([point.reminder] if point.reminder else [], "remind"))


def _by_teacher(store: Store, run: str) -> Iterator[Example]:
    """Yield a model's accepted decisions. Both phases see one moment, though the bank's edits are recorded later."""
    moments: dict[tuple[str, str], Moment] = {}
    for record, situation in _walk(store, run):
        if not isinstance(record, Consultation) or record.forgotten:
            continue
        key = record.step, record.about
        if record.phase == "remind":
            trace = (now := situation()).trace
            moments[key] = moment_of(
                now, record.event, standing(trace.bank, trace.steps, trace.abandoned), record.about
            )
        if record.outcome in DECIDED and record.reply and not record.variants and key in moments:
            yield _example(run, moments[key], "bank" if record.phase == "bank" else "remind", record.reply)


def _example(run: str, moment: Moment, phase: Question, reply: str) -> Example:
    said = ("system", ROLE), ("user", prompt(moment, phase)), ("assistant", reply)
    return Example([{"role": role, "content": content} for role, content in said], run, moment.step, phase)


def _balanced(examples: list[Example]) -> list[Example]:
    """Drop the excess of silence, and mix the rest in a fixed order, so that any first few are a fair sample."""
    spoken, silent = Counter(example.phase for example in examples if not example.silent), Counter[str]()
    kept = []
    for example in sorted(examples, key=lambda example: digest(f"keep {example.step} {example.phase}")):
        silent[example.phase] += example.silent
        if not example.silent or silent[example.phase] <= max(SILENT_TO_SPOKEN * spoken[example.phase], SILENT_ANYWAY):
            kept.append(example)
    return sorted(kept, key=lambda example: digest(f"{example.step} {example.phase}"))


def _write(file: Path, examples: list[Example]) -> ExportedFile:
    file.write_bytes(msgspec.json.Encoder().encode_lines(examples))
    counts = {phase: sum(one.phase == phase for one in examples) for phase in SILENCE}
    silent = {phase: sum(one.phase == phase and one.silent for one in examples) for phase in SILENCE}
    return ExportedFile(str(file), len({one.run for one in examples}), counts, silent)
