"""What Ollama needs to serve a tuned model as it was trained."""

import json
import shutil
from pathlib import Path
from typing import Any

CONTEXT = 2048  # tokens; the longest of the coach's prompts, with its reply, is far shorter
FOLDER = "ollama"  # the model with its settings as Ollama reads them; other servers get them unchanged
# Ollama knows a few tokenizers by their patterns, and for the rest parts " [" in two, after which a small model loses
# the form that it learnt. Of those that it knows, this is the nearest to the byte-level tokenizers' own.
_KNOWN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def prepare_for_ollama(folder: Path, tokenizer: Any) -> None:
    files, own = [file for file in folder.iterdir() if file.is_file()], folder / FOLDER
    own.mkdir()
    for file in files:
        if mend := {"config.json": _with_rope, "tokenizer.json": _with_pattern}.get(file.name):
            (own / file.name).write_text(json.dumps(mend(json.loads(file.read_bytes()))), encoding="utf-8")
        else:
            _link(file, own / file.name)
    (folder / "Modelfile").write_text(_modelfile(tokenizer), encoding="utf-8")


def _with_rope(config: dict[str, Any]) -> dict[str, Any]:
    """Transformers 5 moved the base of the position encoding, and Ollama looks in the old place."""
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


def _link(file: Path, place: Path) -> None:
    try:
        place.hardlink_to(file)
    except OSError:  # not every file system has links
        shutil.copyfile(file, place)


def _modelfile(tokenizer: Any) -> str:
    """Ollama's templates are Go's, so the model's own is filled in with their placeholders."""
    chat = [{"role": "system", "content": "{{ .System }}"}, {"role": "user", "content": "{{ .Prompt }}"}]
    template = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    template = template.removeprefix(tokenizer.bos_token) if getattr(tokenizer, "add_bos_token", False) else template
    settings = {"stop": tokenizer.eos_token, "temperature": 0, "repeat_penalty": 1, "num_ctx": CONTEXT}
    parameters = "".join(f"PARAMETER {name} {value}\n" for name, value in settings.items())
    return f'FROM ./{FOLDER}\nTEMPLATE """{template}{{{{ .Response }}}}"""\n{parameters}'
