"""Recorded runs in files: a list of messages or an object with `messages`, as JSON or JSON Lines, gzipped or not."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from clew.errors import ClewError

_SPACE = re.compile(r"\s*")


class Recording(NamedTuple):
    id: str
    messages: list[Any]
    tools: Any = None


def read_recordings(path: Path) -> list[Recording]:
    name = path.name.removesuffix(".gz").removesuffix(".jsonl").removesuffix(".json")
    recordings: list[Recording] = []
    loose: list[Any] = []
    for line, value in _values(path):
        fallback = f"{name}-{len(recordings) + 1}" if recordings else name
        if isinstance(value, list) and value:
            recordings.append(Recording(fallback, value))
        elif isinstance(value, dict) and isinstance(value.get("messages"), list):
            recordings.append(Recording(str(value.get("id") or fallback), value["messages"], value.get("tools")))
        elif isinstance(value, dict) and "role" in value:
            loose.append(value)
        else:
            raise ClewError(f'{path}, line {line}: expected a message, a list of them, or an object with "messages"')
    if loose:
        recordings.append(Recording(name, loose))
    if not recordings:
        raise ClewError(f"{path} is empty; expected OpenAI chat messages")
    return recordings


def _values(path: Path) -> Iterator[tuple[int, Any]]:
    """Each JSON value in the file, with the line that it starts on."""
    text, decoder = _text(path), json.JSONDecoder()
    line, start, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        start = space.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise ClewError(f"{path}, line {error.lineno}, column {error.colno}: not JSON ({error.msg})") from None
        except RecursionError:
            raise ClewError(f"{path}, line {line}: nested too deeply") from None
        yield line, value


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise ClewError(f"{path}, byte {error.start}: not Unicode text; save it as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise ClewError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
