"""Tune a LoRA adapter with TRL, and save the merged model. Only this module touches PyTorch."""

import json
import time
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from itertools import zip_longest
from pathlib import Path
from typing import Any

import msgspec

from clew.errors import ClewError
from clew.store.git import keep_from_git
from clew.words import clip, squeeze
from clew.workshop.training.examples import Example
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
