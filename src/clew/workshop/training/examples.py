"""Training examples for a small coach, labelled by hindsight or by a teacher."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from clew.coach.cue import Situation
from clew.coach.model.moment import ROLE, Moment, Question, ShownStep, error_of, event_after, moment_of, prompt
from clew.coach.model.replies import DECIDED, EDITS, LONGEST, SILENCE, CoachCall, is_supported, records_of, written
from clew.decoding import decoded
from clew.errors import ClewError
from clew.ledger.ledger import Ledger
from clew.ledger.reading import Attempt
from clew.store.files.runs import Log
from clew.store.git import keep_from_git
from clew.store.history import digest
from clew.store.overview import all_runs
from clew.store.records import OWNER, Consultation, Item, Record
from clew.store.step import Step
from clew.store.store import Store
from clew.store.trace import Trace, banked, standing
from clew.window.run_state import RunState
from clew.words import clip

HELD_OUT = 5  # one run in this many


class Recorded(NamedTuple):
    id: str
    held_out: bool


def recorded_runs(store: Store) -> list[Recorded]:
    """Return the owner's runs, oldest first: a model would repeat one user's words to another.

    A fork goes with its first ancestor, whose steps it shares; no run ever changes sides.
    """
    owners = (run for run in all_runs(store) if run.start.user == OWNER)
    runs = sorted(owners, key=lambda run: (run.start.time, store.trace_file(run.start.id).stat().st_mtime))
    if not runs:
        raise ClewError(f"there are no runs of your own in {store.home}; record some, or use `clew import`")
    return [Recorded(run.start.id, int(digest([run.start.id, *run.inherits][-1]), 16) % HELD_OUT == 0) for run in runs]


class Walk:
    """One run, a record at a time. Nothing that comes later is in its situation."""

    def __init__(self, store: Store, id: str) -> None:
        self.trace = Trace(store, id)
        self._past = RunState()

    def records(self) -> Iterator[Record]:
        return self.trace.replay()

    def requests(self) -> Iterator[Step]:
        """Stops wherever the agent was about to reply, and gives the reply."""
        steps = [record for record in Log(self.trace.log.path).read() if isinstance(record, Step)]
        replies = {one.ref: other for one, other in pairwise(steps) if one.role != "assistant" == other.role}
        return (replies[one.ref] for one in self.records() if isinstance(one, Step) and one.ref in replies)

    def situation(self) -> Situation:
        self._past.keep_up(self.trace)
        return Situation(self.trace, self._past.ledger, archive=False)


def edits(moment: Moment, ledger: Ledger, bank: list[Item]) -> list[CoachCall]:
    return [call for call in _edits(moment, ledger, bank) if is_supported(call, moment)][:EDITS]


def failing(line: ShownStep) -> str:
    return f"{line.call} failed: {line.words}"


def fix_of(number: int, moment: Moment, ledger: Ledger) -> int | None:
    """The shown step at which a failed call then worked."""
    ref = moment.lines[number].step.ref
    return moment.numbers.get(
        next((fix.result for failure, fix in ledger.failures.fixed.items() if failure.ref == ref), "")
    )


def mending(failed: ShownStep, worked: ShownStep) -> str:
    then = "It then worked" if worked.call == failed.call else f"Then {worked.call} worked"
    return clip(f"{failing(failed)} {then}", LONGEST)


def _edits(moment: Moment, ledger: Ledger, bank: list[Item]) -> Iterator[CoachCall]:
    known = {(item.kind, ref) for item in bank for ref in item.cites}
    failures = {number: line for number, line in moment.lines.items() if line.kind == "failed" and line.words}
    for number, line in failures.items():
        if ("procedure", line.step.ref) not in known and (fix := fix_of(number, moment, ledger)):
            yield CoachCall("procedure", (number, fix), mending(line, moment.citable[fix]))
            stale = (i for i, item in enumerate(moment.bank, 1) if item.cites == [line.step.ref])
            yield from (CoachCall("delete", (i,)) for i in stale)
            return
    number = max(moment.lines, default=0)
    if number and moment.event == "ask" and moment.lines[number].kind == "user":
        yield CoachCall("knowledge", (number,), f"The user asked: {moment.lines[number].words}")
    elif number in failures:
        line = failures[number]
        again = any(other.words == line.words for earlier, other in failures.items() if earlier < number)
        if not again:
            yield CoachCall("status", (number,), f"{line.call} fails")
        elif not any(item.kind == "knowledge" and line.words in item.text for item in bank):
            yield CoachCall("knowledge", (number,), failing(line))


HORIZON = 5  # actions; about as long as the coach waits before it says the same again


@dataclass(frozen=True)
class Point:
    run: str
    moment: Moment
    edits: Sequence[CoachCall]
    due: Sequence[str] = ()  # the errors that called for a reminder
    reminder: CoachCall | None = None  # None though one was due, if the prompt does not show what it should cite


@dataclass(frozen=True)
class _Chance:
    """A point, before what came next is known."""

    point: Point
    attempts: int  # how many there had been
    reminders: dict[str, CoachCall]  # for each error that the prompt shows
    unmended: set[str]  # the errors of failures that had not been seen to pass


def points(store: Store, run: str) -> Iterator[Point]:
    """One is due if an error that the run has met soon recurs, or if it ends in failure with one still open."""
    walk, attempts = Walk(store, run), dict[Attempt, None]()
    chances = list(_chances(walk, attempts))
    attempts |= dict.fromkeys(walk.situation().ledger.attempts)
    errors = [error_of(attempt.outcome.reason) for attempt in attempts]
    lost = walk.trace.finish is not None and walk.trace.finish.success is False
    for chance in chances:
        met, coming = set(errors[: chance.attempts]), errors[chance.attempts : chance.attempts + HORIZON]
        due = [error for error in coming if error and error in met]
        if lost and chance.point.moment.event == "done":
            due += [error for error in chance.reminders if error in chance.unmended]
        reminder = next((chance.reminders[error] for error in due if error in chance.reminders), None)
        yield replace(chance.point, due=due, reminder=reminder)


def _chances(walk: Walk, attempts: dict[Attempt, None]) -> Iterator[_Chance]:
    bank, since, refs = dict[str, Item](), 0, map(str, count())
    for _ in walk.requests():
        situation = walk.situation()
        ledger = situation.ledger
        attempts |= dict.fromkeys(ledger.attempts)
        if event := event_after(situation, since):
            moment = moment_of(situation, event, list(bank.values()))
            calls, since = edits(moment, ledger, list(bank.values())), moment.position
            unmended = {error_of(failure.text) for failure in ledger.failures.open}
            yield _Chance(Point(walk.trace.id, moment, calls), len(attempts), _reminders(moment, ledger), unmended)
            for record in records_of(calls, moment, refs, "", "edited"):
                bank = banked(bank, record)


def _reminders(moment: Moment, ledger: Ledger) -> dict[str, CoachCall]:
    errors = {
        attempt.result.ref: error_of(attempt.outcome.reason) for attempt in ledger.attempts if attempt.outcome.reason
    }
    found: dict[str, CoachCall] = {}
    for number, line in moment.lines.items():
        if error := errors.get(line.step.ref):
            if fix := fix_of(number, moment, ledger):
                found[error] = CoachCall("remind", (number, fix), mending(line, moment.citable[fix]))
            else:
                found.setdefault(error, CoachCall("remind", (number,), failing(line)))
    return {error: call for error, call in found.items() if is_supported(call, moment)}


Labels = Literal["hindsight", "teacher"]
TRAIN, TEST = "train.jsonl", "test.jsonl"
SILENT_TO_SPOKEN = 1.5  # the most, in training; at its true rate, a small model learns nothing but silence
SILENT_ANYWAY = 50  # examples of each phase, however few speak


class Example(msgspec.Struct, frozen=True):
    messages: list[dict[str, str]]
    run: str = ""
    step: str = ""
    phase: str = ""

    @property
    def silent(self) -> bool:
        return self.messages[-1]["content"] in SILENCE.values()


class ExportedFile(msgspec.Struct):
    file: str
    runs: int
    examples: dict[str, int]  # by phase
    silent: dict[str, int]


def export(store: Store, folder: Path, labels: Labels) -> list[ExportedFile]:
    label = _by_hindsight if labels == "hindsight" else _by_teacher
    train: list[Example] = []
    test: list[Example] = []
    for run in recorded_runs(store):
        (test if run.held_out else train).extend(label(store, run.id))
    if not train and not test:
        raise ClewError(
            "no run holds a decision of a model's; run with CLEW_COACH=model, or use --labels hindsight"
            if labels == "teacher"
            else "no run holds an event that the coach is asked about; record longer runs"
        )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    keep_from_git(folder, [TRAIN, TEST])
    return [_write(folder / TRAIN, list(_balanced(train))), _write(folder / TEST, test)]


def read_examples(path: Path) -> list[Example]:
    file = path / TRAIN if path.is_dir() else path
    if not file.is_file():
        raise ClewError(f"there is no {file}; write it with `clew coach export`")
    text = decoded(file.read_bytes()).text
    examples = [_read(line, f"{file}, line {n}") for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not examples:
        raise ClewError(f"{file} has no examples; record more runs, and export again")
    return examples


def _read(line: str, place: str) -> Example:
    try:
        example = msgspec.json.decode(line, type=Example)
    except msgspec.DecodeError as error:
        raise ClewError(f"{place}: {error}; mend it, or export again") from None
    roles = [message.get("role") if "content" in message else None for message in example.messages]
    if len(roles) < 2 or roles[-1] != "assistant" or None in roles:
        raise ClewError(f"{place}: an example is messages with a role and content, the last of them the assistant's")
    return example


def _by_hindsight(store: Store, run: str) -> Iterator[Example]:
    for point in points(store, run):
        yield _example(run, point.moment, "bank", written(point.edits, "bank"))
        if point.reminder or not point.due:
            yield _example(run, point.moment, "remind", written([point.reminder] if point.reminder else [], "remind"))


def _by_teacher(store: Store, run: str) -> Iterator[Example]:
    """Both phases see one moment, though the bank's edits are recorded later."""
    walk, moments = Walk(store, run), dict[tuple[str, str], Moment]()
    trace = walk.trace
    for record in walk.records():
        if not isinstance(record, Consultation) or record.forgotten:
            continue
        key = record.step, record.about
        if record.phase == "remind":
            bank = standing(trace.bank, trace.steps, trace.abandoned)
            moments[key] = moment_of(walk.situation(), record.event, bank, record.about)
        if record.outcome in DECIDED and record.reply and not record.variants and key in moments:
            yield _example(run, moments[key], "bank" if record.phase == "bank" else "remind", record.reply)


