"""`clew coach train` and `eval`: tune a small model to coach, and score any coach on recorded runs."""

import json
import math
import tempfile
import time
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from clew.coach.advisor import UPKEEP_SECONDS, ask
from clew.coach.advisor_prompt import Moment, error_of, judged
from clew.coach.coach import coach_llm
from clew.errors import ClewError
from clew.formats.recording import recording_of
from clew.memory import Memory
from clew.models.llm import Llm, load_llm
from clew.store.git import keep_from_git
from clew.store.history import digest
from clew.store.records import ReminderRecord
from clew.store.store import Store
from clew.store.trace import Trace
from clew.words import clip, squeeze, terms
from clew.workshop.coach_examples import DecisionPoint, Example, decision_points, recorded_runs
from clew.workshop.trials.trial import link_or_copy

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"  # the smallest that takes a chat; it can be tuned on a CPU
RANK = 16  # of the adapter; enough for a format and a habit
RATE = 5e-4  # high, as a run on a CPU sees few examples
LONGEST = 2048  # tokens of an example; an exported one has about a quarter of that
CONTEXT = 2048  # tokens; the longest of the coach's prompts, with its reply, is far shorter
OLLAMA_FOLDER = "ollama"  # the model with its settings as Ollama reads them; other servers get them unchanged
# Ollama knows a few tokenizers by their patterns, and for the rest parts " [" in two, after which a small model loses
# the form that it learnt. Of those that it knows, this is the nearest to the byte-level tokenizers' own.
_KNOWN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

Z = 1.96  # for 95% intervals
NAMED = 0.5  # share of an error's terms that a reminder has, if it is about that error


class Tuned(msgspec.Struct):
    folder: str
    base: str
    examples: int  # that it learnt from, each as often as it was seen
    seconds: int
    first_loss: float  # over the first and the last tenth of the steps
    last_loss: float


def tune(examples: Sequence[Example], base: str, folder: Path, epochs: float, batch: int, minutes: float) -> Tuned:
    if not all(map(find_spec, ("torch", "trl", "peft"))):
        raise ClewError("training needs the `train` extra; run: pip install 'clew-memory[train]'")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ClewError(f"{folder} is in use; give a new or an empty folder for the model")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    trainer = _trainer(_mixed(examples), base, folder, epochs, batch)
    trainer.add_callback(_timer(minutes))
    started = time.monotonic()
    trainer.train()
    seconds = round(time.monotonic() - started)
    trainer.model.merge_and_unload().save_pretrained(folder)
    trainer.processing_class.save_pretrained(folder)
    prepare_for_ollama(folder, trainer.processing_class)
    keep_from_git(folder, ["*"])
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    tenth = max(len(losses) // 10, 1)
    first, last = (round(sum(part) / tenth, 3) for part in (losses[:tenth], losses[-tenth:]))
    return Tuned(str(folder), base, round(trainer.state.epoch * len(trainer.train_dataset)), seconds, first, last)


def _mixed(examples: Sequence[Example]) -> Iterable[Example]:
    """Take the phases in turn, so that a run which is cut short has seen as much of the rarer one."""
    bank = [example for example in examples if example.phase == "bank"]
    others = [example for example in examples if example.phase != "bank"]
    return filter(None, (example for pair in zip_longest(others, bank) for example in pair))


def _trainer(examples: Iterable[Example], base: str, folder: Path, epochs: float, batch: int) -> Any:
    import torch
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import AutoModelForCausalLM, AutoTokenizer
    from trl import SFTConfig, SFTTrainer

    try:
        tokenizer = AutoTokenizer.from_pretrained(base)
        model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    except (OSError, ValueError) as error:
        said = clip(squeeze(str(error)), 160)
        raise ClewError(f"cannot load {base} ({said}); give a chat model's name on the hub, or its folder") from None
    if not tokenizer.chat_template:
        raise ClewError(f"{base} has no chat template; give an instruction-tuned model")
    gpu = torch.cuda.is_available()
    settings = SFTConfig(
        output_dir=str(folder),
        num_train_epochs=epochs,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=batch,
        train_sampling_strategy="sequential",
        learning_rate=RATE,
        lr_scheduler_type="constant",  # the clock may end the run at any step
        max_length=LONGEST,
        completion_only_loss=True,
        bf16=gpu and torch.cuda.is_bf16_supported(),
        gradient_checkpointing=gpu,
        dataloader_pin_memory=gpu,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    rows = [{"prompt": example.messages[:-1], "completion": example.messages[-1:]} for example in examples]
    adapter = LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", task_type="CAUSAL_LM")
    return SFTTrainer(
        model, settings, train_dataset=Dataset.from_list(rows), processing_class=tokenizer, peft_config=adapter
    )


def _timer(minutes: float) -> Any:
    from transformers import TrainerCallback

    end = time.monotonic() + 60 * minutes

    class Timer(TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            control.should_training_stop |= time.monotonic() >= end

    return Timer()


def prepare_for_ollama(folder: Path, tokenizer: Any) -> None:
    files, own = [file for file in folder.iterdir() if file.is_file()], folder / OLLAMA_FOLDER
    own.mkdir()
    for file in files:
        if fix := {"config.json": _with_rope, "tokenizer.json": _with_pattern}.get(file.name):
            (own / file.name).write_text(json.dumps(fix(json.loads(file.read_bytes()))), encoding="utf-8")
        else:
            link_or_copy(file, own / file.name)
    (folder / "Modelfile").write_text(_modelfile(tokenizer), encoding="utf-8")


def _with_rope(config: dict[str, Any]) -> dict[str, Any]:
    """Copy the base of the position encoding to where Ollama looks. Transformers 5 moved it."""
    theta = (config.get("rope_parameters") or {}).get("rope_theta")
    return config | {"rope_theta": theta} if theta else config


def _with_pattern(tokenizer: dict[str, Any]) -> dict[str, Any]:
    splitter = tokenizer.get("pre_tokenizer") or {}
    stages = splitter.get("pretokenizers", [splitter])
    kinds = {stage.get("type") for stage in stages}
    if "Split" in kinds or "ByteLevel" not in kinds:
        return tokenizer
    split = {"type": "Split", "pattern": {"Regex": _KNOWN_PATTERN}, "behavior": "Isolated", "invert": False}
    return tokenizer | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, *stages]}}


def _modelfile(tokenizer: Any) -> str:
    """Return the Modelfile. Ollama's templates are Go's, so the model's own is filled in with their placeholders."""
    chat = [{"role": "system", "content": "{{ .System }}"}, {"role": "user", "content": "{{ .Prompt }}"}]
    template = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    template = template.removeprefix(tokenizer.bos_token) if getattr(tokenizer, "add_bos_token", False) else template
    settings = {"stop": tokenizer.eos_token, "temperature": 0, "repeat_penalty": 1, "num_ctx": CONTEXT}
    parameters = "".join(f"PARAMETER {name} {value}\n" for name, value in settings.items())
    return f'FROM ./{OLLAMA_FOLDER}\nTEMPLATE """{template}{{{{ .Response }}}}"""\n{parameters}'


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
                if isinstance(record, ReminderRecord):
                    key = id, steps[record.position - 1].ref
                    said[key] = f"{said.get(key, '')} {record.text}".strip()
    return said
