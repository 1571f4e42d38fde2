"""Long runs of real traffic, made by joining recorded ones."""

import gzip
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Message = dict[str, Any]


def recorded_runs(path: Path) -> list[list[Message]]:
    """The runs of a gzipped JSON Lines file of `{messages}`, without the `failed` labels."""
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        runs = [json.loads(line)["messages"] for line in lines]
    return [[{key: value for key, value in message.items() if key != "failed"} for message in run] for run in runs]


def joined(runs: list[list[Message]], start: int = 0) -> Iterator[Message]:
    """One conversation: the run at `start`, then each next one's task as a further ask, round and round."""
    yield from runs[start]
    for number in range(start + 1, 10**9):
        yield from (message for message in runs[number % len(runs)] if message["role"] != "system")


def text_of(messages: list[Message]) -> str:
    return "\n".join(message.get("content") or "" for message in messages)