def _example(run: str, moment: Moment, phase: Question, reply: str) -> Example:
    said = ("system", ROLE), ("user", prompt(moment, phase)), ("assistant", reply)
    return Example([{"role": role, "content": content} for role, content in said], run, moment.step, phase)


def _balanced(examples: list[Example]) -> Iterable[Example]:
    """In a fixed, mixed order, so that any first few are a fair sample."""
    spoken, silent = Counter(example.phase for example in examples if not example.silent), Counter[str]()
    kept = []
    for example in sorted(examples, key=lambda example: digest(f"keep {example.step} {example.phase}")):
        silent[example.phase] += example.silent
        if not example.silent or silent[example.phase] <= max(SILENT_TO_SPOKEN * spoken[example.phase], SILENT_ANYWAY):
            kept.append(example)
    return sorted(kept, key=lambda example: digest(f"{example.step} {example.phase}"))


def _write(file: Path, examples: list[Example]) -> ExportedFile:
    file.write_bytes(msgspec.json.Encoder().encode_lines(examples))
    phases = {phase: [example for example in examples if example.phase == phase] for phase in SILENCE}
    return ExportedFile(
        str(file),
        len({example.run for example in examples}),
        {phase: len(own) for phase, own in phases.items()},
        {phase: sum(example.silent for example in own) for phase, own in phases.items()},
    )
