"""Which run a recording is: ids that stay the same as a file grows or moves, and differ where conversations do."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from clew.errors import ClewError
from clew.formats.openai import Message, read_message
from clew.formats.recording import Recording
from clew.trace.history import digest
from clew.trace.refs import checked_id
from clew.trace.step import Step

NAME_LENGTH, DIGEST_LENGTH = 60, 8  # characters; an id is repeated in every ref


def named(recording: Recording, stem: str) -> Recording:
    try:
        checked_id(recording.id)
    except ClewError:
        return recording._replace(id=_marked(recording.id or stem, recording.messages, "user"))
    return recording


def id_beside(recording: Recording, stored: list[Step]) -> str:
    """The recording's id, unless the steps that are stored under it are another conversation's."""
    if not stored or _is_same(recording.messages, stored):
        return recording.id
    return _marked(recording.id, recording.messages, "assistant")


def is_among(recording: Recording, stored: list[Step]) -> bool:
    """Whether every message is stored. Two renderings of one run would otherwise rewrite each other at each import."""
    if len(recording.messages) > len(stored):
        return False
    return Counter(read_message(message).step.key for message in recording.messages) <= Counter(s.key for s in stored)


def _is_same(messages: list[Message], stored: list[Step]) -> bool:
    """Trials of one task share their asks, and often their last words. The first reply tells them apart."""
    replies = [step.key for step in stored if step.role == "assistant"]
    first = next(_keys(messages, "assistant"), None)
    if first is None or not replies or [step.key for step in stored[-1:]] == replies:
        # One side has no reply yet, or only one that may have been half written.
        asks = {step.key for step in stored if step.role == "user"}
        return not asks or not asks.isdisjoint(_keys(messages, "user")) or first in replies
    return first in replies or replies[0] in _keys(messages, "assistant")


def _keys(messages: Iterable[Message], role: str) -> Iterator[str]:
    return (read_message(message).step.key for message in messages if message.get("role") == role)


def _marked(name: str, messages: list[Message], role: str) -> str:
    """The name, with a digest of the messages as far as the first from `role`."""
    end = next((i for i, message in enumerate(messages, 1) if message.get("role") == role), len(messages))
    opening = [[message.get(field) for field in ("role", "content", "tool_calls")] for message in messages[:end]]
    plain = re.sub(r"[^\w.-]+", "-", name)[:NAME_LENGTH]
    return f"{plain}-{digest(json.dumps([name, opening]))[:DIGEST_LENGTH]}"
