"""Chat-format examples for both phases, with the live coach's own prompts."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import msgspec

from clew.coach.model.editing import DECIDED
from clew.coach.model.moment import Moment, moment_of
from clew.coach.model.prompts import ROLE, Question, prompt
from clew.coach.model.replies import SILENCE, written
from clew.decoding import decoded
from clew.errors import ClewError
from clew.trace.bank import standing
from clew.trace.hiding import keep_from_git
from clew.trace.history import digest
from clew.trace.records import Consultation
from clew.trace.store import Store
from clew.training.hindsight import points
from clew.training.runs import Walk, recorded_runs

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


class Tally(msgspec.Struct):
    file: str
    runs: int
    examples: dict[str, int]  # by phase
    silent: dict[str, int]


def export(store: Store, folder: Path, labels: Labels) -> list[Tally]:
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


def _write(file: Path, examples: list[Example]) -> Tally:
    file.write_bytes(msgspec.json.Encoder().encode_lines(examples))
    phases = {phase: [example for example in examples if example.phase == phase] for phase in SILENCE}
    return Tally(
        str(file),
        len({example.run for example in examples}),
        {phase: len(own) for phase, own in phases.items()},
        {phase: sum(example.silent for example in own) for phase, own in phases.items()},
    )
