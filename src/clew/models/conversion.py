"""From a checkpoint to the files that are run: once, however many processes ask."""

import json
import shutil
from pathlib import Path

from filelock import FileLock
from tokenizers import Tokenizer

from clew.models.cache import CARD
from clew.models.card import CONFIG, TOKENIZER, WEIGHTS, check_files, or_unsupported, read_card, settings
from clew.models.graph import graph_of
from clew.models.tokenizing import open_tokenizer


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
                from clew.models.hub import download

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
