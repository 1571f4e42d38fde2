"""A store's `clew.toml`, and the environment's say over it."""

import json
import os
import re
import tomllib
from pathlib import Path

import msgspec

from clew.errors import ClewError
from clew.trace.records import FORMAT

OFF = "none"
DEFAULT_ENCODER = "intfloat/e5-small-v2"
DEFAULT_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


class Settings(msgspec.Struct, frozen=True):
    archive: bool = True  # whether earlier runs may speak up in a later one's window
    encoder: str = DEFAULT_ENCODER
    reranker: str = DEFAULT_RERANKER


def read_settings(path: Path) -> Settings:
    try:
        data = path.read_bytes() if path.is_file() else b""
        table = tomllib.loads(data.decode(json.detect_encoding(data)))
        if table.get("format", FORMAT) != FORMAT:
            raise ClewError(f"{path} says format {table['format']!r}, and this Clew reads {FORMAT}: upgrade Clew")
        settings = msgspec.convert(table, Settings)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise ClewError(f"{path}: {error}; mend the file, or delete it") from error
    for name in ("encoder", "reranker"):
        variable = f"CLEW_{name.upper()}"
        # The file comes with a clone, so it may neither send the traces to an address nor run code.
        if re.match(r"[^:]{2,}:", getattr(settings, name)):
            raise ClewError(f"{path}: {name} may name a model or a folder; give an address or code in ${variable}")
        settings = msgspec.structs.replace(settings, **{name: os.environ.get(variable) or getattr(settings, name)})
    return settings
