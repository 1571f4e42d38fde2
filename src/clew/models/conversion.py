"""Download a checkpoint and convert it, once however many processes ask."""

import json
import os
import shutil
from pathlib import Path

from filelock import FileLock
from tokenizers import Tokenizer

from clew.errors import ModelUnavailable
from clew.models.adapters import or_unavailable
from clew.models.bert import open_tokenizer
from clew.models.checkpoint import (
    CARD,
    CONFIG,
    FILES,
    TOKENIZER,
    WEIGHTS,
    check_files,
    or_unsupported,
    read_card,
    settings,
)
from clew.models.graph import graph_of

TIMEOUT = 10  # seconds, for the first word from the hub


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
