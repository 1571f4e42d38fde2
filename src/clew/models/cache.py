"""The per-user folder of converted models. A model is there whole, or not at all."""

import hashlib
import os
import re
import sys
from pathlib import Path

from clew.errors import ModelUnavailable
from clew.models.card import FILES
from clew.models.unavailable import or_unavailable

CONVERSION = "int8-v2"  # change it with anything that changes the vectors or the files
GRAPH, CARD = "graph.onnx", "card.json"
WEIGHTS_FILE = "weights"  # beside the graph, where it is mapped and only the words that occur are ever loaded
HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


def models_folder() -> Path:
    if chosen := os.environ.get("CLEW_MODELS"):
        return Path(chosen).expanduser()
    if sys.platform == "win32":
        caches = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        caches = "~/Library/Caches"
    else:
        caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(caches, "clew", "models").expanduser()


def places(spec: str) -> tuple[Path | str, Path]:
    """A model's folder or its name on the hub, and where its converted form belongs."""
    local = Path(spec).expanduser()
    source: Path | str
    if spec and local.is_dir():
        source, entry = local.resolve(), local_entry(local.resolve())
    elif HUB_NAME.fullmatch(spec):
        source, entry = spec, Path(spec.replace("/", "--"), "main")
    else:
        raise ModelUnavailable(f"no model {spec!r}; give a hub name, a folder, URL#model or module:attribute")
    return source, models_folder() / CONVERSION / entry


def converted(spec: str, *, download: bool) -> Path:
    """The folder that holds a hub model or a local one in its converted form, made now if need be."""
    source, target = places(spec)
    if target.is_dir():
        return target
    if isinstance(source, str) and not download:
        raise ModelUnavailable(f"{spec} is not downloaded yet; run `clew sync`")
    from clew.models.conversion import convert_once

    with or_unavailable(f"cannot keep {spec} in {models_folder()}", "make room, or set $CLEW_MODELS to another folder"):
        convert_once(source, target)
    return target


def local_entry(checkpoint: Path) -> Path:
    """Model/state: a folder whose files have changed is converted again."""
    stats = [path.stat() for file in FILES if (path := checkpoint / file).exists()]
    state = [(stat.st_size, stat.st_mtime_ns) for stat in stats]
    return Path(f"{checkpoint.name}-{short_hash(checkpoint)}", short_hash(state))


def short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]
