"""Download a BERT checkpoint and convert it: once, however many processes ask."""

import hashlib
import json
import os
import shutil
from collections.abc import Container
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from filelock import FileLock
from tokenizers import Tokenizer

from clew.errors import ModelUnavailable
from clew.models import bert
from clew.models.bert import CARD, CONFIG, FILES, TOKENIZER, WEIGHTS, Card, open_tokenizer
from clew.models.encoders import or_unavailable, usual_prefixes
from clew.models.onnx_graph import graph_of

TIMEOUT = 10  # seconds, for the first word from the hub
MOST_TOKENS = 256  # a passage fits, and time grows faster than length
SUPPORTED = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}
MODULES = {"Transformer", "Pooling", "Normalize"}
POOLINGS = {"cls_token": "cls", "mean_tokens": "mean", "mean_sqrt_len_tokens": "mean", "max_tokens": "max"}


def convert_once(source: Path | str, target: Path) -> None:
    """Convert a folder or a hub model. The target's parent is this model's alone, and is cleared first."""
    model = target.parent
    model.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{model}.lock"):
        if target.is_dir():
            return
        shutil.rmtree(model, ignore_errors=True)  # an outdated conversion, or what a killed process left
        work = model / "unfinished"
        draft = work / "converted"
        draft.mkdir(parents=True)
        try:
            if isinstance(source, Path):
                convert(source, str(source), draft)
            else:
                convert(download(source, work / "checkpoint"), source, draft)
            draft.rename(target)
        finally:
            shutil.rmtree(work, ignore_errors=True)


def convert(checkpoint: Path, name: str, target: Path) -> None:
    check_files({path.name for path in checkpoint.iterdir()}, name)
    with or_unsupported(name):
        card = read_card(checkpoint, name)
        files = graph_of(checkpoint / WEIGHTS, settings(checkpoint, CONFIG), card.head)
        tokenizer = Tokenizer.from_file(str(checkpoint / TOKENIZER))
        open_tokenizer(checkpoint / TOKENIZER, card.tokens)  # only this finds a component that it does not know
    for file, content in files.items():
        (target / file).write_bytes(content)
    tokenizer.save(str(target / TOKENIZER), pretty=False)
    (target / CARD).write_text(json.dumps(card._asdict()), encoding="utf-8")


def download(name: str, folder: Path) -> Path:
    """Fetch a checkpoint into the folder, and not into the hub's cache, where it would stay at full size."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read on import
    from huggingface_hub import hf_hub_download, model_info
    from huggingface_hub.errors import HfHubHTTPError

    with or_unavailable(f"cannot download {name}", "run `clew sync` when online, or give a folder"):
        try:
            model = model_info(name, timeout=TIMEOUT)
        except HfHubHTTPError as error:
            if error.response.status_code not in (401, 403, 404):
                raise
            raise ModelUnavailable(f"{name} is no folder, and no open model on the hub; check the name") from error
        offered = {file.rfilename for file in model.siblings or ()}
        check_files(offered, name)
        for file in sorted(offered.intersection(FILES) - {WEIGHTS}):
            hf_hub_download(name, file, revision=model.sha, local_dir=folder)
        with or_unsupported(name):
            read_card(folder, name)  # to refuse before the long download, not after
        hf_hub_download(name, WEIGHTS, revision=model.sha, local_dir=folder)
    return folder


def read_card(checkpoint: Path, name: str) -> Card:
    """Read how a checkpoint is used. Raises ValueError for a model that the graph would compute wrongly."""
    config = settings(checkpoint, CONFIG)
    for key, supported in SUPPORTED.items():
        if config.get(key, supported) != supported:
            raise ValueError(f"its {key} is {config[key]}, not {supported}")
    if others := {module["type"].rpartition(".")[2] for module in settings(checkpoint, bert.PIPELINE)} - MODULES:
        raise ValueError(f"it has a {min(others)} module")
    scores = "BertForSequenceClassification" in (config.get("architectures") or ())
    trained_on = settings(checkpoint, bert.LENGTH).get("max_seq_length") or MOST_TOKENS
    prompts = settings(checkpoint, bert.PROMPTS).get("prompts") or {}
    prefixes = prompts.get("query") or "", prompts.get("document") or prompts.get("passage") or ""
    return Card(
        digest(checkpoint),
        "logit" if scores else pooling(settings(checkpoint, bert.POOLING)),
        min(MOST_TOKENS, trained_on, config["max_position_embeddings"]),
        *(prefixes if any(prefixes) else usual_prefixes(Path(name).name)),
    )


def check_files(files: Container[str], name: str) -> None:
    if missing := [file for file in bert.NEEDED if file not in files]:
        raise ModelUnavailable(f"{name} has no {' or '.join(missing)}; choose a BERT model in safetensors form")


def or_unsupported(name: str) -> AbstractContextManager[None]:
    return or_unavailable(f"{name} is not supported", "choose a BERT model, or serve this one and give URL#model")


def digest(checkpoint: Path) -> str:
    total = hashlib.sha256()
    for path in filter(Path.exists, (checkpoint / file for file in FILES)):
        with path.open("rb") as stream:
            total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()[:8]


def settings(checkpoint: Path, file: str) -> Any:
    path = checkpoint / file
    return json.loads(path.read_bytes()) if path.exists() else {}


def pooling(config: dict[str, Any]) -> str:
    flags = [key.removeprefix("pooling_mode_") for key, on in config.items() if "pooling_mode_" in key and on]
    mode = str(config.get("pooling_mode") or " and ".join(POOLINGS.get(flag, flag) for flag in flags) or "mean")
    if mode not in POOLINGS.values():
        raise ValueError(f"it pools by {mode}")
    return mode
